//! One replica through its lives: what a start does before it serves, and what a crash leaves.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq::broker::api::PeerId;
use ringmq::broker::features::replication::identity::{Own, adopt_id, demote};
use ringmq::broker::features::replication::{Hello, Report, Role, Welcome};
use ringmq::message::LogOffset;
use ringmq::store;
use ringmq::store::disk::{Access, Disk};
use ringmq::store::replica::{self, Cut, ReplicaState, Snapshot};

use super::cluster::World;
use super::follower::Follower;
use super::lineage::Point;
use super::model::Extent;
use super::process::Process;
use crate::disk::SimulatedDisk;
use crate::verdict::{Verdict, ensure};

/// What ends with a process. It has no open store while it waits for a seed.
#[derive(Default)]
pub struct Life {
    pub process: Option<Process>,
    /// A master listens once its roster is up to date.
    pub is_listening: bool,
    pub must_restart: bool,
    /// When it next looks for a master, or for a successor.
    look_at: Option<Instant>,
    pub follower: Option<Follower>,
    pub greetings: VecDeque<(PeerId, Hello, Welcome)>,
    pub seeds: BTreeMap<u64, Snapshot>,
}

impl Life {
    /// Whether it is time to look again.
    pub fn looks(&mut self, now: Instant, every: Duration) -> bool {
        let is_due = self.look_at.is_none_or(|at| at <= now);
        self.look_at = if is_due { Some(now + every) } else { self.look_at };
        is_due
    }
}

pub struct Node {
    pub address: String,
    pub disk: SimulatedDisk,
    pub configured_id: u32,
    /// As it is on the disk.
    pub state: ReplicaState,
    pub life: Option<Life>,
    pub starts: u32,
    /// Why its master last turned it away.
    pub refusal: Option<String>,
    /// The master's term and the end of its log when it retired this slave, until that greets again.
    pub retired: Option<(u32, LogOffset)>,
    /// What the next start must find.
    kept: Extent,
    /// The term that the operator has given it, until it starts in that term.
    pub promoted: Option<u32>,
    /// Each cut that it has begun, with the bytes that were to go.
    cuts: Vec<(Cut, Vec<u8>)>,
}

impl Node {
    pub fn new(address: String, configured_id: u32, disk: SimulatedDisk) -> Self {
        let (state, life, starts, refusal, retired, kept, promoted, cuts) = Default::default();
        Self {
            address,
            disk,
            configured_id,
            state,
            life,
            starts,
            refusal,
            retired,
            kept,
            promoted,
            cuts,
        }
    }

    pub fn process(&mut self) -> Option<&mut Process> {
        self.life.as_mut()?.process.as_mut()
    }

    pub fn amend(&mut self, state: ReplicaState) -> Verdict {
        if state != self.state {
            self.disk.note(format_args!("{state:?}"));
            state.save(&self.disk)?;
            self.state = state;
        }
        Ok(())
    }

    /// A node that is about to restart in another role does not have that role yet.
    pub fn acting(&self) -> ReplicaState {
        let process = self.life.as_ref().and_then(|life| life.process.as_ref());
        let ReplicaState { id, led, .. } = *process.map_or(&self.state, |it| &it.started_as);
        ReplicaState { id, led, ..self.state.clone() }
    }

    pub fn role(&self) -> Role {
        Role::of(&self.acting())
    }

    pub fn report(&self, world: &World) -> Option<Report> {
        let process = self.life.as_ref().filter(|life| life.is_listening)?.process.as_ref()?;
        Some(Report {
            name: String::new(),
            address: self.address.clone(),
            aliases: Vec::new(),
            state: self.acting(),
            outline: process.replicator.outline(process.reader.log_start()),
            roster: process.roster.clone(),
            slaves: process.replicator.slaves(world.now),
            upstream: Default::default(),
        })
    }

