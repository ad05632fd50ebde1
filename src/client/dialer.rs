//! How outgoing connections prove who they are, and whom they trust.

use std::sync::{Arc, Mutex};
use std::{fmt, io};

use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use super::{lock, tls};
use crate::protocol::signature::{Credentials, Signer};

/// Clones share their settings, so a server's reload reaches all of its connections.
#[derive(Clone, Debug, Default)]
pub struct Dialer(Arc<Mutex<Settings>>);

#[derive(Default)]
struct Settings {
    credentials: Option<Arc<Credentials>>,
    tls: Option<Arc<ClientConfig>>,
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "credentials: {:?}, TLS: {}", self.credentials, self.tls.is_some())
    }
}

impl Dialer {
    pub fn set_tls(&self, config: Arc<ClientConfig>) {
        lock(&self.0).tls = Some(config);
    }

    /// What a handshake with the server at `address` needs. None without TLS.
    pub fn tls(
        &self,
        address: &str,
    ) -> io::Result<Option<(Arc<ClientConfig>, ServerName<'static>)>> {
        let config = lock(&self.0).tls.clone();
        config.map(|config| Ok((config, tls::server_name(address)?))).transpose()
    }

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
