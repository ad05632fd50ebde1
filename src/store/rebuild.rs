//! Makes the index anew from the log, when its files are missing, short or wrong.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::applied::Applied;
use super::commit_log::Scanner;
use super::commit_log::segment::Header;
use super::consume_queue::{Gaps, Index};
use super::disk::{Access, Disk};
use super::format::Position;
use super::state::State;

/// This file exists during a rebuild. Files that a crash leaves half made can be long enough
/// and still have holes, so only the marker tells the next start not to trust them.
pub(super) const MARKER: &str = "rebuilding-index";
const PROGRESS_EVERY: Duration = Duration::from_secs(2);
/// After this many entries, all but the quietest queues are written to their files.
const WRITE_EVERY_ENTRIES: usize = 2_000_000;
const QUIET_ENTRIES: usize = 256;

pub(super) fn was_interrupted(disk: &dyn Disk) -> io::Result<bool> {
    Ok(disk.list("")?.iter().any(|name| name == MARKER))
}

/// Has every start rebuild the index, until one gets to [`finish`].
pub(super) fn arrange(disk: &dyn Disk) -> io::Result<()> {
    disk.open(MARKER, Access::Write)?;
    disk.sync_dir("")
}

/// Makes the queues' index and the key index of `state` anew, from the segments of `headers`.
/// Checkpoint the state, and then call [`finish`].
pub(super) fn index(disk: &Arc<dyn Disk>, headers: &[Header], state: &mut State) -> io::Result<()> {
    if was_interrupted(&**disk)? {
        tracing::info!("rebuilding the index from the log");
    } else {
        tracing::warn!("the index is incomplete; rebuilding it from the log");
    }
    let (start, end) = (headers[0].base, state.position.offset);
    let mut shown = Instant::now();
    index_watched(disk, headers, state, &mut |frame| {
        if shown.elapsed() >= PROGRESS_EVERY {
            shown = Instant::now();
            let percent = (frame.end.offset - start) * 100 / (end - start);
            tracing::info!("rebuilding the index: {percent}%");
        }
    })
}

/// As [`index`], and shows `watch` each frame.
pub(super) fn index_watched(
    disk: &Arc<dyn Disk>,
    headers: &[Header],
    state: &mut State,
    watch: &mut dyn FnMut(&Applied),
) -> io::Result<()> {
    arrange(&**disk)?;
    state.indexes.keys.clear()?;
    let index = Arc::new(Index::new(disk.clone(), &state.catalog, Vec::new()));
    let old = std::mem::replace(&mut state.indexes.queues, index.clone());
    let mut scanner = Scanner::new(&**disk, headers, Position::start_of(headers[0].base));
    let mut added = 0;
    while scanner.position().offset < state.position.offset {
        let frame = scanner.next_frame()?.ok_or_else(|| scanner.damage())?;
        index.append(&frame.messages, Gaps::Lost)?;
        state.indexes.keys.add(&frame);
        index.write_behind()?;
        state.indexes.keys.write_closed()?;
        added += frame.messages.len();
        if added >= WRITE_EVERY_ENTRIES {
            index.write_all(QUIET_ENTRIES, WRITE_EVERY_ENTRIES)?;
            added = 0;
        }
        watch(&frame);
    }
    index.extend_to(old.all_bounds().into_iter().map(|(key, bounds)| (key, bounds.end)));
    Ok(())
}

pub(super) fn finish(disk: &dyn Disk) -> io::Result<()> {
    disk.remove(MARKER)?;
    disk.sync_dir("")
}
