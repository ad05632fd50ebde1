//! A generator's socket to a broker, with the signing and the TLS that its frames pass through.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use super::cluster::runtime;
use crate::net::tls_session::TlsSession;
use crate::protocol::dialer::Dialer;
use crate::protocol::signature::{Credentials, Signer};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Connection {
    pub socket: Arc<TcpStream>,
    credentials: Option<Arc<Credentials>>,
    signer: Signer,
    tls: Option<Box<TlsSession>>,
    sealed: Vec<u8>,
}

impl Connection {
    pub fn new(address: &str, dialer: &Dialer) -> io::Result<Self> {
        Ok(Self { credentials: dialer.credentials(), ..Self::connect(address, dialer, &[])? })
    }

    /// Calls are signed in their headers, and not here.
    pub fn for_grpc(address: &str, dialer: &Dialer) -> io::Result<Self> {
        Self::connect(address, dialer, &[b"h2".into()])
    }

    fn connect(address: &str, dialer: &Dialer, alpn: &[Vec<u8>]) -> io::Result<Self> {
        let connect = || {
            let socket =
                runtime()?.block_on(async { dialer.connect(address).await?.into_std() })?;
            socket.set_nonblocking(false)?;
            socket.set_nodelay(true)?;
            socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
            io::Result::Ok(socket)
        };
        let failed = |what, error| io::Error::other(format!("cannot {what} {address}: {error}"));
        let mut socket = connect().map_err(|error| failed("connect to", error))?;
        let mut tls = TlsSession::connect(dialer, address, alpn)?;
        if let Some(tls) = &mut tls {
            tls.shake_hands(&mut socket).map_err(|error| failed("set up TLS with", error))?;
        }
        let (credentials, signer) = (None, Signer::default());
        Ok(Self { socket: socket.into(), credentials, signer, tls, sealed: Vec::new() })
    }

    /// Turns whole frames into the bytes to send.
    pub fn wrap(&mut self, frames: &mut Vec<u8>) -> io::Result<()> {
        if let Some(credentials) = &self.credentials {
            self.signer.sign(credentials, frames)?;
        }
        if let Some(tls) = &mut self.tls {
            tls.seal(frames, &mut self.sealed)?;
            std::mem::swap(frames, &mut self.sealed);
            self.sealed.clear();
        }
        Ok(())
    }

    /// Turns the last `length` bytes of `buffer`, which have just arrived, into bytes of frames.
    pub fn open(&mut self, buffer: &mut Vec<u8>, length: usize) -> io::Result<()> {
        TlsSession::open(&mut self.tls, buffer, buffer.len() - length)
    }
}
