//! A map whose keys are pairs, such as a queue and a group, and which can be read from either side.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

/// One half of a key. Its default must be its least value.
pub trait Half: Copy + Default + Ord + Hash {}

impl<T: Copy + Default + Ord + Hash> Half for T {}

/// Reading or changing a value is one hash look-up. Listing or removing the entries that share one
/// half of their key costs only as much as there are of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TwoWayMap<L: Half, R: Half, V> {
    values: FxHashMap<(L, R), V>,
    by_left: BTreeSet<(L, R)>,
    by_right: BTreeSet<(R, L)>,
}

impl<L: Half, R: Half, V> Default for TwoWayMap<L, R, V> {
    fn default() -> Self {
        Self { values: FxHashMap::default(), by_left: BTreeSet::new(), by_right: BTreeSet::new() }
    }
}

impl<L: Half, R: Half, V> TwoWayMap<L, R, V> {
    #[inline]
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    #[inline]
    pub fn get(&self, key: (L, R)) -> Option<&V> {
        self.values.get(&key)
    }

    #[inline]
    pub fn get_mut(&mut self, key: (L, R)) -> Option<&mut V> {
        self.values.get_mut(&key)
    }

    /// Returns the value that the key had.
    #[inline]
    pub fn insert(&mut self, (left, right): (L, R), value: V) -> Option<V> {
        match self.values.entry((left, right)) {
            Entry::Occupied(mut known) => Some(known.insert(value)),
            Entry::Vacant(new) => {
                new.insert(value);
                self.by_left.insert((left, right));
                self.by_right.insert((right, left));
                None
            }
        }
    }

    pub fn remove(&mut self, (left, right): (L, R)) -> Option<V> {
        let value = self.values.remove(&(left, right))?;
        self.by_left.remove(&(left, right));
        self.by_right.remove(&(right, left));
        Some(value)
    }

    /// In no particular order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = ((L, R), &V)> {
        self.values.iter().map(|(key, value)| (*key, value))
    }

    /// The entries whose left half is within `lefts`, in the order of their keys.
    pub fn with_left(&self, lefts: RangeInclusive<L>) -> impl Iterator<Item = ((L, R), &V)> {
        let keys = self.by_left.range((*lefts.start(), R::default())..);
        keys.take_while(move |(left, _)| left <= lefts.end()).map(|key| (*key, &self.values[key]))
    }

    /// The entries that have this right half, in the order of their keys.
    pub fn with_right(&self, right: R) -> impl Iterator<Item = ((L, R), &V)> {
        self.with_rights(right..=right)
    }

    pub fn with_rights(&self, rights: RangeInclusive<R>) -> impl Iterator<Item = ((L, R), &V)> {
        let keys = self.by_right.range((*rights.start(), L::default())..);
        let keys = keys.take_while(move |(right, _)| right <= rights.end());
        keys.map(|&(right, left)| ((left, right), &self.values[&(left, right)]))
    }

    pub fn remove_left(&mut self, lefts: RangeInclusive<L>) {
        self.remove_all(self.with_left(lefts).map(|(key, _)| key).collect());
    }

    pub fn remove_right(&mut self, right: R) {
        self.remove_all(self.with_right(right).map(|(key, _)| key).collect());
    }

    /// Visits every entry.
    pub fn retain(&mut self, keep: impl Fn((L, R), &V) -> bool) {
        let unwanted = self.iter().filter(|(key, value)| !keep(*key, value));
        self.remove_all(unwanted.map(|(key, _)| key).collect());
    }

    fn remove_all(&mut self, keys: Vec<(L, R)>) {
        for key in keys {
            self.remove(key);
        }
    }
}

impl<L: Half, R: Half, V> Extend<((L, R), V)> for TwoWayMap<L, R, V> {
    fn extend<I: IntoIterator<Item = ((L, R), V)>>(&mut self, entries: I) {
        for (key, value) in entries {
            self.insert(key, value);
        }
    }
}

impl<L: Half, R: Half, V> FromIterator<((L, R), V)> for TwoWayMap<L, R, V> {
    fn from_iter<I: IntoIterator<Item = ((L, R), V)>>(entries: I) -> Self {
        let values = FxHashMap::from_iter(entries);
        let by_left = values.keys().copied().collect();
        let by_right = values.keys().map(|&(left, right)| (right, left)).collect();
        Self { values, by_left, by_right }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn either_side_lists_what_a_scan_of_all_entries_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut model) =
            (TwoWayMap::<u8, u8, u32>::default(), BTreeMap::<(u8, u8), u32>::new());
        for value in 0..3000 {
            let key @ (left, right) = (random.u8(..12), random.u8(..12));
            match random.u8(..20) {
                0 => {
                    map.remove_left(left..=left + 1);
                    model.retain(|&(it, _), _| it.wrapping_sub(left) > 1)
                }
                1 => {
                    map.remove_right(right);
                    model.retain(|&(_, it), _| it != right)
                }
                2 => {
                    map.retain(|_, it| it % 7 > 0);
                    model.retain(|_, it| *it % 7 > 0)
                }
                3 => assert_eq!(map.remove(key), model.remove(&key)),
                4 => map = model.iter().map(|(key, value)| (*key, *value)).collect(),
                _ => assert_eq!(map.insert(key, value), model.insert(key, value)),
            }
            let all = || model.iter().map(|(key, value)| (*key, value));
            assert!(map.with_left(left..=left).eq(all().filter(|((it, _), _)| *it == left)));
            assert!(map.with_right(right).eq(all().filter(|((_, it), _)| *it == right)));
            assert_eq!(map.len(), model.len());
        }
    }
}
