//! Finds archived messages by their log offset or by a key. An object's pages only propose blocks.

use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::objects::Objects;
use super::writer::hash_of_offset;
use crate::bucket::Fault;
use crate::display::times;
use crate::message::LogOffset;
use crate::store::applied::KeyHash;
use crate::store::catalog::{Archived, ArchivedTopic};
use crate::store::format::Entry;
use crate::store::format::archive::Object;
use crate::store::key_index::{Among, Located, Query};

const OBJECTS_AT_ONCE: usize = 16;
/// Clients give a look-up 3 s.
const SEARCH_LIMIT: Duration = Duration::from_millis(2500);

impl Objects {
    /// The newest messages of an object that have `hash` and that are `wanted`, newest first.
    async fn with_hash(
        &self,
        object: &Object,
        hash: KeyHash,
        (most, most_bytes): (usize, usize),
        wanted: impl Fn(&Entry, &Bytes) -> bool,
    ) -> Result<Vec<Bytes>, Fault> {
        let (footer, mut found) = (self.footer(object).await?, Vec::new());
        for page in footer.pages.iter().filter(|it| (it.lowest..=it.highest).contains(&hash.0)) {
            let numbers = self.fetch(object, page.piece, move |bytes| {
                let pairs = bytes.as_chunks().0.iter().map(|it| u64::from_be_bytes(*it));
                Some(Vec::from_iter(
                    pairs.filter(|it| it >> 32 == u64::from(hash.0)).map(|it| it as u32),
                ))
            });
            for &number in numbers.await?.iter() {
                let place = footer.blocks.get(number as usize);
                let place = place.ok_or_else(|| self.corrupt(object, "a key names no block"))?;
                let block = self.block(object, *place).await?;
                let matches = block.messages.iter().filter(|(entry, record)| wanted(entry, record));
                found.extend(
                    matches.map(|(entry, it)| (entry.log_offset, Bytes::copy_from_slice(it))),
                );
                found.sort_unstable_by_key(|it| std::cmp::Reverse(it.0));
                // The one that exceeds `most_bytes` is kept, so that the caller stops there too.
                let mut bytes = 0;
                found.retain(|it| {
                    let has_room = bytes <= most_bytes;
                    bytes += it.1.len();
                    has_room
                });
                found.truncate(most);
            }
        }
        Ok(found.into_iter().map(|it| it.1).collect())
    }

    /// An offset does not tell its topic, so each topic's object for that stretch is asked.
    pub async fn message_at(
        &self,
        all: &Archived,
        offset: LogOffset,
    ) -> Result<Option<Located>, Fault> {
        let objects = all.topics.values().filter_map(|topic| {
            let object = topic.objects.get(topic.partition_point(|it| it.until <= offset))?;
            (object.name.from <= offset).then_some(object)
        });
        let look = async |object: &Object| -> Result<_, Fault> {
            let (topic, is_it) =
                (object.name.topic, |it: &Entry, _: &Bytes| it.log_offset == offset);
            let found =
                self.with_hash(object, hash_of_offset(topic, offset), (1, 0), is_it).await?;
            Ok(found.into_iter().next().map(|record| Located { topic, record, is_deferred: false }))
        };
        let mut looks = stream::iter(objects.map(look)).buffer_unordered(OBJECTS_AT_ONCE);
        let mut outcome: Result<_, Fault> = Ok(None);
        while let Some(found) = looks.next().await {
            match found {
                Ok(Some(message)) => return Ok(Some(message)),
                Err(fault) if !fault.cause.is_of_one_object() => return Err(fault),
                other => outcome = outcome.and(other),
            }
        }
        outcome
    }

    /// Visits the messages before `end` that `query` asks for, newest first, even if some objects fail.
    /// A unique key is sought from the
    /// oldest object on, since clients take the query's start from the id, and in one object only.
    pub async fn find(
        &self,
        topic: &ArchivedTopic,
        query: &Query,
        end: LogOffset,
        visit: &mut dyn FnMut(Bytes),
    ) -> io::Result<()> {
        let (first, last) = (*query.stored.start(), *query.stored.end());
        let objects = topic.objects.iter().filter(|it| it.name.from < end);
        let mut objects =
            Vec::from_iter(objects.filter(|it| it.newest >= first && it.oldest <= last));
        if query.among != Among::UniqueKey {
            objects.reverse();
        }
        let wanted =
            |entry: &Entry, record: &Bytes| entry.log_offset < end && query.matches(record);
        let (hash, most) = (KeyHash::of(query.topic, &query.key), (query.most, query.most_bytes));
        let looks = objects.iter().map(|it| self.with_hash(it, hash, most, wanted));
        let (mut looks, give_up_at) =
            (stream::iter(looks).buffered(OBJECTS_AT_ONCE), Instant::now() + SEARCH_LIMIT);
        let (mut count, mut bytes, mut outcome) = (0, 0, Ok(()));
        for object in &objects {
            if Instant::now() > give_up_at {
                let reached = times::date(object.newest);
                return Err(io::Error::other(format!(
                    "the search of the archive has only got to {reached}; ask for a shorter time"
                )));
            }
            let records = match looks.next().await.transpose() {
                Err(fault) if fault.cause.is_of_one_object() => {
                    outcome = Err(fault.into());
                    continue;
                }
                records => records?.unwrap_or_default(),
            };
            for record in records {
                (count, bytes) = (count + 1, bytes + record.len());
                if count > query.most || bytes > query.most_bytes {
                    return outcome;
                }
                visit(record);
            }
            if count == query.most || (query.among == Among::UniqueKey && count > 0) {
                break;
            }
        }
        outcome
    }
}
