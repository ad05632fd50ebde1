//! A histogram in a few bytes for each bucket that is in use, for keeping thousands of them.

use super::Histogram;

/// For each bucket, how far its value is above that of the one before, and its count.
#[derive(Clone, Debug, Default)]
pub struct Packed(Box<[u8]>);

impl Packed {
    /// `buckets` are values with their counts, rising.
    pub fn new(buckets: impl Iterator<Item = (u64, u64)>) -> Self {
        let (mut bytes, mut last) = (Vec::new(), 0);
        for (value, count) in buckets {
            bytes = postcard::to_extend(&(value - last, count), bytes).expect("memory takes any");
            last = value;
        }
        Self(bytes.into())
    }

    pub fn of(histogram: &Histogram) -> Self {
        Self::new(histogram.iter_recorded().map(|it| (it.value_iterated_to(), it.count_at_value())))
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.0.len()
    }

    pub fn add_to(&self, histogram: &mut Histogram) {
        let (mut rest, mut value) = (&self.0[..], 0);
        while let Ok(((step, count), more)) = postcard::take_from_bytes::<(u64, u64)>(rest) {
            (rest, value) = (more, value + step);
            // Recording fails only for a value of centuries.
            let _ = histogram.record_n(value, count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::histogram;

    #[test]
    fn nothing_is_lost_in_packing() {
        let (mut random, mut all, mut unpacked) =
            (fastrand::Rng::with_seed(1), histogram(), histogram());
        for _ in 0..10_000 {
            all.record_n(random.u64(..) >> random.u32(20..64), random.u64(1..1000)).unwrap();
        }
        Packed::of(&all).add_to(&mut unpacked);
        assert_eq!(unpacked, all);
    }
}
