//! Stands in for the threads of the indexer and of maintenance.
//!
//! The indexer also runs in the middle of maintenance's file work, as the disk lets it. A lock
//! that maintenance kept during that work would hang the simulation.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use fastrand::Rng;
use ringmq::message::Timestamp;
use ringmq::store::commit_log::SegmentRequest;
use ringmq::store::{Applied, Indexer, Maintenance, Report, Urgency};

use crate::disk::SimulatedDisk;

struct Indexing {
    indexer: Indexer,
    waiting: VecDeque<Vec<Arc<Applied>>>,
    wakes_maintenance: bool,
}

impl Indexing {
    fn step(&mut self, now: Instant, wall: Timestamp) -> io::Result<bool> {
        let Some(frames) = self.waiting.pop_front() else { return Ok(false) };
        self.wakes_maintenance |= self.indexer.apply(&frames, now, wall)? != Urgency::Low;
        Ok(true)
    }
}

pub struct StoreThreads {
    indexing: Arc<Mutex<Indexing>>,
    pub maintenance: Maintenance,
    /// When maintenance has its next round, unless it is woken.
    pub due_at: Instant,
}

impl StoreThreads {
    pub fn new(indexer: Indexer, maintenance: Maintenance, now: Instant) -> Self {
        let indexing = Indexing { indexer, waiting: VecDeque::new(), wakes_maintenance: false };
        Self { indexing: Arc::new(indexing.into()), maintenance, due_at: now }
    }

    pub fn index_later(&mut self, frames: Vec<Arc<Applied>>) {
        self.indexing.lock().unwrap().waiting.push_back(frames);
    }

    pub fn prepare(&mut self, request: SegmentRequest) {
        self.maintenance.prepare(request);
        self.indexing.lock().unwrap().wakes_maintenance = true;
    }

    /// A turn of the indexer. False if it has nothing to do.
    pub fn index(&mut self, now: Instant, wall: Timestamp) -> io::Result<bool> {
        self.indexing.lock().unwrap().step(now, wall)
    }

    /// A round of maintenance. False if none is due.
    pub fn maintain(
        &mut self,
        (disk, random): (&SimulatedDisk, &mut Rng),
        (now, wall): (Instant, Timestamp),
        reports: &mut VecDeque<Report>,
    ) -> io::Result<bool> {
        let is_woken = std::mem::take(&mut self.indexing.lock().unwrap().wakes_maintenance);
        if !is_woken && now < self.due_at {
            return Ok(false);
        }
        let (indexing, trace, mut random) = (self.indexing.clone(), disk.clone(), random.fork());
        let rarity = 1 << random.u32(..6);
        disk.between_operations(Some(Box::new(move || {
            if random.u32(..rarity) == 0 && indexing.lock().unwrap().step(now, wall).unwrap() {
                trace.note("indexing overtakes file work");
            }
        })));
        let due_at = self.maintenance.work(now, wall, &mut |report| reports.push_back(report));
        disk.between_operations(None);
        self.due_at = due_at?;
        Ok(true)
    }
}
