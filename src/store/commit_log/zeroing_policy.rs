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
/// Each way is tried for at least this long, so that one stall of the disk does not decide.
const TRIAL: Duration = Duration::from_millis(100);
/// A choice that was a mistake lasts no longer than this.
const KEPT_FOR: Duration = Duration::from_secs(5);
/// The load has eased, and not just wavered, below this share of the rate that zeros allowed.
const EASED: f64 = 0.7;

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
    sampled_since: Option<Instant>,
    phase: Phase,
}

impl ZeroingPolicy {
    pub fn writes_zeros(&self) -> bool {
        !matches!(self.phase, Phase::TryingPause { .. } | Phase::Chosen { writes_zeros: false, .. })
    }

    pub fn add(&mut self, frame_bytes: u64, now: Instant) {
        let Sample { frames, bytes, time } = &mut self.sample;
        (*frames, *bytes) = (*frames + 1, *bytes + frame_bytes);
        *time = now - *self.sampled_since.get_or_insert(now);
        if *bytes >= WINDOW_BYTES || *time >= SAMPLE_EVERY {
            let sample = std::mem::take(&mut self.sample);
            (self.phase, self.sampled_since) = (self.next_phase(sample, now), Some(now));
        }
    }

    fn next_phase(&self, sample: Sample, now: Instant) -> Phase {
        // Frames without zeros are slow, and so large. Only the rate shows that the load has eased.
        let has_eased = |full: Sample| {
            !self.writes_zeros()
                && sample.per_second(sample.bytes) < EASED * full.per_second(full.bytes)
        };
        match self.phase {
            _ if sample.bytes / sample.frames < LARGE_FRAME_BYTES => Phase::Light,
            Phase::TryingPause { with_zeros, .. } | Phase::Chosen { with_zeros, .. }
                if has_eased(with_zeros) =>
            {
                Phase::Light
            }
            Phase::Chosen { until, .. } if now < until => self.phase,
            Phase::Light | Phase::Chosen { .. } => Phase::TryingZeros(Sample::default()),
            Phase::TryingZeros(so_far) => match so_far.and(sample) {
                with_zeros if with_zeros.time < TRIAL => Phase::TryingZeros(with_zeros),
                with_zeros => Phase::TryingPause { with_zeros, without: None },
            },
            Phase::TryingPause { with_zeros, without } => {
                let without = without.map_or_else(Sample::default, |it| it.and(sample));
                if without.time < TRIAL {
                    return Phase::TryingPause { with_zeros, without: Some(without) };
                }
                let pace = |it: Sample| it.per_second(it.frames);
                let writes_zeros = pace(with_zeros) > pace(without);
                Phase::Chosen { with_zeros, writes_zeros, until: now + KEPT_FOR }
            }
        }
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
        ] {
            let share = share(&mut ZeroingPolicy::default(), &mut Instant::now(), with, without);
            assert!(if are_kept { share > 0.9 } else { share < 0.1 }, "{case}: {share}");
        }
    }

    #[test]
    fn zeros_return_when_the_load_eases_though_frames_are_still_large() {
        let (policy, now) = (&mut ZeroingPolicy::default(), &mut Instant::now());
        assert!(share(policy, now, (128, 180), (128, 330)) < 0.1);
        assert!(share(policy, now, (32, 100), (64, 100)) > 0.95);
    }

    #[test]
    fn one_stall_of_the_disk_does_not_pause_them() {
        let (policy, now) = (&mut ZeroingPolicy::default(), &mut Instant::now());
        share(policy, now, (16, 100), (16, 100));
        for _ in 0..32 {
            policy.add(1 << 20, *now);
            assert!(policy.writes_zeros());
        }
    }
}
