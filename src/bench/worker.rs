//! A generator thread: one completion loop for some producers and consumers.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::consumer::Consumer;
use super::grpc::{Calls, Sends};
use super::producer::Producer;
use super::tally::Tally;
use crate::protocol::dialer::Dialer;
use crate::protocol::{Decoder, frame_len};
use crate::runtime::driver::{Completion, Driver, Engine};
use crate::runtime::inbox::Doorbell;

const RECEIVE_BYTES: usize = 256 << 10;
/// How soon an idle thread notices that the run is over.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

pub enum Role {
    Producer(Producer),
    Consumer(Consumer),
}

/// One producer or consumer, with its connection and its output.
pub struct Link {
    pub role: Role,
    /// The index of its broker.
    pub master: usize,
    connection: Connection,
    /// `None` for Remoting.
    calls: Option<Calls>,
    output: Vec<u8>,
    spare_output: Vec<u8>,
    /// What is left of the send in flight.
    sending_bytes: usize,
}

enum Token {
    Received(usize),
    Sent(usize),
}

#[derive(Default)]
pub struct State {
    pub links: Vec<Link>,
    /// Since the conductor last took it.
    pub tally: Tally,
}

/// The thread holds the lock except while it is in the kernel. The conductor takes it about
/// once a second.
#[derive(Default)]
pub struct Worker(Mutex<State>);

impl Worker {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a panic ends the process")
    }

    pub fn run(&self, engine: Engine, start: Instant, quit: &AtomicBool) -> io::Result<()> {
        let mut driver = Driver::new(engine, Doorbell::new()?)?;
        let (mut decoder, mut completions) = (Decoder::default(), Vec::new());
        for (at, link) in self.lock().links.iter().enumerate() {
            link.receive(at, Vec::new(), &mut driver);
        }
        while !quit.load(Ordering::Relaxed) {
            let mut state = self.lock();
            let State { links, tally } = &mut *state;
            for Completion { token, result, mut buffer } in completions.drain(..) {
                let (Token::Received(at) | Token::Sent(at)) = token;
                let link = &mut links[at];
                let length = result.and_then(not_closed).map_err(connection_failed)?;
                if let Token::Sent(_) = token {
                    link.sent(at, buffer, length, &mut driver);
                } else {
                    link.connection.open(&mut buffer, length).map_err(connection_failed)?;
                    link.read_replies(&mut buffer, &mut decoder, start.elapsed(), tally)?;
                    link.receive(at, buffer, &mut driver);
                }
            }
            let now = start.elapsed();
            let mut wake_at = now + LONGEST_SLEEP;
            for (at, link) in links.iter_mut().enumerate() {
                wake_at =
                    link.poll(at, now, tally, &mut driver)?.map_or(wake_at, |due| due.min(wake_at));
            }
            drop(state);
            driver.turn(Some(wake_at.saturating_sub(start.elapsed())), || false, &mut completions);
        }
        Ok(())
    }
}

impl Link {
    pub fn new(role: Role, master: usize, connection: Connection) -> Self {
        let (calls, output, spare_output, sending_bytes) = Default::default();
        Self { role, master, connection, calls, output, spare_output, sending_bytes }
    }

    /// A consumer must POP.
    pub fn by_grpc(role: Role, master: usize, address: &str, dialer: &Dialer) -> io::Result<Self> {
        let mut link = Self::new(role, master, Connection::for_grpc(address, dialer)?);
        link.calls = Some(Calls::new(address, dialer.credentials().as_deref(), &mut link.output));
        Ok(link)
    }

    fn receive(&self, at: usize, mut buffer: Vec<u8>, driver: &mut Driver<Token>) {
        buffer.reserve(RECEIVE_BYTES);
        driver.receive(self.connection.socket.clone(), buffer, false, Token::Received(at));
    }

    fn read_replies(
        &mut self,
        buffer: &mut Vec<u8>,
        decoder: &mut Decoder,
        now: Duration,
        tally: &mut Tally,
    ) -> io::Result<()> {
        if let (Some(calls), out) = (&mut self.calls, &mut self.output) {
            let taken = match &mut self.role {
                Role::Producer(producer) => {
                    calls.read_for_producer(buffer, out, producer, now, tally)
                }
                Role::Consumer(consumer) => {
                    calls.read_for_consumer(buffer, out, consumer, now, tally)
                }
            };
            buffer.drain(..taken.map_err(connection_failed)?);
            return Ok(());
        }
        let mut rest = &buffer[..];
        while let Some(length) = frame_len(rest).map_err(io::Error::other)?
            && let Some(frame) = rest.split_off(..length)
        {
            let reply = decoder.decode(frame).map_err(io::Error::other)?;
            match &mut self.role {
                _ if !reply.head.is_reply() => {}
                Role::Producer(producer) => producer.reply(&reply, now, tally),
                Role::Consumer(consumer) => consumer.reply(&reply, now, tally),
            }
        }
        buffer.drain(..buffer.len() - rest.len());
        Ok(())
    }

    fn poll(
        &mut self,
        at: usize,
        now: Duration,
        tally: &mut Tally,
        driver: &mut Driver<Token>,
    ) -> io::Result<Option<Duration>> {
        let out = &mut self.output;
        let wake_at = match (&mut self.role, &mut self.calls) {
            (Role::Producer(producer), None) => producer.poll(now, tally, out),
            (Role::Producer(producer), Some(calls)) => {
                producer.poll(now, tally, &mut Sends(calls, out))
            }
            (Role::Consumer(consumer), None) => consumer.poll(now, out),
            (Role::Consumer(consumer), Some(calls)) => calls.consume(consumer, now, out),
        };
        if self.sending_bytes == 0 && !self.output.is_empty() {
            self.connection.wrap(&mut self.output)?;
            let buffer =
                std::mem::replace(&mut self.output, std::mem::take(&mut self.spare_output));
            self.sending_bytes = buffer.len();
            self.sent(at, buffer, 0, driver);
        }
        Ok(wake_at)
    }

    /// Sends what is left of `buffer`, now that `length` more bytes of it have gone.
    fn sent(&mut self, at: usize, mut buffer: Vec<u8>, length: usize, driver: &mut Driver<Token>) {
        self.sending_bytes -= length;
        if self.sending_bytes > 0 {
            let from = buffer.len() - self.sending_bytes;
            driver.send(self.connection.socket.clone(), buffer, from, Token::Sent(at));
        } else {
            buffer.clear();
            self.spare_output = buffer;
        }
    }
}

fn not_closed(length: usize) -> io::Result<usize> {
    if length == 0 { Err(io::Error::other("the broker closed it")) } else { Ok(length) }
}

fn connection_failed(error: io::Error) -> io::Error {
    io::Error::other(format!("a connection to the broker failed during the run: {error}"))
}
