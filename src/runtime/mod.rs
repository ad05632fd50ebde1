//! What the broker needs from Linux: io_uring, aligned memory, wake-ups and pinned threads.
//! All of the project's `unsafe` is in this module.
#![allow(unsafe_code)]

pub mod buffers;
pub mod cpus;
pub mod driver;
pub mod framed;
pub mod host;
pub mod listener;
pub mod mailbox;
pub mod memory;
pub mod notify;
mod sleep_flag;
pub mod topology;
pub mod tunnel;

use std::sync::atomic;
