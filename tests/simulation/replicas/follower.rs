//! A slave's side, as the start and the control thread have it: finds the master, takes a seed or
//! fetches frames, and confirms them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq::broker::api::PeerId;
use ringmq::broker::features::replication::identity::{Own, give_way};
use ringmq::broker::features::replication::{
    Hello, Progress, Report, Role, Verdict as Word, Welcome,
};
use ringmq::store::commit_log::Flaw;
use ringmq::store::replica::{Cursor, Installer};

use super::cluster::{Cluster, World};
use super::master::ID_IS_TAKEN;
use super::network::{Reply, Request};
use super::node::{Life, Node};
use crate::verdict::Verdict;

const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_millis(200);
const CONFIRM_EVERY: Duration = Duration::from_secs(1);

/// A slave's connection.
pub struct Follower {
    link: PeerId,
    pub master: usize,
    heard_at: Instant,
    /// The master's word, once the slave has acted on it.
    welcome: Option<Welcome>,
    sowing: Option<Installer>,
    /// Where to fetch from, unless a fetch is on its way.
    cursor: Option<Cursor>,
    /// What it has last confirmed and when, unless a confirmation is on its way.
    confirmed: Option<(Progress, Instant)>,
    sent: Progress,
}

impl Follower {
    pub fn is_following(&self) -> bool {
        self.welcome.as_ref().is_some_and(|it| it.verdict == Word::Resume)
    }
}

impl Cluster {
    /// Sends whatever a slave has to ask.
    pub fn follow(&mut self, at: usize) -> Verdict<bool> {
        let node = &mut self.nodes[at];
        let is_slave = node.role() == Role::Slave;
        let Some(life) = node.life.as_mut().filter(|it| is_slave && !it.must_restart) else {
            return Ok(false);
        };
        let Some(follower) = &mut life.follower else { return self.greet(at) };
        let (World { network, now, .. }, link) = (&mut self.world, follower.link);
        if follower.heard_at + PATIENCE <= *now {
            return self.give_up(at, "the master is silent");
        }
        let Some(process) = &life.process else { return Ok(false) };
        if let Some(cursor) = follower.cursor.take() {
            network.ask(link, Request::Fetch(cursor));
            return Ok(true);
        }
        let is_due = |it: &mut (_, _)| it.0 != process.progress || it.1 + CONFIRM_EVERY <= *now;
        let is_due = follower.confirmed.take_if(is_due).is_some();
        if is_due {
            follower.sent = process.progress.clone();
            network.ask(link, Request::Confirm(process.progress.clone()));
        }
        Ok(is_due)
    }

    fn greet(&mut self, at: usize) -> Verdict<bool> {
        let term = self.nodes[at].state.term;
        if let Some(process) = self.nodes[at].process() {
            process.replicator.fence(term, &mut process.writer);
            process.step(&mut self.world)?;
            if !process.replicator.is_settled(&process.writer) {
                return Ok(false);
            }
        }
        if !self.nodes[at].life.as_mut().is_some_and(|it| it.looks(self.world.now, RETRY_EVERY)) {
            return Ok(false);
        }
        let mut masters = self.reports(at);
        masters.retain(|it| it.role() != Role::Slave);
        self.world.random.shuffle(&mut masters);
        let first = masters.iter().find(|it| it.role() == Role::Master && it.state.led >= term);
        let Some(master) = first.or(masters.iter().max_by_key(|it| it.state.led)) else {
            return Ok(false);
        };
        if self.change_id_if_taken(at, master)? {
            return Ok(true);
        }
        let master = self.place_of(&master.address);
        let (World { network, now, .. }, node) = (&mut self.world, &mut self.nodes[at]);
        let outline = node.process().map(|it| it.replicator.outline(it.reader.log_start()));
        node.retired = None;
        let (id, address, link) =
            (node.acting().id, node.address.clone(), network.connect(at, master));
        let hello = Hello {
            name: String::new(),
            id,
            address,
            long_address: None,
            term,
            outline,
            reads: Hello::own_reads(),
        };
        network.ask(link, Request::Follow(hello));
        let (welcome, sowing, cursor, confirmed, sent) = Default::default();
        node.life.as_mut().expect("it runs").follower = Some(Follower {
            link,
            master,
            heard_at: *now,
            welcome,
            sowing,
            cursor,
            confirmed,
            sent,
        });
        Ok(true)
    }

    fn change_id_if_taken(&mut self, at: usize, master: &Report) -> Verdict<bool> {
        let (others, node) = (self.reports(at), &mut self.nodes[at]);
        let Some(own) = node.report(&self.world) else { return Ok(false) };
        let mut state = node.state.clone();
        give_way(&mut state, Own::of(&own), master, &others);
        let has_changed = state != node.state;
        if has_changed {
            node.amend(state)?;
            node.life.as_mut().expect("it runs").must_restart = true;
            node.disk.note("gives way to the slave that has its id");
        }
        Ok(has_changed)
    }

