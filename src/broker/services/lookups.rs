//! Reads the store for the control thread: messages by offset and by key, offsets by time, and
//! the times of messages. The reads block, so they run on a few threads of a pool.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use rustix::fs::StatVfs;
use tokio::sync::{Semaphore, watch};

use crate::access::{Account, Right};
use crate::broker::api::{Error, Peer};
use crate::broker::features::queues::{MAX_HEALED, MessageRef};
use crate::broker::inboxes::{CommitPosition, LogEvent, LogInbox, Published};
use crate::message::record::Record;
use crate::message::{LogOffset, QueueKey, QueueOffset, Timestamp};
use crate::store::catalog::Catalog;
use crate::store::consume_queue::Entry;
use crate::store::key_index::Query;
use crate::store::{Located, ReadError, Reader};

/// The index follows the log by a fraction of a second, unless the disk is in trouble.
pub const AWAIT_INDEX: Duration = Duration::from_secs(3);
const READS_AT_ONCE: usize = 4;
/// A search by key can be long, so some reads are left to other requests.
const SEARCHES_AT_ONCE: usize = 2;
/// Between so many reads of one request, those of other requests get their turn.
const READS_PER_TURN: usize = 256;
const ARCHIVE_READS_AT_ONCE: usize = 16;
/// A tool's figures leave out the store times that the archive has not given by then.
const ARCHIVE_TIMES_WITHIN: Duration = Duration::from_millis(1500);

pub struct LookupService {
    /// `None` while the store is closed.
    reader: RefCell<Option<Arc<Reader>>>,
    store_progress: watch::Receiver<()>,
    committed: CommitPosition,
    catalog: Published<Catalog>,
    log: LogInbox,
    log_dir: PathBuf,
    reads: Semaphore,
    searches: Semaphore,
    /// These have turns of their own, so that a slow archive holds up no read of the log.
    archive_reads: Semaphore,
    /// When the oldest message was stored, for as long as the log starts at this offset.
    earliest: Cell<Option<(LogOffset, Timestamp)>>,
}

/// How long reads wait for the archive.
enum Patience {
    Endless,
    /// What is late or fails there counts as unknown.
    Short,
}

/// The messages that have a key.
pub struct Found {
    pub records: Vec<Bytes>,
    /// The search has covered the log up to this offset, whose newest message has this time.
    pub searched: (LogOffset, Timestamp),
    /// Why the archive may have more.
    pub partial: Option<String>,
}

/// How far the parts of the store have got.
pub struct Positions {
    pub start: LogOffset,
    pub indexed: LogOffset,
    pub committed: LogOffset,
}

impl LookupService {
    pub fn new(
        (reader, store_progress): (Arc<Reader>, watch::Receiver<()>),
        committed: CommitPosition,
        catalog: Published<Catalog>,
        log: LogInbox,
        log_dir: PathBuf,
    ) -> Rc<Self> {
        let (reads, searches) = (Semaphore::new(READS_AT_ONCE), Semaphore::new(SEARCHES_AT_ONCE));
        let earliest = Cell::new(None);
        Rc::new(Self {
            reader: Some(reader).into(),
            store_progress,
            committed,
            catalog,
            log,
            log_dir,
            reads,
            searches,
            archive_reads: Semaphore::new(ARCHIVE_READS_AT_ONCE),
            earliest,
        })
    }

    pub fn positions(&self) -> Positions {
        let committed = self.committed.get();
        let known = self.reader().map(|reader| (reader.log_start(), reader.indexed()));
        let (start, indexed) = known.unwrap_or((committed, committed));
        Positions { start, indexed, committed }
    }

    /// Refuses new reads, and returns once those in progress have ended.
    pub async fn close(&self) {
        self.reader.take();
        _ = self.reads.acquire_many(READS_AT_ONCE as u32).await;
    }

    pub fn open(&self, reader: Arc<Reader>) {
        self.reader.replace(Some(reader));
        self.earliest.take();
    }

