//! The client's side of HTTP/2, for gRPC calls and nothing else. It is fed bytes, and writes bytes
//! to a buffer.
//!
//! A generator must cost far less than the server that it measures. This one reads no header, since
//! a call's status is in its reply.

use std::collections::VecDeque;
use std::io;

use bytes::{Buf, BufMut};
use rustc_hash::FxHashMap;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEAD_BYTES: usize = 9;
const MAX_PAYLOAD_BYTES: usize = 16 << 10;
const FIRST_WINDOW: i64 = 65_535;
/// The server may send this much on each stream, and on the connection before it hears again.
const OWN_WINDOW: u32 = 1 << 30;
/// The first entry of HPACK's dynamic table.
const FIRST_INDEX: usize = 62;

// Types of frames, their flags, and settings.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;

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

fn frame(kind: u8, flags: u8, id: u32, payload: &[u8], out: &mut Vec<u8>) {
    out.put_uint(payload.len() as u64, 3);
    out.put_slice(&[kind, flags]);
    out.put_u32(id);
    out.put_slice(payload);
}

/// HPACK's number in the low seven bits of a byte, and in more bytes if need be.
fn hpack_number(high_bit: u8, number: usize, out: &mut Vec<u8>) {
    out.push(high_bit | number.min(127) as u8);
    if let Some(rest) = number.checked_sub(127) {
        prost::encode_length_delimiter(rest, out).expect("a vector grows");
    }
}

fn literal(kind: u8, (name, value): Header, out: &mut Vec<u8>) {
    out.push(kind);
    for text in [name, value] {
        hpack_number(0, text.len(), out);
        out.put_slice(text.as_bytes());
    }
}

impl<T: Copy> Http2<T> {
    pub fn new(out: &mut Vec<u8>) -> Self {
        out.put_slice(PREFACE);
        let setting = [&INITIAL_WINDOW_SIZE.to_be_bytes()[..], &OWN_WINDOW.to_be_bytes()].concat();
        frame(SETTINGS, 0, 0, &setting, out);
        frame(WINDOW_UPDATE, 0, 0, &OWN_WINDOW.to_be_bytes(), out);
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
        frame(HEADERS, END_HEADERS, id, &[0x83, 0x86], out);
        for header @ (name, value) in lasting {
            match self.table.iter().rev().position(|it| it.0 == name && it.1 == value) {
                Some(age) => hpack_number(0x80, FIRST_INDEX + age, out),
                None => {
                    literal(0x40, header, out);
                    self.table.push((name, value.into()));
                }
            }
        }
        passing.iter().for_each(|header| literal(0, *header, out));
        let length = (out.len() - start - HEAD_BYTES) as u32;
        out[start..start + 3].copy_from_slice(&length.to_be_bytes()[1..]);

        let mut stream = Stream {
            purpose,
            window: self.stream_window,
            unsent: VecDeque::new(),
            ends,
            replies: Vec::new(),
        };
        let sent = write_data(id, request, ends, [&mut self.window, &mut stream.window], out);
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
        while let Some(&[a, b, c, kind, flags, ..]) = rest.first_chunk::<HEAD_BYTES>()
            && let Some(whole) =
                rest.split_off(..HEAD_BYTES + u32::from_be_bytes([0, a, b, c]) as usize)
        {
            let (id, mut payload) = ((&whole[5..]).get_u32(), &whole[HEAD_BYTES..]);
            match (kind, self.streams.get_mut(&id)) {
                (DATA, _) if flags & PADDED != 0 => {
                    return Err(io::Error::other("the server pads its frames"));
                }
                (DATA, stream) => {
                    self.received_bytes += payload.len() as u32;
                    match stream {
                        Some(stream) if stream.ends => stream.replies.extend_from_slice(payload),
                        Some(stream) => answered(stream.purpose, payload),
                        None => {}
                    }
                }
                (SETTINGS, _) if flags & ACK == 0 => self.take_settings(payload, out),
                (PING, _) if flags & ACK == 0 => frame(PING, ACK, 0, payload, out),
                (WINDOW_UPDATE, stream) if id == 0 || stream.is_some() => {
                    *stream.map_or(&mut self.window, |it| &mut it.window) +=
                        i64::from(payload.try_get_u32()?)
                }
                (GOAWAY, _) => {
                    let why = String::from_utf8_lossy(payload.get(8..).unwrap_or_default());
                    return Err(io::Error::other(format!("the server has ended it: {why:?}")));
                }
                _ => {}
            }
            if (kind == RST_STREAM || (kind <= HEADERS && flags & END_STREAM != 0))
                && let Some(stream) = self.streams.remove(&id)
            {
                answered(stream.purpose, &stream.replies);
            }
        }
        if self.received_bytes > OWN_WINDOW / 2 {
            frame(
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
            let sent =
                write_data(*id, unsent.make_contiguous(), *ends, [&mut self.window, window], out);
            unsent.drain(..sent);
            !unsent.is_empty()
        });
        Ok(input.len() - rest.len())
    }

    fn take_settings(&mut self, mut payload: &[u8], out: &mut Vec<u8>) {
        if self.max_streams == 0 {
            self.max_streams = usize::MAX;
        }
        while let (Ok(name), Ok(value)) = (payload.try_get_u16(), payload.try_get_u32()) {
            if name == MAX_CONCURRENT_STREAMS {
                self.max_streams = value as usize;
            } else if name == INITIAL_WINDOW_SIZE {
                let growth =
                    i64::from(value) - std::mem::replace(&mut self.stream_window, value.into());
                self.streams.values_mut().for_each(|stream| stream.window += growth);
            }
        }
        frame(SETTINGS, ACK, 0, &[], out);
    }
}

/// Writes as much of `bytes` as both `windows` allow, and returns how much that is.
fn write_data(
    id: u32,
    bytes: &[u8],
    ends: bool,
    windows: [&mut i64; 2],
    out: &mut Vec<u8>,
) -> usize {
    let count = bytes.len().min((*windows[0]).min(*windows[1]).max(0) as usize);
    windows.into_iter().for_each(|window| *window -= count as i64);
    let mut chunks = bytes[..count].chunks(MAX_PAYLOAD_BYTES).peekable();
    while let Some(chunk) = chunks.next() {
        let is_last = ends && count == bytes.len() && chunks.peek().is_none();
        frame(DATA, if is_last { END_STREAM } else { 0 }, id, chunk, out);
    }
    count
}
