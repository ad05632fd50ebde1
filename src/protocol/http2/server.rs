//! One connection. [`Server`] is fed the client's bytes and the responses, yields what happens on
//! each stream, and writes frames to its buffer.
//!
//! It keeps no request's body, so its windows are as wide as they can be, and its user sets the
//! limits. A response is kept until the client's windows and the buffer have room for it.

use std::borrow::Cow;
use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use rustc_hash::FxHashMap;

use super::frame::{self, *};
use super::hpack::{self, Decoder, Values};

/// Clients keep further calls back until one of these has ended.
pub const MAX_STREAMS: usize = 2048;
const MAX_HEADER_BYTES: usize = 8 << 10;
const OWN_WINDOW: u32 = 1 << 30;
const MAX_WINDOW: i64 = i32::MAX as i64;
/// Bodies are added to the buffer only up to this length.
const OUT_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId(u32);

#[derive(Debug, PartialEq)]
pub enum Event<'a, const N: usize> {
    /// A request's headers, and whether it has no body. The user must [accept](Server::accept) it.
    Opened(StreamId, Values<N>, bool),
    /// A part of a request's body, and whether it is the last.
    Data(StreamId, &'a [u8], bool),
    /// The client has reset a stream, with this code. The stream may have been closed before.
    Reset(StreamId, u32),
}

/// `T` is the user's state of a stream, and `N` the number of headers that the user wants.
pub struct Server<T, const N: usize> {
    /// What is to be written to the socket.
    pub out: Vec<u8>,
    /// The streams that have closed, and whether their whole response has gone to `out`.
    pub closed: Vec<(StreamId, T, bool)>,
    pub awaits_pong: bool,
    has_preface: bool,
    has_responded: bool,
    decoder: Decoder<N>,
    /// A stream whose headers go on in the next frame, whether its request ends, and those so far.
    continued: Option<(u32, bool, Vec<u8>)>,
    streams: FxHashMap<u32, Stream<T>>,
    last_id: u32,
    window: i64,
    stream_window: i64,
    received_bytes: u32,
    /// The streams that have a backlog, in turn.
    blocked: VecDeque<u32>,
    backlog_bytes: usize,
}

struct Stream<T> {
    user: T,
    window: i64,
    received_bytes: u32,
    has_request_ended: bool,
    /// The part of the response's body that waits, and what follows it.
    backlog: Bytes,
    backlog_bytes: usize,
    trailers: Option<Cow<'static, [u8]>>,
    /// The calls of [`Server::stalled`] since the backlog last shrank.
    stalls: u32,
}

fn protocol_error(cause: &'static str) -> Violation {
    Violation(PROTOCOL_ERROR, cause)
}

/// Gives the client its window back, once it has used half.
#[inline]
fn take_in(received: &mut u32, bytes: usize, stream: u32, out: &mut Vec<u8>) {
    *received += bytes as u32;
    if *received > OWN_WINDOW / 2 {
        frame::write(WINDOW_UPDATE, 0, stream, &std::mem::take(received).to_be_bytes(), out);
    }
}

fn widen(window: &mut i64, by: i64) -> Result<(), Violation> {
    *window += by;
    if *window <= MAX_WINDOW {
        Ok(())
    } else {
        Err(Violation(FLOW_CONTROL_ERROR, "a window is over 2 GiB"))
    }
}

