//! Steps all lanes through a path.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::events::Probes;
use super::memory::{Memory, Store};
use super::row::{Mask, Row, fetch};
use super::writer::{NOBODY, Writer};
use super::{Sink, Step};
use crate::engine::Rows;
use crate::error::Error;
use crate::layout::Layout;
use crate::path::Path;
use crate::program::{Action, FIRST_TEMP, HARNESS, Instruction, Operand, Program};

/// The values that Unicorn wrote to registers, in order.
#[derive(Clone, Copy)]
pub enum Tapes<'a> {
    None,
    /// The first lane is compared with its tape.
    First(&'a [u32]),
    /// Every lane is compared with its tape, and then follows the tape.
    All(&'a [&'a [u32]]),
}

pub struct Job<'a> {
    pub program: &'a Program,
    pub path: &'a Path,
    /// The trace of each lane.
    pub rows: &'a [usize],
    pub tapes: Tapes<'a>,
    /// The first step that the sink has not yet had for these traces.
    pub from: usize,
    pub cancel: &'a AtomicBool,
}

#[derive(Default)]
pub struct Outcome {
    /// The step at which a trace left the path, and its row.
    pub left: Vec<(usize, usize)>,
    /// The first instruction at which the lifted form and Unicorn differ.
    pub mismatch: Option<u32>,
}

pub struct Machine<const N: usize> {
    slots: Vec<Row<N>>,
    writers: Vec<Writer>,
    scratch: [Row<N>; 3],
    memory: Memory<N>,
    probes: Probes<N>,
    /// Lanes that are still on the path.
    alive: Mask<N>,
    /// Those of them for which the current conditional instruction runs.
    active: Mask<N>,
    /// Those of them whose gate is open.
    open: Mask<N>,
    strays: Vec<usize>,
}

impl<const N: usize> Machine<N> {
    pub fn new(layout: Arc<Layout>) -> Box<Self> {
        Box::new(Machine {
            slots: Vec::new(),
            writers: Vec::new(),
            scratch: [Row::ZERO; 3],
            memory: Memory::new(layout),
            probes: Probes::new(),
            alive: Mask::EMPTY,
            active: Mask::EMPTY,
            open: Mask::EMPTY,
            strays: Vec::new(),
        })
    }

    fn reset(&mut self, job: &Job) {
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
        self.open = Mask::EMPTY;
    }

    #[inline(always)]
    pub fn replay<S: Sink>(&mut self, job: &Job, data: &mut Rows, sink: &mut S) -> Result<Outcome, Error> {
        self.reset(job);
        sink.begin(job.rows);
        let mut outcome = Outcome::default();
        let mut tape_position = 0;
        for (index, (&number, &key)) in job.path.steps.iter().zip(&job.path.keys).enumerate() {
            if job.cancel.load(Ordering::Relaxed) {
                return Err(Error::Cancelled);
            }
            let instruction = &job.program[number];
            self.compute(instruction, job, data);
            let mut next = instruction.following();
            if let Some(target) = instruction.target {
                next = job.path.address_after(job.program, index);
                self.guard(instruction, target, next);
            }
            if !self.strays.is_empty() {
                self.drop_strays(instruction, index, job, &mut outcome);
                if self.alive.count == 0 {
                    break;
                }
            }
            if !matches!(job.tapes, Tapes::None) && !self.follow(instruction, job.tapes, &mut tape_position) {
                outcome.mismatch.get_or_insert(instruction.address);
            }
            if let Some(gate) = instruction.gate {
                self.open.narrow(&self.alive, fetch(&self.slots, gate, &mut self.scratch[0]));
            }
            if instruction.is_firmware {
                let step = Step { index, key, instruction, fresh: index >= job.from };
                self.observe(step, next, sink)?;
            }
            self.commit(instruction);
        }
        sink.end(&self.alive);
        Ok(outcome)
    }

