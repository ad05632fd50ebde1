//! Ports that stay a test's own while its server is down.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::sync::atomic::{AtomicU16, Ordering};

/// Below the ports of outgoing connections. scripts/lib/launcher.py claims the same blocks.
const FIRST_PORT: u16 = 24_000;
const BLOCKS: u16 = 2_000;
const BLOCK_LEN: u16 = 4;

static NEXT_BLOCK: AtomicU16 = AtomicU16::new(0);

/// A block of free TCP ports. Holding the UDP port of the first keeps other test runs off it.
pub struct Ports {
    first: u16,
    _claim: UdpSocket,
}

impl Ports {
    pub fn claim() -> Self {
        let next = || NEXT_BLOCK.fetch_add(1, Ordering::Relaxed) % BLOCKS;
        (0..BLOCKS)
            .find_map(|_| Self::try_claim(FIRST_PORT + next() * BLOCK_LEN))
            .expect("a block of free loopback ports")
    }

    fn try_claim(first: u16) -> Option<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, first)).ok()?;
        let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        (first..first + BLOCK_LEN).all(is_free).then_some(Self { first, _claim: claim })
    }

    pub fn vip(&self) -> u16 {
        self.first
    }

    pub fn name_server(&self) -> u16 {
        self.first + 1
    }

    pub fn broker(&self) -> u16 {
        self.first + 2
    }

    pub fn http(&self) -> u16 {
        self.first + 3
    }
}
