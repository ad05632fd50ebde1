//! How `--memory` is divided. The shares are upper limits, and add up to a little more than the
//! budget. The limits on the tables of topics, queues and offsets follow the budget too.

pub mod overdraft;

use self::overdraft::Line;
use crate::runtime::memory::Pool;

#[derive(Debug)]
pub struct Budget {
    pub bytes: usize,
    /// Receive buffers.
    pub input: Pool,
    pub input_line: Line,
    /// Replies that have not left yet.
    pub output: Pool,
    /// Requests that are parked or on another thread, group members and compiled filters.
    pub requests: Pool,
    /// What is durable, and waits for the indexer, or for a checkpoint that is overdue.
    pub unapplied: Pool,
    /// The messages that POP has handed out, and that are not acknowledged.
    pub in_flight: Pool,
}

impl Budget {
    /// A budget lasts as long as the process.
    pub fn new(bytes: usize) -> &'static Self {
        let [input, output, requests, in_flight] = [(); 4].map(|()| Pool::new(bytes / 8));
        Box::leak(Box::new(Self {
            bytes,
            input,
            input_line: Line::default(),
            output,
            requests,
            unapplied: Pool::new(bytes / 16),
            in_flight,
        }))
    }

    /// The newest frames of the log.
    pub fn cache_bytes(&self) -> u64 {
        self.bytes as u64 / 4
    }

    /// Sends on their way to the disk. Each is held twice, in its batch and in its frame.
    pub fn append_bytes(&self) -> usize {
        self.bytes / 32
    }

    /// The descriptors of messages that wait for a slave.
    pub fn uncommitted_bytes(&self) -> usize {
        self.bytes / 16
    }

    /// The part of `requests` for the filters that shards keep in case a pull brings them again.
    pub fn recent_filter_bytes(&self) -> usize {
        self.bytes / 64
    }

    /// One with TLS holds its keys and a part of a record, beside what the pools count.
    pub fn max_connections(&self, with_tls: bool) -> usize {
        self.bytes / if with_tls { 128 << 10 } else { 16 << 10 }
    }

    /// An HTTP/2 connection has buffers and tables of its own, beside what the pools count.
    pub fn max_grpc_connections(&self) -> usize {
        self.bytes / (32 << 10)
    }

    /// The limit on the queues of all topics together, and also on queue locks.
    pub fn max_queues(&self) -> usize {
        self.bytes / (2 << 10)
    }

    /// The limit on counters of topics and of groups' use of them. Each shard counts for itself.
    pub fn max_counters(&self) -> usize {
        self.bytes / (16 << 10)
    }

    /// The limit on offsets: one for each queue that each group has consumed from.
    pub fn max_offsets(&self) -> usize {
        self.bytes / (1 << 10)
    }
}
