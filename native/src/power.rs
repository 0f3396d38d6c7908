//! Adds up each trace's weighted samples by clock cycle, whatever path it takes.
//!
//! `Steps.by_cycle` in `leaksim/traces/steps.py` does the same for traces that share a path.

use rustc_hash::FxHashMap;

use crate::error::HostError;
use crate::lanes::{LANES, Labels, Mask, Row, Samples, Sink, Step, filled, spread};

/// Of an event: its weight, the cycle of its step in which it happens, and the delay of its component.
pub type Beat = (f32, isize, isize);
/// Of a step: its cycles if its condition fails, and if it holds, and those that overlap the step before.
pub type Timing = (isize, isize, isize);

pub trait Schedule {
    fn beats(&self, address: u32) -> Result<Vec<Beat>, HostError>;
    /// The high word is the previous address with bit 0 set, or 0 for the first step.
    fn timing(&self, addresses: u64) -> Result<Timing, HostError>;
}

/// A row for each trace, and a column for each cycle.
pub struct Sheet {
    pub width: usize,
    pub addresses: Vec<u32>,
    pub power: Vec<f32>,
    padding: u32,
}

pub struct Power<S> {
    schedule: S,
    /// The cycles of each trace.
    pub lengths: Vec<u32>,
    pub sheet: Option<Sheet>,
    pub beats: FxHashMap<u32, Vec<Beat>>,
    timings: FxHashMap<u64, Timing>,
    pub error: Option<HostError>,
    rows: Vec<usize>,
    /// Of each lane: the cycles so far, the last address as `Schedule::timing` takes it, and what fell off the sheet.
    clocks: Box<Row>,
    previous: Labels<u32>,
    late: [f32; LANES],
    everyone: Mask,
    /// The last cycles, which these lanes have in common. A row takes many at once much faster than one by one.
    stretch: (Mask, Vec<u32>),
    /// The current step. How long it takes is known only after its samples.
    address: u32,
    open: Mask,
    idle: Mask,
    samples: Vec<(usize, Mask, Row)>,
}

impl<S: Schedule> Power<S> {
    /// Without a width it gives only the lengths. No trace may be longer than that.
    pub fn new(schedule: S, traces: usize, width: Option<usize>, padding: u32) -> Self {
        let (beats, timings, error, rows, previous, everyone, address, open, idle, samples) =
            Default::default();
        let sheet = width.map(|width| Sheet {
            width,
            addresses: vec![padding; traces * width],
            power: vec![0.0; traces * width],
            padding,
        });
        let (lengths, clocks, late) = (vec![0; traces], Box::new(Row::ZERO), [0.0; LANES]);
        Power {
            schedule,
            lengths,
            sheet,
            beats,
            timings,
            error,
            rows,
            clocks,
            previous,
            late,
            everyone,
            stretch: Default::default(),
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
        if self.stretch.0 != *lanes {
            self.end_stretch();
            self.stretch.0 = *lanes;
        }
        let ahead = self.stretch.1.len() as isize;
        self.stretch.1.extend((0..cycles).map(|_| self.address));
        if let Some(Sheet { width, power, .. }) = &mut self.sheet {
            let (width, clocks, rows) = (*width, self.clocks.lanes(), &self.rows[..]);
            let beats = &self.beats[&self.address];
            for (event, mask, row) in &self.samples {
                let (weight, beat, delay) = beats[*event];
                let offset = ahead + beat.min(cycles - 1) + delay - delay.max(0).min(overlap);
                for lane in (*mask & *lanes).lanes() {
                    let cycle = (clocks[lane] as isize + offset).max(0) as usize;
                    let cell = if cycle < width {
                        &mut power[rows[lane] * width + cycle]
                    } else {
                        &mut self.late[lane]
                    };
                    *cell += row.lanes()[lane] as i32 as f32 * weight;
                }
            }
        }
    }

    /// Moves the clocks of its lanes on.
    fn end_stretch(&mut self) {
        let (lanes, cycles) = &mut self.stretch;
        if let Some(Sheet { width, addresses, .. }) = &mut self.sheet {
            for lane in lanes.lanes() {
                let row = &mut addresses[self.rows[lane] * *width..][..*width];
                let rest = row.get_mut(self.clocks.lanes()[lane] as usize..).unwrap_or_default();
                rest.iter_mut().zip(&*cycles).for_each(|(place, &address)| *place = address);
            }
        }
        let clocks = &mut self.clocks.0;
        for (block, bits) in lanes.blocks() {
            clocks[block] = filled(|lane| clocks[block][lane] + (cycles.len() as u32 & spread(bits, lane)));
        }
        *lanes = Mask::EMPTY;
        cycles.clear();
    }
}

impl<S: Schedule> Sink for Power<S> {
    const KEEPS_PREFIX: bool = false;

    fn begin(&mut self, rows: &[usize]) {
        self.rows = rows.to_vec();
        (*self.clocks, self.late, self.everyone) = (Row::ZERO, [0.0; LANES], Mask::first_lanes(rows.len()));
        self.previous.set_all(0);
    }

    fn step(&mut self, step: Step, open: &Mask) -> bool {
        self.finish_step();
        (self.address, self.open) = (step.instruction.address, *open);
        true
    }

    fn sample(&mut self, event: usize, _: u32, samples: &mut Samples, mask: &Mask) {
        if self.sheet.is_some() {
            self.samples.push((event, *mask, samples.row(mask).clone()));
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
            let Some(Sheet { width, addresses, power, padding }) = &mut self.sheet else { continue };
            let cells = row * *width..(row + 1) * *width;
            // A trace that was given up comes again from its start.
            let length = if stayed.has(lane) { (self.lengths[row] as usize).min(*width) } else { 0 };
            addresses[cells.clone()][length..].fill(*padding);
            let (within, beyond) = power[cells].split_at_mut(length);
            // What would show after the end shows in the last cycle.
            let late = beyond.iter_mut().map(std::mem::take).sum::<f32>() + self.late[lane];
            within.last_mut().into_iter().for_each(|last| *last += late);
        }
    }
}
