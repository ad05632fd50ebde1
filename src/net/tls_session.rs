//! One connection's TLS, without I/O. The owner of the socket feeds in what arrives and what is to
//! be sent, and gets plain text and records back, in order.

use std::cell::RefCell;
use std::io::{self, BufRead, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::{ClientConnection, Connection, ServerConfig, ServerConnection};

use crate::protocol::dialer::Dialer;

/// The first byte of a handshake. A frame's first byte is 0.
const HANDSHAKE: u8 = 0x16;
/// Bounds what a stranger can make a connection buffer. Real handshakes take a few KiB.
const MAX_HANDSHAKE_BYTES: usize = 32 << 10;
const RECORD_BYTES: usize = 16 << 10;
const KEPT_BYTES: usize = 1 << 20;

thread_local! {
    /// What is being decrypted, while its buffer takes the result.
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub struct TlsSession {
    connection: Connection,
    /// The bytes received during the handshake.
    handshake_bytes: usize,
    /// The peer may do without TLS.
    is_optional: bool,
}

impl TlsSession {
    pub fn accept(config: Arc<ServerConfig>, is_optional: bool) -> io::Result<Box<Self>> {
        Ok(Self::new(ServerConnection::new(config).map_err(failure)?.into(), is_optional))
    }

    /// For a new connection to `address`. None if `dialer` uses no TLS.
    pub fn connect(
        dialer: &Dialer,
        address: &str,
        alpn: &[Vec<u8>],
    ) -> io::Result<Option<Box<Self>>> {
        let Some((mut config, name)) = dialer.tls(address)? else { return Ok(None) };
        alpn.clone_into(&mut Arc::make_mut(&mut config).alpn_protocols);
        Ok(Some(Self::new(ClientConnection::new(config, name).map_err(failure)?.into(), false)))
    }

    fn new(mut connection: Connection, is_optional: bool) -> Box<Self> {
        connection.set_buffer_limit(None);
        Box::new(Self { connection, handshake_bytes: 0, is_optional })
    }

    /// Does the whole handshake on a blocking socket.
    pub fn shake_hands(&mut self, socket: &mut TcpStream) -> io::Result<()> {
        while self.connection.is_handshaking() {
            self.connection.complete_io(socket)?;
        }
        Ok(())
    }

    /// Whether the peer has begun a handshake and not finished it.
    pub fn is_in_handshake(&self) -> bool {
        self.handshake_bytes > 0 && self.connection.is_handshaking()
    }

    /// Whether the session has records of its own to send, which [`seal`](Self::seal) gives.
    pub fn has_output(&self) -> bool {
        self.connection.wants_write()
    }

    /// Decrypts `buffer[from..]`, which has just arrived. The result may be longer by one record.
    /// An optional session whose peer turns out to use no TLS is removed from its `place`.
    pub fn open(
        place: &mut Option<Box<Self>>,
        buffer: &mut Vec<u8>,
        from: usize,
    ) -> io::Result<()> {
        let (Some(tls), Some(&first)) = (place.as_mut(), buffer.get(from)) else {
            return Ok(());
        };
        let is_new = tls.handshake_bytes == 0 && matches!(tls.connection, Connection::Server(_));
        if is_new && first != HANDSHAKE {
            if !tls.is_optional {
                return Err(io::Error::other("it does not use TLS, which --tls-mode enforces"));
            }
            *place = None;
            return Ok(());
        }
        SCRATCH.with_borrow_mut(|scratch| {
            scratch.extend_from_slice(&buffer[from..]);
            buffer.truncate(from);
            let outcome = tls.decrypt(scratch, buffer);
            scratch.clear();
            scratch.shrink_to(KEPT_BYTES);
            outcome
        })
    }

    fn decrypt(&mut self, mut wire: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
        while !wire.is_empty() {
            let taken = self.connection.read_tls(&mut wire).map_err(failure)?;
            if taken == 0 {
                // The peer has said that it is closing.
                break;
            }
            if self.connection.is_handshaking() {
                self.handshake_bytes += taken;
            }
            let ready =
                self.connection.process_new_packets().map_err(failure)?.plaintext_bytes_to_read();
            if self.handshake_bytes > MAX_HANDSHAKE_BYTES && self.connection.is_handshaking() {
                return Err(failure("the handshake is longer than 32 KiB"));
            }
            plain.reserve_exact(ready);
            let (end, mut reader) = (plain.len() + ready, self.connection.reader());
            while plain.len() < end {
                let piece = reader.fill_buf()?;
                plain.extend_from_slice(piece);
                let length = piece.len();
                reader.consume(length);
            }
        }
        Ok(())
    }

    /// Appends to `wire` the session's own records, and then `plain`, encrypted. During the
    /// handshake `plain` is kept for later. Sealing fails once TLS 1.2 has used up its key, at 2²⁴
    /// records.
    pub fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        wire.reserve(plain.len() + plain.len().div_ceil(RECORD_BYTES) * 32);
        for piece in plain.chunks(RECORD_BYTES).chain([&[][..]]) {
            self.connection.writer().write_all(piece).map_err(failure)?;
            while self.connection.wants_write() {
                self.connection.write_tls(wire).map_err(failure)?;
            }
        }
        Ok(())
    }
}

fn failure(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("TLS has failed: {error}"))
}

#[cfg(test)]
mod tests {
    use rustls::crypto::{CipherSuiteCommon, CryptoProvider};
    use rustls::{SupportedCipherSuite, Tls12CipherSuite};

    use super::*;
    use crate::protocol::tls;

    /// TLS 1.2 alone, with keys that last for a hundred records.
    fn short_lived() -> Arc<CryptoProvider> {
        let mut provider = Arc::unwrap_or_clone(tls::provider());
        let shorten = |suite: &SupportedCipherSuite| {
            let SupportedCipherSuite::Tls12(suite) = *suite else { return None };
            let common = CipherSuiteCommon { confidentiality_limit: 100, ..suite.common };
            let suite = Box::leak(Box::new(Tls12CipherSuite { common, ..*suite }));
            Some(SupportedCipherSuite::Tls12(suite))
        };
        provider.cipher_suites = provider.cipher_suites.iter().filter_map(shorten).collect();
        provider.into()
    }

    #[test]
    fn a_key_that_is_used_up_is_an_error() {
        let own = rcgen::generate_simple_self_signed(["localhost".to_string()]).unwrap();
        let (certificate, key) = (own.cert.pem(), own.signing_key.serialize_pem());
        let server = ServerConfig::builder_with_provider(short_lived())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(tls::identity(certificate.as_bytes(), key.as_bytes()).unwrap());
        let client = tls::client_config(tls::authorities(certificate.as_bytes()).unwrap(), None);
        let client = ClientConnection::new(client.unwrap(), "localhost".try_into().unwrap());
        let mut from = TlsSession::new(client.unwrap().into(), false);
        let mut to = TlsSession::accept(server.into(), false).unwrap();
        while from.connection.is_handshaking() || to.connection.is_handshaking() {
            let mut wire = Vec::new();
            from.seal(&[], &mut wire).unwrap();
            to.decrypt(&wire, &mut Vec::new()).unwrap();
            std::mem::swap(&mut from, &mut to);
        }
        let mut server = if matches!(to.connection, Connection::Server(_)) { to } else { from };
        let sealed = (0..200).take_while(|_| server.seal(b"reply", &mut Vec::new()).is_ok());
        assert!((90..=101).contains(&sealed.count()));
    }
}
