//! A blocking connection, for the requests around a run.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use crate::protocol::dialer::Dialer;
use crate::protocol::signature::{Credentials, Signer};
use crate::protocol::{Command, Decoder, FrameWriter, Head, RequestCode, Status, frame_len};
use crate::runtime::tunnel::Tunnel;

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const REPLY_LIMIT: Duration = Duration::from_secs(30);
/// How many requests go out before their replies are read.
const WINDOW: usize = 128;
const READ_BYTES: usize = 16 << 10;

fn connect(address: &str) -> io::Result<TcpStream> {
    let attempt = || {
        let mut stream = Err(io::ErrorKind::NotFound.into());
        for candidate in address.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&candidate, CONNECT_LIMIT));
        }
        stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream))
    };
    attempt().map_err(|error| io::Error::other(format!("cannot connect to {address}: {error}")))
}

/// What stands between a connection's frames and its socket.
pub(super) struct Wrapping {
    credentials: Option<Arc<Credentials>>,
    signer: Signer,
    tunnel: Option<Box<Tunnel>>,
    sealed: Vec<u8>,
}

impl Wrapping {
    /// Turns whole frames into the bytes to send.
    pub fn wrap(&mut self, frames: &mut Vec<u8>) -> io::Result<()> {
        if let Some(credentials) = &self.credentials {
            self.signer.sign(credentials, frames)?;
        }
        if let Some(tunnel) = &mut self.tunnel {
            tunnel.seal(frames, &mut self.sealed)?;
            std::mem::swap(frames, &mut self.sealed);
            self.sealed.clear();
        }
        Ok(())
    }

    /// Turns the last `length` bytes of `buffer`, which have just arrived, into those of frames.
    pub fn open(&mut self, buffer: &mut Vec<u8>, length: usize) -> io::Result<()> {
        Tunnel::open(&mut self.tunnel, buffer, buffer.len() - length)
    }
}

pub struct Remote {
    pub address: String,
    pub(super) socket: TcpStream,
    pub(super) wrapping: Wrapping,
    unread: Vec<u8>,
}

impl Remote {
    pub fn connect(address: &str, dialer: &Dialer) -> io::Result<Self> {
        let mut socket = connect(address)?;
        socket.set_read_timeout(Some(REPLY_LIMIT))?;
        let mut tunnel = Tunnel::connect(dialer, address)?;
        tunnel.iter_mut().try_for_each(|it| it.shake_hands(&mut socket)).map_err(|error| {
            io::Error::other(format!("cannot set up TLS with {address}: {error}"))
        })?;
        let (credentials, signer) = (dialer.credentials(), Signer::default());
        let wrapping = Wrapping { credentials, signer, tunnel, sealed: Vec::new() };
        Ok(Self { address: address.into(), socket, wrapping, unread: Vec::new() })
    }

    fn read_frame(&mut self) -> io::Result<Vec<u8>> {
        loop {
            let (length, held) =
                (frame_len(&self.unread).map_err(io::Error::other)?, self.unread.len());
            if let Some(length) = length.filter(|length| *length <= held) {
                return Ok(self.unread.drain(..length).collect());
            }
            let mut piece = [0; READ_BYTES];
            let length = match self.socket.read(&mut piece) {
                Ok(0) => return Err(io::Error::other("the server has closed the connection")),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                length => length?,
            };
            self.unread.extend_from_slice(&piece[..length]);
            self.wrapping.open(&mut self.unread, length)?;
        }
    }

    /// The body of the reply to a request that must succeed.
    pub fn call(&mut self, code: RequestCode, fields: &[(&str, &str)]) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        self.call_each(
            code,
            &[fields],
            |fields, frame| {
                fields.iter().fold(frame, |frame, (name, value)| frame.text(name, value))
            },
            |_, reply| {
                body = reply.body.to_vec();
                Ok(())
            },
        )?;
        Ok(body)
    }

    /// Makes a request for each item, and shows each reply with its item's index.
    pub fn call_each<T>(
        &mut self,
        code: RequestCode,
        items: &[T],
        write: impl for<'a> Fn(&T, FrameWriter<'a>) -> FrameWriter<'a>,
        mut read: impl FnMut(usize, &Command) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut exchange = || {
            for first in (0..items.len()).step_by(WINDOW) {
                let (window, mut frames) = (first..items.len().min(first + WINDOW), Vec::new());
                for at in window.clone() {
                    let frame = FrameWriter::new(&mut frames, Head::request(code, at as i32));
                    write(&items[at], frame).finish(&[]);
                }
                self.wrapping.wrap(&mut frames)?;
                self.socket.write_all(&frames)?;
                for _ in window.clone() {
                    let (frame, mut decoder) = (self.read_frame()?, Decoder::default());
                    let reply = decoder.decode(&frame).map_err(io::Error::other)?;
                    let at = reply.head.opaque as usize;
                    if reply.status() != Status::SUCCESS || !window.contains(&at) {
                        let (code, remark) = (reply.head.code, reply.remark());
                        let kind = match reply.status() {
                            Status::NOT_SUPPORTED => io::ErrorKind::Unsupported,
                            _ => io::ErrorKind::Other,
                        };
                        return Err(io::Error::new(kind, format!("code {code}, {remark:?}")));
                    }
                    read(at, &reply)?;
                }
            }
            Ok(())
        };
        exchange().map_err(|error: io::Error| {
            let message = format!("request {} to {} failed: {error}", code.0, self.address);
            // A broken pipe would pass for a reader of the output that has had enough.
            match error.kind() {
                kind @ io::ErrorKind::Unsupported => io::Error::new(kind, message),
                _ => io::Error::other(message),
            }
        })
    }
}
