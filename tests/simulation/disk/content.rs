//! The bytes of one file. Its size and each of its sectors become durable independently.

use std::ops::Range;

use bytes::Bytes;

use super::versions::{Luck, Moment, Versions};

pub const SECTOR: usize = 512;

#[derive(Default)]
pub struct Content {
    size: Versions<usize>,
    /// A sector is whole, or empty if it holds only zeros.
    sectors: Vec<Versions<Bytes>>,
    moment: Moment,
}

impl Content {
    pub fn size(&self) -> usize {
        *self.size.current()
    }

    pub fn moment(&self) -> Moment {
        self.moment
    }

    /// The bytes of the sectors that cover `range`.
    fn covering(&self, range: &Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; sectors_of(range).len() * SECTOR];
        let stored = self.sectors.iter().skip(range.start / SECTOR).map(Versions::current);
        for (out, sector) in bytes.chunks_mut(SECTOR).zip(stored) {
            out[..sector.len()].copy_from_slice(sector);
        }
        bytes
    }

    pub fn read(&self, buffer: &mut [u8], position: usize) {
        let bytes = self.covering(&(position..position + buffer.len()));
        buffer.copy_from_slice(&bytes[position % SECTOR..][..buffer.len()]);
    }

    /// With `durable`, this write's sectors become durable, and nothing else does.
    pub fn write(&mut self, data: &[u8], position: usize, durable: bool) {
        self.moment += 1;
        let range = position..position + data.len();
        if range.end > self.size() {
            self.size.set(range.end, self.moment);
        }
        let mut bytes = self.covering(&range);
        bytes[position % SECTOR..][..data.len()].copy_from_slice(data);
        let (mut bytes, touched) = (Bytes::from(bytes), sectors_of(&range));
        self.sectors.resize_with(self.sectors.len().max(touched.end), Versions::default);
        for sector in &mut self.sectors[touched] {
            sector.set(bytes.split_to(SECTOR), self.moment);
            if durable {
                sector.sync(self.moment);
            }
        }
    }

    pub fn resize(&mut self, size: usize) {
        self.erase(size..self.size(), false);
        self.moment += 1;
        self.size.set(size, self.moment);
    }

    fn erase(&mut self, range: Range<usize>, durable: bool) {
        if !range.is_empty() {
            self.write(&vec![0; range.len()], range.start, durable);
        }
    }

    pub fn sync(&mut self, up_to: Moment) {
        self.size.sync(up_to);
        self.sectors.iter_mut().for_each(|sector| sector.sync(up_to));
    }

    /// The kernel takes the pages that it failed to write for clean.
    pub fn strand(&mut self) {
        self.sectors.iter_mut().for_each(Versions::strand);
    }

    pub fn cut_power(&mut self, luck: &mut Luck) {
        self.size.cut_power(luck);
        self.sectors.iter_mut().for_each(|sector| sector.cut_power(luck));
        // What lies past the surviving size must not show when the file grows again.
        let size = self.size();
        self.sectors.truncate(size.div_ceil(SECTOR));
        self.erase(size..size.next_multiple_of(SECTOR), true);
        self.size.set(size, self.moment);
        self.size.sync(self.moment);
    }
}

fn sectors_of(range: &Range<usize>) -> Range<usize> {
    range.start / SECTOR..range.end.div_ceil(SECTOR)
}
