//! Acts on an inspection. Every step leaves either the fault that it mends or another one that leads
//! to the same repair, so an interrupted repair is simply run again.

use std::io::{self, ErrorKind};

use super::fault::{Debris, span};
use super::inspection::Inspection;
use super::layout::Slot;
use super::stopped::{Progress, Watch};
use crate::message::LogOffset;
use crate::store::checkpoint::{Checkpoint, Checkpoints};
use crate::store::commit_log::frame::HEADER_BYTES;
use crate::store::commit_log::segment;
use crate::store::config::USUAL_RUN_BYTES;
use crate::store::consume_queue::{self, QueueIndex};
use crate::store::disk::{Access, Disk, File};
use crate::store::files::{list_numbered, numbered};
use crate::store::format::Position;
use crate::store::replica::ReplicaState;
use crate::store::state::State;
use crate::store::{folders, rebuild, reserve};

const DIRECTORY: &str = "repairs";
const COPY_BYTES: u64 = 1 << 20;

impl Inspection {
    /// Saves the report and the damaged bytes in a new directory, and returns its path.
    pub fn set_aside(&self) -> io::Result<String> {
        let disk = &*self.disk;
        make_room(disk)?;
        let last = list_numbered(disk, DIRECTORY)?.pop();
        let directory = numbered(DIRECTORY, last.map_or(0, |last| last.saturating_add(1)));
        disk.create_dir(&directory)?;
        let kept = disk.open(&format!("{directory}/damaged-bytes"), Access::Write)?;
        let (mut report, mut position) = (self.findings() + &self.losses(), 0);
        for debris in self.debris() {
            let length = copy(disk, &debris, &*kept, position)?;
            if length > 0 {
                let bytes = span(debris.bytes.start, debris.bytes.start + length);
                report += &format!("kept: byte {bytes} of {}, from byte {position}\n", debris.path);
            }
            position += length;
        }
        let text = disk.open(&format!("{directory}/report.txt"), Access::Write)?;
        text.write_at(report.as_bytes(), 0)?;
        [kept, text].iter().try_for_each(|file| file.sync())?;
        [&directory, DIRECTORY, ""].iter().try_for_each(|name| disk.sync_dir(name))?;
        Ok(directory)
    }

    fn debris(&self) -> impl Iterator<Item = Debris> {
        let holes = self.mends.iter().flat_map(|mend| {
            let (slot, start) = (mend.breach.slot, mend.breach.extent.start);
            let replaced = mend.breach.header_is_intact.then(|| start..start + HEADER_BYTES as u64);
            replaced.into_iter().chain(mend.holes()).map(move |hole| Debris {
                path: slot.path(),
                bytes: hole.start - slot.header.base..hole.end - slot.header.base,
            })
        });
        let headers = self.layout.slots.iter().flat_map(Slot::debris);
        self.layout.debris.iter().cloned().chain(headers).chain(holes)
    }

    /// Mends the log, and makes the index and both checkpoints anew.
    pub fn repair(self, watch: Watch) -> io::Result<()> {
        let disk = &*self.disk;
        make_room(disk)?;
        ReplicaState::save_unsound(disk)?;
        rebuild::arrange(disk)?;
        folders::ALL.iter().try_for_each(|folder| disk.create_dir(folder))?;
        self.layout.slots.iter().try_for_each(|slot| self.mend_segment(slot))?;
        disk.sync_dir(segment::DIRECTORY)?;
        disk.sync_dir("")?;
        self.rebuild(watch)
    }

