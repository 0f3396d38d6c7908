//! Replays one path for many traces at once, one trace per lane, and hands their samples to a sink.

mod events;
mod machine;
mod memory;
mod row;
mod simd;
mod writer;

pub use machine::{Job, Machine, Outcome, Tapes};
pub use row::{Mask, Row};
pub use simd::Simd;
pub use writer::NOBODY;

use crate::program::Instruction;

/// No sample is larger, so that 256 squares fit a 32-bit sum.
pub const LARGEST_SAMPLE: u32 = 4095;

/// One instruction of a path, at which the gate is open for some lanes.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub index: usize,
    pub key: u64,
    pub instruction: &'a Instruction,
    /// False while an earlier replay of the same traces has already delivered this step.
    pub fresh: bool,
}

pub trait Sink {
    /// Whether the sink keeps what a lane delivered before it left the path.
    const KEEPS_PREFIX: bool;

    fn begin(&mut self, rows: &[usize]);
    /// Returns whether the sink wants this step's samples.
    fn step<const N: usize>(&mut self, step: Step, open: &Mask<N>) -> bool;
    /// `samples` gives the sample of a lane, so that computing and summing them can be one pass.
    fn sample<const N: usize>(&mut self, event: usize, source: u32, samples: impl Fn(usize) -> u32, mask: &Mask<N>);
    /// Called before `sample`, with the words that met.
    fn values<'a, const N: usize>(&mut self, _words: impl Iterator<Item = (&'a Row<N>, &'a Row<N>)>) {}
    /// Of the `open` lanes, those in `taken` ran the instruction and went to `target`.
    fn decision<const N: usize>(&mut self, target: u32, taken: &Mask<N>, open: &Mask<N>);
    fn end<const N: usize>(&mut self, _stayed: &Mask<N>) {}
}
