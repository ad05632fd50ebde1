//! The client's side of HTTP/2, for gRPC calls and nothing else. It is fed bytes, and writes bytes
//! to a buffer.
//!
//! A generator must cost far less than the server that it measures. This one reads no header, since
//! a call's status is in its reply.

use std::collections::VecDeque;
use std::io;

use rustc_hash::FxHashMap;

use crate::protocol::http2::frame::{self, *};
use crate::protocol::http2::hpack::{self, FIRST_DYNAMIC, INDEXED, PASSING, REMEMBERED};

/// The server may send this much on each stream, and on the connection before it hears again.
const OWN_WINDOW: u32 = 1 << 30;

pub type Header<'a> = (&'static str, &'a str);

/// `T` says what a call is for.
pub struct Http2<T> {
    streams: FxHashMap<u32, Stream<T>>,
    next_id: u32,
    /// 0 until the server's settings have come.
    max_streams: usize,
    window: i64,
    stream_window: i64,
    /// The streams whose requests wait for a window.
    blocked: VecDeque<u32>,
    /// The headers that the server has been told to remember, oldest first.
    table: Vec<(&'static str, String)>,
    received_bytes: u32,
}

struct Stream<T> {
    purpose: T,
    window: i64,
    unsent: VecDeque<u8>,
    /// The stream ends with its request.
    ends: bool,
    replies: Vec<u8>,
}

impl<T: Copy> Http2<T> {
    pub fn new(out: &mut Vec<u8>) -> Self {
        out.extend_from_slice(PREFACE);
        frame::write_settings(&[(INITIAL_WINDOW_SIZE, OWN_WINDOW)], out);
        frame::write(WINDOW_UPDATE, 0, 0, &OWN_WINDOW.to_be_bytes(), out);
        let (streams, blocked, table) = Default::default();
        let (window, stream_window) = (FIRST_WINDOW, FIRST_WINDOW);
        Self {
            streams,
            next_id: 1,
            max_streams: 0,
            window,
            stream_window,
            blocked,
            table,
            received_bytes: 0,
        }
    }

    pub fn can_open(&self) -> bool {
        self.streams.len() < self.max_streams && self.blocked.is_empty()
    }

    /// The server remembers the `lasting` headers, and all of those must fit in its 4 KiB for that.
    pub fn open<'h>(
        &mut self,
        purpose: T,
        lasting: impl Iterator<Item = Header<'h>>,
        passing: &[Header],
        request: &[u8],
        ends: bool,
        out: &mut Vec<u8>,
    ) {
        let (id, start) = (self.next_id, out.len());
        self.next_id += 2;
        // `:method: POST` and `:scheme: http` are in HPACK's static table.
        frame::write(HEADERS, END_HEADERS, id, &[0x83, 0x86], out);
        for (name, value) in lasting {
            match self.table.iter().rev().position(|it| it.0 == name && it.1 == value) {
                Some(age) => hpack::write_number(INDEXED, FIRST_DYNAMIC + age, out),
                None => {
                    hpack::write_literal(REMEMBERED, name, value, out);
                    self.table.push((name, value.into()));
                }
            }
        }
        passing.iter().for_each(|(name, value)| hpack::write_literal(PASSING, name, value, out));
        let length = (out.len() - start - HEAD_BYTES) as u32;
        out[start..start + 3].copy_from_slice(&length.to_be_bytes()[1..]);

        let mut stream = Stream {
            purpose,
            window: self.stream_window,
            unsent: VecDeque::new(),
            ends,
            replies: Vec::new(),
        };
        let sent = frame::write_data(
            id,
            request,
            last_flags(ends),
            [&mut self.window, &mut stream.window],
            out,
        );
        if sent < request.len() {
            stream.unsent.extend(&request[sent..]);
            self.blocked.push_back(id);
        }
        self.streams.insert(id, stream);
    }

    /// Takes the whole frames of `input`, and returns their length. `answered` is shown a call's
    /// replies when it ends, or if it is left open, as they come.
    pub fn read(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        mut answered: impl FnMut(T, &[u8]),
    ) -> io::Result<usize> {
        let mut rest = input;
        while let Some(frame) = Frame::take(&mut rest).map_err(io::Error::other)? {
            let Frame { kind, stream: id, payload, .. } = frame;
            match (kind, self.streams.get_mut(&id)) {
                (DATA, stream) => {
                    self.received_bytes += payload.len() as u32;
                    let content = frame.content().map_err(io::Error::other)?;
                    match stream {
                        Some(stream) if stream.ends => stream.replies.extend_from_slice(content),
                        Some(stream) => answered(stream.purpose, content),
                        None => {}
                    }
                }
                (SETTINGS, _) if !frame.has(ACK) => self.take_settings(frame, out),
                (PING, _) if !frame.has(ACK) => frame::write(PING, ACK, 0, payload, out),
                (WINDOW_UPDATE, stream) if id == 0 || stream.is_some() => {
                    let growth = frame.number().map_err(io::Error::other)?;
                    *stream.map_or(&mut self.window, |it| &mut it.window) += i64::from(growth);
                }
                (GOAWAY, _) => {
                    let why = String::from_utf8_lossy(payload.get(8..).unwrap_or_default());
                    return Err(io::Error::other(format!("the server has ended it: {why:?}")));
                }
                _ => {}
            }
            if (kind == RST_STREAM || (kind <= HEADERS && frame.has(END_STREAM)))
                && let Some(stream) = self.streams.remove(&id)
            {
                answered(stream.purpose, &stream.replies);
            }
        }
        if self.received_bytes > OWN_WINDOW / 2 {
            frame::write(
                WINDOW_UPDATE,
                0,
                0,
                &std::mem::take(&mut self.received_bytes).to_be_bytes(),
                out,
            );
        }
        self.blocked.retain(|id| {
            let Some(Stream { unsent, ends, window, .. }) = self.streams.get_mut(id) else {
                return false;
            };
            let sent = frame::write_data(
                *id,
                unsent.make_contiguous(),
                last_flags(*ends),
                [&mut self.window, window],
                out,
            );
            unsent.drain(..sent);
            !unsent.is_empty()
        });
        Ok(input.len() - rest.len())
    }

    fn take_settings(&mut self, frame: Frame, out: &mut Vec<u8>) {
        if self.max_streams == 0 {
            self.max_streams = usize::MAX;
        }
        for (name, value) in frame.settings() {
            if name == MAX_CONCURRENT_STREAMS {
                self.max_streams = value as usize;
            } else if name == INITIAL_WINDOW_SIZE {
                let growth =
                    i64::from(value) - std::mem::replace(&mut self.stream_window, value.into());
                self.streams.values_mut().for_each(|stream| stream.window += growth);
            }
        }
        frame::write(SETTINGS, ACK, 0, &[], out);
    }
}

fn last_flags(ends: bool) -> u8 {
    if ends { END_STREAM } else { 0 }
}
