//! The files of expired segments, until they are recycled or deleted.
//!
//! The files keep their names, and become the spare in turn, oldest first, so that what a crash
//! leaves in the log's directory has no gap. Only the spare is ever changed.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::message::LogOffset;
use crate::store::commit_log::Segment;
use crate::store::commit_log::segment::{self, Header, SPARE};
use crate::store::disk::{Access, Disk};
use crate::store::shortage::lacks_space;

#[derive(Default)]
pub(super) struct Spares {
    waiting: VecDeque<Range<LogOffset>>,
    /// The size of the spare, or 0 if there is none.
    spare_bytes: u64,
    /// A power cut could still give the spare its old name back.
    renamed: bool,
}

impl Spares {
    /// Takes segments that no reader and no checkpoint needs.
    pub fn extend(&mut self, expired: impl IntoIterator<Item = Range<LogOffset>>) {
        self.waiting.extend(expired);
    }

    pub fn has_backlog(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        let ends = self.waiting.front().zip(self.waiting.back());
        self.spare_bytes + ends.map_or(0, |(first, last)| last.end - first.start)
    }

    /// Makes a segment, out of an expired one if there is one. Its name is not durable yet.
    pub fn recycle(&mut self, disk: &dyn Disk, header: Header) -> io::Result<Arc<Segment>> {
        self.fetch(disk)?;
        let result = Segment::build(disk, header);
        if result.as_ref().err().is_none_or(lacks_space) {
            self.spare_bytes = 0;
        }
        result
    }

    /// Gives up to `most_bytes` back to the file system, and says how many.
    ///
    /// Each piece is synced. Otherwise one commit of the journal would free and discard them all,
    /// and the log's next write would wait for that.
    pub fn shrink(&mut self, disk: &dyn Disk, most_bytes: u64) -> io::Result<u64> {
        self.fetch(disk)?;
        let piece = self.spare_bytes.min(most_bytes);
        if piece > 0 {
            let file = disk.open(SPARE, Access::Write)?;
            file.allocate(self.spare_bytes - piece)?;
            self.spare_bytes -= piece;
            file.sync()?;
        }
        if self.spare_bytes == 0 {
            disk.remove(SPARE)?;
        }
        Ok(piece)
    }

    /// Removes the spare at a stop. No start uses it, and no copy of the log needs it.
    pub fn discard(&mut self, disk: &dyn Disk) -> io::Result<()> {
        self.sync_name(disk)?;
        disk.remove(SPARE)?;
        self.spare_bytes = 0;
        Ok(())
    }

    /// Makes the oldest segment the spare, unless there is one.
    pub fn fetch(&mut self, disk: &dyn Disk) -> io::Result<()> {
        self.sync_name(disk)?;
        let Some(oldest) = self.waiting.front().filter(|_| self.spare_bytes == 0) else {
            return Ok(());
        };
        let path = segment::path(oldest.start);
        match disk.rename(&path, SPARE) {
            Ok(()) => self.spare_bytes = oldest.end - oldest.start,
            // Even a name can take a block.
            Err(error) if lacks_space(&error) => disk.remove(&path)?,
            Err(error) => return Err(error),
        }
        self.waiting.pop_front();
        self.renamed = true;
        self.sync_name(disk)
    }

    fn sync_name(&mut self, disk: &dyn Disk) -> io::Result<()> {
        if self.renamed {
            disk.sync_dir(segment::DIRECTORY)?;
            self.renamed = false;
        }
        Ok(())
    }
}
