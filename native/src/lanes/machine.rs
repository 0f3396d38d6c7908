//! The state of all lanes, and the stages of one instruction.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::access::Now;
use super::forks::Forks;
use super::kernel::Origins;
use super::labels::{NOBODY, Writer};
use super::memory::Memory;
use super::pool::{Pool, Value};
use super::row::{Mask, Row};
use super::samples::{Samples, Workspace};
use super::simd::Simd;
use super::{Job, Sink, Step, value_of};
use crate::engine::Rows;
use crate::error::Error;
use crate::layout::Layout;
use crate::ops::PureOp;
use crate::program::{Action, Event, FIRST_TEMP, HARNESS, Instruction, Measure, Program, Write};
use crate::timers::Timers;

pub struct Machine {
    pub(super) pool: Pool,
    /// The rows of a kernel's legs.
    pub(super) leg_pool: Pool,
    /// Of a kernel, by the row that stands for them: the writers of a place where those differ between lanes.
    pub(super) sources: Vec<Origins>,
    pub(super) slots: Vec<Value>,
    pub(super) writers: Vec<Writer>,
    pub(super) memory: Memory,
    /// By lane. Empty until the firmware touches one.
    pub(super) timers: Vec<Timers>,
    /// The words of the input rows that were read so far.
    pub(super) inputs: FxHashMap<usize, Value>,
    pub(super) scratch: Box<Row>,
    /// Holds what an access computes on its way.
    pub(super) partial: Value,
    workspace: Workspace,
    /// The lanes whose state still matters.
    pub(super) everyone: Mask,
    /// Those that take part in the current step.
    pub(super) alive: Mask,
    /// Those of them for which the current conditional instruction runs.
    active: Mask,
    /// The lanes that are inside the window.
    pub(super) gate: Mask,
    /// Those of them that are alive.
    open: Mask,
    /// Lanes that faulted in the current step.
    pub(super) strays: Mask,
    /// It outlasts a reset.
    pub(super) forks: Forks,
}

impl Machine {
    pub fn new(layout: Arc<Layout>, simd: Simd) -> Box<Self> {
        Box::new(Machine {
            pool: Pool::new(simd),
            leg_pool: Pool::new(simd),
            sources: Vec::new(),
            slots: Vec::new(),
            writers: Vec::new(),
            memory: Memory::new(layout),
            timers: Vec::new(),
            inputs: FxHashMap::default(),
            scratch: Box::new(Row::ZERO),
            partial: Value::ZERO,
            workspace: Workspace::EMPTY,
            everyone: Mask::EMPTY,
            alive: Mask::EMPTY,
            active: Mask::EMPTY,
            gate: Mask::EMPTY,
            open: Mask::EMPTY,
            strays: Mask::EMPTY,
            forks: Forks::default(),
        })
    }

    pub fn reset(&mut self, lanes: usize) {
        self.pool.reset();
        self.slots.fill(Value::ZERO);
        self.writers.iter_mut().for_each(|writer| writer.set_all(NOBODY));
        self.memory.reset();
        self.timers.clear();
        self.inputs.clear();
        self.workspace.reset(lanes as u32);
        (self.partial, self.gate, self.strays) = (Value::ZERO, Mask::EMPTY, Mask::EMPTY);
        self.everyone = Mask::first_lanes(lanes);
        self.take_part(self.everyone);
    }

    pub(super) fn make_room(&mut self, program: &Program) {
        self.slots.resize(FIRST_TEMP + program.most_ops, Value::ZERO);
        self.writers.resize(self.slots.len(), Writer::NONE);
        self.forks.make_room(program.count());
    }

    #[inline(always)]
    pub(super) fn take_part(&mut self, lanes: Mask) {
        (self.alive, self.open) = (lanes, lanes & self.gate);
    }

    /// Gives up lanes for good.
    pub(super) fn remove(&mut self, lanes: &Mask) {
        for mask in [&mut self.everyone, &mut self.alive, &mut self.active, &mut self.open] {
            *mask = mask.without(lanes);
        }
    }

