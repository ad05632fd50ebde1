//! Who wins an open election.
//!
//! Whatever is committed is on the master that committed it, and on one other member. So the last
//! master alone, or all members but one, can vouch for it, provided that they are sound. A voter
//! vouches for every log that reaches at least as far as its own.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::observations::Observations;
use super::record::{Intent, Record};
use super::status::{LogEnd, Status, Trouble};
use crate::store::replica::NodeId;

/// How long an election waits for a live member whose vote it can do without.
const AWAIT_VOTES: Duration = Duration::from_secs(1);
/// With too few sound members, how long it waits for replicas outside the set, which may have more.
const AWAIT_OTHERS: Duration = Duration::from_secs(30);

pub(super) enum Choice<'a> {
    /// With the sync set that the winner begins with.
    Winner(&'a Status, BTreeSet<NodeId>),
    Undecided,
    /// The cause, and after a semicolon the cure.
    Blocked(String),
}

pub(super) struct Election<'a> {
    pub broker: &'a str,
    pub record: &'a Record,
    pub heard: &'a Observations,
    pub open_for: Duration,
    pub now: Instant,
}

impl<'a> Election<'a> {
    pub fn choose(&self) -> Choice<'a> {
        let Record { members, intent, .. } = self.record;
        let forced = if let &Some(Intent::Force(node)) = intent { Some(node) } else { None };
        if let Some((winner, _)) = forced.and_then(|node| self.candidate(node)) {
            return Choice::Winner(winner, [winner.node].into());
        }
        if self.open_for < AWAIT_VOTES && members.iter().chain(&forced).any(|&it| self.is_due(it)) {
            return Choice::Undecided;
        }
        let candidates = members.iter().filter_map(|&node| self.candidate(node));
        // A restored backup claims to be sound, so a winner also needs all that any member has
        // reported as committed.
        let committed = members.iter().filter_map(|&it| self.heard.last(it)).map(|it| it.committed);
        let committed = committed.max().unwrap_or_default();
        let fit =
            candidates.filter(|&(_, end)| self.is_vouched_for(end) && end.offset >= committed);
        match fit.max_by_key(|&(status, end)| self.preference(status, end)) {
            Some((winner, _)) => Choice::Winner(winner, self.first_members(winner)),
            None => self.choose_among_unsound(),
        }
    }

    /// A vote stands even if its node has fallen silent since.
    fn vote(&self, node: NodeId) -> Option<(&'a Status, LogEnd)> {
        let status = self.heard.last(node)?;
        Some((status, status.ballot.filter(|it| it.term == self.record.term)?.end))
    }

    fn candidate(&self, node: NodeId) -> Option<(&'a Status, LogEnd)> {
        self.heard.live(node, self.now).filter(|_| self.record.nodes.contains_key(&node))?;
        self.vote(node)
    }

    /// Whether the node is about to vote.
    fn is_due(&self, node: NodeId) -> bool {
        let can_vote = |it: &Status| it.log_id.is_some() && it.trouble != Some(Trouble::Stalled);
        self.heard.live(node, self.now).is_some_and(can_vote) && self.vote(node).is_none()
    }

    fn is_vouched_for(&self, end: LogEnd) -> bool {
        let vouches = |node| self.vote(node).is_some_and(|(it, own)| it.is_sound && own <= end);
        let voters = self.record.members.iter().filter(|&&node| vouches(node)).count();
        vouches(self.record.master) || voters >= self.record.votes_needed()
    }

    /// The longest log wins, unless there is a reason against its node. Among equals the last master
    /// goes on, since clients' routes still name it.
    fn preference(&self, candidate: &Status, end: LogEnd) -> impl Ord + use<> {
        let Record { master, intent, .. } = *self.record;
        let is_last = candidate.node == master;
        let is_wanted = intent == Some(Intent::HandOver(candidate.node));
        let has_failed = is_last
            && intent == Some(Intent::Replace)
            && !self.heard.has_just_returned(master, self.now);
        (is_wanted, candidate.trouble.is_none(), !has_failed, end, is_last)
    }

    /// The survivor of a pair need not wait to find out that the other is gone.
    fn first_members(&self, winner: &Status) -> BTreeSet<NodeId> {
        let members = &self.record.members;
        let is_survivor = members.len() == 2
            && self.record.min_copies(winner.min_copies) == 1
            && members.iter().any(|&node| self.candidate(node).is_none());
        if is_survivor { [winner.node].into() } else { members.clone() }
    }

    /// Nobody can vouch for a log, so only the longest of all will do.
    fn choose_among_unsound(&self) -> Choice<'a> {
        let (record, broker) = (self.record, self.broker);
        // A status of an earlier term may be from before the node has got its log.
        let is_empty = |it: &Status| it.is_empty && it.term == record.term;
        let is_missing = |node: &NodeId| {
            self.candidate(*node).is_none()
                && !self.heard.live(*node, self.now).is_some_and(is_empty)
        };
        let members = Vec::from_iter(record.members.iter().copied().filter(is_missing));
        if !members.is_empty() {
            return self.blocked(missing(record, &members, ", ", broker));
        }
        let others = Vec::from_iter(record.nodes.keys().copied().filter(is_missing));
        if !others.is_empty() && self.open_for < AWAIT_OTHERS {
            return self.blocked(format!(
                "every member of the sync set may have lost messages, and {} may have more; start \
                 it, or wait up to {} s",
                names(record, &others, ", "),
                AWAIT_OTHERS.as_secs()
            ));
        }
        let candidates = record.nodes.keys().filter_map(|&node| self.candidate(node));
        let Some((winner, end)) =
            candidates.max_by_key(|&(it, end)| (end, self.preference(it, end)))
        else {
            return self.blocked(without_log(broker));
        };
        let mut enrolled = record.nodes.keys().filter_map(|&node| self.heard.last(node));
        match enrolled.find(|it| it.committed > end.offset) {
            None => Choice::Winner(winner, [winner.node].into()),
            Some(Status { committed, .. }) => self.blocked(format!(
                "the log was committed up to offset {committed}, and the longest copy, at {}, ends \
                 at {}; {}",
                winner.enrolment.address,
                end.offset,
                accept_loss(broker)
            )),
        }
    }

    /// An election that has just opened is no cause for alarm.
    fn blocked(&self, why: String) -> Choice<'a> {
        if self.open_for < AWAIT_VOTES { Choice::Undecided } else { Choice::Blocked(why) }
    }
}

