//! Opens a data directory: loads the newest checkpoint, replays the log after it, and finds the
//! end. Its cost depends on the distance between checkpoints, not on how much is retained.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::catalog::Catalog;
use super::checkpoint::{self, Checkpoint, Checkpoints};
use super::commit_log::segment::{self, Header, LogIdentity, Table};
use super::commit_log::{Framer, Position, Salt, Scanner, Segment, Tail, Writer};
use super::consume_queue::Index;
use super::deferred::DeferredStore;
use super::disk::Disk;
use super::key_index::KeyIndex;
use super::offsets::Offsets;
use super::replica::{Outline, ReplicaState};
use super::reserve::{self, Reserve};
use super::state::State;
use super::upkeep::Recovered;
use super::{Config, OffsetTable, Reader, Upkeep, damaged, folders, rebuild};
use crate::message::{LogOffset, QueueKey, QueueOffset};

/// A recovered store, and what it held.
pub struct Opened {
    pub writer: Writer,
    pub upkeep: Upkeep,
    pub reader: Reader,
    pub deferred: Arc<DeferredStore>,
    pub catalog: Catalog,
    pub offsets: OffsetTable,
    pub queues: Vec<(QueueKey, Range<QueueOffset>)>,
    pub outline: Outline,
    /// The log has just been created.
    pub is_new: bool,
}

/// `random` supplies the run id, and the identity of a new log.
pub fn open(
    disk: Arc<dyn Disk>,
    config: Config,
    random: &mut dyn FnMut() -> u64,
) -> io::Result<Opened> {
    // Nothing is changed before this has passed, so another program's store stays untouched.
    let mut headers = Header::read_all(&*disk)?;
    let tail = if ReplicaState::load(&*disk)?.has_copied { Tail::Copied } else { Tail::Own };
    // A killed process may have left names that only memory holds, and they are about to be trusted.
    for directory in folders::ALL {
        disk.create_dir(directory)?;
        disk.sync_dir(directory)?;
    }
    disk.sync_dir("")?;
    segment::remove_spare(&*disk)?;

    let (checkpoints, checkpoint) = Checkpoints::load(&*disk)?;
    let is_new = headers.is_empty();
    if is_new {
        if checkpoints.any() {
            let problem = "is empty, though there are checkpoints; if it has a disk of its own, \
                           mount that. Otherwise the log is lost";
            return Err(damaged(segment::DIRECTORY, problem));
        }
        let log = LogIdentity { id: random(), salt: Salt(random()) };
        let header = Header { log, base: LogOffset(0), size: config.segment_bytes };
        headers.push(Segment::create(&*disk, header)?.header);
    }
    let log = headers[0].log;
    let position = Position::start_of(LogOffset(0));
    let checkpoint =
        checkpoint.unwrap_or(Checkpoint { log_id: log.id, position, ..Default::default() });
    // An older checkpoint may index segments that have expired since.
    let outdated = checkpoints.fell_back() && checkpoint.log_start < headers[0].base;
    let expired = match_segments(&checkpoint, outdated, &mut headers)?;

    let (mut recovered, mut scanner) =
        replay(&disk, &config, &headers, checkpoint, outdated, checkpoints.fell_back())?;
    scanner.expect_end(tail)?;
    recovered.rebuild_if_needed(&disk, &headers)?;
    let tail = Segment::open(&*disk, scanner.segment()?)?;
    let tail_block = scanner.cut_tail(&*tail.file)?;
    // Later segments hold at most the rest of a torn write.
    while let Some(unused) = headers.pop_if(|header| header.base > tail.header.base) {
        disk.remove(&segment::path(unused.base))?;
        disk.sync_dir(segment::DIRECTORY)?;
    }

    let Recovered { state, ages, .. } = &mut recovered;
    let segments = Arc::new(Table::default());
    segments.write().extend(headers.iter().map(|header| (header.base, header.end())));
    segments.settle(state.position.offset);
    let queues = state.index.all_bounds();
    let framer = Framer::new(
        tail,
        state.position.offset,
        ages.last_stored_at(),
        state.catalog.topics().map(|topic| topic.id),
        queues.iter().map(|(key, bounds)| (*key, bounds.end)),
    );
    let writer = Writer::new(&config, random(), framer, state.position, tail_block);
    let reader = Reader::new(
        disk.clone(),
        segments.clone(),
        state.index.clone(),
        state.keys.clone(),
        log,
        config.backlog_cache_bytes,
    );
    let (catalog, offsets, deferred) = (
        state.catalog.clone(),
        state.offsets.table(&state.catalog).clone(),
        state.deferred.clone(),
    );
    let (start, end, history) = (headers[0].base, state.position, state.history.clone());
    let outline = Outline { log_id: log.id, start, end, history };
    let mut upkeep = Upkeep::new(disk, config, log, segments, checkpoints, recovered)?;
    upkeep.spares.extend(expired.iter().map(|header| header.base..header.end()));
    Ok(Opened { writer, upkeep, reader, deferred, catalog, offsets, queues, outline, is_new })
}

