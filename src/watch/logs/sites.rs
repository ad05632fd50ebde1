//! The rate limit: how many lines each call site has logged and lost in the current period.
//! The table has no lock, so a shard that logs never waits for another thread.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxBuildHasher;
use tracing::Metadata;
use tracing::callsite::Identifier;

const LINES_PER_PERIOD: u64 = 100;
/// Several times as many as the program has.
const SITES: usize = 512;

static ALL: [Site; SITES] = [const { Site::new() }; SITES];
static DROPPED: AtomicU64 = AtomicU64::new(0);

pub(super) struct Site {
    /// The call site that has claimed this slot, with its module and line.
    owner: OnceLock<(Identifier, String)>,
    lines: AtomicU64,
    dropped: AtomicU64,
}

impl Site {
    const fn new() -> Self {
        Self { owner: OnceLock::new(), lines: AtomicU64::new(0), dropped: AtomicU64::new(0) }
    }

    pub fn of(call: &Metadata<'_>) -> &'static Self {
        let first = FxBuildHasher.hash_one(call.callsite()) as usize % SITES;
        let claim = || (call.callsite(), format!("{}:{}", call.target(), call.line().unwrap_or(0)));
        let mut sites = ALL[first..].iter().chain(&ALL[..first]);
        sites.find(|site| site.owner.get_or_init(claim).0 == call.callsite()).unwrap_or(&ALL[first])
    }

    /// Counts a line, as dropped if the site is over its allowance.
    pub fn admits_line(&self) -> bool {
        let is_admitted = self.lines.fetch_add(1, Relaxed) < LINES_PER_PERIOD;
        if !is_admitted {
            self.drop_line();
        }
        is_admitted
    }

    pub fn drop_line(&self) {
        self.dropped.fetch_add(1, Relaxed);
        DROPPED.fetch_add(1, Relaxed);
    }
}

/// Gives every site its allowance again, and says which have lost lines.
pub(super) fn end_period() -> impl Iterator<Item = String> {
    ALL.iter().filter_map(|site| {
        let (_, place) = site.owner.get()?;
        site.lines.store(0, Relaxed);
        let count = site.dropped.swap(0, Relaxed);
        (count > 0).then(|| format!("dropped {count} log lines from {place}"))
    })
}

/// The lines lost since the process started.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}
