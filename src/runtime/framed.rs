//! Whole Remoting frames over a `tokio-uring` stream, for the threads off the hot path.

use std::io;
use std::net::Shutdown;

use tokio_uring::buf::BoundedBuf;
use tokio_uring::net::TcpStream;

use crate::protocol::frame_len;

const MIN_READ_BYTES: usize = 2048;

/// A connection that is read a frame at a time.
///
/// A dropped `tokio-uring` future leaves its operation running, so after cancelling a call the
/// only thing to do with the connection is to drop it, which shuts the socket down.
pub struct Framed {
    stream: TcpStream,
    unread: Vec<u8>,
}

impl Framed {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream, unread: Vec::new() })
    }

    /// The next frame, or `None` once the peer has closed the connection.
    pub async fn read(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            let length = frame_len(&self.unread).map_err(io::Error::other)?;
            if let Some(length) = length.filter(|&length| length <= self.unread.len()) {
                let rest = self.unread.split_off(length);
                return Ok(Some(std::mem::replace(&mut self.unread, rest)));
            }
            // The buffer grows with what has arrived, never with what was merely announced.
            let mut buffer = std::mem::take(&mut self.unread);
            buffer.reserve(MIN_READ_BYTES);
            let spare = buffer.len()..buffer.capacity();
            let (received, buffer) = self.stream.read(buffer.slice(spare)).await;
            self.unread = buffer.into_inner();
            if received? == 0 {
                return Ok(None);
            }
        }
    }

    pub async fn write(&mut self, frames: Vec<u8>) -> io::Result<()> {
        self.stream.write_all(frames).await.0
    }
}

impl Drop for Framed {
    fn drop(&mut self) {
        // It fails only if the peer has already gone.
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
