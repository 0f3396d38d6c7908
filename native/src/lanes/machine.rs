//! The state of all lanes, and the stages of one instruction.

use std::sync::Arc;

use super::devices::{load_lane, read_device};
use super::events::Probes;
use super::memory::{Memory, Store};
use super::row::{Mask, Row, fetch};
use super::writer::{NOBODY, Writer};
use super::{Job, Sink, Step};
use crate::engine::Rows;
use crate::error::Error;
use crate::layout::Layout;
use crate::program::{Action, FIRST_TEMP, HARNESS, Instruction, Operand};

pub struct Machine<const N: usize> {
    slots: Vec<Row<N>>,
    writers: Vec<Writer>,
    scratch: [Row<N>; 3],
    memory: Memory<N>,
    probes: Probes<N>,
    pub(super) gate: Row<N>,
    /// How many lanes have a state that still matters.
    pub(super) everyone: u32,
    /// Those that take part in the current step.
    pub(super) alive: Mask<N>,
    /// Those of them for which the current conditional instruction runs.
    active: Mask<N>,
    /// Those of them whose gate is open.
    pub(super) open: Mask<N>,
    /// Lanes whose access faulted in the current step.
    pub(super) strays: Vec<usize>,
}

impl<const N: usize> Machine<N> {
    pub fn new(layout: Arc<Layout>) -> Box<Self> {
        Box::new(Machine {
            slots: Vec::new(),
            writers: Vec::new(),
            scratch: [Row::ZERO; 3],
            memory: Memory::new(layout),
            probes: Probes::new(),
            gate: Row::ZERO,
            everyone: 0,
            alive: Mask::EMPTY,
            active: Mask::EMPTY,
            open: Mask::EMPTY,
            strays: Vec::new(),
        })
    }

    pub(super) fn reset(&mut self, job: &Job) {
        let length = FIRST_TEMP + job.program.most_ops;
        self.slots.resize(length, Row::ZERO);
        self.writers.resize(length, Writer::NONE);
        for (slot, writer) in self.slots.iter_mut().zip(&mut self.writers).take(FIRST_TEMP) {
            // Nearly all slots were never written, and the counters of devices have no writer.
            if writer.shared() != Some(NOBODY) {
                *slot = Row::ZERO;
                writer.set::<N>(NOBODY, None);
            }
        }
        for generator in self.memory.layout.devices.iter().filter_map(|device| device.generator) {
            self.slots[generator.counter] = Row::ZERO;
        }
        self.memory.reset();
        self.alive.set(|lane| lane < job.rows.len());
        (self.gate, self.open, self.everyone) = (Row::ZERO, Mask::EMPTY, self.alive.count);
    }

    #[inline(always)]
    pub(super) fn compute(&mut self, instruction: &Instruction, job: &Job, data: &mut Rows) {
        let mut conditional = false;
        // One loop, with the condition settled on the way, keeps a single copy of the operations.
        let condition_at = instruction.ops_before_condition();
        for index in 0..=instruction.ops.len() {
            if let Some(condition) = instruction.condition.filter(|_| index == condition_at) {
                self.active.narrow(&self.alive, fetch(&self.slots, condition, &mut self.scratch[0]));
                conditional = true;
            }
            let Some(op) = instruction.ops.get(index) else { break };
            let (known, results) = self.slots.split_at_mut(FIRST_TEMP + index);
            let out = &mut results[0];
            let [first, second, third] = &mut self.scratch;
            let mask = if conditional { &self.active } else { &self.alive };
            let a = fetch(known, op.operands[0], first);
            match op.action {
                Action::Pure(pure) => {
                    let (b, c) = (fetch(known, op.operands[1], second), fetch(known, op.operands[2], third));
                    pure.apply(&mut out.0, &a.0, &b.0, &c.0);
                }
                Action::Load { size } => {
                    let shared = a.uniform(mask);
                    if shared.is_some_and(|at| self.memory.load_all(at, size, out))
                        || self.memory.gather(a, size, mask, out)
                    {
                        continue;
                    }
                    *second = *a;
                    let inputs = |lane: usize| data.input(job.rows[lane]);
                    match shared.and_then(|at| Some((at, self.memory.layout.device(at)?))) {
                        Some((at, device)) => read_device(device, (at, size), known, mask, inputs, out),
                        None => {
                            for lane in mask.lanes() {
                                match load_lane(&self.memory, known, inputs(lane), second.0[lane], size, lane)
                                {
                                    Some(word) => out.0[lane] = word,
                                    None => self.strays.push(lane),
                                }
                            }
                        }
                    }
                }
                Action::Store { size } => {
                    let mut store = Store {
                        origin: instruction.address,
                        size,
                        values: fetch(known, op.operands[2], third),
                        replaced: out,
                        replaced_writer: &mut self.writers[FIRST_TEMP + index],
                    };
                    let partial = mask.unless_all(self.everyone);
                    if !a.uniform(mask).is_some_and(|at| self.memory.store_all(at, &mut store, partial)) {
                        for lane in mask.lanes() {
                            if !self.memory.store_lane(a.0[lane], &mut store, lane) {
                                self.strays.push(lane);
                            }
                        }
                    }
                }
                Action::Peek => {
                    second.set(|lane| a.0[lane] & !3);
                    let done = second.uniform(mask).is_some_and(|at| self.memory.load_all(at, 4, out))
                        || self.memory.gather(second, 4, mask, out);
                    if !done {
                        out.set(|lane| self.memory.load_lane(second.0[lane], 4, lane).unwrap_or(0));
                    }
                }
                Action::Opaque => *out = Row::ZERO,
                Action::Input { word } => {
                    for (lane, &row) in job.rows.iter().enumerate() {
                        out.0[lane] = data.input(row)[word];
                    }
                }
                Action::Output { word } => {
                    let values = fetch(known, op.operands[1], second);
                    mask.lanes().for_each(|lane| data.output(job.rows[lane])[word] = values.0[lane]);
                }
            }
        }
    }

