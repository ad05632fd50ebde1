//! One connection's TLS. It turns bytes into bytes, and leaves the socket to its owner.

use std::cell::RefCell;
use std::io::{self, BufRead, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::{ClientConnection, Connection, ServerConfig, ServerConnection};

use crate::protocol::dialer::Dialer;

/// The first byte of a handshake. That of a frame is 0.
const HANDSHAKE: u8 = 0x16;
/// It bounds what a stranger can make a connection hold. Real ones take a few KiB.
const MAX_HANDSHAKE_BYTES: usize = 32 << 10;
const RECORD_BYTES: usize = 16 << 10;
const KEPT_BYTES: usize = 1 << 20;

thread_local! {
    /// What is being decrypted, while its buffer takes the result.
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub struct Tunnel {
    tls: Connection,
    /// How much it has received while the handshake was not over.
    handshake_bytes: usize,
    /// Its peer may do without TLS.
    is_optional: bool,
}

impl Tunnel {
    pub fn accept(config: Arc<ServerConfig>, is_optional: bool) -> io::Result<Box<Self>> {
        Ok(Self::new(ServerConnection::new(config).map_err(failure)?.into(), is_optional))
    }

    /// For a new connection to `address`. None if `dialer` uses no TLS.
    pub fn connect(dialer: &Dialer, address: &str) -> io::Result<Option<Box<Self>>> {
        let Some((config, name)) = dialer.tls(address)? else { return Ok(None) };
        Ok(Some(Self::new(ClientConnection::new(config, name).map_err(failure)?.into(), false)))
    }

    fn new(mut tls: Connection, is_optional: bool) -> Box<Self> {
        tls.set_buffer_limit(None);
        Box::new(Self { tls, handshake_bytes: 0, is_optional })
    }

    /// Does the whole handshake on a blocking socket.
    pub fn shake_hands(&mut self, socket: &mut TcpStream) -> io::Result<()> {
        while self.tls.is_handshaking() {
            self.tls.complete_io(socket)?;
        }
        Ok(())
    }

    /// Whether its peer has begun a handshake and not finished it.
    pub fn is_in_handshake(&self) -> bool {
        self.handshake_bytes > 0 && self.tls.is_handshaking()
    }

    /// Whether it has something of its own to send, which [`seal`](Self::seal) gives.
    pub fn has_output(&self) -> bool {
        self.tls.wants_write()
    }

    /// Decrypts `buffer[from..]`, which has just arrived. The result may be longer by one record.
    /// A tunnel whose peer turns out to do without it, and may, is removed from its `place`.
    pub fn open(
        place: &mut Option<Box<Self>>,
        buffer: &mut Vec<u8>,
        from: usize,
    ) -> io::Result<()> {
        let (Some(tunnel), Some(&first)) = (place.as_mut(), buffer.get(from)) else {
            return Ok(());
        };
        let is_new = tunnel.handshake_bytes == 0 && matches!(tunnel.tls, Connection::Server(_));
        if is_new && first != HANDSHAKE {
            if !tunnel.is_optional {
                return Err(io::Error::other("it does not use TLS, which --tls-mode enforces"));
            }
            *place = None;
            return Ok(());
        }
        SCRATCH.with_borrow_mut(|scratch| {
            scratch.extend_from_slice(&buffer[from..]);
            buffer.truncate(from);
            let outcome = tunnel.decrypt(scratch, buffer);
            scratch.clear();
            scratch.shrink_to(KEPT_BYTES);
            outcome
        })
    }

    fn decrypt(&mut self, mut wire: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
        while !wire.is_empty() {
            let taken = self.tls.read_tls(&mut wire).map_err(failure)?;
            if taken == 0 {
                // The peer has said that it is closing.
                break;
            }
            if self.tls.is_handshaking() {
                self.handshake_bytes += taken;
            }
            let ready = self.tls.process_new_packets().map_err(failure)?.plaintext_bytes_to_read();
            if self.handshake_bytes > MAX_HANDSHAKE_BYTES && self.tls.is_handshaking() {
                return Err(failure("the handshake is longer than 32 KiB"));
            }
            plain.reserve_exact(ready);
            let (end, mut reader) = (plain.len() + ready, self.tls.reader());
            while plain.len() < end {
                let piece = reader.fill_buf()?;
                plain.extend_from_slice(piece);
                let length = piece.len();
                reader.consume(length);
            }
        }
        Ok(())
    }

    /// Appends to `wire` what it has to send, and then `plain`, encrypted. Before the handshake is
    /// over, it keeps `plain` for later. It fails once TLS 1.2 has used up its key, at 2²⁴ records.
    pub fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        wire.reserve(plain.len() + plain.len().div_ceil(RECORD_BYTES) * 32);
        for piece in plain.chunks(RECORD_BYTES).chain([&[][..]]) {
            self.tls.writer().write_all(piece).map_err(failure)?;
            while self.tls.wants_write() {
                self.tls.write_tls(wire).map_err(failure)?;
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
        let mut from = Tunnel::new(client.unwrap().into(), false);
        let mut to = Tunnel::accept(server.into(), false).unwrap();
        while from.tls.is_handshaking() || to.tls.is_handshaking() {
            let mut wire = Vec::new();
            from.seal(&[], &mut wire).unwrap();
            to.decrypt(&wire, &mut Vec::new()).unwrap();
            std::mem::swap(&mut from, &mut to);
        }
        let mut server = if matches!(to.tls, Connection::Server(_)) { to } else { from };
        let sealed = (0..200).take_while(|_| server.seal(b"reply", &mut Vec::new()).is_ok());
        assert!((90..=101).contains(&sealed.count()));
    }
}
