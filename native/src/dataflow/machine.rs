//! Runs lifted instructions on ensembles, and makes a node of every word that follows from an input.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ensemble::Ensemble;
use super::forgetting::Renumbering;
use super::memory::Cell;
use super::{Kind, Node, Term};
use crate::lanes::NOBODY;
use crate::layout::Layout;
use crate::ops::PureOp;
use crate::program::{Action, FIRST_TEMP, HARNESS, Instruction, Operand, Program};

#[derive(Clone)]
pub struct Word {
    pub term: Term,
    pub values: Ensemble,
}

impl Word {
    pub const ZERO: Word = Word::constant(0);

    pub const fn constant(value: u32) -> Word {
        Word { term: Term::Constant(value), values: Ensemble::Same(value) }
    }

    /// In the real trace.
    pub fn real(&self) -> u32 {
        self.values.at(0)
    }
}

pub struct Machine<'a> {
    pub nodes: Vec<Node>,
    pub step: u32,
    place: u8,
    pub(super) slots: Vec<Word>,
    /// By slot: the instruction that left its value in the real trace.
    pub authors: Vec<u32>,
    pub(super) layout: Arc<Layout>,
    pub(super) cells: FxHashMap<u32, Cell>,
    rows: &'a [&'a [u32]],
    pub gate: bool,
    /// The current instruction's condition, and whether it runs. Every trace branches as the real one does.
    pub condition: Word,
    pub(super) runs: Word,
}

impl<'a> Machine<'a> {
    pub fn new(layout: Arc<Layout>, program: &Program, rows: &'a [&'a [u32]]) -> Self {
        let slots = FIRST_TEMP + program.most_ops;
        Machine {
            nodes: Vec::new(),
            step: 0,
            place: 0,
            slots: vec![Word::ZERO; slots],
            authors: vec![NOBODY; slots],
            layout,
            cells: FxHashMap::default(),
            rows,
            gate: false,
            condition: Word::ZERO,
            runs: Word::ZERO,
        }
    }

    /// The nodes that later instructions can read.
    pub fn live(&self) -> Vec<u32> {
        let stored = self.cells.values().flat_map(Cell::nodes);
        self.slots.iter().filter_map(|word| word.term.node()).chain(stored).collect()
    }

    pub fn renumber(&mut self, renumbering: &Renumbering) {
        self.slots.iter_mut().for_each(|word| renumbering.term(&mut word.term));
        self.cells.values_mut().for_each(|cell| cell.renumber(renumbering));
    }

    pub fn read(&self, operand: Operand) -> Word {
        match operand {
            Operand::Slot(slot) => self.slots[slot as usize].clone(),
            Operand::Constant(value) => Word::constant(value),
        }
    }

    pub fn holds(&self, condition: Option<Operand>) -> Word {
        condition.map_or(Word::constant(1), |condition| self.read(condition))
    }

    pub(super) fn add(&mut self, kind: Kind, operands: [Term; 3], values: Ensemble) -> Word {
        let (signature, is_exposed) = (values.signature(), values.is_exposed());
        let (step, place, value) = (self.step, self.place, values.at(0));
        self.nodes.push(Node { kind, operands, step, value, signature, register: None, is_exposed, place });
        Word { term: Term::Node(self.nodes.len() as u32 - 1), values }
    }

    pub fn operate(&mut self, op: PureOp, operands: [&Word; 3]) -> Word {
        match (op, operands.map(|word| word.term)) {
            (_, [Term::Constant(a), Term::Constant(b), Term::Constant(c)]) => {
                Word::constant(op.apply_one(a, b, c))
            }
            (PureOp::Select, [Term::Constant(choice), ..]) => {
                operands[if choice != 0 { 1 } else { 2 }].clone()
            }
            (PureOp::Move, [Term::Node(node), ..]) => {
                let (kind, step, place) = (Kind::Pure(op), self.step, self.place);
                let operands_of_copy = [Term::Node(node), Term::ZERO, Term::ZERO];
                let original = &self.nodes[node as usize];
                self.nodes.push(Node {
                    kind,
                    operands: operands_of_copy,
                    step,
                    place,
                    register: None,
                    ..*original
                });
                Word { term: Term::Node(self.nodes.len() as u32 - 1), values: operands[0].values.clone() }
            }
            (_, terms) => self.add(Kind::Pure(op), terms, Ensemble::apply(op, operands.map(|w| &w.values))),
        }
    }

    pub(super) fn with_constants(&mut self, op: PureOp, word: &Word, b: u32, c: u32) -> Word {
        self.operate(op, [word, &Word::constant(b), &Word::constant(c)])
    }

    pub(super) fn input(&mut self, column: usize) -> Word {
        let values = Ensemble::of(|trace| self.rows[trace][column]);
        self.add(Kind::Input, [Term::Constant(column as u32), Term::ZERO, Term::ZERO], values)
    }

    /// The micro-operations and the gate. The real trace goes on at `next`.
    pub fn compute(&mut self, instruction: &Instruction, next: u32) {
        self.runs = Word::constant(1);
        for index in 0..=instruction.ops.len() {
            if index == instruction.ops_before_condition() {
                self.condition = self.holds(instruction.condition);
                self.runs = match instruction.condition.and(instruction.target) {
                    Some(_) => Word::constant((next != instruction.following()).into()),
                    None => self.condition.clone(),
                };
            }
            let Some(op) = instruction.ops.get(index) else { break };
            self.place = index as u8;
            let [a, b, c] = op.operands.map(|operand| self.read(operand));
            self.slots[FIRST_TEMP + index] = match op.action {
                Action::Pure(pure) => self.operate(pure, [&a, &b, &c]),
                Action::Load { .. } | Action::Store { .. } if self.runs.term == Term::ZERO => Word::ZERO,
                Action::Load { size } => self.load(&a, size),
                Action::Store { size } => {
                    self.authors[FIRST_TEMP + index] = self.author(a.real());
                    self.store(&a, size, &c, instruction.address)
                }
                Action::Peek => {
                    let aligned = self.with_constants(PureOp::And, &a, !3, 0);
                    self.content(&aligned, 4)
                }
                Action::Input { word } => self.input(word),
                Action::Output { .. } => Word::ZERO,
                Action::Clock | Action::Opaque => self.add(Kind::Opaque, [Term::ZERO; 3], Ensemble::Same(0)),
            };
        }
        if instruction.gate.is_some() {
            self.gate = self.holds(instruction.gate).real() != 0;
        }
    }

    pub fn write(&mut self, slot: usize, word: &Word, when: &Word, origin: u32) {
        let old = self.slots[slot].clone();
        self.slots[slot] = self.operate(PureOp::Select, [when, word, &old]);
        if when.real() != 0 {
            self.authors[slot] = origin;
        }
    }

    pub fn commit(&mut self, instruction: &Instruction) {
        for write in &instruction.writes {
            let always = instruction.is_firmware && HARNESS.contains(&write.register);
            let when = if always { Word::constant(1) } else { self.runs.clone() };
            self.write(write.register, &self.slots[write.value].clone(), &when, instruction.address);
            let written = self.slots[write.register].term.node().map(|node| &mut self.nodes[node as usize]);
            if let Some(node) = written.filter(|node| node.step == self.step) {
                node.register.get_or_insert(write.register as u8);
            }
        }
    }
}
