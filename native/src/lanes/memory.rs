//! Memory with a content per lane. A word gets lanes of its own only once something is stored to it.

use std::sync::Arc;

use super::row::{Mask, Row};
use super::writer::{NOBODY, Writer};
use crate::layout::{Layout, size_mask};

struct Cell<const N: usize> {
    words: Row<N>,
    writers: [Writer; 4],
    region: usize,
    word: usize,
}

/// Where an access lies that stays inside one aligned word.
#[derive(Clone, Copy)]
struct Place {
    region: usize,
    word: usize,
    byte: usize,
}

impl Place {
    #[inline(always)]
    fn shift(self) -> u32 {
        8 * self.byte as u32
    }
}

/// A store by the instruction at `origin`.
pub struct Store<'a, const N: usize> {
    pub origin: u32,
    pub size: u32,
    pub values: &'a Row<N>,
    pub replaced: &'a mut Row<N>,
    pub replaced_writer: &'a mut Writer,
}

pub struct Memory<const N: usize> {
    pub layout: Arc<Layout>,
    /// Per region and word: one more than the index of its cell, or 0. Empty until the region is written.
    tables: Vec<Vec<u32>>,
    cells: Vec<Cell<N>>,
    used: usize,
}

impl<const N: usize> Memory<N> {
    pub fn new(layout: Arc<Layout>) -> Self {
        Memory { tables: vec![Vec::new(); layout.regions.len()], layout, cells: Vec::new(), used: 0 }
    }

    pub fn reset(&mut self) {
        for cell in &self.cells[..self.used] {
            self.tables[cell.region][cell.word] = 0;
        }
        self.used = 0;
    }

    #[inline(always)]
    fn place(&self, address: u32, size: u32, store: bool) -> Option<Place> {
        let (region, offset) = self.layout.locate(address)?;
        let plain = address & (size - 1) == 0 && (!store || self.layout.regions[region].writable);
        plain.then_some(Place { region, word: offset / 4, byte: offset % 4 })
    }

    #[inline(always)]
    fn initial(&self, place: Place) -> u32 {
        u32::from_le_bytes(self.layout.regions[place.region].bytes.as_chunks().0[place.word])
    }

    #[inline(always)]
    fn cell(&self, place: Place) -> Option<&Cell<N>> {
        let index = *self.tables[place.region].get(place.word)?;
        self.cells.get((index as usize).wrapping_sub(1))
    }

    #[inline(always)]
    fn cell_mut(&mut self, place: Place) -> &mut Cell<N> {
        if self.cell(place).is_none() {
            self.add_cell(place);
        }
        &mut self.cells[self.tables[place.region][place.word] as usize - 1]
    }

    fn add_cell(&mut self, place: Place) {
        let Place { region, word, .. } = place;
        if self.tables[region].is_empty() {
            self.tables[region] = vec![0; self.layout.regions[region].bytes.len() / 4];
        }
        if self.used == self.cells.len() {
            self.cells.push(Cell { words: Row::ZERO, writers: [Writer::NONE; 4], region, word });
        }
        let initial = self.initial(place);
        let cell = &mut self.cells[self.used];
        (cell.region, cell.word) = (region, word);
        cell.words.set(|_| initial);
        cell.writers.iter_mut().for_each(|writer| writer.set::<N>(NOBODY, None));
        self.used += 1;
        self.tables[region][word] = self.used as u32;
    }

    /// Loads from one address in all lanes. False when that takes the path for single lanes.
    #[inline(always)]
    pub fn load_all(&self, address: u32, size: u32, out: &mut Row<N>) -> bool {
        let Some(place) = self.place(address, size, false) else { return false };
        let (shift, keep) = (place.shift(), size_mask(size));
        match self.cell(place) {
            Some(cell) => out.set(|lane| cell.words.0[lane] >> shift & keep),
            None => out.0.fill(self.initial(place) >> shift & keep),
        }
        true
    }

