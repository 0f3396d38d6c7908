//! Writes cycles into the rows of traces that have each come a different way.

use crate::lanes::{BLOCK, LANES, Mask, Row, Simd, filled, spread};

/// A stretch ends once it has so many cycles, which stay in the cache.
pub const LONGEST_STRETCH: usize = 96;

/// A row for each trace, and a column for each cycle.
pub struct Sheet<'a> {
    width: usize,
    addresses: &'a mut [u32],
    power: &'a mut [f32],
    padding: u32,
    /// Of each lane: where its row starts, and what fell off its end.
    starts: Vec<usize>,
    late: [f32; LANES],
    /// The power of the current stretch, by block, cycle and lane. So whole blocks are added at once.
    tiles: Box<[[[f32; BLOCK]; LONGEST_STRETCH]; LANES / BLOCK]>,
    /// The cycles of the stretch that go there. Earlier stretches may have reached those before, and some row
    /// ends before the others. A cell thus gets its samples in the order of time, and rounds alike in any batch.
    tiled: std::ops::Range<usize>,
    /// The first cycle of this stretch that no sample has reached.
    reached: usize,
}

impl<'a> Sheet<'a> {
    /// `power` must be zero.
    pub fn new(width: usize, addresses: &'a mut [u32], power: &'a mut [f32], padding: u32) -> Self {
        let (tiles, late) = (Box::new([[[0.0; BLOCK]; LONGEST_STRETCH]; LANES / BLOCK]), [0.0; LANES]);
        Sheet { width, addresses, power, padding, starts: Vec::new(), late, tiles, tiled: 0..0, reached: 0 }
    }

    pub fn begin(&mut self, rows: &[usize]) {
        (self.starts, self.late) = (rows.iter().map(|row| row * self.width).collect(), [0.0; LANES]);
    }

    /// No sample so far showed more than `delay` cycles after its step.
    pub fn begin_stretch(&mut self, lanes: &Mask, clocks: &Row, delay: usize) {
        let latest = lanes.lanes().map(|lane| clocks.lanes()[lane]).max().unwrap_or(0);
        // What would show before the start of a trace shows in its first cycle.
        self.tiled = delay.max(1)..self.width.saturating_sub(latest as usize).min(LONGEST_STRETCH);
        self.reached = 0;
    }

    /// Adds samples so many cycles into the stretch.
    pub fn add(&mut self, cycle: isize, (row, weight): (&Row, f32), lanes: &Mask, clocks: &Row, simd: Simd) {
        if let Some(cycle) = usize::try_from(cycle).ok().filter(|cycle| self.tiled.contains(cycle)) {
            self.reached = self.reached.max(cycle + 1);
            return simd.run(
                #[inline(always)]
                || {
                    for (block, bits) in lanes.blocks() {
                        let cells = &mut self.tiles[block][cycle];
                        let sample = |lane| (row.0[block][lane] & spread(bits, lane)) as i32 as f32;
                        *cells = filled(|lane| cells[lane] + sample(lane) * weight);
                    }
                },
            );
        }
        for lane in lanes.lanes() {
            let column = (clocks.lanes()[lane] as isize + cycle).max(0) as usize;
            let cell = match column < self.width {
                true => &mut self.power[self.starts[lane] + column],
                false => &mut self.late[lane],
            };
            *cell += row.lanes()[lane] as i32 as f32 * weight;
        }
    }

    /// `addresses` are those of its cycles.
    pub fn end_stretch(&mut self, lanes: &Mask, clocks: &Row, addresses: &[u32]) {
        let filled = self.tiled.start.min(self.reached)..self.reached;
        for lane in lanes.lanes() {
            let clock = (clocks.lanes()[lane] as usize).min(self.width);
            let (start, count) = (self.starts[lane] + clock, addresses.len().min(self.width - clock));
            self.addresses[start..][..count].copy_from_slice(&addresses[..count]);
            let tile = &self.tiles[lane / BLOCK][filled.clone()];
            for (cell, cells) in self.power[start..][filled.clone()].iter_mut().zip(tile) {
                *cell = cells[lane % BLOCK];
            }
        }
        lanes.blocks().for_each(|(block, _)| self.tiles[block][filled.clone()].fill([0.0; BLOCK]));
    }

    /// Pads a lane's row after so many cycles.
    pub fn end_row(&mut self, lane: usize, length: usize) {
        let (cells, length) = (self.starts[lane]..self.starts[lane] + self.width, length.min(self.width));
        self.addresses[cells.clone()][length..].fill(self.padding);
        let (within, beyond) = self.power[cells].split_at_mut(length);
        // What would show after the end shows in the last cycle.
        let late = beyond.iter_mut().map(std::mem::take).sum::<f32>() + self.late[lane];
        within.last_mut().into_iter().for_each(|last| *last += late);
    }
}
