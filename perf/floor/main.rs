//! The floor: the least that any durable broker must do, and so the latency of the hardware.
//!
//! One thread reads what has arrived, copies the sends into one buffer, writes that with O_DIRECT
//! and O_DSYNC over space that is already written, and replies. It has no parser, checksum, index
//! or consumer, and it shares no I/O code with RingMQ. Nothing can be read back from its file.
//!
//! Usage: `floor FILE CPU`

mod log;
mod requests;

use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::net::{TcpListener, TcpStream};

use ringmq::protocol::frame_len;
use ringmq::runtime::cpus;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use slab::Slab;

use crate::log::Log;
use crate::requests::Requests;

const LISTENER: u64 = u64::MAX;
/// A longer frame ends its connection.
const INPUT_BYTES: usize = 1 << 20;
const CONNECTIONS_PER_TURN: usize = 16;

struct Connection {
    socket: TcpStream,
    input: Vec<u8>,
    input_bytes: usize,
    output: Vec<u8>,
}

fn main() -> io::Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [path, cpu] = &arguments[..] else {
        return Err(io::Error::other("usage: floor FILE CPU"));
    };
    cpus::pin(cpu.parse().map_err(io::Error::other)?)?;
    let log = Log::create(path.as_ref(), CONNECTIONS_PER_TURN * INPUT_BYTES)?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    eprintln!("name server listening on {}\nthe floor is ready", listener.local_addr()?);
    serve(&listener, log)
}

fn serve(listener: &TcpListener, mut log: Log) -> io::Result<()> {
    let poller = epoll::create(CreateFlags::CLOEXEC)?;
    epoll::add(&poller, listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
    let (mut connections, mut requests) = (Slab::new(), Requests::new(listener.local_addr()?));
    let (mut events, mut waiting) = ([MaybeUninit::uninit(); CONNECTIONS_PER_TURN], Vec::new());
    loop {
        let ready = match epoll::wait(&poller, &mut events, None) {
            Err(rustix::io::Errno::INTR) => continue,
            ready => ready?.0,
        };
        for key in ready.iter().map(|event| event.data.u64()) {
            if key == LISTENER {
                let (socket, entry) = (listener.accept()?.0, connections.vacant_entry());
                socket.set_nodelay(true)?;
                let key = EventData::new_u64(entry.key() as u64);
                epoll::add(&poller, &socket, key, EventFlags::IN)?;
                let (input, output) = (vec![0; INPUT_BYTES], Vec::new());
                entry.insert(Connection { socket, input, input_bytes: 0, output });
            } else if connections[key as usize].read(&mut requests, &mut log).is_ok() {
                waiting.push(key as usize);
            } else {
                connections.remove(key as usize);
            }
        }
        log.write()?;
        for key in waiting.drain(..) {
            let Connection { socket, output, .. } = &mut connections[key];
            // A connection that has failed is removed by its next read.
            let _ = socket.write_all(output);
            output.clear();
        }
    }
}

impl Connection {
    fn read(&mut self, requests: &mut Requests, log: &mut Log) -> io::Result<()> {
        let length = self.socket.read(&mut self.input[self.input_bytes..])?;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let end = self.input_bytes + length;
        let mut rest = &self.input[..end];
        while let Some(length) = frame_len(rest).map_err(io::Error::other)?
            && let Some(frame) = rest.split_off(..length)
        {
            requests.serve(frame, log, &mut self.output)?;
        }
        self.input_bytes = rest.len();
        self.input.copy_within(end - self.input_bytes..end, 0);
        Ok(())
    }
}
