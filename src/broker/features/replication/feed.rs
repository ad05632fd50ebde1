//! A master's slaves: what each has fetched and confirmed, and the frames that they will want next.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::output::{Output, SlaveReply};
use super::report::SlaveState;
use crate::broker::api::PeerId;
use crate::message::LogOffset;
use crate::store::commit_log::Commit;
use crate::store::replica::{Cursor, Fetched, MAX_FETCH_BYTES};

/// A fetch at the end of the log is answered with nothing after this long.
const PARK_FOR: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(10);
/// No send waits for a slave that is further behind.
const IN_STEP_BYTES: u64 = 256 << 20;
/// The times of frames are sampled this often. Old samples are thinned out to keep within the limit.
const SAMPLE_EVERY: Duration = Duration::from_millis(100);
const MAX_SAMPLES: usize = 4096;
const RATE_PERIOD: Duration = Duration::from_secs(1);

struct Slave<C> {
    peer: PeerId,
    address: String,
    from: LogOffset,
    fetch_from: LogOffset,
    confirmed: LogOffset,
    heard_at: Instant,
    parked: Option<(C, Instant)>,
    /// What the slave had confirmed as the current period began, and its rate in the last.
    period: (LogOffset, Instant),
    bytes_per_second: u64,
}

struct Recent {
    start: LogOffset,
    next: LogOffset,
    bytes: Bytes,
    weight: usize,
}

pub struct Feed<C> {
    slaves: BTreeMap<u32, Slave<C>>,
    /// What each slave had confirmed when it left, and where the log ended at the start.
    gone: BTreeMap<u32, LogOffset>,
    opened_at: LogOffset,
    written: LogOffset,
    /// The base and the size of a segment that was asked for while this node was a slave. The size
    /// is the old master's, and slaves must make theirs the same.
    pub inherited: Option<(LogOffset, u64)>,
    /// The newest frames, without a gap, while there are slaves that lack them.
    recent: VecDeque<Recent>,
    recent_bytes: usize,
    max_bytes: usize,
    /// When the frames at some offsets were written.
    samples: VecDeque<(LogOffset, Instant)>,
}

impl<C> Feed<C> {
    pub fn new(written: LogOffset, max_bytes: usize, now: Instant) -> Self {
        let (slaves, recent, samples) =
            (BTreeMap::new(), VecDeque::new(), [(LogOffset(0), now)].into());
        let (gone, opened_at) = (BTreeMap::new(), written);
        Self {
            inherited: None,
            slaves,
            gone,
            opened_at,
            written,
            recent,
            recent_bytes: 0,
            max_bytes,
            samples,
        }
    }

    #[inline]
    pub fn written(&mut self, commit: &Commit, now: Instant) {
        let start = std::mem::replace(&mut self.written, commit.contents.end.offset);
        if self.samples.back().is_none_or(|&(_, at)| at + SAMPLE_EVERY <= now) {
            if self.samples.len() == MAX_SAMPLES {
                let mut at = 0..;
                self.samples
                    .retain(|_| at.next().is_some_and(|at| at % 2 == 0 || at > MAX_SAMPLES / 2));
            }
            self.samples.push_back((start, now));
        }
        if !self.slaves.is_empty() {
            let (bytes, weight) = (commit.blocks.slice(commit.frame.clone()), commit.blocks.len());
            self.recent.push_back(Recent { start, next: self.written, bytes, weight });
            self.recent_bytes += weight;
        }
    }

    /// Takes a slave whose log is the master's up to `from`. That confirms nothing yet.
    pub fn admit(
        &mut self,
        (peer, id, address): (PeerId, u32, String),
        from: LogOffset,
        now: Instant,
        outputs: &mut Vec<Output<C>>,
    ) {
        let is_replaced = |it: &Slave<C>| it.peer == peer || it.address == address;
        self.dismiss("it has connected again", is_replaced, outputs);
        tracing::info!("slave {id} at {address:?} follows from log offset {from}");
        let slave = Slave {
            peer,
            address,
            from,
            fetch_from: from,
            confirmed: from,
            heard_at: now,
            parked: None,
            period: (from, now),
            bytes_per_second: 0,
        };
        assert!(self.slaves.insert(id, slave).is_none(), "an id has one slave at a time");
    }

    pub fn left(&mut self, peer: PeerId, outputs: &mut Vec<Output<C>>) {
        self.dismiss("its connection has closed", |it| it.peer == peer, outputs);
    }

    pub fn dismiss_all(&mut self, why: &str, outputs: &mut Vec<Output<C>>) {
        self.dismiss(why, |_| true, outputs);
    }

    fn dismiss(
        &mut self,
        why: &str,
        leaves: impl Fn(&Slave<C>) -> bool,
        outputs: &mut Vec<Output<C>>,
    ) {
        for (id, slave) in self.slaves.extract_if(.., |_, slave| leaves(slave)) {
            tracing::warn!("slave {id} at {:?} follows no more: {why}", slave.address);
            self.gone.insert(id, slave.confirmed);
            outputs.extend(
                slave.parked.map(|it| Output::Reply(it.0, SlaveReply::Refused(why.into()))),
            );
        }
    }

    /// The slave on this connection, unless it names an offset that the log has not reached.
    fn heard(
        &mut self,
        peer: PeerId,
        offset: LogOffset,
        now: Instant,
        outputs: &mut Vec<Output<C>>,
    ) -> Result<&mut Slave<C>, String> {
        if offset > self.written {
            let why = format!("it names the log offset {offset}, past the end at {}", self.written);
            self.dismiss(&why, |it| it.peer == peer, outputs);
            return Err(why);
        }
        let slave = self.slaves.values_mut().find(|it| it.peer == peer);
        let slave = slave.ok_or("no slave has been admitted on this connection")?;
        slave.heard_at = now;
        Ok(slave)
    }

