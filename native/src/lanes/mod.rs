//! Runs many traces at once, one trace per lane, and hands their samples to a sink.

mod access;
mod blocks;
mod divergent;
mod forks;
mod kernel;
mod labels;
mod lane_set;
mod machine;
mod memory;
mod pool;
mod replay;
mod row;
mod samples;
#[cfg(target_arch = "x86_64")]
mod shuffle;
mod simd;
mod traffic;
mod weights;

use std::sync::atomic::{AtomicBool, Ordering};

pub use blocks::Blocks;
pub use divergent::Reference;
pub use kernel::{Batch, CONSTANTS, Chooser, Harvest, Kernel, Routes, Sampled, Stretch};
pub use labels::{Labels, NOBODY};
pub use lane_set::LaneSet;
pub use machine::Machine;
pub use row::{BLOCK, LANES, Mask, Row, filled, spread, spread_out};
pub use samples::Samples;
pub use simd::Simd;
pub use traffic::Traffic;

use crate::error::Error;
use crate::program::{Instruction, Operand, Program};
use pool::Value;

pub struct Job<'a> {
    pub program: &'a Program,
    /// The trace of each lane.
    pub rows: &'a [usize],
    pub cancel: &'a AtomicBool,
}

impl Job<'_> {
    #[inline(always)]
    pub fn check_cancelled(&self) -> Result<(), Error> {
        if self.cancel.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}

#[inline(always)]
fn value_of(slots: &[Value], operand: Operand) -> Value {
    match operand {
        Operand::Slot(slot) => slots[slot as usize],
        Operand::Constant(word) => Value::same(word),
    }
}

/// No sample is larger, so that 256 squares fit a 32-bit sum.
pub const LARGEST_SAMPLE: u32 = 4095;

/// How far each lane has come in its own trace.
#[derive(Clone)]
pub struct Clocks {
    /// The instructions that each lane ran while others waited.
    pub ahead: Row,
}

impl Clocks {
    pub const TOGETHER: Clocks = Clocks { ahead: Row::ZERO };

    /// The position in its own trace of a lane that takes part in the step of this index.
    #[inline(always)]
    pub fn of(&self, lane: usize, index: usize) -> usize {
        index + self.ahead.lanes()[lane] as usize
    }
}

/// One instruction, at which the gate is open for some lanes.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub index: usize,
    pub clocks: &'a Clocks,
    pub key: u64,
    pub instruction: &'a Instruction,
    /// False while an earlier run of the same traces has already delivered this step.
    pub fresh: bool,
}

pub trait Sink {
    /// Whether the sink keeps what a lane delivered before it was given up.
    const KEEPS_PREFIX: bool;

    fn begin(&mut self, rows: &[usize]);
    /// Returns whether the sink wants this step's samples.
    fn step(&mut self, step: Step, open: &Mask) -> bool;
    fn sample(&mut self, event: usize, source: u32, samples: &mut Samples, mask: &Mask);
    /// These lanes have had their samples of a step. It is told of every one, outside the window too.
    fn leave(&mut self, _step: Step, _lanes: &Mask, _simd: Simd) {}
    /// Of the `open` lanes, those in `taken` ran the instruction and went to `target`.
    fn decision(&mut self, target: u32, taken: &Mask, open: &Mask);
    /// Whether the rest of these traces, and their outputs, are of no use.
    fn has_enough(&self) -> bool {
        false
    }
    fn end(&mut self, _stayed: &Mask) {}
}
