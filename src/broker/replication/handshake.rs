//! How a node comes by its id, and what a slave must do before it may follow a master.

use serde::{Deserialize, Serialize};

use super::{Report, Role};
use crate::message::LogOffset;
use crate::store::replica::{Cut, Outline, Standing};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub name: String,
    pub id: u32,
    pub address: String,
    pub term: u32,
    /// `None` if it needs a seed in any case.
    pub outline: Option<Outline>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub verdict: Verdict,
    pub term: u32,
    pub end: LogOffset,
    /// Only what is durable counts as confirmed.
    pub wants_durable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// Its log is a prefix of the master's.
    Resume,
    Cut(Cut),
    Seed,
    /// Only the operator can settle it.
    Refuse(String),
}

/// The word of a master of this term, whose log is `master`.
pub fn judge(term: u32, master: &Outline, hello: &Hello) -> Verdict {
    let cure = "promote the slave if its log is the one to keep, or else move its data directory \
                away and start it again";
    let refuse = |why: String| Verdict::Refuse(format!("{why}; {cure}"));
    if let Some(slave) = hello.outline.as_ref().filter(|it| it.log_id != master.log_id) {
        let (ours, theirs) = (master.log_id, slave.log_id);
        return refuse(format!("the slave has the log {theirs:016x}, and the master {ours:016x}"));
    }
    if hello.term > term {
        let known = hello.term;
        return Verdict::Refuse(format!(
            "the master is of term {term}, and term {known} has begun"
        ));
    }
    let Some(slave) = &hello.outline else { return Verdict::Seed };
    let (from, end) = (slave.agrees_until(master), slave.end);
    if from >= end.offset {
        return if end.offset < master.start { Verdict::Seed } else { Verdict::Resume };
    }
    // A promotion is the operator's word on what counts. Without one, the master has lost its tail.
    // The slave cannot know whether its last confirmation arrived, so any message may be committed.
    if end.term >= term && from < slave.history.messages_end {
        let to = slave.history.messages_end;
        return refuse(format!(
            "the slave has a longer history: the master lacks the messages between the log \
             offsets {from} and {to}"
        ));
    }
    Verdict::Cut(Cut { from, to: end.offset, run_id: end.run_id })
}

impl Welcome {
    /// Notes in a slave's standing what the verdict asks. It must be durable before that is done.
    pub fn amend(&self, standing: &mut Standing) -> Result<(), String> {
        if self.term < standing.term || standing.id == 0 {
            return Err("a promotion has ended the master's term".into());
        }
        match &self.verdict {
            Verdict::Refuse(why) => return Err(why.clone()),
            Verdict::Resume => standing.owed = standing.owed.min(self.end),
            Verdict::Cut(cut) => (standing.cut, standing.owed) = (Some(*cut), self.end),
            Verdict::Seed => standing.needs_seed = true,
        }
        (standing.term, standing.has_copied) = (self.term, true);
        Ok(())
    }
}

/// Promotions outlast restarts, so `--id` counts only when it has changed.
pub fn adopt_id(standing: &mut Standing, flag: u32) -> Result<(), String> {
    if flag == standing.flag {
        return Ok(());
    }
    if flag == 0 && standing.id != 0 {
        return Err(format!(
            "this is the data directory of a slave; start it with --id {}, and make it the master \
             with `ringmq cluster promote`",
            standing.flag
        ));
    }
    (standing.flag, standing.id) = (flag, flag);
    Ok(())
}

/// Fences a master, or makes it a slave, if `others` know of a later term of its log.
pub fn demote(standing: &mut Standing, address: &str, log_id: u64, others: &[Report]) {
    let is_other = |it: &&Report| it.outline.log_id == log_id && it.address != address;
    let others = Vec::from_iter(others.iter().filter(is_other));
    let latest = others.iter().map(|it| it.standing.term).fold(standing.term, u32::max);
    // A fenced master that took the term of a promotion under way would refuse its fence.
    let has_master =
        others.iter().any(|it| it.role() == Role::Master && it.standing.term == latest);
    if standing.is_fenced() && !has_master {
        return;
    }
    standing.term = latest;
    let is_rival = |it: &&&Report| it.role() == Role::Master && it.standing.term == standing.led;
    if let Some(rival) = others.iter().find(is_rival).filter(|_| !standing.is_fenced()) {
        tracing::error!("{:?} is a master of the same term; promote one of the two", rival.address);
        standing.term = standing.term.saturating_add(1);
    }
    let leads = |it: &&&Report| it.role() == Role::Master && it.standing.term == standing.term;
    let Some(master) = others.iter().find(leads).filter(|_| standing.is_fenced()) else { return };
    let is_free = |id: &u32| {
        master.roster.addresses.get(id).is_none_or(|known| known == address)
            && others.iter().all(|it| it.standing.id != *id)
    };
    let wishes = [standing.flag, master.standing.flag].into_iter().chain(1..).filter(|&id| id > 0);
    standing.id = wishes.into_iter().find(is_free).expect("there are more ids than nodes");
}
