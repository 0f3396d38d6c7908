//! Lets every lane take its own path through known code.
//!
//! Lanes that stand at the same aligned step run together, and the others wait. The sink gets the steps of each
//! lane in the order of time.

use super::access::Now;
use super::blocks::Blocks;
use super::machine::Machine;
use super::row::Mask;
use super::traffic::Traffic;
use super::{Job, Sink, Step};
use crate::engine::Rows;
use crate::error::Error;
use crate::path::step_key;
use crate::program::{Flow, Instruction};

/// What Unicorn did with the trace of the first lane, to compare that lane with.
#[derive(Default)]
pub struct Reference {
    pub steps: Vec<u32>,
    pub tape: Vec<u32>,
    /// How far the lane has come in each.
    position: (usize, usize),
    /// The first instruction at which the lifted form and Unicorn differ.
    pub mismatch: Option<u32>,
}

impl Reference {
    pub fn clear(&mut self) {
        self.steps.clear();
        self.tape.clear();
        (self.position, self.mismatch) = ((0, 0), None);
    }

    /// Passes them.
    pub(super) fn has_next_steps(&mut self, steps: &[u32]) -> bool {
        let from = self.position.0;
        self.position.0 += steps.len();
        self.steps.get(from..self.position.0) == Some(steps)
    }

    /// Passes it.
    #[inline(always)]
    pub(super) fn has_next_word(&mut self, word: u32) -> bool {
        self.position.1 += 1;
        self.tape.get(self.position.1 - 1) == Some(&word)
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.position.0 == self.steps.len()
    }
}

impl Machine {
    /// Runs until all lanes are through, or until some come to code that is not lifted. Then it returns one of
    /// those, and can be called again.
    pub fn diverge<S: Sink>(
        &mut self,
        (traffic, blocks): (&mut Traffic, &mut Blocks),
        reference: &mut Reference,
        job: &Job,
        data: &mut Rows,
        sink: &mut S,
    ) -> Result<Option<usize>, Error> {
        self.make_room(job.program);
        while !sink.has_enough()
            && let Some(mut convoy) = traffic.depart()
        {
            job.check_cancelled()?;
            let Some(block) = blocks.at(convoy.address, job.program, traffic) else {
                if job.program.find(convoy.address).is_none() && traffic.asks_for(convoy) {
                    return Ok(convoy.lanes.first());
                }
                traffic.give_up(&convoy.lanes, 0);
                continue;
            };
            let (context, count) = traffic.visit(&mut convoy, block);
            self.everyone = traffic.everyone;
            self.take_part(convoy.lanes);
            let is_compared = !reference.steps.is_empty() && convoy.lanes.has(0);
            let (last, length) = (&job.program[block.last()], block.instructions.len());
            let mut decides = false;
            for (done, &number) in block.instructions.iter().enumerate() {
                let instruction = &job.program[number];
                self.compute(instruction, Now(&traffic.clocks, traffic.time + done), job, data);
                if instruction.condition.is_some() {
                    self.forks.learn(number, self.running(instruction).count(), self.alive.count());
                }
                if instruction.flow == Flow::Trap {
                    self.strays = self.strays | *self.running(instruction);
                }
                if !self.strays.is_empty() {
                    let strays = std::mem::replace(&mut self.strays, Mask::EMPTY);
                    self.remove(&strays);
                    traffic.give_up(&strays, done);
                }
                if is_compared && self.alive.has(0) {
                    self.compare(number, job, reference);
                }
                let (key, clocks) = (step_key(context, instruction.address, count), &traffic.clocks);
                let step = Step { index: traffic.time + done, clocks, key, instruction, fresh: true };
                decides = self.observe(step, sink)? && instruction.decides();
                if done + 1 < length {
                    if decides {
                        self.decide(instruction, &self.alive, instruction.following(), sink);
                    }
                    self.commit(instruction);
                }
            }
            traffic.advance(&self.alive, length, self.pool.simd);
            let mut rest = self.alive;
            while let Some((target, lanes)) = self.next_destination(last, &mut rest) {
                if decides {
                    self.decide(last, &lanes, target, sink);
                }
                if is_compared && lanes.has(0) {
                    compare_branch(last, target, (job, traffic.stop), reference);
                }
                blocks.learn(last, target);
                traffic.arrive(&convoy, lanes, last, target, blocks);
            }
            self.commit(last);
        }
        Ok(None)
    }

    fn compare(&mut self, number: u32, job: &Job, reference: &mut Reference) {
        let (instruction, (step, word)) = (&job.program[number], &mut reference.position);
        if reference.mismatch.is_none()
            && !(reference.steps.get(*step) == Some(&number)
                && self.follow(instruction, &[&reference.tape], word))
        {
            reference.mismatch = Some(instruction.address);
        }
        *step += 1;
    }
}

fn compare_branch(branch: &Instruction, target: u32, (job, stop): (&Job, u32), reference: &mut Reference) {
    if target != reference.steps.get(reference.position.0).map_or(stop, |&next| job.program[next].address) {
        reference.mismatch.get_or_insert(branch.address);
    }
}
