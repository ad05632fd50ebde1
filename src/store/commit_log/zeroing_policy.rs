//! Decides whether the disk has bandwidth to spare for zeros. It is fed the size and the time of each
//! frame that has been written.
//!
//! Under a light load the answer is yes. Under a heavy one it depends on the disk, so the log tries
//! both ways, and keeps the one that completes more frames a second. That figure serves for any
//! load: at a fixed rate it means lower latency, and at the peak it means higher throughput.

use std::time::{Duration, Instant};

/// How far zeros run ahead of the log.
pub const WINDOW_BYTES: u64 = 8 << 20;
/// Frames of this size, on average, have queued up for the disk. A disk moves about this much in
/// the time of its shortest write, which differs far less between disks than either of the two.
const LARGE_FRAME_BYTES: u64 = 48 << 10;
/// The load is sampled after each window of log, or after this long.
const SAMPLE_EVERY: Duration = Duration::from_millis(100);
/// Each way is tried for at least this long.
const TRIAL: Duration = Duration::from_millis(100);
/// A longer time between two frames counts as this, so that a stall weighs little in a trial.
const LONGEST_GAP: Duration = Duration::from_millis(40);
/// The share of the frames that trying the worse way may cost. So a clear choice is kept for some
/// seconds, and a narrow one, which may be a mistake, is soon tried again.
const COST_OF_TRIALS: f64 = 0.01;
const KEPT_AT_LEAST: Duration = Duration::from_secs(1);
const KEPT_AT_MOST: Duration = Duration::from_secs(5);
/// Zeros wear the disk, so they must complete this many times the frames to be chosen.
const MARGIN: f64 = 1.02;
/// The load has eased, and not just wavered, below this share of the rate that zeros allowed.
const EASED: f64 = 0.7;
/// The load has grown when frames are this many times as large as in the trial.
const GROWN: u64 = 2;

/// The frames of some stretch of time.
#[derive(Clone, Copy, Default)]
struct Sample {
    frames: u64,
    bytes: u64,
    time: Duration,
}

impl Sample {
    fn and(self, later: Self) -> Self {
        let (frames, bytes) = (self.frames + later.frames, self.bytes + later.bytes);
        Self { frames, bytes, time: self.time + later.time }
    }

    fn frame_bytes(self) -> u64 {
        self.bytes / self.frames
    }

    fn per_second(self, count: u64) -> f64 {
        count as f64 / self.time.as_secs_f64()
    }
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Light,
    TryingZeros(Sample),
    /// The first window after the last zeros still gains from them, and is not counted.
    TryingPause {
        with_zeros: Sample,
        without: Option<Sample>,
    },
    Chosen {
        with_zeros: Sample,
        writes_zeros: bool,
        until: Instant,
    },
}

#[derive(Default)]
pub struct ZeroingPolicy {
    sample: Sample,
    last_frame_at: Option<Instant>,
    phase: Phase,
}

impl ZeroingPolicy {
    pub fn writes_zeros(&self) -> bool {
        !matches!(self.phase, Phase::TryingPause { .. } | Phase::Chosen { writes_zeros: false, .. })
    }

    pub fn add(&mut self, frame_bytes: u64, now: Instant) {
        let Sample { frames, bytes, time } = &mut self.sample;
        (*frames, *bytes) = (*frames + 1, *bytes + frame_bytes);
        *time += LONGEST_GAP.min(now - self.last_frame_at.replace(now).unwrap_or(now));
        if *bytes >= WINDOW_BYTES || *time >= SAMPLE_EVERY {
            self.phase = self.phase.next(std::mem::take(&mut self.sample), now);
        }
    }
}

