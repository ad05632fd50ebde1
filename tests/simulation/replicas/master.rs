//! A master's side, as the control thread has it: greets, seeds and feeds its slaves, and watches
//! for a successor.

use std::time::Duration;

use ringmq::broker::api::PeerId;
use ringmq::broker::features::replication::identity::{Own, demote};
use ringmq::broker::features::replication::{
    Hello, Mode, Role, SlaveReply, Verdict as Word, roster,
};
use ringmq::store::ReadError;
use ringmq::store::catalog::Roster;
use ringmq::store::commit_log::Shipment;
use ringmq::store::replica::{Fetched, Snapshot};

use super::cluster::{Cluster, World};
use super::network::{Reply, Request};
use super::node::{Life, Node};
use crate::verdict::Verdict;

pub const ID_IS_TAKEN: &str = "another slave has this id";
const WATCH_EVERY: Duration = Duration::from_secs(1);

impl Cluster {
    pub fn take_request(&mut self, at: usize) -> Verdict<bool> {
        let (world, node) = (&mut self.world, &mut self.nodes[at]);
        let Some(Life { process: Some(process), greetings, seeds, .. }) = &mut node.life else {
            return Ok(false);
        };
        let pick = world.random.usize(..);
        let Some((link, request)) = world.network.next_request(at, pick) else { return Ok(false) };
        let (replicator, reader) = (&mut process.replicator, &process.reader);
        match request {
            None => replicator.left(link),
            Some(Request::Fetch(from)) => replicator.fetch(link, from, link, world.now),
            Some(Request::Confirm(progress)) => {
                replicator.confirm(link, &progress, link, world.now)
            }
            Some(Request::Follow(hello)) => {
                let start = reader.log_start();
                let welcome = replicator.welcome(&hello, start);
                node.disk.note(format_args!("verdict {:?} for {}", welcome.verdict, hello.address));
                world.model.check_welcome((start, process.extent.written), &hello, &welcome)?;
                match welcome.verdict {
                    Word::Resume => greetings.push_back((link, hello, welcome)),
                    _ => world.network.reply(link, Reply::Welcome(welcome)),
                }
            }
            Some(Request::Snapshot) => {
                let manifest = Snapshot::gather(reader).map(|seed| {
                    Reply::Manifest(seeds.entry(link.0).or_insert(seed).manifest.clone())
                });
                reply(world, link, manifest)?;
            }
            Some(Request::Piece(part, position)) => {
                reply(world, link, seeds[&link.0].read(reader, part, position).map(Reply::Piece))?;
            }
        }
        Ok(true)
    }

    pub fn send_reply(&mut self, at: usize) -> Verdict<bool> {
        let Some(process) = self.nodes[at].process() else { return Ok(false) };
        let Some((link, served)) = process.served.pop_front() else { return Ok(false) };
        let usual_bytes = process.config.segment_bytes;
        let loaded = |load: Fetched| {
            let next_segment_bytes = load.next_segment_bytes.unwrap_or(usual_bytes);
            Reply::Loaded(Shipment { frames: load.bytes.into(), next_segment_bytes }, load.next)
        };
        let answer = match served {
            SlaveReply::Fetched(load) => Ok(loaded(load)),
            SlaveReply::Cold(from, written) => process.reader.load(from, written).map(loaded),
            SlaveReply::Confirmed(_) => Ok(Reply::Confirmed),
            SlaveReply::Refused(why) => Ok(Reply::Refused(why)),
        };
        reply(&mut self.world, link, answer).map(|()| true)
    }

    /// Brings the roster up to date, and then begins to listen, or admits the next slave.
    pub fn admit(&mut self, at: usize) -> Verdict<bool> {
        let (world, node) = (&mut self.world, &mut self.nodes[at]);
        let news = new_roster(node, world.mode);
        let Some(Life { process: Some(process), greetings, is_listening, .. }) = &mut node.life
        else {
            return Ok(false);
        };
        if process.is_enrolling || (*is_listening && greetings.is_empty()) {
            return Ok(false);
        }
        let slaves = process.replicator.slaves(world.now);
        let is_taken = |it: &Hello| slaves.iter().any(|s| s.id == it.id && s.address != it.address);
        if let Some((link, ..)) = greetings.pop_front_if(|(_, hello, _)| is_taken(hello)) {
            world.network.reply(link, Reply::Refused(ID_IS_TAKEN.into()));
        } else if let Some(roster) = news {
            process.enrol(world, roster);
        } else if let Some((link, hello, welcome)) = greetings.pop_front() {
            process.replicator.admit(link, &hello, world.now)?;
            world.network.reply(link, Reply::Welcome(welcome));
        } else {
            *is_listening = true;
        }
        Ok(true)
    }

    pub fn watch(&mut self, at: usize) -> Verdict<bool> {
        let node = &mut self.nodes[at];
        let is_due = node.role() != Role::Slave
            && node.state.id == 0
            && node.life.as_mut().is_some_and(|it| it.looks(self.world.now, WATCH_EVERY));
        let Some(own) = is_due.then(|| node.report(&self.world)).flatten() else {
            return Ok(false);
        };
        let (others, node) = (self.reports(at), &mut self.nodes[at]);
        let mut state = node.state.clone();
        demote(&mut state, Own::of(&own), &others);
        node.amend(state.clone())?;
        if let Some(Life { process: Some(process), must_restart, .. }) = &mut node.life {
            if state.id > 0 {
                node.disk.note("an old master rejoins");
                *must_restart = true;
            } else if state.is_fenced() {
                process.replicator.fence(state.term, &mut process.writer);
            }
        }
        Ok(false)
    }
}

/// The roster with the first slave that waits for its welcome, if that is news.
fn new_roster(node: &Node, mode: Mode) -> Option<Roster> {
    let life = node.life.as_ref().filter(|_| node.role() == Role::Master)?;
    let (old, term) = (&life.process.as_ref()?.roster, node.acting().led);
    let slave = life.greetings.front().map(|(_, hello, _)| (hello.id, &*hello.address));
    let new = roster::enrol(old, (term, mode, &node.address), slave).expect("there are few slaves");
    Some(new).filter(|new| new != old)
}

/// Only expiry may keep a master from reading what a slave asks for.
fn reply(world: &mut World, link: PeerId, reply: Result<Reply, ReadError>) -> Verdict {
    let reply = match reply {
        Err(ReadError::Expired) => Reply::Refused("it has expired".into()),
        reply => reply?,
    };
    world.network.reply(link, reply);
    Ok(())
}
