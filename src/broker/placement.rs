//! Which CPU each pinned thread runs on.

use std::fmt;

use crate::runtime::cpus::CpuList;

#[derive(Clone, Debug)]
pub struct Placement {
    pub shards: Vec<usize>,
    /// Without a thread of its own, the log runs inside shard 0.
    pub log: Option<usize>,
    /// The CPUs that are left for all other threads. With none, those run anywhere.
    pub others: Option<CpuList>,
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut cores = self.shards.clone();
        cores.sort_unstable();
        cores.dedup();
        let cores: Vec<_> = cores.iter().map(usize::to_string).collect();
        write!(f, "{} shard(s) on cores {}, ", self.shards.len(), cores.join(","))?;
        match self.log {
            Some(cpu) => write!(f, "the log on core {cpu}")?,
            None => write!(f, "the log in shard 0")?,
        }
        self.others.iter().try_for_each(|cpus| write!(f, ", other threads on {cpus}"))
    }
}