/// Checks that the segments are the ones the checkpoint needs, and takes out the expired.
fn match_segments(
    checkpoint: &Checkpoint,
    outdated: bool,
    headers: &mut Vec<Header>,
) -> io::Result<Vec<Header>> {
    if let Some(foreign) = headers.iter().find(|header| header.log.id != checkpoint.log_id) {
        return Err(damaged(&segment::path(foreign.base), "belongs to another broker's log"));
    }
    let expired = headers.partition_point(|header| header.base < checkpoint.log_start);
    let mut expected = if outdated { headers[0].base } else { checkpoint.log_start };
    if expected > checkpoint.position.offset {
        return Err(damaged(
            checkpoint::DIRECTORY,
            "has no intact file that the log still reaches",
        ));
    }
    for header in &headers[expired..] {
        if header.base != expected {
            break;
        }
        expected = header.end();
    }
    if expected <= checkpoint.position.offset || headers.iter().any(|header| header.base > expected)
    {
        return Err(damaged(&segment::path(expected), "is missing"));
    }
    Ok(headers.drain(..expired).collect())
}

/// The state at the end of the log, and a scanner that stands there.
fn replay<'a>(
    disk: &'a Arc<dyn Disk>,
    config: &Config,
    headers: &'a [Header],
    checkpoint: Checkpoint,
    outdated: bool,
    fell_back: bool,
) -> io::Result<(Recovered, Scanner<'a>)> {
    // Only durable records may be indexed or served. This also waits out a killed writer.
    for &header in headers.iter().filter(|header| header.end() > checkpoint.position.offset) {
        Segment::open(&**disk, header)?.file.sync()?;
    }
    let mut reserve = Reserve::new(&**disk, config.reserve_bytes);
    reserve.count_from(&checkpoint);
    let Checkpoint {
        position, catalog, offsets, queues, keys, mut ages, deferred, history, ..
    } = checkpoint;
    deferred.check_files(&**disk)?;
    let deferred = Arc::new(DeferredStore::new(disk.clone(), deferred));
    ages.forget_before(headers[0].base);
    let extents = headers.iter().map(|header| (header.base, header.end())).collect();
    let index = Arc::new(Index::new(disk.clone(), &catalog, queues));
    let incomplete = index.mark_incomplete();
    // Since an older checkpoint, a rebuild may have written other runs of the same names and sizes.
    let lacks_keys = keys.lacks_files(&**disk)? || (fell_back && !keys.verify(&**disk)?.is_empty());
    let keys =
        Arc::new(KeyIndex::new(disk.clone(), config.key_run_bytes, keys, ages.last_stored_at()));
    let offsets = Offsets::new(offsets);
    let mut state = State { position, history, catalog, offsets, index, keys, deferred };
    let mut scanner = Scanner::new(&**disk, headers, position);
    while let Some(frame) = scanner.next_frame()? {
        state.apply(&frame)?;
        ages.note(&frame, &extents);
        reserve.count(&frame);
    }
    // Files that went with a topic deleted after the checkpoint are not missed.
    let missed = incomplete.iter().any(|key| state.index.has_topic(key.topic));
    let rebuilt = outdated || missed || lacks_keys || rebuild::was_interrupted(&**disk)?;
    Ok((Recovered { state, ages, reserve, checkpointed: position.offset, rebuilt }, scanner))
}

impl Recovered {
    fn rebuild_if_needed(&mut self, disk: &Arc<dyn Disk>, headers: &[Header]) -> io::Result<()> {
        if self.rebuilt {
            // On a full disk the new index files get its space.
            reserve::remove(&**disk)?;
            self.state.index = Arc::new(rebuild::index(disk, headers, &self.state)?);
        }
        Ok(())
    }
}