    fn mend_segment(&self, slot: &Slot) -> io::Result<()> {
        let durable = self.mends.last().map(|last| last.breach.extent.end).unwrap_or_default();
        let base = slot.header.base;
        let mends = &self.mends[self.mends.partition_point(|it| it.breach.extent.start < base)..];
        let file = self.disk.open(&slot.path(), Access::Write)?;
        for mend in mends.iter().take_while(|mend| mend.breach.slot.header.base == base) {
            mend.write(&*file, durable)?;
        }
        // The frames go first: a short file that is only filled up would pass for a torn tail.
        // And the checkpoint will call the whole log durable, which a killed broker's may not be.
        file.sync()?;
        if !slot.is_whole() {
            file.allocate(slot.header.size)?;
            slot.header.write(&*file)?;
            file.sync()?;
        }
        Ok(())
    }

    fn rebuild(self, watch: Watch) -> io::Result<()> {
        let Self { disk, layout, mut replay, end: position, .. } = self;
        let ends = replay.queues.iter().map(|(key, it)| (*key, QueueIndex::empty_at(it.end())));
        let (log_start, total_bytes) = (layout.start(), position.offset - layout.start());
        let Checkpoint { mut ages, mut history, .. } = layout.checkpoint.unwrap_or_default();
        // The id of a lost group may be given to another group, which must not inherit its offsets.
        replay.offsets.remove_group(&replay.catalog);
        let salvaged = Checkpoint {
            position,
            queues: ends.collect(),
            offsets: replay.offsets.table(&replay.catalog).clone(),
            pops: replay.offsets.pops(&replay.catalog).clone(),
            catalog: replay.catalog,
            deferred: replay.deferred,
            ..Checkpoint::default()
        };
        let mut state = State::restore(&disk, USUAL_RUN_BYTES, salvaged);
        // Segments that were made anew may end elsewhere, so their ages come from the log alone.
        ages.forget_before(LogOffset(u64::MAX));
        let headers: Vec<_> = layout.slots.iter().map(|slot| slot.header).collect();
        let mut at = Position::start_of(log_start).offset;
        rebuild::index_watched(&disk, &headers, &mut state, &mut |frame| {
            history.note(std::mem::replace(&mut at, frame.end.offset), frame);
            ages.note(frame);
            watch(Progress { pass: "indexing", done_bytes: at - log_start, total_bytes });
        })?;
        state.indexes.queues.write_all(0, 0)?;
        state.indexes.queues.sync()?;
        let checkpoint = Checkpoint { ages, history, ..state.snapshot(layout.log.id, log_start) };
        state.indexes.keys.write_closed()?;
        // No start can replay a mended log, so the one to fall back on must be new too.
        let mut checkpoints = Checkpoints::unread(&*disk)?;
        (0..2).try_for_each(|_| checkpoints.save(&*disk, &checkpoint))?;
        for name in disk.list(consume_queue::DIRECTORY)? {
            if checkpoint.catalog.topic(&name).is_none() {
                disk.remove(&consume_queue::topic_directory(&name))?;
            }
        }
        disk.sync_dir(consume_queue::DIRECTORY)?;
        rebuild::finish(&*disk)
    }
}

/// The disk may be full. The reserve and the spare hold no data, and the next start makes them.
fn make_room(disk: &dyn Disk) -> io::Result<()> {
    reserve::remove(disk)?;
    segment::remove_spare(disk)?;
    // A file system hands out freed blocks only once its journal knows of them.
    disk.folders_elsewhere().iter().chain(&[""]).try_for_each(|folder| disk.sync_dir(folder))
}

/// Copies as much of `debris` as exists, and returns how much that is.
fn copy(disk: &dyn Disk, debris: &Debris, to: &dyn File, position: u64) -> io::Result<u64> {
    let from = match disk.open(&debris.path, Access::Read) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
        opened => opened?,
    };
    let length = debris.bytes.end.min(from.size()?).saturating_sub(debris.bytes.start);
    for done in (0..length).step_by(COPY_BYTES as usize) {
        let mut piece = vec![0; (length - done).min(COPY_BYTES) as usize];
        from.read_at(&mut piece, debris.bytes.start + done)?;
        to.write_at(&piece, position + done)?;
    }
    Ok(length)
}
