//! How many lines each call site has logged and lost in the current period, without a lock.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tracing::Metadata;

const LINES_PER_PERIOD: u64 = 100;
/// Several times as many as the program has.
const SITES: usize = 512;

static ALL: [Site; SITES] = [const { Site::new() }; SITES];
static DROPPED: AtomicU64 = AtomicU64::new(0);

pub(super) struct Site {
    owner: OnceLock<&'static Metadata<'static>>,
    lines: AtomicU64,
    dropped: AtomicU64,
}

impl Site {
    const fn new() -> Self {
        Self { owner: OnceLock::new(), lines: AtomicU64::new(0), dropped: AtomicU64::new(0) }
    }

    pub fn of(call: &'static Metadata<'static>) -> &'static Self {
        let first = std::ptr::from_ref(call).addr() / size_of::<Metadata>() % SITES;
        let mut sites = ALL[first..].iter().chain(&ALL[..first]);
        let own = sites.find(|site| std::ptr::eq(*site.owner.get_or_init(|| call), call));
        own.unwrap_or(&ALL[first])
    }

    pub fn admits_line(&self) -> bool {
        self.lines.fetch_add(1, Relaxed) < LINES_PER_PERIOD
    }

    pub fn drop_line(&self) {
        self.dropped.fetch_add(1, Relaxed);
        DROPPED.fetch_add(1, Relaxed);
    }
}

/// Gives every site its allowance again, and says which have lost lines.
pub(super) fn end_period() -> impl Iterator<Item = String> {
    ALL.iter().filter_map(|site| {
        let call = site.owner.get()?;
        site.lines.store(0, Relaxed);
        let (count, line) = (site.dropped.swap(0, Relaxed), call.line().unwrap_or_default());
        (count > 0).then(|| format!("dropped {count} log lines from {}:{line}", call.target()))
    })
}

/// Since the start.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}
