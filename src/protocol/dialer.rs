//! How outgoing connections are made, how they prove who they are, and whom they trust.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io};

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};

use super::signature::{Credentials, Signer};
use super::tls;

#[cfg(feature = "server")]
pub trait Duplex: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin {}

#[cfg(feature = "server")]
impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> Duplex for T {}

/// Clones share their settings, so a server's reload reaches all of its connections.
#[derive(Clone, Debug, Default)]
pub struct Dialer {
    settings: Arc<Mutex<Settings>>,
    credentials: Arc<Mutex<Option<Arc<Credentials>>>>,
}

#[derive(Default)]
struct Settings {
    tls: Option<Arc<ClientConfig>>,
    connect_timeout: Option<Duration>,
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TLS: {}", self.tls.is_some())
    }
}

/// Each change is one assignment, so a poisoned lock still guards whole settings.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Dialer {
    #[cfg(feature = "server")]
    pub fn set_connect_timeout(&self, timeout: Duration) {
        lock(&self.settings).connect_timeout = Some(timeout);
    }

    /// Tries each IP address of the host in turn, each for as long as the connect timeout allows.
    pub async fn connect(&self, address: &str) -> io::Result<TcpStream> {
        let timeout = lock(&self.settings).connect_timeout.unwrap_or(Duration::MAX);
        let mut failure = io::Error::other("could not resolve to any address");
        for candidate in lookup_host(address).await? {
            failure = match tokio::time::timeout(timeout, TcpStream::connect(candidate)).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => error,
                Err(_) => io::Error::new(io::ErrorKind::TimedOut, "connection timed out"),
            };
        }
        Err(failure)
    }

    /// A connection without delays, with TLS if that is set.
    #[cfg(feature = "server")]
    pub async fn open(&self, address: &str, protocols: &[&[u8]]) -> io::Result<Box<dyn Duplex>> {
        let socket = self.connect(address).await?;
        socket.set_nodelay(true)?;
        let Some((config, name)) = self.tls(address)? else { return Ok(Box::new(socket)) };
        let protocols = protocols.iter().map(|it| it.to_vec()).collect();
        let connector = tokio_rustls::TlsConnector::from(config);
        Ok(Box::new(connector.with_alpn(protocols).connect(name, socket).await?))
    }

    pub fn set_tls(&self, config: Arc<ClientConfig>) {
        lock(&self.settings).tls = Some(config);
    }

    /// What a handshake with the server at `address` needs. None without TLS.
    pub fn tls(
        &self,
        address: &str,
    ) -> io::Result<Option<(Arc<ClientConfig>, ServerName<'static>)>> {
        let config = lock(&self.settings).tls.clone();
        config.map(|config| Ok((config, tls::server_name(address)?))).transpose()
    }

    pub fn set_credentials(&self, credentials: Credentials) {
        *lock(&self.credentials) = Some(credentials.into());
    }

    /// A dialer with other credentials, or none, that goes on following this one's other settings.
    #[cfg(feature = "server")]
    pub fn signing_with(&self, credentials: Option<Credentials>) -> Self {
        let credentials = Mutex::new(credentials.map(Arc::new)).into();
        Self { settings: self.settings.clone(), credentials }
    }

    pub fn credentials(&self) -> Option<Arc<Credentials>> {
        lock(&self.credentials).clone()
    }

    /// Signs the requests among these whole frames, if there are credentials.
    pub fn sign(&self, signer: &mut Signer, frames: &mut Vec<u8>) -> io::Result<()> {
        self.credentials().map_or(Ok(()), |credentials| signer.sign(&credentials, frames))
    }
}
