//! A sorted map from queue offsets to deliveries, in 12 bytes an entry however the offsets are spread.
//!
//! The entries lie in small pages, which copies of a map share until one of them changes a page. So
//! a checkpoint or a promotion copies a million entries by counting references.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::message::{QueueOffset, Timestamp};
use crate::store::format::pop::Delivery;

const PAGE_SLOTS: usize = 128;
/// A page's memory grows by this many slots, and shrinks only by more.
const STEP_SLOTS: usize = 16;
const TIME_BITS: u32 = 47;

/// The low half of an offset, and its delivery.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
struct Slot {
    low: u32,
    bits: u64,
}

impl Slot {
    fn new(offset: QueueOffset, Delivery { visible_at, count, is_uncounted }: Delivery) -> Self {
        let time = visible_at.0.min((1 << TIME_BITS) - 1);
        let bits = (u64::from(count) << 1 | u64::from(is_uncounted)) << TIME_BITS | time;
        Self { low: offset.0 as u32, bits }
    }

    fn delivery(self) -> Delivery {
        Delivery {
            visible_at: Timestamp(self.bits & ((1 << TIME_BITS) - 1)),
            count: (self.bits >> (TIME_BITS + 1)) as u16,
            is_uncounted: self.bits >> TIME_BITS & 1 == 1,
        }
    }
}

/// Never empty. Its offsets have the same high half.
#[derive(Clone, Debug)]
struct Page {
    /// No entry of this page is lower, and each of the page before is.
    start: QueueOffset,
    /// No entry of this page is visible earlier.
    earliest: Timestamp,
    slots: Arc<Vec<Slot>>,
}

impl Page {
    fn can_have(&self, offset: QueueOffset) -> bool {
        self.start.0 >> 32 == offset.0 >> 32
    }

    fn offset(&self, slot: Slot) -> QueueOffset {
        QueueOffset(self.start.0 >> 32 << 32 | u64::from(slot.low))
    }

    fn search(&self, offset: QueueOffset) -> Result<usize, usize> {
        self.slots.binary_search_by_key(&(offset.0 as u32), |slot| slot.low)
    }