    #[inline(always)]
    fn compute(&mut self, instruction: &Instruction, job: &Job, data: &mut Rows) {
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
                    let done = a.uniform(mask).is_some_and(|at| self.memory.load_all(at, size, out))
                        || self.memory.gather(a, size, mask, out);
                    if !done {
                        *second = *a;
                        for lane in mask.lanes() {
                            let input = data.input(job.rows[lane]);
                            match load_lane(&self.memory, known, input, second.0[lane], size, lane) {
                                Some(word) => out.0[lane] = word,
                                None => self.strays.push(lane),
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
                    let partial = (mask.count < self.alive.count).then_some(mask);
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

    #[inline(always)]
    fn guard(&mut self, instruction: &Instruction, target: Operand, expected: u32) {
        if !instruction.decides() {
            return;
        }
        let targets = fetch(&self.slots, target, &mut self.scratch[0]);
        let taken = if instruction.condition.is_some() { &self.active } else { &self.alive };
        let following = instruction.following();
        let wrong = |lane: usize| (if taken.has(lane) { targets.0[lane] & !1 } else { following }) ^ expected;
        if self.alive.any(wrong) {
            self.strays.extend(self.alive.lanes().filter(|&lane| wrong(lane) != 0));
        }
    }

    /// Takes lanes off the path, unless Unicorn has shown that they stay on it.
    #[cold]
    fn drop_strays(&mut self, instruction: &Instruction, step: usize, job: &Job, outcome: &mut Outcome) {
        for lane in self.strays.drain(..) {
            if matches!((job.tapes, lane), (Tapes::All(_), _) | (Tapes::First(_), 0)) {
                outcome.mismatch.get_or_insert(instruction.address);
            } else if self.alive.has(lane) {
                outcome.left.push((step, job.rows[lane]));
                for mask in [&mut self.alive, &mut self.active, &mut self.open] {
                    mask.remove(lane);
                }
            }
        }
    }

    /// Puts Unicorn's results in place of the computed ones, and returns whether they agreed.
    #[inline(always)]
    fn follow(&mut self, instruction: &Instruction, tapes: Tapes, position: &mut usize) -> bool {
        let tapes = match &tapes {
            Tapes::None => &[],
            Tapes::First(tape) => std::slice::from_ref(tape),
            Tapes::All(tapes) => *tapes,
        };
        let mut differences = 0;
        for write in instruction.writes.iter().filter(|write| write.port.is_some()) {
            let (registers, temps) = self.slots.split_at_mut(write.value);
            let results = &mut temps[0];
            if instruction.condition.is_some() {
                let old = &registers[write.register];
                results.update(|lane, new| if self.active.has(lane) { new } else { old.0[lane] });
            }
            for (result, tape) in results.0.iter_mut().zip(tapes) {
                differences |= *result ^ tape[*position];
                *result = tape[*position];
            }
            *position += 1;
        }
        differences == 0 || instruction.is_opaque()
    }

    #[inline(always)]
    fn observe<S: Sink>(&mut self, step: Step, next: u32, sink: &mut S) -> Result<(), Error> {
        let wanted = self.open.count > 0 && sink.step(step, &self.open);
        for (number, event) in step.instruction.events.iter().enumerate() {
            if wanted {
                self.probes.sample(number, event, &self.slots, &self.writers, &self.open, sink)?;
            }
            self.probes.latch(event, &mut self.slots, &mut self.writers, &self.alive);
        }
        if wanted && step.instruction.decides() {
            let runs = if step.instruction.condition.is_some() { &self.active } else { &self.alive };
            let mut taken = Mask::EMPTY;
            taken.narrow(&self.open, &runs.row);
            sink.decision(next, &taken, &self.open);
        }
        Ok(())
    }

    #[inline(always)]
    fn commit(&mut self, instruction: &Instruction) {
        let partial = instruction.condition.is_some() && self.active.count < self.alive.count;
        let mask = partial.then_some(&self.active);
        let (registers, temps) = self.slots.split_at_mut(FIRST_TEMP);
        for write in &instruction.writes {
            // A window's state changes even where the instruction that carries it is skipped.
            let mask = mask.filter(|_| !(instruction.is_firmware && HARNESS.contains(&write.register)));
            registers[write.register].take(&temps[write.value - FIRST_TEMP], mask);
            self.writers[write.register].set(instruction.address, mask);
        }
    }
}

/// Loads from memory or from a device; None when the load faults.
fn load_lane<const N: usize>(
    memory: &Memory<N>,
    registers: &mut [Row<N>],
    input: &[u32],
    address: u32,
    size: u32,
    lane: usize,
) -> Option<u32> {
    memory.load_lane(address, size, lane).or_else(|| {
        let draw = |counter: usize| {
            let drawn = registers[counter].0[lane];
            std::mem::replace(&mut registers[counter].0[lane], drawn.wrapping_add(1))
        };
        Some(memory.layout.device(address)?.read(address, size, input, draw))
    })
}
