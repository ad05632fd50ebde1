//! What must hold under controllers at every step, and the safeguards that see to it.
//!
//! The product has no switch for a safeguard. The simulation removes one by falsifying what passes
//! between the parts, in just the way that makes the safeguard have no effect.

use ringmq::broker::features::replication::{Command, Membership, Progress, Reply};
use ringmq::election::{Ballot, Intent, LogEnd, Proposal, Record, Status};
use ringmq::message::LogOffset;
use ringmq::store::replica::NodeId;

use super::cluster::{Cluster, World};
use super::lineage::Point;
use super::model::UNSAFE;
use super::node::Node;
use crate::verdict::{Verdict, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// The master obeys its proposal alone, before the controllers have it.
    BothSets,
    /// A confirmation that ends just before the term's first frame counts.
    FirstFrame,
    /// The master takes every enrolled node for a member.
    MembersOnly,
    /// Every node says that it is sound.
    Soundness,
    /// A slave shows all that it has.
    CommitMark,
    /// A wiped node passes for the one that it was: it has the old id, and votes with what it has.
    NewIds,
}

impl Node {
    pub fn note_proposal(&mut self, world: &World, proposal: &Proposal) {
        let Some(life) = self.life.as_mut().filter(|_| world.removed == Some(Safeguard::BothSets))
        else {
            return;
        };
        if let (Some(process), Some(known)) = (&mut life.process, &life.membership) {
            let (version, members) = (known.version + 1, proposal.members.clone());
            let command = Command::Members(Membership { version, members, ..known.clone() });
            process.replicator.command(command, &mut process.writer, world.now);
        }
    }
}

impl World {
    pub fn falsify_members(&self, membership: &mut Membership) {
        if self.removed == Some(Safeguard::MembersOnly) && membership.members.len() > 1 {
            membership.members.extend(&membership.enrolled);
        }
    }

    pub fn falsify_status(&self, status: &mut Status, node: &Node) {
        status.is_sound |= self.removed == Some(Safeguard::Soundness) || node.has_old_id;
        // The commit marks that a controller has heard would often hide it, but a restart loses them.
        if let Some(Safeguard::Soundness | Safeguard::NewIds) = self.removed {
            status.committed = LogOffset(0);
        }
        if node.has_old_id && status.is_empty {
            let end = LogEnd { term: 0, offset: LogOffset(0) };
            status.ballot = self.controllers.log.last().map(|it| Ballot { term: it.term, end });
        }
    }

    pub fn falsify_reply(&self, reply: &mut Reply) {
        if let (Reply::Confirmed(it), Some(Safeguard::CommitMark)) = (reply, self.removed) {
            it.committed = LogOffset(u64::MAX);
        }
    }

    /// The master's term begins at `term_start`, and its log is written up to `written`.
    pub fn falsify_progress(&self, it: &mut Progress, term_start: LogOffset, written: LogOffset) {
        for offset in [&mut it.written, &mut it.durable] {
            if self.removed == Some(Safeguard::FirstFrame) && *offset == term_start {
                *offset = written.min(term_start + 1);
            }
        }
    }
}

impl Cluster {
    /// The log of a node, unless a fault has taken from it what it had confirmed.
    fn intact_log(&self, id: NodeId) -> Option<Point> {
        self.nodes.iter().find(|it| it.id == Some(id) && it.is_intact()).map(Node::log)
    }

    /// What has last been acknowledged or shown is on two members or on the only one, and no
    /// election could choose a log without it.
    pub fn check_sync_set(&self) -> Verdict {
        let (model, record) = (&self.world.model, self.world.controllers.log.last());
        let Some((record, promised)) = record.zip(model.latest_promise()) else { return Ok(()) };
        let logs = Vec::from_iter(record.members.iter().filter_map(|&id| self.intact_log(id)));
        let lacking =
            Vec::from_iter(logs.iter().filter(|&&it| !model.lineage.covers(it, promised)));
        let (members, most) = (record.members.len(), record.members.len().saturating_sub(2));
        ensure!(
            lacking.len() <= most,
            "{UNSAFE}{lacking:?} of {members} members lack {promised:?}"
        );
        let reach = |log: &Point| (model.lineage.term(*log), log.offset);
        for candidate in lacking {
            let voters = logs.iter().filter(|it| reach(it) <= reach(candidate)).count();
            ensure!(
                voters < record.votes_needed(),
                "{UNSAFE}{candidate:?} can win without {promised:?}"
            );
        }
        Ok(())
    }

    /// For a record that is about to be committed.
    pub fn check_record(&mut self, new: &Record) -> Verdict {
        let Some(old) = self.world.controllers.log.last().cloned() else { return Ok(()) };
        ensure!(new.term >= old.term, "the term falls from {}", old.term);
        if !old.is_open() || new.is_open() {
            let is_kept = (old.master, old.appointed) == (new.master, new.appointed);
            ensure!(is_kept || new.term > old.term, "term {} has a second master", old.term);
            return Ok(());
        }
        if old.intent == Some(Intent::Force(new.master)) {
            self.nodes[0].disk.note("a forced election");
            self.world.model.split();
            return Ok(());
        }
        let log_of = |id: NodeId| self.nodes.iter().find(|it| it.id == Some(id)).map(Node::log);
        // A winner that has lost its log since its vote never leads, and another election follows.
        let is_there = |it: &&Node| match it.life {
            Some(_) if Some(it.incarnation) == new.appointed => true,
            _ => it.id == Some(new.master) && it.is_intact(),
        };
        let Some(winner) = self.nodes.iter().find(is_there).map(Node::log) else {
            return Ok(());
        };
        let members = Vec::from_iter(old.members.iter().filter_map(|&id| log_of(id)));
        let lost = self.world.model.appoint(winner, &members)?;
        if lost {
            self.nodes[0].disk.note("a power cut has taken messages from all that had them");
        }
        Ok(())
    }
}
