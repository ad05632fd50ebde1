//! The first bytes of each body, by which a consumer knows the message.

use std::time::Duration;

use bytes::{Buf, BufMut};

pub const BYTES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Random, so that other messages in the topic are passed over.
    pub run: u32,
    /// Numbers the connections to one broker.
    pub producer: u32,
    pub sequence: u64,
    /// When the send was due, counted from the start of the run.
    pub due: Duration,
}

impl Stamp {
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut bytes = [0; BYTES];
        let mut rest = &mut bytes[..];
        rest.put_u32(self.run);
        rest.put_u32(self.producer);
        rest.put_u64(self.sequence);
        rest.put_u64(self.due.as_nanos() as u64);
        out.extend_from_slice(&bytes);
    }

    #[inline]
    pub fn read(body: &[u8]) -> Option<Self> {
        let mut rest = body.get(..BYTES)?;
        Some(Self {
            run: rest.get_u32(),
            producer: rest.get_u32(),
            sequence: rest.get_u64(),
            due: Duration::from_nanos(rest.get_u64()),
        })
    }
}
