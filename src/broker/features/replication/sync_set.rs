//! A master's side of the sync set: what is committed, and which nodes the set should have.
//!
//! **Fed** the set as the controllers have it, slaves' arrivals, confirmations and departures, and
//! a call to [`review`](SyncSet::review) by the deadline.
//!
//! **Promises** that an offset is committed only when one other member has it together with the
//! term's first frame, or when the master is the whole set and one copy is enough. From the start
//! of a change until its outcome is known, that holds for the old and the new set both. So whichever
//! the controllers have, all that is committed is on two of its members, or on its only one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::broker::api::PeerId;
use crate::election::Proposal;
use crate::message::LogOffset;
use crate::store::replica::NodeId;

const REVIEW_EVERY: Duration = Duration::from_millis(100);
/// A slave joins when it is no further behind than this, and leaves when it is further than that.
const JOIN_WITHIN: Duration = Duration::from_millis(500);
const MAX_LAG: Duration = Duration::from_secs(10);
/// Beyond `--failover-after`, the time that dropping a member may take.
pub(super) const DROP_WITHIN: Duration = Duration::from_secs(1);
/// A slave that is dropped again within this time waits twice as long as before to rejoin.
const FLAP_MEMORY: Duration = Duration::from_secs(60);
const MAX_REJOIN_DELAY: Duration = Duration::from_secs(30);

/// What a master needs of its broker's record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub version: u64,
    pub members: BTreeSet<NodeId>,
    pub enrolled: BTreeSet<NodeId>,
    pub min_copies: usize,
}

struct Slave {
    /// `None` once the connection has closed.
    peer: Option<PeerId>,
    confirmed: LogOffset,
    /// When the slave last confirmed more, or all there was.
    advanced_at: Instant,
    /// The slave has all that was written by this time.
    level_at: Option<Instant>,
    /// Where the log ended at some time, which is the next `level_at` once the slave is there.
    goal: (LogOffset, Instant),
}

struct Change {
    members: BTreeSet<NodeId>,
    /// The controllers may have heard of it, so it cannot be taken back.
    is_proposed: bool,
}

pub struct SyncSet {
    own: NodeId,
    term: u32,
    /// Where the term's first frame begins.
    term_start: LogOffset,
    began_at: Instant,
    /// The flag `--failover-after`.
    patience: Duration,
    known: Membership,
    change: Option<Change>,
    slaves: BTreeMap<NodeId, Slave>,
    /// When each slave was last dropped for falling behind, and how long it must stay out.
    dropped: BTreeMap<NodeId, (Instant, Duration)>,
    /// When a commit was last in reach.
    supported_at: Instant,
    pub review_at: Instant,
}

impl SyncSet {
    pub fn new(
        own: NodeId,
        (term, term_start): (u32, LogOffset),
        patience: Duration,
        now: Instant,
    ) -> Self {
        let (known, change, slaves, dropped) = Default::default();
        let (began_at, supported_at, review_at) = (now, now, now);
        Self {
            own,
            term,
            term_start,
            began_at,
            patience,
            known,
            change,
            slaves,
            dropped,
            supported_at,
            review_at,
        }
    }

    /// Only this master changes the set in its term, so a new version is the outcome of its proposal.
    pub fn learn(&mut self, membership: Membership, now: Instant) {
        if membership.version > self.known.version {
            self.change = None;
        }
        (self.known, self.review_at) = (membership, now);
        self.forget_departed();
        self.dropped.retain(|node, _| self.known.enrolled.contains(node));
    }

    /// Nothing counts that the node has confirmed on an earlier connection.
    pub fn admit(&mut self, node: NodeId, peer: PeerId, written: LogOffset, now: Instant) {
        self.left(peer, now);
        let (peer, confirmed, goal) = (Some(peer), LogOffset(0), (written, now));
        self.slaves.insert(node, Slave { peer, confirmed, advanced_at: now, level_at: None, goal });
    }

    pub fn left(&mut self, peer: PeerId, now: Instant) {
        self.slaves.values_mut().for_each(|slave| _ = slave.peer.take_if(|it| *it == peer));
        self.forget_departed();
        self.review_at = now;
    }

    fn forget_departed(&mut self) {
        self.slaves.retain(|node, it| it.peer.is_some() || self.known.members.contains(node));
    }

    pub fn confirm(&mut self, peer: PeerId, offset: LogOffset, written: LogOffset, now: Instant) {
        let Some((node, slave)) = self.slaves.iter_mut().find(|(_, it)| it.peer == Some(peer))
        else {
            return;
        };
        if offset > slave.confirmed || offset == written {
            (slave.confirmed, slave.advanced_at) = (offset, now);
        }
        if offset >= slave.goal.0 {
            slave.level_at = Some(if offset == written { now } else { slave.goal.1 });
            slave.goal = (written, now);
        }
        if self.change.is_some() || !self.known.members.contains(node) {
            self.review_at = now;
        }
    }

