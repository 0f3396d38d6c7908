//! Takes all lanes along one recorded path. Every branch is a guard, and a lane that fails it leaves.

use super::machine::Machine;
use super::row::Row;
use super::{Job, Outcome, Sink, Step};
use crate::engine::Rows;
use crate::error::Error;
use crate::path::Path;
use crate::program::Instruction;

impl<const N: usize> Machine<N> {
    #[inline(always)]
    pub(super) fn replay<S: Sink>(
        &mut self,
        (path, from): (&Path, usize),
        job: &Job,
        data: &mut Rows,
        sink: &mut S,
    ) -> Result<Outcome, Error> {
        let (mut outcome, mut tape_position, mut destinations) = (Outcome::default(), 0, Row::ZERO);
        for (index, (&number, &key)) in path.steps.iter().zip(&path.keys).enumerate() {
            job.check_cancelled()?;
            let instruction = &job.program[number];
            self.compute(instruction, job, data);
            let mut next = instruction.following();
            if instruction.target.is_some() && instruction.decides() {
                next = path.address_after(job.program, index);
                self.destinations(instruction, &mut destinations);
                if self.alive.any(|lane| destinations.0[lane] ^ next) {
                    self.strays.extend(self.alive.lanes().filter(|&lane| destinations.0[lane] != next));
                }
            }
            if !self.strays.is_empty() {
                self.drop_strays(instruction, index, job, &mut outcome);
                if self.alive.count == 0 {
                    break;
                }
            }
            if !job.tapes.is_empty() && !self.follow(instruction, job.tapes, &mut tape_position) {
                outcome.mismatch.get_or_insert(instruction.address);
            }
            if self.observe(Step { index, key, instruction, fresh: index >= from }, sink)?
                && instruction.decides()
            {
                self.decide(instruction, &self.alive, next, sink);
            }
            self.commit(instruction);
        }
        sink.end(&self.alive);
        Ok(outcome)
    }

    /// Takes lanes off the path, unless their tape shows that they stay on it.
    #[cold]
    fn drop_strays(&mut self, instruction: &Instruction, step: usize, job: &Job, outcome: &mut Outcome) {
        for lane in std::mem::take(&mut self.strays) {
            if lane < job.tapes.len() {
                outcome.mismatch.get_or_insert(instruction.address);
            } else if self.remove(lane) {
                outcome.left.push((step, job.rows[lane]));
            }
        }
    }
}
