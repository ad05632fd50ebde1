//! The line of connections that wait for memory to receive a frame into.
//!
//! Each of them has a part of its frame, so together they could wait for each other for ever.
//! One at a time is therefore given the *overdraft*: leave to receive its frame outside the budget.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

/// A connection's slot in its shard's table, and its id.
type Connection = (usize, u64);

#[derive(Debug, Default)]
struct State {
    /// Each with the time at which its frame began.
    waiting: BTreeSet<(Instant, Connection)>,
    is_lent: bool,
    /// The last connection with the overdraft never finished its frame. The others that have waited
    /// may have stopped too, as when a network fails, so the newest frame goes next.
    was_wasted: bool,
}

impl State {
    fn next(&self) -> Option<Connection> {
        let mut line = self.waiting.iter().filter(|_| !self.is_lent);
        if self.was_wasted { line.next_back() } else { line.next() }.map(|(_, it)| *it)
    }
}

/// All shards share the line. They lock it only while memory is scarce, and never wait meanwhile.
#[derive(Debug, Default)]
pub struct Line(Mutex<State>);

impl Line {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a panic ends the process")
    }

    pub fn join(&'static self, connection: Connection, frame_began: Instant) -> Place {
        self.state().waiting.insert((frame_began, connection));
        Place { line: self, frame_began, connection }
    }

    pub fn is_empty(&self) -> bool {
        self.state().waiting.is_empty()
    }

    /// The connection that can have the overdraft now.
    pub fn next(&self) -> Option<Connection> {
        self.state().next()
    }
}

/// Dropping a place leaves the line.
pub struct Place {
    line: &'static Line,
    frame_began: Instant,
    connection: Connection,
}

impl Place {
    /// The overdraft, if it is this connection's turn.
    pub fn overdraft(&self) -> Option<Overdraft> {
        let mut state = self.line.state();
        (state.next() == Some(self.connection)).then(|| {
            state.is_lent = true;
            Overdraft { line: self.line, was_wasted: true }
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.line.state().waiting.remove(&(self.frame_began, self.connection));
    }
}

pub struct Overdraft {
    line: &'static Line,
    was_wasted: bool,
}

impl Overdraft {
    /// The connection's frame has arrived, and has been served.
    pub fn repay(mut self) {
        self.was_wasted = false;
    }
}

impl Drop for Overdraft {
    fn drop(&mut self) {
        let mut state = self.line.state();
        (state.is_lent, state.was_wasted) = (false, self.was_wasted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_goes_first_and_the_newest_after_one_that_never_finished() {
        let line: &'static Line = Box::leak(Box::default());
        let [a, b, c, d] = [0, 1, 2, 3].map(|id| line.join((0, id), Instant::now()));
        assert!(b.overdraft().is_none());
        let overdraft = a.overdraft().unwrap();
        drop(a);
        assert_eq!(line.next(), None);
        drop(overdraft);
        assert!(b.overdraft().is_none());
        d.overdraft().unwrap().repay();
        assert_eq!(line.next(), Some((0, 1)));
        drop((b, c, d));
        assert!(line.is_empty());
    }
}