    /// Looks up a table that lies in one region. False when that takes the path for single lanes.
    #[inline(always)]
    pub fn gather(&self, addresses: &Row<N>, size: u32, mask: &Mask<N>, out: &mut Row<N>) -> bool {
        let Some(first) = mask.lanes().next() else { return true };
        let Some((region, _)) = self.layout.locate(addresses.0[first]) else { return false };
        let (start, bytes) = (self.layout.regions[region].address, &self.layout.regions[region].bytes);
        let (table, words, length) = (&self.tables[region], bytes.as_chunks().0, bytes.len() as u32);
        out.set(|lane| addresses.0[lane].wrapping_sub(start) & mask.row.0[lane]);
        if mask.any(|lane| u32::from(out.0[lane] >= length) | out.0[lane] & (size - 1)) {
            return false;
        }
        let keep = size_mask(size);
        out.update(|lane, offset| {
            let word = match table.get(offset as usize / 4) {
                Some(&cell) if cell != 0 => self.cells[cell as usize - 1].words.0[lane],
                _ => u32::from_le_bytes(words[offset as usize / 4]),
            };
            word >> (8 * (offset & 3)) & keep
        });
        true
    }

    /// None where there is no memory.
    pub fn load_lane(&self, address: u32, size: u32, lane: usize) -> Option<u32> {
        if let Some(place) = self.place(address, size, false) {
            let word = self.cell(place).map_or_else(|| self.initial(place), |cell| cell.words.0[lane]);
            return Some(word >> place.shift() & size_mask(size));
        }
        if size == 1 || !self.layout.allows(address, size, false) {
            return None;
        }
        (0..size).map(|byte| Some(self.load_lane(address.wrapping_add(byte), 1, lane)? << (8 * byte))).sum()
    }

    /// Stores to one address in the lanes of `mask`, or in all. False when that takes the path for single lanes.
    #[inline(always)]
    pub fn store_all(&mut self, address: u32, store: &mut Store<N>, mask: Option<&Mask<N>>) -> bool {
        let Some(place) = self.place(address, store.size, true) else { return false };
        let (shift, keep, values) = (place.shift(), size_mask(store.size), store.values);
        let cell = self.cell_mut(place);
        store.replaced.set(|lane| cell.words.0[lane] >> shift & keep);
        let change = |lane: usize, old: u32| (old ^ values.0[lane] << shift) & keep << shift;
        match mask {
            None => cell.words.update(|lane, old| old ^ change(lane, old)),
            Some(mask) => cell.words.update(|lane, old| old ^ change(lane, old) & mask.row.0[lane]),
        }
        store.replaced_writer.copy(&cell.writers[place.byte]);
        for writer in &mut cell.writers[place.byte..][..store.size as usize] {
            writer.set(store.origin, mask);
        }
        true
    }

    /// False when the store faults.
    #[inline(always)]
    pub fn store_lane(&mut self, address: u32, store: &mut Store<N>, lane: usize) -> bool {
        let (value, size) = (store.values.0[lane], store.size);
        let (mut replaced, mut writer) = (0, NOBODY);
        if let Some(place) = self.place(address, size, true) {
            (replaced, writer) = self.replace(place, size, lane, value, store.origin);
        } else if self.layout.allows(address, size, true) {
            // Bytes that have no place belong to a device, which drops them.
            for byte in (0..size).rev() {
                let Some(place) = self.place(address.wrapping_add(byte), 1, true) else { continue };
                let old = self.replace(place, 1, lane, value >> (8 * byte), store.origin);
                (replaced, writer) = (replaced << 8 | old.0, old.1);
            }
        } else {
            return false;
        }
        store.replaced.0[lane] = replaced;
        store.replaced_writer.set_lane::<N>(writer, lane);
        true
    }

    #[inline(always)]
    fn replace(&mut self, place: Place, size: u32, lane: usize, value: u32, origin: u32) -> (u32, u32) {
        let (shift, keep) = (place.shift(), size_mask(size));
        let cell = self.cell_mut(place);
        let old = (cell.words.0[lane] >> shift & keep, cell.writers[place.byte].of(lane));
        cell.words.0[lane] ^= (old.0 ^ value & keep) << shift;
        for writer in &mut cell.writers[place.byte..][..size as usize] {
            writer.set_lane::<N>(origin, lane);
        }
        old
    }
}