    /// Puts Unicorn's results in place of the computed ones, and returns whether they agreed.
    #[inline(always)]
    pub(super) fn follow(
        &mut self,
        instruction: &Instruction,
        tapes: &[&[u32]],
        position: &mut usize,
    ) -> bool {
        let mut differences = 0;
        for write in instruction.writes.iter().filter(|write| write.port.is_some()) {
            let (registers, temps) = self.slots.split_at_mut(write.value);
            let results = &mut temps[0];
            if instruction.condition.is_some() {
                let old = &registers[write.register];
                results.update(|lane, new| if self.active.has(lane) { new } else { old.0[lane] });
            }
            for (result, tape) in results.0.iter_mut().zip(tapes) {
                let recorded = tape.get(*position).copied().unwrap_or(!*result);
                differences |= *result ^ recorded;
                *result = recorded;
            }
            *position += 1;
        }
        differences == 0 || instruction.is_opaque()
    }

    /// Opens or closes the gate, delivers the samples and updates the latches. Returns whether the sink took part.
    #[inline(always)]
    pub(super) fn observe<S: Sink>(&mut self, step: Step, sink: &mut S) -> Result<bool, Error> {
        if let Some(gate) = step.instruction.gate {
            let value = fetch(&self.slots, gate, &mut self.scratch[0]);
            self.gate.take(value, self.alive.unless_all(self.everyone));
            self.open.narrow(&self.alive, &self.gate);
        }
        let wanted = step.instruction.is_firmware && self.open.count > 0 && sink.step(step, &self.open);
        for (number, event) in step.instruction.events.iter().enumerate() {
            if wanted {
                self.probes.sample(number, event, &self.slots, &self.writers, &self.open, sink)?;
            }
            self.probes.latch(event, &mut self.slots, &mut self.writers, &self.alive, self.everyone);
        }
        Ok(wanted)
    }

    /// The lanes for which the current instruction runs.
    #[inline(always)]
    fn running(&self, instruction: &Instruction) -> &Mask<N> {
        if instruction.condition.is_some() { &self.active } else { &self.alive }
    }

    /// Where each lane goes after the current instruction.
    #[inline(always)]
    pub(super) fn destinations(&self, instruction: &Instruction, out: &mut Row<N>) {
        let following = instruction.following();
        let mut constant = Row::ZERO;
        let targets =
            fetch(&self.slots, instruction.target.unwrap_or(Operand::Constant(following)), &mut constant);
        let taken = self.running(instruction);
        out.set(|lane| if taken.has(lane) { targets.0[lane] & !1 } else { following });
    }

    /// Tells the sink that the open lanes among these went to `target`.
    #[inline(always)]
    pub(super) fn decide<S: Sink>(
        &self,
        instruction: &Instruction,
        lanes: &Mask<N>,
        target: u32,
        sink: &mut S,
    ) {
        let (mut open, mut taken) = (Mask::EMPTY, Mask::EMPTY);
        open.narrow(&self.open, &lanes.row);
        taken.narrow(&open, &self.running(instruction).row);
        sink.decision(target, &taken, &open);
    }

    /// Takes a lane out of the current step. False if it already was.
    pub(super) fn remove(&mut self, lane: usize) -> bool {
        let was_alive = self.alive.has(lane);
        for mask in [&mut self.alive, &mut self.active, &mut self.open] {
            mask.remove(lane);
        }
        self.everyone -= u32::from(was_alive);
        was_alive
    }

    #[inline(always)]
    pub(super) fn commit(&mut self, instruction: &Instruction) {
        let (registers, temps) = self.slots.split_at_mut(FIRST_TEMP);
        for write in &instruction.writes {
            // A window's state changes even where the instruction that carries it is skipped.
            let always = instruction.is_firmware && HARNESS.contains(&write.register);
            let lanes = if instruction.condition.is_some() && !always { &self.active } else { &self.alive };
            let mask = lanes.unless_all(self.everyone);
            registers[write.register].take(&temps[write.value - FIRST_TEMP], mask);
            self.writers[write.register].set(instruction.address, mask);
        }
    }
}
