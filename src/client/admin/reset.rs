//! Moves a group's offsets, by a plan that can be shown first.

use super::cluster::{Cluster, Outcomes, gather, masters};
use super::group::GroupState;
use super::node::{Node, Position, Result};
use crate::client::{Error, Queue};
use crate::message::Timestamp;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    /// The first message that was stored at or after this time.
    Time(Timestamp),
    End,
    /// These two are for one queue.
    Offset(u64),
    SkipOne,
}

#[cfg(feature = "server")]
impl Target {
    /// `earliest`, `latest` or a time.
    pub(crate) fn parse(text: &str) -> std::result::Result<Self, String> {
        match text.trim() {
            "earliest" => Ok(Self::Time(Timestamp(0))),
            "latest" => Ok(Self::End),
            _ => crate::display::times::moment(text)
                .map(Self::Time)
                .map_err(|how| format!("write earliest or latest, or {how}")),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Move {
    pub position: Position,
    /// Where the group really is: at its offset, or at the oldest message if that has expired.
    from: u64,
    pub to: u64,
    only_skips: bool,
}

impl Move {
    pub(crate) fn repeats(&self) -> u64 {
        match self.position.pop {
            Some(_) if self.only_skips => 0,
            // All from the new offset on comes, and some of that is acknowledged.
            Some(pop) => {
                let kept = pop.total().saturating_sub(self.skips());
                self.position.end.saturating_sub(self.to).saturating_sub(kept)
            }
            None => self.from.saturating_sub(self.to),
        }
    }

    /// About how many more a running member repeats. It has taken them, and not committed them.
    pub(crate) fn in_hand(&self) -> u64 {
        let taken = self.position.pulled.saturating_sub(self.from.max(self.to));
        self.position
            .pop
            .map_or(taken, |pop| if self.only_skips { 0 } else { taken.min(pop.in_flight) })
    }

    /// For an offset among the messages that POP has handed out, this is the most that it can be.
    pub(crate) fn skips(&self) -> u64 {
        let (Position { pop, pulled, end, .. }, passed) =
            (&self.position, self.to.saturating_sub(self.from));
        pop.map_or(passed, |pop| {
            passed.min(pop.total().saturating_sub(end.saturating_sub(self.to.max(*pulled))))
        })
    }
}

pub(crate) struct Plan<'a> {
    group: String,
    target: Target,
    /// The plan is for one queue, and not for whole topics.
    is_for_queue: bool,
    /// Each has the queues of one topic on one master.
    steps: Vec<(&'a Node, Vec<Move>)>,
}

impl Cluster {
    /// The plan for the group's queues in `topics`, or with `only` for that queue of each. It is
    /// refused unless their masters all answer.
    pub(crate) async fn plan_reset(
        &self,
        group: &GroupState,
        topics: &[&str],
        only: Option<&Queue>,
        target: Target,
    ) -> Result<Plan<'_>> {
        let name = &group.name;
        if group.is_broadcasting {
            return Err(Error::invalid(format_args!(
                "{name} is broadcasting, so each member keeps its own offsets; move them there"
            )));
        }
        let mut brokers = self.brokers_with_group(name).await?;
        brokers.retain(|broker| only.is_none_or(|queue| queue.broker() == broker.name));
        let mut steps = Vec::new();
        // A broker that cannot be asked may have offsets in topics that the others do not know of.
        masters(brokers.iter().copied().filter(|it| it.reader().is_none()))?;
        for topic in topics {
            let route = self.route(topic).await?;
            let has_topic = |name: &str| route.brokers.iter().any(|it| *it.name == *name);
            for node in masters(brokers.iter().copied().filter(|it| has_topic(&it.name)))? {
                let (mut positions, extents) =
                    (node.positions(name, Some(topic)).await?, node.extents(topic).await?);
                positions.retain(|it| only.is_none_or(|queue| *queue == it.queue));
                let moves = positions.into_iter().map(|it| {
                    let first = extents.get(&it.queue).map_or(0, |extent| extent.min_offset);
                    plan_move(node, it, first, target)
                });
                steps.push((node, gather(moves).await?));
            }
        }
        steps.retain(|(_, moves)| !moves.is_empty());
        Ok(Plan { group: name.clone(), target, is_for_queue: only.is_some(), steps })
    }
}

async fn plan_move(node: &Node, position: Position, first: u64, target: Target) -> Result<Move> {
    let (Position { topic, queue, end, .. }, from) = (&position, position.offset.max(first));
    let to = match target {
        Target::Time(time) => node.offset_at(topic, queue.id(), time).await?,
        Target::End => *end,
        Target::Offset(offset) if (first..=*end).contains(&offset) => offset,
        Target::Offset(offset) => {
            let text = format_args!("queue {queue} of {topic} has the offsets {first} to {end}");
            return Err(Error::invalid(format_args!("there is no offset {offset}: {text}")));
        }
        Target::SkipOne if from < *end => from + 1,
        Target::SkipOne => {
            let text = format_args!("no message waits in queue {queue} of {topic}");
            return Err(Error::invalid(text));
        }
    };
    Ok(Move { position, from, to, only_skips: matches!(target, Target::SkipOne) })
}

impl Plan<'_> {
    pub(crate) fn moves(&self) -> impl Iterator<Item = &Move> {
        self.steps.iter().flat_map(|(_, moves)| moves)
    }

    /// The words go on from "this will".
    #[cfg(feature = "server")]
    pub(crate) fn effect(&self, group: &GroupState, topics: &[&str]) -> String {
        use crate::display::format::counted;
        let sum = |count: fn(&Move) -> u64| self.moves().map(count).fold(0, u64::saturating_add);
        let [repeats, skips] = [Move::repeats, Move::skips].map(|it| counted(sum(it), "message"));
        let (name, topics) = (&group.name, topics.join(", "));
        let mut effect = format!("make {name} repeat {repeats} and skip {skips} of {topics}");
        let leaves_in_hand =
            |it: &Move| it.to < it.position.end && !(it.only_skips && it.position.pop.is_some());
        if !group.members.is_empty() && self.moves().any(leaves_in_hand) {
            effect += ", and its members repeat what they have taken beyond that";
            if let count @ 1.. = sum(Move::in_hand) {
                effect += &format!(": about {}", counted(count, "message"));
            }
        }
        effect
    }

    /// Afterwards the moves say where the brokers have put the group.
    pub(crate) async fn carry_out(&mut self) -> Result<()> {
        let (Self { group, target, is_for_queue, steps }, mut outcomes) =
            (self, Outcomes::default());
        for (node, moves) in steps {
            let part = format!("{} for {}", node.name, moves[0].position.topic);
            let outcome = match is_for_queue {
                true => move_queue(node, group, &moves[0]).await,
                false => move_topic(node, group, moves, *target).await,
            };
            outcomes.note(&part, outcome);
        }
        outcomes.conclude()
    }
}

async fn move_topic(node: &Node, group: &str, moves: &mut [Move], target: Target) -> Result<()> {
    let time = if let Target::Time(time) = target { Some(time) } else { None };
    let planned = Vec::from_iter(moves.iter().map(|it| (it.position.queue.id(), it.to)));
    let done = node.reset(group, &moves[0].position.topic, time, &planned).await?;
    for it in moves {
        it.to = done.get(&it.position.queue.id()).copied().unwrap_or(it.position.offset);
    }
    Ok(())
}

async fn move_queue(node: &Node, group: &str, planned: &Move) -> Result<()> {
    let Position { topic, queue, offset, .. } = &planned.position;
    // Somebody may have taken minutes to say yes.
    if planned.only_skips && node.committed(group, topic, queue.id()).await? > planned.from {
        return Err(Error::invalid(format_args!(
            "{group} has gone on from offset {offset} by itself"
        )));
    }
    node.reset_queue(group, topic, queue.id(), planned.to, planned.only_skips).await
}
