//! Walks a batch through the code with all its lanes together, and notes their work.

use std::cell::LazyCell;
use std::sync::atomic::{AtomicU64, Ordering};

use super::drift::Drift;
use super::exploring::explore;
use super::places::Sources;
use super::shape::Shapes;
use super::stretch::{Catalogue, Noter};
use super::{Kernel, MOST_WORK, Work};
use crate::engine::Rows;
use crate::lanes::access::Now;
use crate::lanes::pool::Value;
use crate::lanes::{Blocks, Clocks, Job, Machine, Step, value_of};
use crate::path::Aligner;
use crate::program::{Action, FIRST_TEMP, Flow, Instruction, Measure};

/// All that a walk needs. A step that no kernel can take gives None.
pub struct Walk<'a, 'r> {
    pub machine: &'a mut Machine,
    pub job: &'a Job<'a>,
    pub data: &'a mut Rows<'r>,
    /// It follows the main stretch.
    pub aligner: Aligner,
    pub drift: Drift,
    pub sources: Sources,
    pub shapes: Shapes,
}

impl Machine {
    /// Of the code between two addresses, which takes about so many steps. None if the lanes part for long, or do
    /// what no kernel can.
    pub fn note_kernel(
        &mut self,
        ends: (u32, u32),
        steps: usize,
        blocks: &Blocks,
        job: &Job,
        data: &mut Rows,
    ) -> Option<Kernel> {
        self.reset(job.rows.len());
        self.make_room(job.program);
        self.pool.start_noting();
        let (aligner, (drift, sources, shapes)) = (Aligner::new(job.program), Default::default());
        let kernel =
            Walk { machine: self, job, data, aligner, drift, sources, shapes }.through(ends, steps, blocks);
        self.pool.stop_noting();
        kernel
    }
}

impl Walk<'_, '_> {
    fn through(mut self, (start, stop): (u32, u32), steps: usize, blocks: &Blocks) -> Option<Kernel> {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        let (program, forks) = (self.job.program, self.machine.forks.clone());
        let meetings = LazyCell::new(|| blocks.meetings(program, &forks));
        let (mut main, mut keys, mut regions) = (Catalogue::default(), Vec::new(), Vec::new());
        let mut address = start & !1;
        while address != stop {
            self.job.check_cancelled().ok()?;
            // A kernel that is on its way to being too large is given up early.
            let (work, done) = (self.machine.pool.noted() + self.shapes.work, main.stretch.steps.len());
            if done > 2 * steps || work > MOST_WORK / 16 && work * steps.max(done) > MOST_WORK * done {
                return None;
            }
            let number = program.find(address)?;
            let instruction = &program[number];
            if forks.parts_lanes(number)
                && let Some(condition) = self.varying_condition(instruction)
            {
                let meeting = match instruction.target {
                    Some(_) => meetings.get(&number).copied().ok_or(number),
                    None => Ok(instruction.following()),
                };
                let explored = meeting.and_then(|at| explore(&mut self, number, condition, at));
                let (mut region, next) = explored.map_err(|fork| self.machine.forks.refuse(fork)).ok()?;
                (region.position, address) = (main.stretch.steps.len(), next);
                self.machine.pool.note(|| Work::Cross(regions.len()));
                regions.push(region);
                continue;
            }
            address = self.step(number, None, &mut main)?;
            let passed = self.drift.pass(self.aligner.context(), (instruction, address), program);
            passed.map_err(|fork| self.machine.forks.refuse(fork)).ok()?;
            keys.resize(main.stretch.visits.len(), self.aligner.step(program, number, address));
        }
        main.stretch.work = self.machine.pool.take_notes(0);
        let (serial, rows) = (SERIALS.fetch_add(1, Ordering::Relaxed), self.machine.pool.size());
        let mut kernel = Kernel {
            serial,
            main: main.stretch,
            keys,
            regions,
            shapes: self.shapes.all,
            rows,
            whole: Default::default(),
        };
        kernel.shapes.iter().for_each(|shape| self.machine.leg_pool.make_room(shape.is_needed.len()));
        self.machine.sources.resize(rows, Default::default());
        kernel.slice_legs();
        Some(kernel)
    }

    /// Computes it and nothing else. None if it is a scalar, or takes more than arithmetic.
    pub fn varying_condition(&mut self, instruction: &Instruction) -> Option<Value> {
        let (machine, ops) = (&mut *self.machine, &instruction.ops[..instruction.ops_before_condition()]);
        for (index, op) in ops.iter().enumerate() {
            let Action::Pure(pure) = op.action else { return None };
            let operands = op.operands.map(|operand| value_of(&machine.slots, operand));
            let result = machine.pool.apply(pure, operands, &machine.alive);
            machine.pool.put(&mut machine.slots[FIRST_TEMP + index], result);
        }
        Some(machine.slots[FIRST_TEMP + ops.len().checked_sub(1)?]).filter(|value| !value.is_scalar())
    }

    /// Runs one instruction, and returns where it goes. `holds` takes the place of a fork's condition.
    pub fn step(&mut self, number: u32, holds: Option<bool>, catalogue: &mut Catalogue) -> Option<u32> {
        let instruction = &self.job.program[number];
        if instruction.is_opaque()
            || instruction.events.iter().any(|e| matches!(e.measure, Measure::Plugin(_)))
        {
            return None;
        }
        let mut done = 0;
        if let Some(holds) = holds {
            self.varying_condition(instruction);
            done = instruction.ops_before_condition();
            self.machine.pool.put(&mut self.machine.slots[FIRST_TEMP + done - 1], Value::same(holds.into()));
        }
        let (machine, clocks, index) = (&mut *self.machine, &Clocks::TOGETHER, catalogue.stretch.steps.len());
        machine.compute_after(done, instruction, Now(clocks, index), self.job, self.data);
        let traps = instruction.flow == Flow::Trap && !machine.running(instruction).is_empty();
        if traps || !machine.strays.is_empty() || !machine.pool.is_noting() {
            return None;
        }
        for write in instruction.writes.iter().filter(|write| write.port.is_some()) {
            machine.pool.note(|| Work::Compare(machine.after(instruction, write, 0)));
        }
        let noter = &mut Noter(catalogue, &self.sources);
        let is_seen =
            machine.observe(Step { index, clocks, key: 0, instruction, fresh: true }, noter).ok()?;
        let (next, _) = machine.next_destination(instruction, &mut { machine.alive })?;
        if is_seen && instruction.decides() {
            machine.decide(instruction, &machine.alive, next, noter);
        }
        machine.commit(instruction);
        catalogue.stretch.steps.push(number);
        machine.pool.is_noting().then_some(next)
    }
}