    /// Afterwards the store can be opened, unless the standing asks for a seed.
    pub fn prepare(&mut self, world: &World) -> Verdict {
        (self.life, self.starts) = (Some(Life::default()), self.starts + 1);
        let mut state = self.state.clone();
        adopt_id(&mut state, self.configured_id)?;
        state.needs_snapshot |= state.id > 0 && replica::has_no_log(&self.disk)?;
        self.amend(state)?;
        if let Some(cut) = self.state.cut {
            if self.cuts.last().is_none_or(|(last, _)| *last != cut) {
                self.cuts.push((cut, log_bytes(&self.disk, cut.from..cut.to)?));
            }
            let rest = world.model.lineage.until(self.kept.written, cut.from);
            self.kept = Extent { written: rest, durable: rest };
            replica::cut(&self.disk, &mut self.state)
                .inspect_err(|_| self.disk.note("a cut is cut short"))?;
            self.disk.note(if self.state.needs_snapshot {
                "cut and reseed"
            } else {
                "cut in place"
            });
        }
        if self.state.needs_snapshot {
            self.kept = Extent::default();
        }
        self.check_cuts()
    }

    fn check_cuts(&self) -> Verdict {
        let paths = self.disk.list("cut")?.into_iter().map(|name| format!("cut/{name}"));
        let files = paths.map(|path| content(&self.disk, &path)).collect::<Verdict<Vec<_>>>()?;
        for (cut, bytes) in &self.cuts {
            ensure!(files.iter().any(|file| file.ends_with(bytes)), "{cut:?} is not kept");
        }
        Ok(())
    }

    /// `others` are the nodes that it can reach.
    pub fn open(&mut self, world: &mut World, others: &[Report]) -> Verdict {
        let (config, mut run) = (world.config(), 0);
        self.disk.note(format_args!("start with {config:?}"));
        // The last number that it draws is the id of the run.
        let opened = store::open(Arc::new(self.disk.clone()), config, &mut || {
            run = world.random.u64(1..);
            run
        })?;
        let (log, kept) = (Point::from(opened.outline.end), self.kept.written);
        self.disk.note(format_args!("recovered {log:?} as {:?}", self.state));
        ensure!(world.model.lineage.covers(log, kept), "a start finds {log:?}, and not {kept:?}");
        self.kept = Extent { written: log, durable: log };
        if let Some(term) = self.promoted.take().filter(|term| *term == self.state.led) {
            world.model.promote(term, log)?;
        }
        let mut state = self.state.clone();
        if state.id == 0 && !opened.catalog.roster.addresses.is_empty() {
            let (log_id, roster) = (opened.outline.log_id, &opened.catalog.roster);
            demote(&mut state, Own { address: &self.address, log_id, roster }, others);
        }
        self.amend(state)?;
        let process = Process::new(world, self.disk.clone(), (config, run), &self.state, opened)?;
        self.life = Some(Life { process: Some(process), ..Life::default() });
        Ok(())
    }

    pub fn end(&mut self, world: &mut World, cuts_power: bool) -> Verdict {
        if let Some(process) = self.life.take().and_then(|life| life.process) {
            self.kept = process.extent;
        }
        self.disk.note(if cuts_power { "power cut" } else { "kill" });
        self.disk.end_process(&mut world.random);
        if cuts_power {
            if self.state.id > 0 && self.kept.written != self.kept.durable {
                self.disk.note("a copy is torn");
            }
            self.disk.cut_power(&mut world.random);
            world.model.cut_power(&mut self.kept);
        }
        self.state = ReplicaState::load(&self.disk)?;
        Ok(())
    }
}

/// What the segments still have of `range`.
fn log_bytes(disk: &SimulatedDisk, range: Range<LogOffset>) -> Verdict<Vec<u8>> {
    let mut bytes = Vec::new();
    for name in disk.list("commitlog")?.into_iter().filter(|it| it != "spare-segment") {
        let base = LogOffset(name.parse().map_err(|_| "a segment has a strange name")?);
        let segment = content(disk, &format!("commitlog/{name}"))?;
        let place = |at: LogOffset| segment.len().min((at.max(base) - base) as usize);
        bytes.extend(&segment[place(range.start)..place(range.end)]);
    }
    Ok(bytes)
}

fn content(disk: &SimulatedDisk, path: &str) -> Verdict<Vec<u8>> {
    let mut bytes = vec![0; disk.bytes(path)];
    disk.open(path, Access::Read)?.read_at(&mut bytes, 0)?;
    Ok(bytes)
}