    pub fn confirmed(&self, node: NodeId) -> LogOffset {
        self.slaves.get(&node).map_or(LogOffset(0), |it| it.confirmed)
    }

    /// How far `members` have the log on two of them, or on their only one.
    fn reach(&self, members: &BTreeSet<NodeId>, written: LogOffset) -> Option<LogOffset> {
        let others = members.iter().filter(|&&node| node != self.own);
        let best = others.map(|&node| self.confirmed(node)).max();
        let alone = (!members.is_empty() && self.known.min_copies == 1).then_some(written);
        best.or(alone).filter(|&offset| offset > self.term_start)
    }

    /// The offset up to which the log may be committed, if any.
    #[inline]
    pub fn commit(&self, written: LogOffset) -> Option<LogOffset> {
        let known = self.reach(&self.known.members, written);
        self.change.as_ref().map_or(known, |new| known.min(self.reach(&new.members, written)))
    }

    pub fn is_alone(&self) -> bool {
        self.known.members.len() == 1 && self.known.min_copies == 1
    }

    /// For how long no commit has been in reach.
    pub fn unsupported_for(&self, now: Instant) -> Duration {
        now - self.supported_at
    }

    pub fn has_committed(&self, committed: LogOffset) -> bool {
        committed > self.term_start
    }

    pub fn proposal(&self) -> Option<Proposal> {
        let members = self.change.as_ref().filter(|it| it.is_proposed)?.members.clone();
        Some(Proposal { term: self.term, replaces_version: self.known.version, members })
    }

    /// Takes the next step towards the set that the slaves deserve. True if there is a new proposal.
    pub fn review(&mut self, written: LogOffset, committed: LogOffset, now: Instant) -> bool {
        self.review_at = now + REVIEW_EVERY;
        let members = self.known.members.iter().filter_map(|node| self.slaves.get(node));
        let support = members.map(|it| it.advanced_at).chain(self.is_alone().then_some(now));
        self.supported_at = support.fold(self.supported_at, Instant::max);
        if self.known.members.is_empty() || self.change.as_ref().is_some_and(|it| it.is_proposed) {
            return false;
        }
        let members = self.deserving(now);
        if members == self.known.members {
            self.change = None;
            return false;
        }
        let is_proposed = self.reach(&members, written).is_some_and(|reach| reach >= committed);
        if is_proposed {
            self.note_drops(&members, now);
        }
        self.change = Some(Change { members, is_proposed });
        is_proposed
    }

    fn deserving(&self, now: Instant) -> BTreeSet<NodeId> {
        let Membership { members, enrolled, min_copies, .. } = &self.known;
        let others = || enrolled.iter().copied().filter(|&node| node != self.own);
        let mut set = BTreeSet::from([self.own]);
        set.extend(others().filter(|&it| members.contains(&it) && self.keeps_up(it, now)));
        let is_needed = set.len() < *min_copies;
        set.extend(others().filter(|&it| self.may_join(it, is_needed, now)));
        // Those that have fallen behind stay for as long as nobody can take their place.
        let mut rest = Vec::from_iter(members.difference(&set).copied());
        rest.sort_by_key(|&node| (enrolled.contains(&node), self.confirmed(node)));
        set.extend(rest.into_iter().rev().take(min_copies.saturating_sub(set.len())));
        set
    }

    fn keeps_up(&self, node: NodeId, now: Instant) -> bool {
        let Some(slave) = self.slaves.get(&node) else {
            return now - self.began_at < self.patience;
        };
        let lag = now - slave.level_at.unwrap_or(slave.goal.1);
        slave.peer.is_some() && now - slave.advanced_at < self.patience && lag < MAX_LAG
    }

    fn may_join(&self, node: NodeId, is_needed: bool, now: Instant) -> bool {
        let is_level = |it: &Slave| it.level_at.is_some_and(|at| now - at <= JOIN_WITHIN);
        let is_barred = self.dropped.get(&node).is_some_and(|&(at, delay)| now - at < delay);
        self.slaves.get(&node).is_some_and(|it| it.peer.is_some() && is_level(it))
            && (is_needed || !is_barred)
    }

    /// Only a slave that falls behind holds up sends. One that closes its connection does not.
    fn note_drops(&mut self, staying: &BTreeSet<NodeId>, now: Instant) {
        for &node in self.known.members.difference(staying) {
            if self.slaves.get(&node).is_some_and(|it| it.peer.is_some()) {
                let last = self.dropped.get(&node).filter(|(at, _)| now - *at < FLAP_MEMORY);
                let delay = last.map_or(Duration::ZERO, |(_, delay)| 2 * *delay + DROP_WITHIN);
                self.dropped.insert(node, (now, delay.min(MAX_REJOIN_DELAY)));
            }
        }
    }
}
