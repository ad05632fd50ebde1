//! A histogram in a byte or two for each bucket that is in use, for keeping thousands of them.

use super::Histogram;

/// A run of variable-length integers. One that is positive is the count of the next bucket. One that is
/// negative skips empty buckets: so many times the width of the first of them.
#[derive(Clone, Debug, Default)]
pub struct Packed(Box<[u8]>);

impl Packed {
    pub fn of(histogram: &Histogram) -> Self {
        let push = |number: i128, bytes| postcard::to_extend(&number, bytes).expect("it grows");
        let (mut bytes, mut next) = (Vec::new(), 0);
        for bucket in histogram.iter_recorded() {
            let value = histogram.lowest_equivalent(bucket.value_iterated_to());
            if value > next {
                bytes = push(-i128::from((value - next) / histogram.equivalent_range(next)), bytes);
            }
            bytes = push(bucket.count_at_value().into(), bytes);
            next = histogram.next_non_equivalent(value);
        }
        Self(bytes.into())
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.0.len()
    }

    /// `histogram` must have the precision of the one that was packed.
    pub fn add_to(&self, histogram: &mut Histogram) {
        let (mut rest, mut value) = (&self.0[..], 0);
        while let Ok((number, more)) = postcard::take_from_bytes::<i128>(rest) {
            rest = more;
            let size = number.unsigned_abs() as u64;
            if number < 0 {
                value += size * histogram.equivalent_range(value);
            } else {
                // Recording fails only for a value of centuries.
                let _ = histogram.record_n(value, size);
                value = histogram.next_non_equivalent(value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::histogram;

    fn unpacked(packed: &Packed) -> Histogram {
        let mut values = histogram();
        packed.add_to(&mut values);
        values
    }

    #[test]
    fn nothing_is_lost_in_packing() {
        let mut random = fastrand::Rng::with_seed(1);
        for samples in [0, 1, 10, 100, 10_000] {
            let mut all = histogram();
            for _ in 0..samples {
                all.record_n(random.u64(..) >> random.u32(2..64), random.u64(1..1000)).unwrap();
            }
            assert!(unpacked(&Packed::of(&all)) == all, "{samples} samples");
        }
    }

    #[test]
    fn the_extremes_that_a_peer_can_report_are_kept() {
        for (value, count) in [(0, u64::MAX), (u64::MAX, 1), (u64::MAX / 2, u64::MAX)] {
            let mut all = histogram();
            all.record_n(value, count).unwrap();
            assert_eq!(unpacked(&Packed::of(&all)).count_at(value), count);
        }
    }

    #[test]
    fn a_busy_stage_takes_about_a_byte_for_each_bucket() {
        let (mut random, mut all) = (fastrand::Rng::with_seed(1), histogram());
        for _ in 0..20_000 {
            all.record(2f64.powf(17.0 + 10.0 * random.f64()) as u64).unwrap();
        }
        let (bytes, buckets) = (Packed::of(&all).bytes(), all.iter_recorded().count());
        assert!(bytes < buckets * 11 / 10, "{bytes} bytes for {buckets} buckets");
    }
}
