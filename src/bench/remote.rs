//! A blocking connection, for the requests around a run.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use crate::client::dialer::Dialer;
use crate::protocol::signature::{Credentials, Signer};
use crate::protocol::{Command, Decoder, FrameWriter, Head, RequestCode, Status, frame_len};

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
}

impl Wrapping {
    /// Turns whole frames into the bytes to send.
    pub fn wrap(&mut self, frames: &mut Vec<u8>) -> io::Result<()> {
        if let Some(credentials) = &self.credentials {
            self.signer.sign(credentials, frames)?;
        }
        Ok(())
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
        let socket = connect(address)?;
        socket.set_read_timeout(Some(REPLY_LIMIT))?;
        let wrapping = Wrapping { credentials: dialer.credentials(), signer: Signer::default() };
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
            match self.socket.read(&mut piece) {
                Ok(0) => return Err(io::Error::other("the server has closed the connection")),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                length => self.unread.extend_from_slice(&piece[..length?]),
            }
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
                        return Err(io::Error::other(format!("code {code}, {remark:?}")));
                    }
                    read(at, &reply)?;
                }
            }
            Ok(())
        };
        exchange().map_err(|error: io::Error| {
            io::Error::other(format!("request {} to {} failed: {error}", code.0, self.address))
        })
    }
}
