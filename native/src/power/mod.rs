//! Adds up each trace's weighted samples by clock cycle, whatever path it takes.
//!
//! `Steps.by_cycle` in `leaksim/traces/steps.py` does the same for traces that share a path.

mod sheet;

use rustc_hash::FxHashMap;

use crate::error::HostError;
use crate::lanes::{Labels, Mask, Row, Samples, Simd, Sink, Step, filled, spread};
use sheet::LONGEST_STRETCH;
pub use sheet::Sheet;

/// Of an event: its weight, the cycle of its step in which it happens, and the delay of its component.
pub type Beat = (f32, isize, isize);
/// Of a step: its cycles if its condition fails, and if it holds, and those that overlap the step before.
pub type Timing = (isize, isize, isize);

pub trait Schedule {
    fn beats(&self, address: u32) -> Result<Vec<Beat>, HostError>;
    /// The high word is the previous address with bit 0 set, or 0 for the first step.
    fn timing(&self, addresses: u64) -> Result<Timing, HostError>;
}

pub struct Power<'a, S> {
    schedule: S,
    /// The cycles of each trace.
    pub lengths: Vec<u32>,
    sheet: Option<Sheet<'a>>,
    pub beats: FxHashMap<u32, Vec<Beat>>,
    /// The most cycles by which a sample has shown after its step.
    delay: usize,
    timings: FxHashMap<u64, Timing>,
    pub error: Option<HostError>,
    rows: Vec<usize>,
    /// Of each lane: the cycles before the stretch, and the last address as `Schedule::timing` takes it.
    clocks: Box<Row>,
    previous: Labels<u32>,
    everyone: Mask,
    /// The last cycles, which these lanes have in common. A row takes many at once much faster than one by one.
    stretch: (Mask, Vec<u32>),
    /// The current step. How long it takes is known only after its samples.
    address: u32,
    open: Mask,
    idle: Mask,
    samples: Vec<(usize, Mask, Row, Simd)>,
}

impl<'a, S: Schedule> Power<'a, S> {
    /// Without a sheet it gives only the lengths. No trace may be longer than that is wide.
    pub fn new(schedule: S, traces: usize, sheet: Option<Sheet<'a>>) -> Self {
        let (beats, delay, timings, error, rows, previous, everyone, stretch, address, open, idle, samples) =
            Default::default();
        let (lengths, clocks) = (vec![0; traces], Box::new(Row::ZERO));
        Power {
            schedule,
            lengths,
            sheet,
            beats,
            delay,
            timings,
            error,
            rows,
            clocks,
            previous,
            everyone,
            stretch,
            address,
            open,
            idle,
            samples,
        }
    }

    fn finish_step(&mut self) {
        if !self.open.is_empty() && self.error.is_none() {
            self.error = self.add_step().err();
        }
        (self.open, self.idle) = (Mask::EMPTY, Mask::EMPTY);
        self.samples.clear();
    }

    fn add_step(&mut self) -> Result<(), HostError> {
        if !self.beats.contains_key(&self.address) {
            self.beats.insert(self.address, self.schedule.beats(self.address)?);
        }
        let previous = std::mem::take(&mut self.previous);
        for (last, lanes) in previous.groups(self.open) {
            let pair = u64::from(last) << 32 | u64::from(self.address);
            if !self.timings.contains_key(&pair) {
                self.timings.insert(pair, self.schedule.timing(pair)?);
            }
            let (skipped, taken, overlap) = self.timings[&pair];
            self.add_cycles(&lanes.without(&self.idle), taken, overlap);
            if !self.idle.is_empty() {
                self.add_cycles(&(lanes & self.idle), skipped, overlap);
            }
        }
        self.previous = previous;
        self.previous.set(self.address | 1, &self.open, &self.everyone);
        Ok(())
    }

    /// For lanes in which the current step has the same timing.
    fn add_cycles(&mut self, lanes: &Mask, cycles: isize, overlap: isize) {
        if lanes.is_empty() {
            return;
        }
        if self.stretch.0 != *lanes || self.stretch.1.len() + cycles as usize + self.delay > LONGEST_STRETCH {
            self.end_stretch();
            self.stretch.0 = *lanes;
            self.sheet.iter_mut().for_each(|sheet| sheet.begin_stretch(lanes, &self.clocks, self.delay));
        }
        let ahead = self.stretch.1.len() as isize;
        self.stretch.1.extend((0..cycles).map(|_| self.address));
        if let Some(sheet) = &mut self.sheet {
            let beats = &self.beats[&self.address];
            for (event, mask, row, simd) in &self.samples {
                let (weight, beat, delay) = beats[*event];
                let cycle = ahead + beat.min(cycles - 1) + delay - delay.max(0).min(overlap);
                self.delay = self.delay.max((cycle + 1 - ahead - cycles).max(0) as usize);
                sheet.add(cycle, (row, weight), &(*mask & *lanes), &self.clocks, *simd);
            }
        }
    }

    /// Moves the clocks of its lanes on.
    fn end_stretch(&mut self) {
        let (lanes, cycles) = &mut self.stretch;
        self.sheet.iter_mut().for_each(|sheet| sheet.end_stretch(lanes, &self.clocks, cycles));
        let clocks = &mut self.clocks.0;
        for (block, bits) in lanes.blocks() {
            clocks[block] = filled(|lane| clocks[block][lane] + (cycles.len() as u32 & spread(bits, lane)));
        }
        *lanes = Mask::EMPTY;
        cycles.clear();
    }
}

impl<S: Schedule> Sink for Power<'_, S> {
    const KEEPS_PREFIX: bool = false;

    fn begin(&mut self, rows: &[usize]) {
        self.rows = rows.to_vec();
        (*self.clocks, self.everyone) = (Row::ZERO, Mask::first_lanes(rows.len()));
        self.sheet.iter_mut().for_each(|sheet| sheet.begin(rows));
        self.previous.set_all(0);
    }

    fn step(&mut self, step: Step, open: &Mask) -> bool {
        self.finish_step();
        (self.address, self.open) = (step.instruction.address, *open);
        true
    }

    fn sample(&mut self, event: usize, _: u32, samples: &mut Samples, mask: &Mask) {
        if self.sheet.is_some() {
            self.samples.push((event, *mask, samples.row(mask).clone(), samples.simd()));
        }
    }

    fn decision(&mut self, _: u32, taken: &Mask, open: &Mask) {
        self.idle = self.idle | open.without(taken);
    }

    fn end(&mut self, stayed: &Mask) {
        self.finish_step();
        self.end_stretch();
        for (lane, &row) in self.rows.iter().enumerate() {
            self.lengths[row] = self.clocks.lanes()[lane];
            // A trace that was given up comes again from its start.
            let length = if stayed.has(lane) { self.lengths[row] as usize } else { 0 };
            self.sheet.iter_mut().for_each(|sheet| sheet.end_row(lane, length));
        }
    }
}
