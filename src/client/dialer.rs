//! How outgoing connections prove who they are.

use std::io;
use std::sync::{Arc, Mutex};

use super::lock;
use crate::protocol::signature::{Credentials, Signer};

/// Clones share their settings, so a server's reload reaches all of its connections.
#[derive(Clone, Debug, Default)]
pub struct Dialer(Arc<Mutex<Settings>>);

#[derive(Debug, Default)]
struct Settings {
    credentials: Option<Arc<Credentials>>,
}

impl Dialer {
    pub fn set_credentials(&self, credentials: Credentials) {
        lock(&self.0).credentials = Some(credentials.into());
    }

    pub fn credentials(&self) -> Option<Arc<Credentials>> {
        lock(&self.0).credentials.clone()
    }

    /// Signs the requests among these whole frames, if there are credentials.
    pub fn sign(&self, signer: &mut Signer, frames: &mut Vec<u8>) -> io::Result<()> {
        self.credentials().map_or(Ok(()), |credentials| signer.sign(&credentials, frames))
    }
}