    pub fn take_reply(&mut self, at: usize) -> Verdict<bool> {
        let (world, node) = (&mut self.world, &mut self.nodes[at]);
        let Some(mut follower) = node.life.as_mut().and_then(|it| it.follower.take()) else {
            return Ok(false);
        };
        let reply = world.network.next_reply(follower.link);
        let has_reply = reply.is_some();
        let end = reply.map_or(Ok(None), |reply| follower.take(world, node, reply))?;
        node.life.as_mut().expect("it runs").follower = Some(follower);
        end.map_or(Ok(has_reply), |why| self.give_up(at, &why))
    }

    fn give_up(&mut self, at: usize, why: &str) -> Verdict<bool> {
        self.nodes[at].disk.note(format_args!("hang up: {why}"));
        self.nodes[at].life.as_mut().expect("it runs").follower = None;
        self.world.network.hang_up(at);
        Ok(false)
    }
}

/// Why the slave hangs up, if it does.
type End = Verdict<Option<String>>;

impl Follower {
    fn take(&mut self, world: &mut World, node: &mut Node, reply: Reply) -> End {
        self.heard_at = world.now;
        match reply {
            Reply::Refused(why) => {
                node.refusal = Some(why.clone()).filter(|why| why == ID_IS_TAKEN);
                return Ok(Some(why));
            }
            Reply::Welcome(welcome) => return self.take_welcome(world, node, welcome),
            Reply::Manifest(manifest) => {
                return self.sow(world, node, |node, _| {
                    Installer::begin(Arc::new(node.disk.clone()), manifest)
                });
            }
            Reply::Piece(bytes) => {
                return self.sow(world, node, |_, sowing| {
                    let mut sowing = sowing.expect("it has asked for a piece");
                    sowing.write(&bytes).map(|()| sowing)
                });
            }
            Reply::Loaded(shipment, next) => {
                let term = self.welcome.as_ref().expect("it was welcomed").term;
                if node.state.term > term {
                    return Ok(Some("the master's term has ended".into()));
                }
                let process = node.process().expect("it has a store");
                if !shipment.frames.is_empty() {
                    process.replicator.copy(term, shipment, &mut process.writer);
                }
                self.cursor = Some(next);
            }
            Reply::Confirmed => match &self.sent.flaw {
                None => self.confirmed = Some((self.sent.clone(), world.now)),
                Some(Flaw::Resized) => return Ok(restart(node, "a segment has another size")),
                Some(flaw) => return Err(flaw.to_string().into()),
            },
        }
        Ok(None)
    }

    fn take_welcome(&mut self, world: &mut World, node: &mut Node, welcome: Welcome) -> End {
        let mut state = node.state.clone();
        node.refusal = welcome.amend(&mut state).err();
        if node.refusal.is_some() {
            return Ok(node.refusal.clone());
        }
        if node.process().is_none() {
            node.state = state;
            world.network.ask(self.link, Request::Snapshot);
        } else {
            node.amend(state)?;
        }
        match (node.process(), &welcome.verdict) {
            (None, _) => {}
            (Some(process), Word::Resume) => {
                process.replicator.resume(&welcome, &mut process.writer);
                self.sent = process.replicator.progress(&process.writer);
                self.cursor = Some(Cursor::at(self.sent.written));
                world.network.ask(self.link, Request::Confirm(self.sent.clone()));
            }
            (Some(_), Word::Snapshot) => return Ok(restart(node, "retention has overtaken it")),
            (Some(_), _) => return Ok(restart(node, "it must cut its log")),
        }
        self.welcome = Some(welcome);
        Ok(None)
    }

    /// Takes a step with the seed, and then asks for the next piece or finishes.
    fn sow(
        &mut self,
        world: &mut World,
        node: &mut Node,
        step: impl FnOnce(&Node, Option<Installer>) -> std::io::Result<Installer>,
    ) -> End {
        let sowing = step(node, self.sowing.take())
            .inspect_err(|_| node.disk.note("a seed is cut short"))?;
        if let Some((part, position)) = sowing.wanted() {
            world.network.ask(self.link, Request::Piece(part, position));
            self.sowing = Some(sowing);
            return Ok(None);
        }
        let catch_up_to = self.welcome.as_ref().expect("it was welcomed").end;
        sowing.finish(&mut node.state, catch_up_to)?;
        Ok(restart(node, "it is seeded"))
    }
}

fn restart(node: &mut Node, why: &str) -> Option<String> {
    let Life { must_restart, .. } = node.life.as_mut()?;
    *must_restart = true;
    Some(why.into())
}
