//! A safe completion loop on io_uring. An operation takes ownership of its buffer and holds its
//! file open, and gives both back with its completion, so the kernel never sees freed memory.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode, squeue};
use slab::Slab;

use super::host;
use super::mailbox::Doorbell;

// Rings count against the memlock limit, so they are small. A full submission queue is flushed,
// and the kernel parks completions that do not fit.
const SUBMISSION_ENTRIES: u32 = 128;
const COMPLETION_ENTRIES: u32 = 1024;

const DOORBELL: u64 = u64::MAX;
const CANCELLATION: u64 = u64::MAX - 1;
/// `IORING_RECVSEND_POLL_FIRST`: wait for data without trying to read first.
const POLL_FIRST: u16 = 1;

/// A socket or a file that stays open while an operation on it is in flight.
pub type Handle = Arc<dyn AsFd + Send + Sync>;

/// Names an operation until its completion has been collected.
#[derive(Clone, Copy, Debug)]
pub struct OperationId(u64);

/// A finished operation.
#[derive(Debug)]
pub struct Completion<T> {
    pub token: T,
    pub result: io::Result<usize>,
    /// The buffer of a receive, grown by what arrived, or of a send. Otherwise empty.
    pub buffer: Vec<u8>,
}

enum Memory {
    Receive(Vec<u8>),
    Send(Vec<u8>),
    Write(#[expect(dead_code, reason = "kept alive for the kernel")] Bytes),
    None,
}

struct Operation<T> {
    token: T,
    memory: Memory,
    _handle: Handle,
}

/// One thread's ring. `T` tells the caller what each completion belongs to.
pub struct Driver<T> {
    ring: IoUring,
    operations: Slab<Operation<T>>,
    bell: Arc<Doorbell>,
    bell_armed: bool,
    /// How long it looks for work before it sleeps.
    pub busy_poll: Duration,
    /// Where the kernel puts the doorbell's count. Nobody reads it.
    bell_count: Box<[u8; 8]>,
}

impl<T> Driver<T> {
    /// Creates the ring. Only the calling thread can use it.
    pub fn new(bell: Arc<Doorbell>) -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETION_ENTRIES)
            .build(SUBMISSION_ENTRIES)
            .map_err(host::explain_ring_error)?;
        let bell_count = Box::default();
        Ok(Self {
            ring,
            operations: Slab::new(),
            bell,
            bell_armed: false,
            busy_poll: Duration::ZERO,
            bell_count,
        })
    }

    /// Receives into the spare capacity of `buffer`. `drained` says that the socket is
    /// probably empty, which saves the attempt to read it now.
    pub fn receive(
        &mut self,
        socket: Handle,
        mut buffer: Vec<u8>,
        drained: bool,
        token: T,
    ) -> OperationId {
        let spare = buffer.spare_capacity_mut();
        let entry = opcode::Recv::new(fd(&socket), spare.as_mut_ptr().cast(), spare.len() as u32)
            .ioprio(if drained { POLL_FIRST } else { 0 });
        self.start(entry.build(), token, Memory::Receive(buffer), socket)
    }

    /// Sends `buffer[from..]`, perhaps only in part.
    pub fn send(&mut self, socket: Handle, buffer: Vec<u8>, from: usize, token: T) {
        let rest = &buffer[from..];
        let entry = opcode::Send::new(fd(&socket), rest.as_ptr(), rest.len() as u32)
            .flags(libc::MSG_NOSIGNAL);
        self.start(entry.build(), token, Memory::Send(buffer), socket);
    }

    /// Writes `data` at `position`, perhaps only in part. With `durable`, as under O_DSYNC.
    pub fn write(&mut self, file: Handle, data: Bytes, position: u64, durable: bool, token: T) {
        let entry = opcode::Write::new(fd(&file), data.as_ptr(), data.len() as u32)
            .offset(position)
            .rw_flags(if durable { libc::RWF_DSYNC } else { 0 });
        self.start(entry.build(), token, Memory::Write(data), file);
    }

    /// Makes the file's completed writes durable.
    pub fn sync_data(&mut self, file: Handle, token: T) {
        let entry = opcode::Fsync::new(fd(&file)).flags(FsyncFlags::DATASYNC);
        self.start(entry.build(), token, Memory::None, file);
    }

    /// Makes the operation fail with `ECANCELED`, unless it completes first.
    pub fn cancel(&mut self, operation: OperationId) {
        let entry = opcode::AsyncCancel::new(operation.0).build().user_data(CANCELLATION);
        // SAFETY: the entry names no memory and no file.
        unsafe { self.push(&entry) };
    }

    fn start(
        &mut self,
        entry: squeue::Entry,
        token: T,
        memory: Memory,
        handle: Handle,
    ) -> OperationId {
        let key = self.operations.insert(Operation { token, memory, _handle: handle });
        // SAFETY: the entry points into heap memory that the operation owns. Moving the
        // operation does not move that memory, and it leaves the slab only on completion.
        unsafe { self.push(&entry.user_data(key as u64)) };
        OperationId(key as u64)
    }

    /// # Safety
    /// The memory and the file that `entry` names must stay valid until it completes.
    unsafe fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: passed on to the caller.
        while unsafe { self.ring.submission().push(entry) }.is_err() {
            expect_entered(self.ring.submit());
        }
    }

    /// Submits what has been started, and collects completions. Unless `has_work`, it first
    /// sleeps until a completion arrives, the doorbell rings or `timeout` passes.
    pub fn turn(
        &mut self,
        mut timeout: Option<Duration>,
        has_work: impl Fn() -> bool,
        done: &mut Vec<Completion<T>>,
    ) {
        if !self.bell_armed {
            let event = Fd(self.bell.event.as_raw_fd());
            let entry = opcode::Read::new(event, self.bell_count.as_mut_ptr(), 8);
            // SAFETY: the driver holds the doorbell, and never frees the count while it is armed.
            unsafe { self.push(&entry.build().user_data(DOORBELL)) };
            self.bell_armed = true;
        }
        if !self.busy_poll.is_zero() {
            let start = Instant::now();
            if self.poll(start + self.busy_poll.min(timeout.unwrap_or(self.busy_poll)), &has_work) {
                return self.collect(done);
            }
            timeout = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
        }
        let sleep = timeout != Some(Duration::ZERO) && {
            self.bell.flag.announce();
            !has_work()
        };
        if !sleep {
            self.bell.flag.retract();
        }
        let entered = match timeout {
            _ if !sleep => self.submit_and_reap(),
            None => self.ring.submit_and_wait(1),
            Some(timeout) => {
                let timeout = Timespec::from(timeout);
                self.ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&timeout))
            }
        };
        self.bell.flag.retract();
        expect_entered(entered);
        self.collect(done);
    }

    /// Whether there is a completion or other work before `until`.
    fn poll(&mut self, until: Instant, has_work: impl Fn() -> bool) -> bool {
        while Instant::now() < until {
            expect_entered(self.submit_and_reap());
            if !self.ring.completion().is_empty() || has_work() {
                return true;
            }
            // A durable write completes through kernel workers, which may need this very core.
            std::thread::yield_now();
        }
        false
    }

    /// Deferred completions are posted only when the kernel is asked for events.
    fn submit_and_reap(&mut self) -> io::Result<usize> {
        let queued = self.ring.submission().len() as u32;
        let flags = io_uring::EnterFlags::GETEVENTS.bits();
        // SAFETY: no argument is passed, and the flags ask for none.
        unsafe { self.ring.submitter().enter::<libc::sigset_t>(queued, 0, flags, None) }
    }

    fn collect(&mut self, done: &mut Vec<Completion<T>>) {
        for entry in self.ring.completion() {
            if entry.user_data() >= CANCELLATION {
                self.bell_armed &= entry.user_data() != DOORBELL;
                continue;
            }
            let Operation { token, memory, .. } =
                self.operations.remove(entry.user_data() as usize);
            let result = usize::try_from(entry.result())
                .map_err(|_| io::Error::from_raw_os_error(-entry.result()));
            let buffer = match memory {
                Memory::Receive(mut buffer) => {
                    let received = *result.as_ref().unwrap_or(&0);
                    // SAFETY: the kernel has written this many bytes of the spare capacity.
                    unsafe { buffer.set_len(buffer.len() + received) };
                    buffer
                }
                Memory::Send(buffer) => buffer,
                Memory::Write(_) | Memory::None => Vec::new(),
            };
            done.push(Completion { token, result, buffer });
        }
    }
}

/// Closing a ring cancels its operations only eventually, so their memory is leaked, not freed.
/// Drivers end with their process.
impl<T> Drop for Driver<T> {
    fn drop(&mut self) {
        self.operations.drain().for_each(|operation| std::mem::forget(operation.memory));
        Box::leak(std::mem::take(&mut self.bell_count));
    }
}

fn fd(handle: &Handle) -> Fd {
    Fd(handle.as_fd().as_raw_fd())
}

/// A time-out, a signal or a moment's shortage is tried again. Anything else, such as a dropped
/// completion, means that the ring can no longer be trusted.
fn expect_entered(result: io::Result<usize>) {
    if let Err(error) = result {
        let passing = [libc::ETIME, libc::EINTR, libc::EBUSY, libc::EAGAIN];
        assert!(passing.contains(&error.raw_os_error().unwrap_or(0)), "io_uring failed: {error}");
    }
}
