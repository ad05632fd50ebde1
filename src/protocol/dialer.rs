//! How outgoing connections prove who they are, and whom they trust.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use super::signature::{Credentials, Signer};
use super::tls;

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
    /// Each change is one assignment, so a poisoned lock still guards whole settings.
    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_tls(&self, config: Arc<ClientConfig>) {
        self.settings().tls = Some(config);
    }

    /// What a handshake with the server at `address` needs. None without TLS.
    pub fn tls(
        &self,
        address: &str,
    ) -> io::Result<Option<(Arc<ClientConfig>, ServerName<'static>)>> {
        let config = self.settings().tls.clone();
        config.map(|config| Ok((config, tls::server_name(address)?))).transpose()
    }

    pub fn set_credentials(&self, credentials: Credentials) {
        self.settings().credentials = Some(credentials.into());
    }

    pub fn credentials(&self) -> Option<Arc<Credentials>> {
        self.settings().credentials.clone()
    }

    /// Signs the requests among these whole frames, if there are credentials.
    pub fn sign(&self, signer: &mut Signer, frames: &mut Vec<u8>) -> io::Result<()> {
        self.credentials().map_or(Ok(()), |credentials| signer.sign(&credentials, frames))
    }
}