impl Phase {
    fn next(self, sample: Sample, now: Instant) -> Self {
        let byte_rate = |it: Sample| it.per_second(it.bytes);
        match self {
            Self::TryingPause { with_zeros, without } => {
                match without.map_or_else(Sample::default, |it| it.and(sample)) {
                    without if without.time >= TRIAL => Self::chosen(with_zeros, without, now),
                    without => Self::TryingPause { with_zeros, without: Some(without) },
                }
            }
            // A pause changes the size of the frames. Only the rate shows that the load has eased.
            Self::Chosen { with_zeros, writes_zeros: false, until } => {
                let has_eased = byte_rate(sample) < EASED * byte_rate(with_zeros);
                if has_eased || until <= now { Self::Light } else { self }
            }
            _ if sample.frame_bytes() < LARGE_FRAME_BYTES => Self::Light,
            Self::Chosen { with_zeros, until, .. }
                if now < until && sample.frame_bytes() < GROWN * with_zeros.frame_bytes() =>
            {
                self
            }
            Self::Light | Self::Chosen { .. } => Self::TryingZeros(Sample::default()),
            Self::TryingZeros(so_far) => match so_far.and(sample) {
                with_zeros if with_zeros.time < TRIAL => Self::TryingZeros(with_zeros),
                with_zeros => Self::TryingPause { with_zeros, without: None },
            },
        }
    }

    fn chosen(with_zeros: Sample, without: Sample, now: Instant) -> Self {
        let [on, off] = [with_zeros, without].map(|it| it.per_second(it.frames));
        let loss = 1.0 - on.min(off) / on.max(off);
        let time = TRIAL.mul_f64(loss / COST_OF_TRIALS).clamp(KEPT_AT_LEAST, KEPT_AT_MOST);
        Self::Chosen { with_zeros, writes_zeros: on > MARGIN * off, until: now + time }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A frame's KiB, and the log's MiB a second.
    type Load = (u64, u64);

    /// The share of four seconds in which zeros are written, if the load is `with` or `without` them.
    fn share(policy: &mut ZeroingPolicy, now: &mut Instant, with: Load, without: Load) -> f64 {
        let (end, mut zeroed) = (*now + Duration::from_secs(4), 0.0);
        while *now < end {
            let (frame_kib, rate) = if policy.writes_zeros() { with } else { without };
            let seconds = frame_kib as f64 / (rate << 10) as f64;
            zeroed += if policy.writes_zeros() { seconds } else { 0.0 };
            *now += Duration::from_secs_f64(seconds);
            policy.add(frame_kib << 10, *now);
        }
        zeroed / 4.0
    }

    #[test]
    fn zeros_go_on_only_where_they_complete_more_frames() {
        for (case, with, without, are_kept) in [
            ("a light load", (32, 300), (64, 300), true),
            ("the peak of a fast disk", (128, 600), (128, 500), true),
            ("the peak of a slow disk", (128, 180), (128, 330), false),
            ("a fixed rate on a fast disk", (56, 300), (80, 300), true),
            ("a fixed rate on a slow disk", (256, 150), (64, 150), false),
            ("the same, with small frames in a pause", (256, 150), (32, 150), false),
            ("the peak of a disk with slow metadata", (128, 600), (128, 300), true),
        ] {
            let share = share(&mut ZeroingPolicy::default(), &mut Instant::now(), with, without);
            assert!(if are_kept { share > 0.85 } else { share < 0.1 }, "{case}: {share}");
        }
    }

    #[test]
    fn zeros_return_when_the_load_eases_though_frames_are_still_large() {
        let (policy, now) = (&mut ZeroingPolicy::default(), &mut Instant::now());
        assert!(share(policy, now, (128, 180), (128, 330)) < 0.1);
        assert!(share(policy, now, (32, 100), (64, 100)) > 0.95);
    }

    #[test]
    fn zeros_pause_when_the_load_outgrows_the_one_that_they_were_chosen_for() {
        let (policy, now) = (&mut ZeroingPolicy::default(), &mut Instant::now());
        assert!(share(policy, now, (50, 100), (100, 100)) > 0.9);
        assert!(share(policy, now, (128, 180), (128, 330)) < 0.1);
    }

    #[test]
    fn a_stall_during_a_trial_does_not_overturn_a_clear_result() {
        let (policy, now) = (&mut ZeroingPolicy::default(), &mut Instant::now());
        while !matches!(policy.phase, Phase::TryingZeros(_)) {
            policy.add(128 << 10, *now);
        }
        *now += Duration::from_millis(500);
        assert!(share(policy, now, (128, 600), (128, 300)) > 0.9);
    }
}
