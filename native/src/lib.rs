//! The hot loops of leaksim: the tape recorder, the lane engine, the accumulators and the prover.

pub mod columns;
pub mod dataflow;
mod engine;
pub mod error;
pub mod exposure;
pub mod lanes;
pub mod layout;
pub mod lineup;
pub mod ops;
pub mod path;
pub mod power;
pub mod program;
pub mod prover;
pub mod random;
pub mod recording;
pub mod rehearsal;
pub mod stats;
mod timers;
pub mod unicorn;

#[cfg(feature = "python")]
mod python;
