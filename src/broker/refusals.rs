//! Counts the requests that a broker has refused, and the sends that no slave has confirmed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::protocol::Status;

/// The codes that have a count of their own. All others share one.
const CODES: [Status; 6] = [
    Status::SYSTEM_ERROR,
    Status::MESSAGE_ILLEGAL,
    Status::UNAVAILABLE,
    Status::NO_PERMISSION,
    Status::NO_TOPIC,
    Status::INVALID_PARAMETER,
];
/// These say that there is no such offset, message or member, which is an answer.
const ANSWERS: [Status; 2] = [Status::NOT_FOUND, Status::GROUP_OFFLINE];

#[derive(Clone, Copy)]
pub enum RequestKind {
    Send,
    Other,
}

/// All threads share it, and touch it only when a request fails.
#[derive(Debug, Default)]
pub struct Refusals {
    refused: [[AtomicU64; CODES.len() + 1]; 2],
    unconfirmed: AtomicU64,
}

impl Refusals {
    #[cold]
    pub fn count(&self, request: RequestKind, status: Status) {
        if !ANSWERS.contains(&status) {
            let at = CODES.iter().position(|it| *it == status).unwrap_or(CODES.len());
            self.refused[request as usize][at].fetch_add(1, Relaxed);
        }
    }

    #[cold]
    pub fn count_unconfirmed(&self) {
        self.unconfirmed.fetch_add(1, Relaxed);
    }

    /// Each code, or `other`, with its count.
    pub fn refused(&self, request: RequestKind) -> impl Iterator<Item = (String, u64)> {
        let codes = CODES.iter().map(|it| it.0.to_string()).chain(["other".into()]);
        codes.zip(self.refused[request as usize].iter().map(|it| it.load(Relaxed)))
    }

    pub fn unconfirmed(&self) -> u64 {
        self.unconfirmed.load(Relaxed)
    }
}
