//! A shard's turn around the broker's own logic, and the checks of what it answers.

use std::collections::{BTreeSet, VecDeque};

use ringmq::broker::api::{Answer, Caller, Handle, Popped, Reply};
use ringmq::broker::features::queues::{
    DeadLetterSite, Effect, Handoff, Queues, Request, Reset, Update, offset_records,
};
use ringmq::message::{QueueKey, QueueOffset};
use ringmq::store::catalog::Change;
use ringmq::store::commit_log::Batch;

use super::consumers::Asked;
use super::model::{Group, Held};
use super::process::Process;
use crate::verdict::Verdict;
use crate::workload::host;

pub enum Event {
    Update(Update),
    Request(Caller, Request),
    Handoff(Handoff),
    Reset(Group, Reset),
    Appended(Batch),
}

pub struct Shard {
    pub queues: Queues<()>,
    pub inbox: VecDeque<Event>,
    pub batch: Batch,
}

impl Process<'_> {
    /// A shard sleeps until it has an event or a deadline. False if it sleeps on.
    pub fn turn(&mut self, at: usize) -> Verdict<bool> {
        let (shard, now) = (&self.shards[at], self.now());
        if shard.inbox.is_empty()
            && shard.queues.deadline(now.instant).is_none_or(|it| it > now.instant)
        {
            return Ok(false);
        }
        while let Some(event) = self.shards[at].inbox.pop_front() {
            let is_from_log = matches!(event, Event::Appended(_));
            self.handle(at, event);
            self.carry_out_effects(at, is_from_log)?;
        }
        self.shards[at].queues.poll(now);
        let (catalog, has_credit) = (&self.catalog, self.world.random.u8(..16) > 0);
        self.shards[at]
            .queues
            .end_turn(&DeadLetterSite { catalog, store_host: &host(), has_credit }, now);
        self.carry_out_effects(at, false)?;
        let batch = std::mem::take(&mut self.shards[at].batch);
        if !batch.is_empty() {
            self.log.writer.append(at, batch, now.wall);
        }
        Ok(true)
    }

    fn handle(&mut self, at: usize, event: Event) {
        let (now, indexed, queues) =
            (self.now(), self.log.reader.indexed(), &mut self.shards[at].queues);
        match event {
            Event::Update(update) => {
                if let Update::TopicDeleted(topic) = update {
                    self.world.model.deleted_topic =
                        Some(topic).max(self.world.model.deleted_topic);
                }
                queues.apply(&update, indexed, now);
            }
            Event::Request(caller, request) => queues.serve(caller, request, indexed, now),
            Event::Handoff(handoff) => queues.hand(handoff),
            Event::Reset(group, reset) => {
                reset
                    .offsets
                    .iter()
                    .for_each(|(queue, to)| self.world.model.reset(group, *queue, *to));
                queues.reset(reset, (), now)
            }
            Event::Appended(batch) => {
                for (at, _) in batch.outcomes().iter().enumerate().filter(|it| it.1.is_err()) {
                    let is_pop = matches!(batch.change(at), Some(Change::Pop(_)));
                    match batch.log_offsets(at, Default::default()).count() {
                        0 if is_pop => self.world.disk.note("the log refuses a record"),
                        _ if is_pop => self.world.disk.note("the log refuses a dead letter"),
                        _ => {}
                    }
                }
                queues.appended(&batch, now)
            }
        }
    }

    fn carry_out_effects(&mut self, at: usize, is_from_log: bool) -> Verdict {
        for effect in Vec::from_iter(self.shards[at].queues.effects()) {
            match effect {
                Effect::Reply(reply) => self.hear(reply, is_from_log)?,
                Effect::Read(job) => self.jobs.push_back(job),
                Effect::Log(offsets, _) => offset_records(&offsets)
                    .into_iter()
                    .for_each(|it| self.shards[at].batch.push_change(it)),
                Effect::Refuse((), error) => return Err(format!("a reset fails: {error}").into()),
                Effect::Hand(shard, handoff) => {
                    if matches!(handoff, Handoff::Visit(_)) {
                        self.world.disk.note("a POP goes to another shard");
                    }
                    self.shards[shard].inbox.push_back(Event::Handoff(handoff))
                }
                Effect::Append(append) => append.push_to(&mut self.shards[at].batch),
                Effect::Create(request) => self.create(request),
            }
        }
        Ok(())
    }

    fn hear(&mut self, reply: Reply, has_waited: bool) -> Verdict {
        let number = reply.caller.reply_to.request.0;
        let asked = self
            .asked
            .remove(&number)
            .ok_or_else(|| format!("request {number} is answered twice"))?;
        let (model, disk) = (&mut self.world.model, &self.world.disk);
        match &reply.answer {
            Answer::Failed(error) => disk.note(format_args!("a request fails: {error}")),
            Answer::Stale(_) => disk.note("a handle is stale"),
            Answer::Popped(popped) => {
                let messages = popped.messages.iter();
                let places = messages.map(|it| (it.queue, it.offset.0, it.earlier_deliveries));
                disk.note(format_args!("{:?} has {:?}", popped.handle, Vec::from_iter(places)))
            }
            _ => {}
        }
        disk.note(format_args!("request {number} is answered at {}", self.world.wall.0));
        match (&asked, &reply.answer) {
            (Asked::Pop { .. }, Answer::Popped(popped)) => {
                self.receive(&asked, popped, has_waited)?
            }
            (Asked::Acks { acks, is_batch }, answer @ (Answer::Done | Answer::Stale(_))) => {
                for (held, resets_then) in acks {
                    model.hear_ack(held, *resets_then, *answer == Answer::Done, *is_batch)?;
                    if held.reign < model.reign {
                        disk.note("a handle outlives its master");
                    }
                }
            }
            (Asked::Extend(held, version, until), answer) => {
                let handle =
                    if let Answer::Extended(handle) = answer { Some(*handle) } else { None };
                let until = handle.filter(|_| !held.may_repeat).map(|_| *until);
                model.fate(held.key).extension_is_answered(*version, until);
                self.held.extend(handle.map(|handle| Held { handle, ..*held }));
            }
            (Asked::Notify, Answer::Notified { .. }) | (_, Answer::Failed(_)) => {}
            (_, answer) => {
                return Err(format!("request {number} is answered with {answer:?}").into());
            }
        }
        reply.settle();
        Ok(())
    }

    fn receive(&mut self, asked: &Asked, popped: &Popped, has_waited: bool) -> Verdict {
        let Asked::Pop { group, topic, may_repeat, resets, .. } = asked else { unreachable!() };
        let (group, model) = (*group, &mut self.world.model);
        // The messages may have returned, and gone on, while their reply waited for the log.
        let Handle { pop_time, invisible, .. } = popped.handle;
        let is_overtaken = has_waited && pop_time.after(invisible) <= self.world.wall + 2;
        for queue in BTreeSet::from_iter(popped.messages.iter().map(|it| it.queue)) {
            let (key, resets_then) = (QueueKey { queue, ..*topic }, resets[queue as usize]);
            let messages = Vec::from_iter(popped.messages.iter().filter(|it| it.queue == queue));
            // A reply that has waited for the log may be from before a reset, or from after it.
            let resets = Some(resets_then).filter(|it| *it == model.resets(group, key));
            // The store has no bounds for a queue that is deleted.
            let bounds = self.log.reader.bounds(key);
            let min = if bounds.end.0 == 0 { QueueOffset(u64::MAX) } else { bounds.start };
            if resets.is_some() && !is_overtaken {
                model.deliver(group, (key, min), popped, *may_repeat, self.world.wall)?;
            }
            if group == Group::Ordered && resets.is_some() && min < messages[0].offset {
                model.note_passed(key, min..messages[0].offset);
            }
            for message in messages {
                let note =
                    if *may_repeat { "an ordered POP is repeated" } else { "a message returns" };
                if message.earlier_deliveries > 0 {
                    self.world.disk.note(note);
                }
                let (key, handle) = ((group, key, message.offset), popped.handle);
                let (reign, may_repeat) = (model.reign, *may_repeat);
                self.held.push(Held { key, handle, reign, resets, may_repeat });
            }
        }
        Ok(())
    }
}
