//! Memory with a content per lane. A word gets a cell of its own only once something is stored to it.

use std::sync::Arc;

use super::labels::{NOBODY, Writer};
use super::pool::{Pool, Value};
use super::row::{LANES, Mask, Row};
use crate::layout::{Layout, size_mask};
use crate::ops::PureOp;

/// The rest of the cell of the same index, which look-ups need not touch.
struct Cell {
    /// Of each byte, as `writers` last gave them.
    labels: [Writer; 4],
    /// By lane and byte: the writers that `scatter` has left since then. Labels are slow to change lane by lane.
    later: Vec<[u32; 4]>,
    region: usize,
    word: usize,
}

impl Cell {
    /// Takes the later writers into the labels.
    #[inline(always)]
    fn writers(&mut self) -> &mut [Writer; 4] {
        if !self.later.is_empty() {
            self.catch_up();
        }
        &mut self.labels
    }

    #[cold]
    fn catch_up(&mut self) {
        for (lane, origins) in self.later.drain(..).enumerate() {
            for (writer, origin) in self.labels.iter_mut().zip(origins).filter(|each| each.1 != NOBODY) {
                writer.replace(origin, lane);
            }
        }
    }

    /// Notes a store in one lane, and returns who had left its lowest byte.
    #[inline(always)]
    fn replace_writer(&mut self, byte: usize, store: &Store, lane: usize) -> u32 {
        if self.later.is_empty() {
            self.later.resize(LANES, [NOBODY; 4]);
        }
        let (later, bytes) = (self.later[lane][byte], byte..byte + store.size as usize);
        self.later[lane][bytes].iter_mut().for_each(|origin| *origin = store.origin);
        if later == NOBODY { self.labels[byte].of(lane) } else { later }
    }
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

    #[inline(always)]
    fn extract(self, pool: &mut Pool, word: Value, size: u32, mask: &Mask) -> Value {
        let field = [word, Value::same(self.shift()), Value::same(8 * size)];
        if size == 4 { word } else { pool.apply(PureOp::ExtractU, field, mask) }
    }
}

/// A store by the instruction at `origin`.
pub struct Store<'a> {
    pub origin: u32,
    pub size: u32,
    pub value: Value,
    pub replaced_writer: &'a mut Writer,
}

pub struct Memory {
    pub layout: Arc<Layout>,
    /// Per region and word: one more than the index of its cell, or 0. Empty until the region is written.
    tables: Vec<Vec<u32>>,
    contents: Vec<Value>,
    cells: Vec<Cell>,
    /// They hold what a narrow store computes on its way.
    partial: [Value; 2],
    /// While a kernel's region is noted: each cell that is stored to, with the content, held, and writers it had.
    pub journal: Option<Vec<(usize, Value, [Writer; 4])>>,
}

impl Memory {
    pub fn new(layout: Arc<Layout>) -> Self {
        let tables = vec![Vec::new(); layout.regions.len()];
        Memory {
            tables,
            layout,
            contents: Vec::new(),
            cells: Vec::new(),
            partial: [Value::ZERO; 2],
            journal: None,
        }
    }

    pub fn reset(&mut self) {
        for cell in &self.cells[..self.contents.len()] {
            self.tables[cell.region][cell.word] = 0;
        }
        self.contents.clear();
        (self.partial, self.journal) = ([Value::ZERO; 2], None);
    }

    pub fn word(&mut self, cell: usize) -> (&mut Value, &mut [Writer; 4]) {
        (&mut self.contents[cell], self.cells[cell].writers())
    }

    #[inline(always)]
    fn place(&self, address: u32, size: u32, store: bool) -> Option<Place> {
        let (region, offset) = self.layout.locate(address)?;
        let plain = address & (size - 1) == 0 && (!store || self.layout.regions[region].writable);
        plain.then_some(Place { region, word: offset / 4, byte: offset % 4 })
    }