    #[inline(always)]
    pub(super) fn compute(&mut self, instruction: &Instruction, now: Now, job: &Job, data: &mut Rows) {
        self.compute_after(0, instruction, now, job, data);
    }

    /// So many of its micro-operations are done, and none of those that follow its condition.
    #[inline(always)]
    pub(super) fn compute_after(
        &mut self,
        done: usize,
        instruction: &Instruction,
        now: Now,
        job: &Job,
        data: &mut Rows,
    ) {
        let (mut mask, condition_at) = (self.alive, instruction.ops_before_condition());
        for index in done..=instruction.ops.len() {
            if let Some(condition) = instruction.condition.filter(|_| index == condition_at) {
                mask = self.pool.differing(value_of(&self.slots, condition), 0, &self.alive);
                self.active = mask;
            }
            let Some(op) = instruction.ops.get(index) else { break };
            let [a, b, c] = op.operands;
            let (a, b, c) = (value_of(&self.slots, a), value_of(&self.slots, b), value_of(&self.slots, c));
            let result = match op.action {
                Action::Pure(pure) => self.pool.apply(pure, [a, b, c], &self.alive),
                Action::Load { size } => self.load(a, size, &mask, now, job, data),
                Action::Store { size } => {
                    self.store([a, c], size, &mask, now, instruction.address, FIRST_TEMP + index);
                    continue;
                }
                Action::Peek => self.peek(a, &mask),
                Action::Clock => self.clock(now, &mask),
                Action::Opaque => Value::ZERO,
                Action::Input { word } => self.input(word, job, data),
                Action::Output { word } => {
                    self.output(word, b, &mask, job, data);
                    continue;
                }
            };
            self.pool.put(&mut self.slots[FIRST_TEMP + index], result);
        }
        if let Some((value, forbidden)) = instruction.guard {
            let operands = [value_of(&self.slots, value), Value::same(forbidden), Value::ZERO];
            let bits = self.pool.apply(PureOp::And, operands, &mask);
            self.pool.put(&mut self.partial, bits);
            self.strays = self.strays | self.pool.differing(bits, 0, &mask);
        }
    }

    /// Puts Unicorn's results in place of the computed ones of the first lanes, and returns whether they agreed.
    pub(super) fn follow(
        &mut self,
        instruction: &Instruction,
        tapes: &[&[u32]],
        position: &mut usize,
    ) -> bool {
        let mut agreed = true;
        for write in instruction.writes.iter().filter(|write| write.port.is_some()) {
            for (lane, tape) in tapes.iter().enumerate() {
                let result = self.pool.lane(self.after(instruction, write, lane), lane);
                let recorded = tape.get(*position).copied().unwrap_or(!result);
                if recorded != result {
                    agreed = false;
                    self.pool.own(&mut self.slots[write.value]).lanes_mut()[lane] = recorded;
                }
            }
            *position += 1;
        }
        agreed || instruction.is_opaque()
    }

    /// What a lane will have in the register once the instruction is through.
    #[inline(always)]
    pub(super) fn after(&self, instruction: &Instruction, write: &Write, lane: usize) -> Value {
        self.slots[if self.running(instruction).has(lane) { write.value } else { write.register }]
    }

