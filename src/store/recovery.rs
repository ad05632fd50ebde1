//! Opens a data directory: loads the newest checkpoint, replays the log after it, and finds the
//! end. The cost depends on the distance between checkpoints, not on how much is retained.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::catalog::Catalog;
use super::checkpoint::{self, Checkpoint, Checkpoints};
use super::commit_log::segment::{self, Header, LogIdentity, Table};
use super::commit_log::{Framer, Salt, Scanner, Segment, Tail, Writer};
use super::config::Config;
use super::deferred::DeferredStore;
use super::disk::Disk;
use super::error::damaged;
use super::format::Position;
use super::history::Outline;
use super::indexer::Indexer;
use super::maintenance::Maintenance;
use super::offsets::OffsetTable;
use super::reader::Reader;
use super::replica::ReplicaState;
use super::state::{Shared, State};
use super::{folders, rebuild, reserve};
use crate::message::{LogOffset, QueueKey, QueueOffset};

/// A recovered store, and the state that it had.
pub struct Opened {
    pub writer: Writer,
    pub indexer: Indexer,
    pub maintenance: Maintenance,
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
    open_or_found(disk, config, None, random)
}

/// As [`open`], but a new log has the id `new_log_id`, if that is given.
pub fn open_or_found(
    disk: Arc<dyn Disk>,
    config: Config,
    new_log_id: Option<u64>,
    random: &mut dyn FnMut() -> u64,
) -> io::Result<Opened> {
    // Nothing is changed before the headers are read, so another program's store stays untouched.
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
        let log = LogIdentity { id: new_log_id.unwrap_or_else(&mut *random), salt: Salt(random()) };
        let header = Header { log, base: LogOffset(0), size: config.segment_bytes };
        headers.push(Segment::build(&*disk, header)?.header);
        disk.sync_dir(segment::DIRECTORY)?;
    }
    let log = headers[0].log;
    let position = Position::start_of(LogOffset(0));
    let checkpoint =
        checkpoint.unwrap_or(Checkpoint { log_id: log.id, position, ..Default::default() });
    // An older checkpoint may index segments that have expired since.
    let outdated = checkpoints.fell_back() && checkpoint.log_start < headers[0].base;
    let expired = match_segments(&checkpoint, outdated, &mut headers)?;

    let (mut state, mut scanner, lacks_files) =
        replay(&disk, &config, &headers, checkpoint, checkpoints.fell_back())?;
    scanner.expect_end(tail)?;
    // In copied frames, damage looks like a torn write.
    if tail == Tail::Copied && scanner.is_torn() {
        ReplicaState::save_unsound(&*disk)?;
    }
    let is_rebuilt = outdated || lacks_files || rebuild::was_interrupted(&*disk)?;
    if is_rebuilt {
        // On a full disk the new index files get the reserve's space.
        reserve::remove(&*disk)?;
        rebuild::index(&disk, &headers, &mut state)?;
    }
    let tail = Segment::open(&*disk, scanner.segment()?)?;
    let tail_block = scanner.cut_tail(&**tail.file())?;
    // Later segments hold at most the rest of a torn write.
    while let Some(unused) = headers.pop_if(|header| header.base > tail.header.base) {
        disk.remove(&segment::path(unused.base))?;
        disk.sync_dir(segment::DIRECTORY)?;
    }

    let segments = Table::new(headers.iter().map(|it| (it.base, it.end())), state.position.offset);
    let (indexes, state) = (state.indexes.clone(), state.into());
    let (segments, is_held) = (segments.into(), false.into());
    let store = Arc::new(Shared { disk, config, log, segments, indexes, state, is_held });
    let expired = expired.iter().map(|header| header.base..header.end());
    let maintenance = Maintenance::new(store.clone(), checkpoints, expired, is_rebuilt)?;

    let state = &mut *store.state.lock();
    let (end, catalog, queues) =
        (state.position, state.catalog.clone(), state.indexes.queues.all_bounds());
    let framer = Framer::new(
        tail,
        end.offset,
        state.ages.last_stored_at(),
        catalog.topics().map(|topic| topic.id),
        queues.iter().map(|(key, bounds)| (*key, bounds.end)),
    );
    let history = state.history.clone();
    Ok(Opened {
        writer: Writer::new(&config, random(), framer, end, tail_block),
        indexer: Indexer::new(store.clone()),
        maintenance,
        reader: Reader::new(&store),
        deferred: store.indexes.deferred.clone(),
        offsets: state.offsets.table(&catalog).clone(),
        outline: Outline { log_id: log.id, start: headers[0].base, end, history },
        catalog,
        queues,
        is_new,
    })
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
        let problem = "has no intact file that the log still reaches";
        return Err(damaged(checkpoint::DIRECTORY, problem));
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

/// The state at the end of the log, a scanner that stands there, and whether an index lacks files.
fn replay<'a>(
    disk: &'a Arc<dyn Disk>,
    config: &Config,
    headers: &'a [Header],
    checkpoint: Checkpoint,
    fell_back: bool,
) -> io::Result<(State, Scanner<'a>, bool)> {
    // Only durable records may be indexed or served. Opening also waits out a killed writer.
    for &header in headers.iter().filter(|header| header.end() > checkpoint.position.offset) {
        Segment::open(&**disk, header)?.file().sync()?;
    }
    checkpoint.deferred.check_files(&**disk)?;
    // Since an older checkpoint, a rebuild may have written other runs of the same names and sizes.
    let lacks_keys = checkpoint.keys.lacks_files(&**disk)?
        || (fell_back && !checkpoint.keys.verify(&**disk)?.is_empty());
    let mut state = State::restore(disk, config.key_run_bytes, checkpoint);
    state.ages.forget_before(headers[0].base);
    let incomplete = state.indexes.queues.mark_incomplete();
    let mut scanner = Scanner::new(&**disk, headers, state.position);
    while let Some(frame) = scanner.next_frame()? {
        state.apply(&frame)?;
        state.indexes.write_behind()?;
    }
    // Files that went with a topic deleted after the checkpoint are not missed.
    let missed = incomplete.iter().any(|key| state.catalog.topic_by_id(key.topic).is_some());
    Ok((state, scanner, missed || lacks_keys))
}
