//! A value that the disk holds: what is durable, and what has been written over it since.

use fastrand::Rng;

/// Orders the changes to one file, so that a sync covers only those made before it began.
pub type Moment = u64;

/// Decides, for one power cut, which unsynced changes reached the medium.
pub struct Luck {
    random: Rng,
    percent_kept: u32,
}

impl Luck {
    /// The odds differ from cut to cut: at even odds a large write would never survive whole.
    pub fn new(random: &mut Rng) -> Self {
        let odds = [0, 20, 50, 50, 80, 95, 99, 100];
        Self { percent_kept: odds[random.usize(..odds.len())], random: random.fork() }
    }

    fn keeps(&mut self) -> bool {
        self.random.u32(..100) < self.percent_kept
    }
}

#[derive(Default)]
pub struct Versions<T> {
    durable: T,
    /// What a failed sync left in the cache. Reads see it, and no later sync writes it.
    stranded: Option<T>,
    pending: Vec<(Moment, T)>,
}

impl<T> Versions<T> {
    pub fn current(&self) -> &T {
        let pending = self.pending.last().map(|(_, value)| value);
        pending.or(self.stranded.as_ref()).unwrap_or(&self.durable)
    }

    pub fn set(&mut self, value: T, moment: Moment) {
        self.pending.push((moment, value));
    }

    pub fn sync(&mut self, up_to: Moment) {
        let covered = self.pending.partition_point(|(moment, _)| *moment <= up_to);
        if let Some((_, value)) = self.pending.drain(..covered).next_back() {
            (self.durable, self.stranded) = (value, None);
        }
    }

    pub fn strand(&mut self) {
        if let Some((_, value)) = self.pending.drain(..).next_back() {
            self.stranded = Some(value);
        }
    }

    /// Leaves the durable value, or any one of those that followed it.
    pub fn cut_power(&mut self, luck: &mut Luck) {
        self.stranded = None;
        if let Some((_, value)) = self.pending.drain(..).rfind(|_| luck.keeps()) {
            self.durable = value;
        }
    }
}