    #[inline(always)]
    fn content(&self, region: usize, word: usize) -> Value {
        match self.tables[region].get(word) {
            Some(&cell) if cell != 0 => self.contents[cell as usize - 1],
            _ => Value::same(u32::from_le_bytes(self.layout.regions[region].bytes.as_chunks().0[word])),
        }
    }

    #[inline(always)]
    fn cell(&mut self, place: Place) -> usize {
        match self.tables[place.region].get(place.word) {
            Some(&cell) if cell != 0 => cell as usize - 1,
            _ => self.add_cell(place),
        }
    }

    fn add_cell(&mut self, Place { region, word, .. }: Place) -> usize {
        let index = self.contents.len();
        self.contents.push(self.content(region, word));
        if self.tables[region].is_empty() {
            self.tables[region] = vec![0; self.layout.regions[region].bytes.len() / 4];
        }
        if index == self.cells.len() {
            self.cells.push(Cell { labels: [Writer::NONE; 4], later: Vec::new(), region, word });
        }
        let cell = &mut self.cells[index];
        (cell.region, cell.word) = (region, word);
        cell.labels.iter_mut().for_each(|writer| writer.set_all(NOBODY));
        cell.later.clear();
        self.tables[region][word] = index as u32 + 1;
        index
    }

    /// Loads from one address in all lanes. None when that takes the path for single lanes.
    #[inline(always)]
    pub fn load_all(&self, pool: &mut Pool, address: u32, size: u32, mask: &Mask) -> Option<Value> {
        let place = self.place(address, size, false)?;
        Some(place.extract(pool, self.content(place.region, place.word), size, mask))
    }

    /// As `load_all`, where the address is misaligned.
    pub fn load_across(&mut self, pool: &mut Pool, address: u32, size: u32, mask: &Mask) -> Option<Value> {
        let (low, high) = self.ends(address, size, false)?;
        let part = |pool: &mut Pool, op, place: Place, shift| {
            pool.apply(op, [self.content(place.region, place.word), Value::same(shift), Value::ZERO], mask)
        };
        let mut parts = [Value::ZERO; 3];
        parts[0] = part(pool, PureOp::Shr, low, low.shift());
        parts[1] = part(pool, PureOp::Shl, high, 32 - low.shift());
        (0..2).for_each(|index| pool.put(&mut self.partial[index], parts[index]));
        let word = pool.apply(PureOp::Or, parts, mask);
        pool.put(&mut self.partial[0], word);
        Some(Place { byte: 0, ..low }.extract(pool, word, size, mask))
    }

    /// The first and last byte of a misaligned access that stays inside one region.
    fn ends(&self, address: u32, size: u32, store: bool) -> Option<(Place, Place)> {
        let (low, high) =
            (self.place(address, 1, store)?, self.place(address.wrapping_add(size - 1), 1, store)?);
        (low.region == high.region && low.byte != 0 && !self.layout.strict_alignment).then_some((low, high))
    }

    /// Looks up a table in one region. False when that takes the path for single lanes.
    pub fn gather(
        &self,
        region: usize,
        pool: &Pool,
        addresses: Value,
        size: u32,
        mask: &Mask,
        out: &mut Row,
    ) -> bool {
        let (start, bytes) = (self.layout.regions[region].address, &self.layout.regions[region].bytes);
        let (table, words, keep) = (&self.tables[region][..], bytes.as_chunks().0, size_mask(size));
        let (row, out) = (pool.row(addresses).lanes(), out.lanes_mut());
        let mut misaligned = 0;
        for lane in mask.lanes() {
            let offset = (row[lane] ^ addresses.word).wrapping_sub(start);
            let word = match (table.get(offset as usize / 4), words.get(offset as usize / 4)) {
                (Some(&cell), _) if cell != 0 => pool.lane(self.contents[cell as usize - 1], lane),
                (_, Some(&initial)) => u32::from_le_bytes(initial),
                _ => return false,
            };
            out[lane] = word >> (8 * (offset & 3)) & keep;
            misaligned |= offset;
        }
        misaligned & (size - 1) == 0
    }