/// The obstacle that these nodes are, by not voting.
pub(super) fn missing(record: &Record, nodes: &[NodeId], joiner: &str, broker: &str) -> String {
    let can_return = nodes.iter().any(|it| record.nodes.contains_key(it));
    format!(
        "no election can finish without {}, which may have messages that the others lack; {}{}",
        names(record, nodes, joiner),
        if can_return { "start it, or " } else { "" },
        accept_loss(broker)
    )
}

pub(super) fn without_log(broker: &str) -> String {
    format!(
        "no node that answers has the broker's log; start one that has, restore a backup, or begin \
         an empty log with `ringmq cluster controllers forget {broker} --controllers ADDRS`"
    )
}

fn names(record: &Record, nodes: &[NodeId], joiner: &str) -> String {
    Vec::from_iter(nodes.iter().map(|&node| record.name_of(node))).join(joiner)
}

fn accept_loss(broker: &str) -> String {
    format!("accept the loss with `ringmq cluster promote {broker} --force`")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::election::{Ballot, ConnectionId, Enrolment, Incarnation, Stage};
    use crate::message::LogOffset;

    /// Of a node that is unsound, and has not voted.
    fn status(node: u64, term: u32) -> Status {
        let address = format!("node {node}");
        Status {
            broker: "a".into(),
            node: NodeId(node),
            incarnation: Incarnation(node),
            enrolment: Enrolment { slave_id: 0, address, grpc_address: None },
            quorum: None,
            released_in: 0,
            min_copies: None,
            failover_after: Duration::from_secs(1),
            log_id: None,
            is_empty: false,
            may_found: false,
            term,
            leads: false,
            roster: Vec::new(),
            is_sound: false,
            committed: LogOffset(0),
            hears_master: false,
            trouble: None,
            ballot: None,
            proposal: None,
            yields_to: None,
        }
    }

    #[test]
    fn a_member_counts_as_empty_only_if_it_says_so_in_the_term_of_the_election() {
        let mut record = Record::anew(None, Stage::On, 7, (1, NodeId(1)));
        record.members.insert(NodeId(2));
        let ballot = Some(Ballot { term: 2, end: LogEnd { term: 1, offset: LogOffset(8192) } });
        for (said_in, has_winner) in [(1, false), (2, true)] {
            let (mut heard, now) = (Observations::default(), Instant::now());
            let master = Status { ballot, ..status(1, 2) };
            for status in [master, Status { is_empty: true, ..status(2, said_in) }] {
                record.enrol(status.node, status.enrolment.clone());
                heard.hear(status, ConnectionId(0), now).unwrap();
            }
            let (record, heard, open_for) = (&record, &heard, AWAIT_OTHERS);
            let choice = Election { broker: "a", record, heard, open_for, now }.choose();
            assert_eq!(matches!(choice, Choice::Winner(..)), has_winner, "said in {said_in}");
        }
    }
}