    pub fn fetch(
        &mut self,
        peer: PeerId,
        from: Cursor,
        caller: C,
        now: Instant,
        outputs: &mut Vec<Output<C>>,
    ) {
        let is_at_end = from.frame == self.written;
        let reply = match self.heard(peer, from.frame, now, outputs) {
            Err(why) => SlaveReply::Refused(why),
            Ok(Slave { parked: Some(_), .. }) => SlaveReply::Refused("a fetch is waiting".into()),
            Ok(slave) => {
                slave.fetch_from = from.frame;
                if is_at_end {
                    return slave.parked = Some((caller, now + PARK_FOR));
                }
                from_memory(&self.recent, self.inherited, from, self.written)
            }
        };
        outputs.push(Output::Reply(caller, reply));
    }

    /// Returns the slave's rate.
    pub fn confirm(
        &mut self,
        peer: PeerId,
        confirmed: LogOffset,
        now: Instant,
        outputs: &mut Vec<Output<C>>,
    ) -> Result<u64, String> {
        let slave = self.heard(peer, confirmed, now, outputs)?;
        let (before, since) = slave.period;
        slave.confirmed = confirmed;
        if since + RATE_PERIOD <= now {
            slave.bytes_per_second =
                ((confirmed - before) as f64 / (now - since).as_secs_f64()) as u64;
            slave.period = (confirmed, now);
        }
        Ok(slave.bytes_per_second)
    }

    /// Answers the fetches that have frames by now, or have waited long enough.
    #[inline]
    pub fn poll(&mut self, now: Instant, outputs: &mut Vec<Output<C>>) {
        if self.slaves.is_empty() && self.recent.is_empty() {
            return;
        }
        self.dismiss("it has fallen silent", |it| it.heard_at + SILENCE <= now, outputs);
        for slave in self.slaves.values_mut() {
            let has_frames = slave.fetch_from < self.written;
            if let Some((caller, _)) = slave.parked.take_if(|it| has_frames || it.1 <= now) {
                let reply = from_memory(
                    &self.recent,
                    self.inherited,
                    Cursor::at(slave.fetch_from),
                    self.written,
                );
                outputs.push(Output::Reply(caller, reply));
            }
        }
        let fetch_from = self.slaves.values().map(|it| it.fetch_from).min().unwrap_or(self.written);
        while let Some(frame) = self
            .recent
            .pop_front_if(|it| it.start < fetch_from || self.recent_bytes > self.max_bytes)
        {
            self.recent_bytes -= frame.weight;
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let deadline = |it: &Slave<C>| it.parked.as_ref().map_or(it.heard_at + SILENCE, |it| it.1);
        self.slaves.values().map(deadline).min()
    }

    pub fn has_slave_in_step(&self) -> bool {
        self.slaves.values().any(|slave| self.is_in_step(slave))
    }

    /// The unused rest of a segment puts no slave out of step that is fed from memory.
    fn is_in_step(&self, slave: &Slave<C>) -> bool {
        let in_memory = self.recent.front().map_or(self.written, |it| it.start);
        slave.fetch_from >= in_memory || self.written - slave.confirmed <= IN_STEP_BYTES
    }

    /// The bytes that a slave lacks, and the age of the oldest. A slave that has been away since the
    /// start lacks at least what has been written since.
    pub fn lag(&self, id: u32, now: Instant) -> (u64, Duration) {
        let known = self.slaves.get(&id).map(|it| &it.confirmed).or(self.gone.get(&id));
        let confirmed = *known.unwrap_or(&self.opened_at);
        let (_, since) = self.samples[self.samples.partition_point(|it| it.0 <= confirmed) - 1];
        let bytes = self.written - confirmed;
        (bytes, if bytes == 0 { Duration::ZERO } else { now - since })
    }

    pub fn slaves(&self, now: Instant) -> Vec<SlaveState> {
        let state = |(&id, slave): (&u32, &Slave<C>)| {
            let (lag_bytes, lag) = self.lag(id, now);
            SlaveState {
                id,
                address: slave.address.clone(),
                from: slave.from,
                confirmed: slave.confirmed,
                lag_bytes,
                lag_ms: lag.as_millis() as u64,
                bytes_per_second: slave.bytes_per_second,
                is_in_step: self.is_in_step(slave),
            }
        };
        self.slaves.iter().map(state).collect()
    }
}

fn from_memory(
    recent: &VecDeque<Recent>,
    inherited: Option<(LogOffset, u64)>,
    from: Cursor,
    written: LogOffset,
) -> SlaveReply {
    // One reply names one size, so it ends where the inherited segment begins.
    let (until, next_segment_bytes) = inherited.filter(|(base, _)| from.frame < *base).unzip();
    let mut fetched = Fetched { bytes: Vec::new(), next: from, next_segment_bytes };
    if let Ok(first) = recent.binary_search_by_key(&from, |it| Cursor::at(it.start)) {
        for frame in recent.range(first..).take_while(|it| until.is_none_or(|end| it.start < end)) {
            if fetched.bytes.len() + frame.bytes.len() > MAX_FETCH_BYTES {
                break;
            }
            fetched.bytes.extend_from_slice(&frame.bytes);
            fetched.next = Cursor::at(frame.next);
        }
    }
    if fetched.bytes.is_empty() && from.frame < written {
        return SlaveReply::Cold(from, written, next_segment_bytes);
    }
    SlaveReply::Fetched(fetched)
}
