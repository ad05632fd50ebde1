//! A queue of work that is shared fairly among those who bring it.

use std::collections::VecDeque;
use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Gives one item of each key in turn, and each key's items in the order of their arrival. So
/// whoever brings one item waits for at most one of everybody else's.
pub struct RoundRobin<K, T> {
    /// None of these queues is empty.
    items: FxHashMap<K, VecDeque<T>>,
    order: VecDeque<K>,
}

impl<K, T> Default for RoundRobin<K, T> {
    fn default() -> Self {
        Self { items: FxHashMap::default(), order: VecDeque::new() }
    }
}

impl<K: Clone + Eq + Hash, T> RoundRobin<K, T> {
    pub fn push(&mut self, key: K, item: T) {
        self.items_of(key).push_back(item);
    }

    /// Makes `item` the next of its key.
    pub fn put_back(&mut self, key: K, item: T) {
        self.items_of(key).push_front(item);
    }

    /// The caller must add an item to the queue that this returns.
    fn items_of(&mut self, key: K) -> &mut VecDeque<T> {
        let items = self.items.entry(key.clone()).or_default();
        if items.is_empty() {
            self.order.push_back(key);
        }
        items
    }

    pub fn pop(&mut self) -> Option<T> {
        let key = self.order.pop_front()?;
        let items = self.items.get_mut(&key)?;
        let item = items.pop_front();
        if items.is_empty() {
            self.items.remove(&key);
        } else {
            self.order.push_back(key);
        }
        item
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latecomer_waits_for_one_item_of_each_other_key() {
        let mut turns = RoundRobin::default();
        (1..=4).for_each(|item| turns.push('a', item));
        assert_eq!(turns.pop(), Some(1));
        [('b', 10), ('c', 20), ('b', 11)].into_iter().for_each(|(key, it)| turns.push(key, it));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| turns.pop())), [2, 10, 20, 3, 11, 4]);
        assert!(turns.is_empty() && turns.items.is_empty());
    }
}