impl<T, const N: usize> Server<T, N> {
    pub fn new(wanted_headers: &'static [&'static str; N]) -> Self {
        let mut out = Vec::new();
        let limits = [
            (MAX_CONCURRENT_STREAMS, MAX_STREAMS as u32),
            (MAX_HEADER_LIST_SIZE, MAX_HEADER_BYTES as u32),
            (INITIAL_WINDOW_SIZE, OWN_WINDOW),
        ];
        frame::write_settings(&limits, &mut out);
        frame::write(WINDOW_UPDATE, 0, 0, &OWN_WINDOW.to_be_bytes(), &mut out);
        Self {
            out,
            closed: Vec::new(),
            awaits_pong: false,
            has_preface: false,
            has_responded: false,
            decoder: Decoder::new(wanted_headers),
            continued: None,
            streams: FxHashMap::default(),
            last_id: 0,
            window: FIRST_WINDOW,
            stream_window: FIRST_WINDOW,
            received_bytes: 0,
            blocked: VecDeque::new(),
            backlog_bytes: 0,
        }
    }

    /// Takes frames off `input` up to the next event. What is left is to be offered again, with more.
    pub fn read<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Event<'a, N>>, Violation> {
        if !self.has_preface {
            if !PREFACE.starts_with(&input[..input.len().min(PREFACE.len())]) {
                return Err(protocol_error(
                    "it does not speak HTTP/2; Remoting clients need a name server",
                ));
            }
            self.has_preface = input.split_off(..PREFACE.len()).is_some();
        }
        while self.has_preface
            && let Some(frame) = Frame::take(input)?
        {
            if let Some(event) = self.take_frame(frame)? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    #[inline]
    fn take_frame<'a>(&mut self, frame: Frame<'a>) -> Result<Option<Event<'a, N>>, Violation> {
        let Frame { kind, stream: id, payload, .. } = frame;
        if self.continued.as_ref().map(|it| it.0) != (kind == CONTINUATION).then_some(id) {
            return Err(protocol_error("a block of headers is interrupted"));
        }
        let is_known = id % 2 == 1 && id <= self.last_id;
        match kind {
            HEADERS if id % 2 == 1 => {
                return self.take_headers(
                    frame,
                    frame.content()?,
                    frame.has(END_STREAM),
                    Vec::new(),
                );
            }
            CONTINUATION if let Some((_, ends, earlier)) = self.continued.take() => {
                return self.take_headers(frame, payload, ends, earlier);
            }
            DATA if is_known => {
                take_in(&mut self.received_bytes, payload.len(), 0, &mut self.out);
                return Ok(self.take_data(
                    id,
                    frame.content()?,
                    payload.len(),
                    frame.has(END_STREAM),
                ));
            }
            RST_STREAM if is_known => {
                self.close(id, false);
                return Ok(Some(Event::Reset(StreamId(id), frame.number()?)));
            }
            WINDOW_UPDATE if id == 0 || is_known => {
                let window = if id == 0 {
                    Some(&mut self.window)
                } else {
                    self.streams.get_mut(&id).map(|it| &mut it.window)
                };
                match i64::from(frame.number()?) & MAX_WINDOW {
                    0 => return Err(protocol_error("a window grows by nothing")),
                    growth => window.map_or(Ok(()), |window| widen(window, growth))?,
                }
            }
            SETTINGS if id == 0 && payload.len() % 6 == 0 => self.take_settings(frame)?,
            PING if id == 0 && payload.len() == 8 && frame.has(ACK) => self.awaits_pong = false,
            PING if id == 0 && payload.len() == 8 => {
                frame::write(PING, ACK, 0, payload, &mut self.out)
            }
            DATA | HEADERS | RST_STREAM | SETTINGS | PUSH_PROMISE | PING | WINDOW_UPDATE => {
                return Err(protocol_error("a frame has the wrong stream or length"));
            }
            // A client closes the connection itself after its GOAWAY, and priorities are only hints.
            _ => {}
        }
        Ok(None)
    }

    fn take_headers<'a>(
        &mut self,
        frame: Frame,
        part: &[u8],
        ends: bool,
        mut earlier: Vec<u8>,
    ) -> Result<Option<Event<'a, N>>, Violation> {
        let id = frame.stream;
        if earlier.len() + part.len() > MAX_HEADER_BYTES {
            return Err(protocol_error("the headers of a call are over 8 KiB"));
        } else if !frame.has(END_HEADERS) || !earlier.is_empty() {
            earlier.extend_from_slice(part);
        }
        if !frame.has(END_HEADERS) {
            self.continued = Some((id, ends, earlier));
            return Ok(None);
        }
        let values = self.decoder.decode(if earlier.is_empty() { part } else { &earlier })?;
        if id <= self.last_id {
            // These are trailers, which say nothing to gRPC.
            return Ok(self.take_data(id, &[], 0, true));
        }
        self.last_id = id;
        if self.streams.len() >= MAX_STREAMS {
            self.reset(StreamId(id), REFUSED_STREAM);
            return Ok(None);
        }
        Ok(Some(Event::Opened(StreamId(id), values, ends)))
    }

    /// What was on its way when a stream closed is passed over.
    #[inline]
    fn take_data<'a>(
        &mut self,
        id: u32,
        data: &'a [u8],
        bytes: usize,
        ends: bool,
    ) -> Option<Event<'a, N>> {
        let stream = self.streams.get_mut(&id).filter(|it| !it.has_request_ended)?;
        stream.has_request_ended = ends;
        take_in(&mut stream.received_bytes, bytes, id, &mut self.out);
        Some(Event::Data(StreamId(id), data, ends))
    }

    fn take_settings(&mut self, frame: Frame) -> Result<(), Violation> {
        if frame.has(ACK) {
            return Ok(());
        }
        if let Some((_, size)) = frame.settings().filter(|it| it.0 == INITIAL_WINDOW_SIZE).last() {
            let growth = i64::from(size) - self.stream_window;
            widen(&mut self.stream_window, growth)?;
            self.streams.values_mut().try_for_each(|stream| widen(&mut stream.window, growth))?;
        }
        frame::write(SETTINGS, ACK, 0, &[], &mut self.out);
        Ok(())
    }

    /// Takes a stream that has just been [opened](Event::Opened).
    pub fn accept(&mut self, StreamId(id): StreamId, has_request_ended: bool, user: T) {
        let (received_bytes, backlog, backlog_bytes, trailers, stalls) = Default::default();
        let stream = Stream {
            user,
            window: self.stream_window,
            received_bytes,
            has_request_ended,
            backlog,
            backlog_bytes,
            trailers,
            stalls,
        };
        self.streams.insert(id, stream);
    }

    /// `None` once the stream has closed, or its response has been ended.
    #[inline]
    pub fn user(&mut self, StreamId(id): StreamId) -> Option<&mut T> {
        self.streams.get_mut(&id).filter(|it| it.trailers.is_none()).map(|it| &mut it.user)
    }

    pub fn users(&mut self) -> impl Iterator<Item = (StreamId, &mut T)> {
        self.streams.iter_mut().map(|(id, stream)| (StreamId(*id), &mut stream.user))
    }

    /// Begins the response of an open stream. No block of `headers` may use the dynamic table.
    pub fn begin(&mut self, StreamId(id): StreamId, headers: &[u8]) {
        // Giving the table up spares an answer to each change that the client makes to its size.
        let first = (!std::mem::replace(&mut self.has_responded, true))
            .then(|| [&[hpack::RESIZE], headers].concat());
        frame::write(HEADERS, END_HEADERS, id, first.as_deref().unwrap_or(headers), &mut self.out);
    }

    /// Adds to a response that has begun. With `trailers`, this is its end.
    pub fn write(
        &mut self,
        StreamId(id): StreamId,
        body: Vec<u8>,
        trailers: Option<Cow<'static, [u8]>>,
    ) {
        let Some(stream) = self.streams.get_mut(&id).filter(|it| it.trailers.is_none()) else {
            return;
        };
        stream.trailers = trailers;
        let (was_blocked, room) =
            (!stream.backlog.is_empty(), OUT_BYTES.saturating_sub(self.out.len()));
        let ready = &body[..if was_blocked { 0 } else { body.len().min(room) }];
        let sent =
            frame::write_data(id, ready, 0, [&mut self.window, &mut stream.window], &mut self.out);
        if sent < body.len() {
            let whole = if was_blocked { [&stream.backlog[..], &body].concat() } else { body };
            self.backlog_bytes += whole.capacity();
            self.backlog_bytes -= std::mem::replace(&mut stream.backlog_bytes, whole.capacity());
            stream.backlog = Bytes::from(whole).split_off(sent);
            self.blocked.extend((!was_blocked).then_some(id));
        } else if !was_blocked {
            self.end_if_due(id);
        }
    }

    fn end_if_due(&mut self, id: u32) {
        let Some(Stream { trailers: Some(trailers), has_request_ended, .. }) =
            self.streams.get(&id)
        else {
            return;
        };
        frame::write(HEADERS, END_HEADERS | END_STREAM, id, trailers, &mut self.out);
        if !has_request_ended {
            frame::write(RST_STREAM, 0, id, &NO_ERROR.to_be_bytes(), &mut self.out);
        }
        self.close(id, true);
    }

    /// Moves as much of the backlogs to `out` as there is room for. Streams take turns.
    pub fn refill(&mut self) {
        for _ in 0..self.blocked.len() {
            let room = OUT_BYTES.saturating_sub(self.out.len());
            let Some(id) = self.blocked.pop_front_if(|_| room > 0 && self.window > 0) else {
                return;
            };
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            let ready = &stream.backlog[..stream.backlog.len().min(room)];
            let sent = frame::write_data(
                id,
                ready,
                0,
                [&mut self.window, &mut stream.window],
                &mut self.out,
            );
            stream.backlog.advance(sent);
            stream.stalls *= u32::from(sent == 0);
            if stream.backlog.is_empty() {
                stream.backlog = Bytes::new();
                self.backlog_bytes -= std::mem::take(&mut stream.backlog_bytes);
                self.end_if_due(id);
            } else {
                self.blocked.push_back(id);
            }
        }
    }

    pub fn reset(&mut self, StreamId(id): StreamId, code: u32) {
        frame::write(RST_STREAM, 0, id, &code.to_be_bytes(), &mut self.out);
        self.close(id, false);
    }

    fn close(&mut self, id: u32, is_complete: bool) {
        let Some(stream) = self.streams.remove(&id) else { return };
        if !stream.backlog.is_empty() {
            self.backlog_bytes -= stream.backlog_bytes;
            self.blocked.retain(|other| *other != id);
        }
        self.closed.push((StreamId(id), stream.user, is_complete));
    }

    /// The streams whose backlog has not shrunk between so many calls of this.
    pub fn stalled(&mut self, calls: u32) -> Vec<StreamId> {
        let mut is_stalled = |id: &&u32| {
            let stream = self.streams.get_mut(id).expect("a blocked stream is open");
            stream.stalls += 1;
            stream.stalls > calls
        };
        self.blocked.iter().filter(&mut is_stalled).map(|id| StreamId(*id)).collect()
    }

    /// The memory of the responses that have not left.
    pub fn unsent_bytes(&self) -> usize {
        self.out.len() + self.backlog_bytes
    }

    pub fn ping(&mut self) {
        self.awaits_pong = true;
        frame::write(PING, 0, 0, &[0; 8], &mut self.out);
    }

    /// Closes all streams, and tells the client which have been taken, and why.
    pub fn go_away(&mut self, Violation(code, cause): Violation) {
        let payload =
            [&self.last_id.to_be_bytes()[..], &code.to_be_bytes(), cause.as_bytes()].concat();
        frame::write(GOAWAY, 0, 0, &payload, &mut self.out);
        self.closed
            .extend(self.streams.drain().map(|(id, stream)| (StreamId(id), stream.user, false)));
        (self.blocked, self.backlog_bytes) = Default::default();
    }

    /// Frees what a burst has left.
    pub fn shrink(&mut self) {
        self.out.shrink_to_fit();
        self.closed.shrink_to_fit();
        self.streams.shrink_to(2 * self.streams.len());
    }
}