    fn entries(&self, from: usize) -> impl Iterator<Item = (QueueOffset, Delivery)> {
        self.slots[from..].iter().map(|slot| (self.offset(*slot), slot.delivery()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct DeliveryMap {
    pages: VecDeque<Page>,
    len: usize,
}

impl DeliveryMap {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<QueueOffset> {
        self.pages.front().map(|page| page.offset(page.slots[0]))
    }

    /// The page in which `offset` would lie, if there is one.
    fn page_of(&self, offset: QueueOffset) -> Option<usize> {
        let at = self.pages.partition_point(|page| page.start <= offset).checked_sub(1)?;
        self.pages[at].can_have(offset).then_some(at)
    }

    pub fn get(&self, offset: QueueOffset) -> Option<Delivery> {
        let page = &self.pages[self.page_of(offset)?];
        Some(page.slots[page.search(offset).ok()?].delivery())
    }

    /// The entries from `offset` on, in order.
    pub fn from(&self, offset: QueueOffset) -> impl Iterator<Item = (QueueOffset, Delivery)> {
        let later = self.pages.partition_point(|page| page.start <= offset);
        let first = self.page_of(offset).into_iter().flat_map(move |at| {
            self.pages[at].entries(self.pages[at].search(offset).unwrap_or_else(|it| it))
        });
        first.chain(self.pages.range(later..).flat_map(|page| page.entries(0)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueOffset, Delivery)> {
        self.pages.iter().flat_map(|page| page.entries(0))
    }

    pub fn insert(&mut self, offset: QueueOffset, delivery: Delivery) {
        let at = self.page_with_room(offset);
        let (page, slot) = (&mut self.pages[at], Slot::new(offset, delivery));
        page.earliest = page.earliest.min(delivery.visible_at);
        match (page.search(offset), Arc::make_mut(&mut page.slots)) {
            (Ok(known), slots) => slots[known] = slot,
            (Err(place), slots) => {
                if slots.len() == slots.capacity() {
                    slots.reserve_exact(STEP_SLOTS);
                }
                slots.insert(place, slot);
                self.len += 1;
            }
        }
    }

    /// The result may be a new page, which the caller must not leave empty.
    fn page_with_room(&mut self, offset: QueueOffset) -> usize {
        let later = self.pages.partition_point(|page| page.start <= offset);
        let can_have = |at: &usize| self.pages.get(*at).is_some_and(|page| page.can_have(offset));
        if let Some(at) = later.checked_sub(1).filter(can_have).or(Some(later).filter(can_have)) {
            let is_last = at + 1 == self.pages.len();
            let page = &mut self.pages[at];
            page.start = page.start.min(offset);
            if page.slots.len() < PAGE_SLOTS {
                return at;
            }
            // Most entries are added at the end, which leaves full pages behind.
            if !is_last || page.search(offset) != Err(PAGE_SLOTS) {
                let slots = Arc::make_mut(&mut page.slots).split_off(PAGE_SLOTS / 2);
                Arc::make_mut(&mut page.slots).shrink_to_fit();
                let (start, earliest) = (page.offset(slots[0]), page.earliest);
                self.pages.insert(at + 1, Page { start, earliest, slots: slots.into() });
                return at + usize::from(offset >= start);
            }
        }
        let page = Page { start: offset, earliest: Timestamp(u64::MAX), slots: Arc::default() };
        self.pages.insert(later, page);
        later
    }

    pub fn remove(&mut self, offset: QueueOffset) -> Option<Delivery> {
        let at = self.page_of(offset)?;
        let place = self.pages[at].search(offset).ok()?;
        let slot = Arc::make_mut(&mut self.pages[at].slots).remove(place);
        self.len -= 1;
        self.compact(at);
        Some(slot.delivery())
    }

    /// Returns how many entries there were below `offset`.
    pub fn remove_below(&mut self, offset: QueueOffset) -> usize {
        let before = self.len;
        while self.first().is_some_and(|first| first < offset) {
            let page = &mut self.pages[0];
            let count = page.slots.partition_point(|slot| page.offset(*slot) < offset);
            Arc::make_mut(&mut page.slots).drain(..count);
            self.len -= count;
            self.compact(0);
        }
        before - self.len
    }

    /// Moves the entries that are visible at `now` to `visible`, and stops with the page in which it
    /// has moved `most`. Returns when to do so again.
    pub fn move_visible(
        &mut self,
        now: Timestamp,
        most: usize,
        visible: &mut Self,
    ) -> Option<Timestamp> {
        let (mut at, mut earliest, before) = (0, Timestamp(u64::MAX), self.len);
        while let Some(page) = self.pages.get_mut(at) {
            if page.earliest > now {
                (at, earliest) = (at + 1, earliest.min(page.earliest));
                continue;
            } else if before - self.len >= most {
                return Some(now);
            }
            let is_due = |it: &Delivery| it.visible_at <= now;
            page.entries(0).filter(|it| is_due(&it.1)).for_each(|it| visible.insert(it.0, it.1));
            let slots = Arc::make_mut(&mut page.slots);
            self.len -= slots.extract_if(.., |slot| is_due(&slot.delivery())).count();
            page.earliest =
                slots.iter().map(|it| it.delivery().visible_at).min().unwrap_or(earliest);
            earliest = earliest.min(page.earliest);
            at += usize::from(self.compact(at));
        }
        (!self.is_empty()).then_some(earliest)
    }

    /// Gives back the memory of a page that has lost entries. False if the page is gone.
    fn compact(&mut self, at: usize) -> bool {
        let Page { start, slots, .. } = &self.pages[at];
        let has_room =
            |it: &Page| it.can_have(*start) && it.slots.len() + slots.len() <= PAGE_SLOTS * 3 / 4;
        let before = at.checked_sub(1).filter(|before| has_room(&self.pages[*before]));
        if before.is_none() && !slots.is_empty() {
            if slots.capacity() > slots.len() + slots.len() / 4 + STEP_SLOTS {
                Arc::make_mut(&mut self.pages[at].slots).shrink_to_fit();
            }
            return true;
        }
        let gone = self.pages.remove(at).expect("the page is there");
        if let Some(page) = before.map(|before| &mut self.pages[before]) {
            page.earliest = page.earliest.min(gone.earliest);
            let slots = Arc::make_mut(&mut page.slots);
            slots.reserve_exact(gone.slots.len());
            slots.extend_from_slice(&gone.slots);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn bytes(map: &DeliveryMap) -> usize {
        map.pages.iter().map(|page| 96 + page.slots.capacity() * size_of::<Slot>()).sum()
    }

    #[test]
    fn it_behaves_as_a_sorted_map_whose_copies_are_independent() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (DeliveryMap::default(), BTreeMap::new());
        let mut copies = Vec::new();
        for step in 0..30_000 {
            // The offsets cross from one high half to the next.
            let offset = QueueOffset((1 << 32) - 700 + random.u64(..1500));
            let time = Timestamp(step + random.u64(..3000));
            match random.u16(..2000) {
                0 => {
                    let kept = model.split_off(&offset);
                    assert_eq!(map.remove_below(offset), std::mem::replace(&mut model, kept).len());
                }
                1..10 => {
                    let (now, mut visible) = (Timestamp(step), DeliveryMap::default());
                    let again = map.move_visible(now, usize::MAX, &mut visible);
                    let due = model.extract_if(.., |_, it: &mut Delivery| it.visible_at <= now);
                    assert!(visible.iter().eq(due));
                    let earliest = model.values().map(|it| it.visible_at).min();
                    assert!(again <= earliest && (again > Some(now) || model.is_empty()));
                    copies.push((map.clone(), model.clone()));
                }
                10..700 => assert_eq!(map.remove(offset), model.remove(&offset)),
                _ => {
                    let (count, is_uncounted) = (random.u16(..), random.bool());
                    let delivery = Delivery { visible_at: time, count, is_uncounted };
                    map.insert(offset, delivery);
                    model.insert(offset, delivery);
                }
            }
            assert_eq!((map.len(), map.first()), (model.len(), model.keys().next().copied()));
            assert_eq!(map.get(offset + 1), model.get(&(offset + 1)).copied());
            assert!(
                map.from(offset).take(3).eq(model.range(offset..).take(3).map(|it| (*it.0, *it.1)))
            );
        }
        assert!(copies.into_iter().all(|(map, model)| map.iter().eq(model)));
    }

    #[test]
    fn an_entry_takes_little_memory_however_many_around_it_have_gone() {
        for kept in [1, 2, 3, 100, 1000] {
            let mut map = DeliveryMap::default();
            (0..200_000).for_each(|it| map.insert(QueueOffset(it), Delivery::default()));
            (0..200_000).filter(|it| it % kept > 0).for_each(|it| _ = map.remove(QueueOffset(it)));
            assert!(bytes(&map) <= 20 * map.len() + 500, "{} for 1 in {kept}", bytes(&map));
        }
    }

    #[test]
    fn many_entries_become_visible_in_steps() {
        let (mut map, mut visible) = <(DeliveryMap, DeliveryMap)>::default();
        (0..300).for_each(|it| map.insert(QueueOffset(it), Delivery::default()));
        let mut step = || (map.move_visible(Timestamp(7), 100, &mut visible), visible.len());
        let again = Some(Timestamp(7));
        assert_eq!([step(), step(), step()], [(again, 128), (again, 256), (None, 300)]);
    }
}