    /// None where there is no memory.
    pub fn load_lane(&self, pool: &Pool, address: u32, size: u32, lane: usize) -> Option<u32> {
        if let Some(place) = self.place(address, size, false) {
            let word = pool.lane(self.content(place.region, place.word), lane);
            return Some(word >> place.shift() & size_mask(size));
        }
        if let Some((byte, bit)) = self.layout.bit_band(address, size) {
            return Some(self.load_lane(pool, byte, 1, lane)? >> bit & 1);
        }
        if size == 1 || !self.layout.allows(address, size, false) {
            return None;
        }
        let byte = |byte| Some(self.load_lane(pool, address.wrapping_add(byte), 1, lane)? << (8 * byte));
        (0..size).map(byte).sum()
    }

    /// Stores to one address, and puts what it replaced in its place. False when that takes the path for single
    /// lanes. Lanes outside `everyone` no longer matter.
    #[inline(always)]
    pub fn store_all(
        &mut self,
        pool: &mut Pool,
        address: u32,
        store: &mut Store,
        replaced: &mut Value,
        (mask, everyone): (&Mask, &Mask),
    ) -> bool {
        let Some(place) = self.place(address, store.size, true) else { return false };
        let cell = self.cell(place);
        let (old, mut new) = (self.contents[cell], store.value);
        if let Some(journal) = &mut self.journal {
            let mut held = Value::ZERO;
            pool.put(&mut held, old);
            journal.push((cell, held, self.cells[cell].writers().clone()));
        }
        let field = place.extract(pool, old, store.size, mask);
        pool.put(replaced, field);
        if store.size < 4 {
            let shifted = pool.apply(PureOp::Shl, [new, Value::same(place.shift()), Value::ZERO], mask);
            pool.put(&mut self.partial[0], shifted);
            let field = Value::same(size_mask(store.size) << place.shift());
            new = pool.apply(PureOp::Blend, [field, shifted, old], mask);
            pool.put(&mut self.partial[1], new);
        }
        pool.put_where(&mut self.contents[cell], new, mask, everyone);
        let writers = &mut self.cells[cell].writers()[place.byte..][..store.size as usize];
        store.replaced_writer.copy(&writers[0]);
        writers.iter_mut().for_each(|writer| writer.set(store.origin, mask, everyone));
        true
    }

    /// As `store_all`, where the address is misaligned.
    pub fn store_across(
        &mut self,
        pool: &mut Pool,
        address: u32,
        store: &mut Store,
        replaced: &mut Value,
        masks: (&Mask, &Mask),
    ) -> bool {
        let old = self
            .ends(address, store.size, true)
            .and_then(|_| self.load_across(pool, address, store.size, masks.0));
        let Some(old) = old else { return false };
        pool.put(replaced, old);
        let mut held = [Value::ZERO; 2];
        // The lowest byte goes last, since its writer is the one that counts.
        for byte in (0..store.size).rev() {
            let value = pool.apply(PureOp::Shr, [store.value, Value::same(8 * byte), Value::ZERO], masks.0);
            pool.put(&mut held[0], value);
            let mut part = Store { size: 1, value, replaced_writer: store.replaced_writer, ..*store };
            self.store_all(pool, address.wrapping_add(byte), &mut part, &mut held[1], masks);
        }
        held.iter_mut().for_each(|place| pool.put(place, Value::ZERO));
        true
    }