    /// Opens or closes the gate, delivers the samples and updates the latches. Returns whether the sink took part.
    #[inline(always)]
    pub(super) fn observe<S: Sink>(&mut self, step: Step, sink: &mut S) -> Result<bool, Error> {
        if let Some(gate) = step.instruction.gate {
            self.open = self.pool.differing(value_of(&self.slots, gate), 0, &self.alive);
            self.gate = self.gate.without(&self.alive) | self.open;
        }
        let wanted = step.instruction.is_firmware && !self.open.is_empty() && sink.step(step, &self.open);
        for (number, event) in step.instruction.events.iter().enumerate() {
            let narrowed;
            let (alive, open) = match event.when {
                None => (&self.alive, &self.open),
                Some(when) => {
                    let alive = self.pool.differing(value_of(&self.slots, when), 0, &self.alive);
                    narrowed = (alive, alive & self.open);
                    (&narrowed.0, &narrowed.1)
                }
            };
            if wanted && !open.is_empty() && !matches!(event.measure, Measure::Silent) {
                let (slots, pool, workspace) = (&self.slots[..], &self.pool, &mut self.workspace);
                deliver(number, Samples { event, slots, pool, workspace }, &self.writers, open, sink)?;
            }
            if let Some(first) = event.latch {
                for (latch, &new) in (first..).zip(&event.new[..event.words]) {
                    let new = value_of(&self.slots, new);
                    self.pool.put_where(&mut self.slots[latch], new, alive, &self.everyone);
                    self.writers[latch].set(event.origin, alive, &self.everyone);
                }
            }
        }
        sink.leave(step, &self.alive, self.pool.simd);
        Ok(wanted)
    }

    /// The lanes for which the current instruction runs.
    #[inline(always)]
    pub(super) fn running(&self, instruction: &Instruction) -> &Mask {
        if instruction.condition.is_some() { &self.active } else { &self.alive }
    }

    /// Takes some lanes out of `rest` that go to the same address next, and returns that with them.
    #[inline(always)]
    pub(super) fn next_destination(&self, instruction: &Instruction, rest: &mut Mask) -> Option<(u32, Mask)> {
        if rest.is_empty() {
            return None;
        }
        let following = instruction.following();
        let running = if instruction.condition.is_some() { self.active & *rest } else { *rest };
        let Some(target) = instruction.target.filter(|_| !running.is_empty()) else {
            return Some((following, std::mem::take(rest)));
        };
        let target = value_of(&self.slots, target);
        let word = self.pool.lane(target, running.first()?);
        let others = self.pool.differing(target, word, &running);
        let lanes = if word & !1 == following { *rest } else { running }.without(&others);
        *rest = if lanes.count() == rest.count() { Mask::EMPTY } else { rest.without(&lanes) };
        Some((word & !1, lanes))
    }

    /// Tells the sink that the open lanes among these went to `target`.
    #[inline(always)]
    pub(super) fn decide<S: Sink>(&self, instruction: &Instruction, lanes: &Mask, target: u32, sink: &mut S) {
        let open = self.open & *lanes;
        if !open.is_empty() {
            sink.decision(target, &(open & *self.running(instruction)), &open);
        }
    }

    #[inline(always)]
    pub(super) fn commit(&mut self, instruction: &Instruction) {
        for write in &instruction.writes {
            // A window's state changes even where the instruction that carries it is skipped.
            let always = instruction.is_firmware && HARNESS.contains(&write.register);
            let lanes = if instruction.condition.is_some() && !always { &self.active } else { &self.alive };
            let value = self.slots[write.value];
            self.pool.put_where(&mut self.slots[write.register], value, lanes, &self.everyone);
            self.writers[write.register].set(instruction.address, lanes, &self.everyone);
        }
    }
}

/// Lanes whose old value came from different instructions are different probes.
#[inline(always)]
fn deliver<S: Sink>(
    number: usize,
    mut samples: Samples,
    writers: &[Writer],
    mask: &Mask,
    sink: &mut S,
) -> Result<(), Error> {
    samples.ask_plugin()?;
    let &Event { source, .. } = samples.event;
    match source.map(|slot| (&writers[slot], writers[slot].shared())) {
        Some((writer, None)) => deliver_by_source(number, samples, writer, mask, sink),
        found => {
            sink.sample(number, found.and_then(|(_, source)| source).unwrap_or(NOBODY), &mut samples, mask)
        }
    }
    Ok(())
}

#[inline(never)]
fn deliver_by_source<S: Sink>(
    number: usize,
    mut samples: Samples,
    writer: &Writer,
    mask: &Mask,
    sink: &mut S,
) {
    for (source, lanes) in writer.groups(*mask) {
        sink.sample(number, source, &mut samples, &lanes);
    }
}
