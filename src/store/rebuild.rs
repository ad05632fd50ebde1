//! Makes the index anew from the log, when its files are missing or short.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::commit_log::segment::Header;
use super::commit_log::{Position, Scanner};
use super::consume_queue::Index;
use super::disk::{Access, Disk};
use super::state::State;

/// Exists for the length of a rebuild. Files that a crash leaves half made can be long enough
/// and still have holes, so only this tells the next start not to trust them.
const MARKER: &str = "rebuilding-index";
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

pub(super) fn was_interrupted(disk: &dyn Disk) -> io::Result<bool> {
    Ok(disk.list("")?.iter().any(|name| name == MARKER))
}

/// The index of all that `headers` hold up to `state`. Checkpoint it, and then call [`finish`].
pub(super) fn index(disk: &Arc<dyn Disk>, headers: &[Header], state: &State) -> io::Result<Index> {
    tracing::warn!("the index is incomplete; rebuilding it from the log");
    disk.open(MARKER, Access::Write)?;
    disk.sync_dir("")?;

    let index = Index::new(disk.clone(), &state.catalog, Vec::new());
    let (start, end) = (headers[0].base, state.position.offset);
    let mut scanner = Scanner::new(&**disk, headers, Position::start_of(start));
    let mut shown = Instant::now();
    while scanner.position().offset < end {
        let frame = scanner.next_frame()?.ok_or_else(|| scanner.damage())?;
        index.append(&frame.messages)?;
        if shown.elapsed() >= PROGRESS_EVERY {
            shown = Instant::now();
            tracing::info!(
                "rebuilding the index: {}%",
                (frame.end.offset - start) * 100 / (end - start)
            );
        }
    }
    index.add_empty(state.index.all_bounds().into_iter().map(|(key, bounds)| (key, bounds.end)));
    Ok(index)
}

pub(super) fn finish(disk: &dyn Disk) -> io::Result<()> {
    disk.remove(MARKER)?;
    disk.sync_dir("")
}
