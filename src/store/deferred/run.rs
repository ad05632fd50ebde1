//! A file of deferred messages in the order of their ids. The file never changes: the checkpoint
//! says which messages are still pending, and has the place and the checksum of each page's slots.

use std::io;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::message::LogOffset;
use crate::store::disk::{Access, Disk, File};
use crate::store::error::damaged;
use crate::store::files::{numbered, write_file};
use crate::store::format;
use crate::store::format::v1::{self, Extent, Page, Slot, stored_as};
use crate::store::format::{DeferredId, EncodedMessage};

pub use crate::store::folders::DEFERRED as DIRECTORY;
const PAGE_SLOTS: usize = u128::BITS as usize;

pub fn path(number: u64) -> String {
    numbered(DIRECTORY, number)
}

/// Timers are fetched in order, so the page that one was on usually has the next.
#[derive(Debug, Default)]
struct ReadPage {
    first: Option<DeferredId>,
    slots: Vec<Slot>,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub number: u64,
    pub bytes: u64,
    pub written: u64,
    pub ids: RangeInclusive<LogOffset>,
    /// The pages that still have a pending message.
    pub pages: Vec<Page>,
    last_read: Arc<Mutex<ReadPage>>,
}

stored_as!(v1::DeferredRun, Run { number, bytes, written, ids, pages; last_read });

impl Run {
    /// Writes `messages`, which are in order and at least one, and makes them durable.
    pub fn write(
        disk: &dyn Disk,
        number: u64,
        messages: &[(DeferredId, &EncodedMessage)],
    ) -> io::Result<Self> {
        let mut pages = Vec::new();
        let bytes = write_file(disk, &path(number), |out| {
            let mut push = |bytes: &[u8]| {
                let (length, checksum) = (bytes.len() as u32, crc32fast::hash(bytes));
                out.push(bytes).map(|position| Extent { position, length, checksum })
            };
            for chunk in messages.chunks(PAGE_SLOTS) {
                let mut slots = Vec::with_capacity(chunk.len());
                for &(id, encoded) in chunk {
                    slots.push(Slot { id, topic: encoded.topic, record: push(&encoded.record)? });
                }
                let pending = u128::MAX >> (PAGE_SLOTS - chunk.len());
                pages.push(Page {
                    first: chunk[0].0,
                    slots: push(&format::encode(&slots))?,
                    pending,
                });
            }
            Ok(())
        })?;
        disk.sync_dir(DIRECTORY)?;
        let offsets = || messages.iter().map(|(id, _)| id.log_offset);
        let ids = offsets().min().unwrap_or_default()..=offsets().max().unwrap_or_default();
        let written = messages.len() as u64;
        Ok(Self { number, bytes, written, ids, pages, last_read: Arc::default() })
    }

    pub fn pending(&self) -> u64 {
        self.pages.iter().map(|page| u64::from(page.pending.count_ones())).sum()
    }

    /// An estimate, by the average size of its messages.
    pub fn pending_bytes(&self) -> u64 {
        (self.bytes / self.written.max(1)).saturating_mul(self.pending())
    }

    /// The page that would have `id`, or the first if all start after it.
    pub fn page_of(&self, id: DeferredId) -> usize {
        self.pages.partition_point(|page| page.first <= id).saturating_sub(1)
    }

    /// The pages that may have ids in `range`.
    pub fn pages_in(&self, range: &Range<DeferredId>) -> impl Iterator<Item = &Page> {
        self.pages[self.page_of(range.start)..].iter().take_while(|page| page.first < range.end)
    }

    /// The message's slot, if it is pending here.
    pub fn slot(&self, disk: &dyn Disk, id: DeferredId) -> io::Result<Option<Slot>> {
        let page = self.pages.get(self.page_of(id)).filter(|_| self.ids.contains(&id.log_offset));
        let Some(page) = page else { return Ok(None) };
        let mut read = self.last_read.lock();
        if read.first != Some(page.first) {
            *read = ReadPage { slots: self.open(disk)?.all_slots(page)?, first: Some(page.first) };
        }
        let at = read.slots.binary_search_by_key(&id, |slot| slot.id).ok();
        let at = at.filter(|&at| at < PAGE_SLOTS && page.pending >> at & 1 == 1);
        Ok(at.map(|at| read.slots[at]))
    }

    pub fn open(&self, disk: &dyn Disk) -> io::Result<OpenRun> {
        let path = path(self.number);
        let file = disk.open(&path, Access::Read).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => damaged(&path, "is missing, with its delayed messages"),
            _ => error,
        })?;
        Ok(OpenRun { size: file.size()?, file, path })
    }
}

pub struct OpenRun {
    file: Arc<dyn File>,
    size: u64,
    path: String,
}

impl OpenRun {
    /// The pending slots of a page, each with its bit.
    pub fn slots(&self, page: &Page) -> io::Result<Vec<(u128, Slot)>> {
        let bits = (0..PAGE_SLOTS).map(|at| 1 << at);
        Ok(bits.zip(self.all_slots(page)?).filter(|(bit, _)| page.pending & bit != 0).collect())
    }

    fn all_slots(&self, page: &Page) -> io::Result<Vec<Slot>> {
        postcard::from_bytes(&self.read(page.slots)?)
            .map_err(|error| damaged(&self.path, format_args!("cannot be decoded: {error}")))
    }

    pub fn encoded(&self, slot: &Slot) -> io::Result<EncodedMessage> {
        Ok(EncodedMessage { topic: slot.topic, record: self.read(slot.record)?.into() })
    }

    fn read(&self, Extent { position, length, checksum }: Extent) -> io::Result<Vec<u8>> {
        if position.saturating_add(length.into()) <= self.size {
            let mut bytes = vec![0; length as usize];
            self.file.read_at(&mut bytes, position)?;
            if crc32fast::hash(&bytes) == checksum {
                return Ok(bytes);
            }
        }
        Err(damaged(&self.path, format_args!("is damaged at byte {position}")))
    }
}
