//! A generator's socket to a broker, with the signing and the TLS that its frames pass through.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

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
        let connect = || {
            let mut socket = TcpStream::connect(address)?;
            socket.set_nodelay(true)?;
            socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
            let mut tls = TlsSession::connect(dialer, address)?;
            tls.iter_mut().try_for_each(|it| it.shake_hands(&mut socket))?;
            let (credentials, (signer, sealed)) = (dialer.credentials(), Default::default());
            io::Result::Ok(Self { socket: socket.into(), credentials, signer, tls, sealed })
        };
        connect().map_err(|error| io::Error::other(format!("cannot connect to {address}: {error}")))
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
