//! Knows the visit counts that differ between lanes after a region. No kernel can name a step that has one.

use rustc_hash::FxHashMap;

use crate::path::{Piece, pieces_counted, pieces_of_loop};
use crate::program::{Instruction, Program};

/// By context and piece: the instruction at which the lanes parted.
#[derive(Default)]
pub struct Drift(FxHashMap<(u64, Piece), u32>);

impl Drift {
    pub fn add(&mut self, context: u64, pieces: impl Iterator<Item = Piece>, fork: u32) {
        self.0.extend(pieces.map(|piece| ((context, piece), fork)));
    }

    /// The error is the fork to blame.
    pub fn check(&self, context: u64, mut pieces: impl Iterator<Item = Piece>) -> Result<(), u32> {
        pieces.find_map(|piece| self.0.get(&(context, piece))).map_or(Ok(()), |&fork| Err(fork))
    }

    /// All lanes run this instruction, and go on to `next`.
    pub fn pass(&mut self, context: u64, step: (&Instruction, u32), program: &Program) -> Result<(), u32> {
        if self.0.is_empty() {
            return Ok(());
        }
        self.check(context, pieces_counted(step.0, step.1))?;
        for piece in pieces_of_loop(program, step.0) {
            self.0.remove(&(context, piece));
        }
        Ok(())
    }
}