    /// Stores into a table in one region, and puts what it replaced in `out`. False, with nothing done, when that
    /// takes the path for single lanes.
    #[inline(never)]
    pub fn scatter(
        &mut self,
        pool: &mut Pool,
        addresses: Value,
        store: &mut Store,
        mask: &Mask,
        out: &mut Row,
    ) -> bool {
        let first = mask.first().and_then(|lane| self.place(pool.lane(addresses, lane), store.size, true));
        let Some(Place { region, .. }) = first else { return false };
        let (start, length) = (self.layout.regions[region].address, self.layout.regions[region].bytes.len());
        let offsets: [u32; LANES] =
            std::array::from_fn(|lane| pool.lane(addresses, lane).wrapping_sub(start));
        if mask.lanes().any(|lane| offsets[lane] as usize >= length || offsets[lane] & (store.size - 1) != 0)
        {
            return false;
        }
        let values: [u32; LANES] = std::array::from_fn(|lane| pool.lane(store.value, lane));
        let (mut cells, keep) = ([0; LANES], size_mask(store.size));
        // In short loops the processor fetches for many lanes at once, which one long loop would not let it.
        for lane in mask.lanes() {
            cells[lane] = self.cell(Place { region, word: offsets[lane] as usize / 4, byte: 0 });
            pool.own(&mut self.contents[cells[lane]]);
        }
        for lane in mask.lanes() {
            let (word, shift) = (pool.word_of_own(self.contents[cells[lane]], lane), 8 * (offsets[lane] & 3));
            let old = *word >> shift & keep;
            *word ^= (old ^ values[lane] & keep) << shift;
            out.lanes_mut()[lane] = old;
        }
        let mut lowest = [NOBODY; LANES];
        for lane in mask.lanes() {
            lowest[lane] = self.cells[cells[lane]].replace_writer(offsets[lane] as usize % 4, store, lane);
        }
        let usual = mask.first().map_or(NOBODY, |lane| lowest[lane]);
        store.replaced_writer.set_all(usual);
        for lane in mask.lanes().filter(|&lane| lowest[lane] != usual) {
            store.replaced_writer.replace(lowest[lane], lane);
        }
        true
    }

    /// Returns what it replaced and who had left that, or None when the store faults.
    #[inline(always)]
    pub fn store_lane(
        &mut self,
        pool: &mut Pool,
        address: u32,
        store: &Store,
        lane: usize,
    ) -> Option<(u32, u32)> {
        let (value, size) = (pool.lane(store.value, lane), store.size);
        let (mut replaced, mut writer) = (0, NOBODY);
        if let Some(place) = self.place(address, size, true) {
            (replaced, writer) = self.replace(pool, place, size, lane, value, store.origin);
        } else if self.layout.allows(address, size, true) {
            // Bytes that have no place belong to a device, which drops them.
            for byte in (0..size).rev() {
                let Some(place) = self.place(address.wrapping_add(byte), 1, true) else { continue };
                let old = self.replace(pool, place, 1, lane, value >> (8 * byte), store.origin);
                (replaced, writer) = (replaced << 8 | old.0, old.1);
            }
        } else {
            let (byte, bit) = self.layout.bit_band(address, size)?;
            // Only bit 0 replaces anything, so the other bits count as unchanged.
            replaced = value & !1;
            if let Some(place) = self.place(byte, 1, true) {
                let old = self.load_lane(pool, byte, 1, lane)?;
                let merged = old & !(1 << bit) | (value & 1) << bit;
                writer = self.replace(pool, place, 1, lane, merged, store.origin).1;
                replaced |= old >> bit & 1;
            } else if !self.layout.allows(byte, 1, true) {
                return None;
            }
        }
        Some((replaced, writer))
    }

    #[inline(always)]
    fn replace(
        &mut self,
        pool: &mut Pool,
        place: Place,
        size: u32,
        lane: usize,
        value: u32,
        origin: u32,
    ) -> (u32, u32) {
        let (shift, keep, cell) = (place.shift(), size_mask(size), self.cell(place));
        let word = &mut pool.own(&mut self.contents[cell]).lanes_mut()[lane];
        let old = *word >> shift & keep;
        *word ^= (old ^ value & keep) << shift;
        let mut lowest = NOBODY;
        for writer in self.cells[cell].writers()[place.byte..][..size as usize].iter_mut().rev() {
            lowest = writer.replace(origin, lane);
        }
        (old, lowest)
    }
}