    fn reader(&self) -> Result<Arc<Reader>, Error> {
        self.reader.borrow().clone().ok_or_else(Error::store_is_closed)
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, Error> {
        let (_turn, reader) = (self.reads.acquire().await, self.reader()?);
        let outcome = tokio::task::spawn_blocking(move || read(&reader)).await;
        outcome.expect("a panic ends the process").map_err(Error::failed)
    }

    /// As [`read`](Self::read), for what may have to wait for the archive.
    async fn read_archive<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, Error> {
        let (_turn, reader) = (self.archive_reads.acquire().await, self.reader()?.patient());
        let outcome = tokio::task::spawn_blocking(move || read(&reader)).await;
        outcome.expect("a panic ends the process").map_err(|error| {
            tracing::error!("{error}");
            Error::failed(error)
        })
    }

    /// Where the sealed segments end, and whether one that is due to expire waits for the archive.
    pub fn sealed(&self) -> Option<(LogOffset, bool)> {
        self.reader().ok().map(|reader| (reader.sealed(), reader.is_held()))
    }

    /// The committed message at an offset that a client names, unless its topic has been deleted.
    /// Under access control, the account that it is read `by` must be allowed to subscribe to it.
    pub async fn message_at(
        &self,
        offset: LogOffset,
        by: Option<&Account>,
    ) -> Result<Located, Error> {
        let committed = self.committed.get();
        let mut found = self.read(move |reader| reader.message_at(offset, committed)).await;
        if offset < self.positions().start && !matches!(found, Ok(Some(_))) {
            found = self.read_archive(move |reader| reader.archived_at(offset)).await;
        }
        let found = found?;
        let found = found.ok_or_else(|| no_message(offset))?;
        let catalog = self.catalog.load();
        let topic = Record::parse(&found.record).and_then(|it| catalog.topic(it.topic_name()));
        let topic = topic.filter(|it| it.id == found.topic).ok_or_else(|| no_message(offset))?;
        by.map(|account| account.check_found(Right::Subscribe, &topic.name)).transpose()?;
        Ok(found)
    }

    /// Whether the message is past its topic's retention, though the log still has it.
    pub fn is_hidden(&self, message: &Located) -> Result<bool, Error> {
        let stored_at = Record::parse(&message.record).map(|it| it.stamps().stored_at);
        Ok(!message.is_deferred && stored_at < Some(self.reader()?.visible_from(message.topic)))
    }

    pub async fn find(
        &self,
        peer: &Peer,
        mut query: Query,
        before: LogOffset,
    ) -> Result<Found, Error> {
        let deadline = Instant::now() + AWAIT_INDEX;
        let turn = self.searches.acquire().await;
        // Waiting for the index to have the newest frames would mean waiting for a sync.
        let committed = self.committed.get();
        let tail = self.log.ask(LogEvent::Unindexed).await;
        let is_current = self.await_indexed(tail.start.min(committed), deadline).await;
        peer.check_has_room()?;
        let last = tail.frames.iter().rfind(|frame| !frame.messages.is_empty());
        let reader = self.reader()?;
        let newest = last.map_or_else(|| reader.newest_key(), |frame| frame.stored_at);
        let searched = (if is_current { committed } else { reader.indexed() }, newest);
        let end = committed.min(before);
        query.stored =
            reader.visible_from(query.topic).max(*query.stored.start())..=*query.stored.end();
        let in_log = query.clone();
        let mut records = self.read(move |reader| reader.find_with(&in_log, end, &tail)).await?;
        drop(turn);
        let mut partial = None;
        if self.catalog.load().archived.has_objects(query.topic) {
            let search =
                move |reader: &Reader| match reader.find_archived(&query, end, &mut records) {
                    Err(error) if records.is_empty() => Err(error),
                    outcome => Ok((records, outcome.err().map(|it| it.to_string()))),
                };
            (records, partial) = self.read_archive(search).await?;
            partial.iter().for_each(|why| tracing::error!("a search by key is partial: {why}"));
        }
        match (records.is_empty(), is_current) {
            (true, true) => Err(Error::NotFound("no message from that time has this key".into())),
            (true, false) => Err(Error::unavailable("the key index is behind the log; ask again")),
            (false, _) => Ok(Found { records, searched, partial }),
        }
    }

    /// In each queue, the first of these offsets that was stored at or after `time`.
    pub async fn offsets_at(
        &self,
        queues: &[(QueueKey, Range<QueueOffset>)],
        time: Timestamp,
    ) -> Result<Vec<QueueOffset>, Error> {
        if !self.await_indexed(self.committed.get(), Instant::now() + AWAIT_INDEX).await {
            return Err(Error::index_is_behind());
        }
        let found = self.read_each(queues, Patience::Endless, move |reader, (queue, bounds)| {
            reader.search(*queue, bounds.clone(), time)
        });
        let expired = || Error::failed("messages expired during the search; ask again");
        found.await?.into_iter().map(|offset| offset.ok_or_else(expired)).collect()
    }

    /// When the oldest message of each set was stored. Only that message is read from the log.
    pub async fn oldest_times(
        &self,
        sets: impl Iterator<Item = &[MessageRef]> + Clone,
    ) -> Result<Vec<Option<Timestamp>>, Error> {
        let places = Vec::from_iter(sets.clone().flatten().copied());
        // A message in the archive is older than all in the log.
        let position = |reader: &Reader, place: &MessageRef| match reader
            .has_left_log(place.queue, place.offset)
        {
            true => Ok(Some((None, reader.archived_time(place.queue, place.offset)?))),
            false => entry(reader, place)
                .map(|it| it.is_plausible().then_some((Some(it.log_offset), Timestamp(0)))),
        };
        let mut positions = self.read_each(&places, Patience::Short, position).await?.into_iter();
        let oldest = sets.map(|set| {
            let placed = set
                .iter()
                .zip(&mut positions)
                .filter_map(|(place, it)| Some((it.flatten()?, *place)));
            placed.min_by_key(|(offset, _)| *offset).map(|(_, place)| place)
        });
        self.store_times(oldest).await
    }

    /// When the broker's oldest message was stored. `firsts` is awaited only after an expiry.
    pub async fn earliest_time(
        &self,
        firsts: impl Future<Output = Vec<MessageRef>>,
    ) -> Result<Option<Timestamp>, Error> {
        let start = self.positions().start;
        let earliest = match self.earliest.get() {
            Some((known_start, time)) if known_start == start => Some(time),
            _ => self.oldest_times([&firsts.await[..]].into_iter()).await?.pop().flatten(),
        };
        self.earliest.set(earliest.map(|time| (start, time)));
        Ok(earliest)
    }

    /// When each of these messages was stored, if there is one.
    pub async fn store_times(
        &self,
        places: impl Iterator<Item = Option<MessageRef>>,
    ) -> Result<Vec<Option<Timestamp>>, Error> {
        let places = Vec::from_iter(places);
        let present = Vec::from_iter(places.iter().flatten().copied());
        let read = |reader: &Reader, place: &MessageRef| match reader
            .has_left_log(place.queue, place.offset)
        {
            true => reader.archived_time(place.queue, place.offset),
            false => reader.stored_at(place.queue, place.offset, entry(reader, place)?),
        };
        let mut times = self.read_each(&present, Patience::Short, read).await?.into_iter();
        Ok(places.iter().map(|place| place.and_then(|_| times.next().flatten())).collect())
    }

    /// The first of these messages, as far as they fit in `most_bytes`, and at least one.
    pub async fn records(
        &self,
        places: Vec<MessageRef>,
        most_bytes: usize,
    ) -> Result<Vec<Bytes>, Error> {
        let entries = self.read_each(&places, Patience::Endless, entry).await?;
        let intact = places.iter().zip(entries).filter_map(|(place, entry)| {
            Some((place.queue, place.offset, entry.filter(|entry| !entry.is_lost())?))
        });
        let (mut wanted, mut bytes) = (Vec::new(), 0);
        for message @ (.., entry) in intact {
            bytes += entry.size as usize;
            wanted.extend((wanted.is_empty() || bytes <= most_bytes).then_some(message));
        }
        let found =
            self.read_each(&wanted, Patience::Endless, |reader, &(queue, offset, entry)| {
                let mut record = Bytes::new();
                reader.records(queue, &[(offset, entry)], |it| record = it).map(|()| record)
            });
        Ok(found.await?.into_iter().flatten().collect())
    }

    /// The space on the log's volume.
    pub async fn volume(&self) -> Result<StatVfs, Error> {
        let directory = self.log_dir.clone();
        self.read(move |_| Ok(rustix::fs::statvfs(&directory).map_err(std::io::Error::from)?)).await
    }

    /// Reads something for each item. The result is `None` where retention has overtaken the read.
    async fn read_each<I: Clone + Send + 'static, T: Send + 'static>(
        &self,
        items: &[I],
        patience: Patience,
        read: impl Fn(&Reader, &I) -> Result<T, ReadError> + Copy + Send + 'static,
    ) -> Result<Vec<Option<T>>, Error> {
        let read_one = move |reader: &Reader, item: &I| {
            let mut attempts = (0..MAX_HEALED).map(|_| read(reader, item));
            match attempts.find(|outcome| !matches!(outcome, Err(ReadError::Healed))) {
                Some(Err(ReadError::Expired)) => Ok(None),
                outcome => outcome.unwrap_or(Err(ReadError::Healed)).map(Some),
            }
        };
        let (mut found, mut archived) = (Vec::new(), Vec::new());
        for chunk in items.chunks(READS_PER_TURN).map(<[I]>::to_vec) {
            let read_all = move |reader: &Reader| {
                Ok(Vec::from_iter(chunk.iter().map(|it| read_one(reader, it))))
            };
            for outcome in self.read(read_all).await? {
                let is_archived = matches!(outcome, Err(ReadError::Archived));
                archived.extend(is_archived.then_some(found.len()));
                found.push(if is_archived { None } else { outcome.map_err(Error::failed)? });
            }
        }
        let reads = archived.into_iter().map(async |at| {
            let item = items[at].clone();
            (at, self.read_archive(move |reader| read_one(reader, &item)).await)
        });
        let mut reads = stream::iter(reads).buffer_unordered(ARCHIVE_READS_AT_ONCE);
        let all = async {
            while let Some((at, outcome)) = reads.next().await {
                found[at] = outcome?;
            }
            Ok::<_, Error>(())
        };
        match patience {
            Patience::Endless => all.await?,
            Patience::Short => _ = tokio::time::timeout(ARCHIVE_TIMES_WITHIN, all).await,
        }
        Ok(found)
    }

    /// Whether the index has reached `end` by the deadline.
    async fn await_indexed(&self, end: LogOffset, deadline: Instant) -> bool {
        let is_reached = || self.positions().indexed >= end;
        _ = tokio::time::timeout_at(deadline.into(), self.await_store(is_reached)).await;
        is_reached()
    }

    /// Waits until indexing, or the memory that it frees, has made `is_reached` true.
    pub async fn await_store(&self, is_reached: impl Fn() -> bool) {
        _ = self.store_progress.clone().wait_for(|()| is_reached()).await;
    }
}

fn entry(reader: &Reader, place: &MessageRef) -> Result<Entry, ReadError> {
    match place.entry {
        Some(entry) => Ok(entry),
        None => reader.entries(place.queue, place.offset, 1)?.pop().ok_or(ReadError::Expired),
    }
}

pub fn no_message(offset: LogOffset) -> Error {
    Error::failed(format_args!("there is no message at log offset {offset}"))
}
