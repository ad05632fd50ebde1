//! A blocking connection, for the requests around a run.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use crate::protocol::{Command, Decoder, FrameWriter, Head, RequestCode, Status, frame_len};

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const REPLY_LIMIT: Duration = Duration::from_secs(30);
/// How many requests go out before their replies are read.
const WINDOW: usize = 128;

pub fn connect(address: &str) -> io::Result<TcpStream> {
    let attempt = || {
        let mut stream = Err(io::ErrorKind::NotFound.into());
        for candidate in address.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&candidate, CONNECT_LIMIT));
        }
        stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream))
    };
    attempt().map_err(|error| io::Error::other(format!("cannot connect to {address}: {error}")))
}

pub struct Remote {
    pub address: String,
    stream: BufReader<TcpStream>,
}

impl Remote {
    pub fn connect(address: &str) -> io::Result<Self> {
        let stream = connect(address)?;
        stream.set_read_timeout(Some(REPLY_LIMIT))?;
        Ok(Self { address: address.into(), stream: BufReader::new(stream) })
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
                self.stream.get_mut().write_all(&frames)?;
                for _ in window.clone() {
                    let (frame, mut decoder) = (read_frame(&mut self.stream)?, Decoder::default());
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

fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    stream.read_exact(&mut frame)?;
    frame.resize(frame_len(&frame).map_err(io::Error::other)?.unwrap_or(4), 0);
    stream.read_exact(&mut frame[4..])?;
    Ok(frame)
}
