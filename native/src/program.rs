//! Lifted instructions with a model's events attached, as the engines hold them.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::error::HostError;
use crate::ops::PureOp;

/// Slots hold registers first, then a model's latches, a constant zero, and the results of micro-operations.
pub const HARNESS: std::ops::Range<usize> = 128..192;
pub const FIRST_LATCH: usize = HARNESS.end;
pub const ZERO: usize = 319;
pub const FIRST_TEMP: usize = ZERO + 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Slot(u32),
    Constant(u32),
}

impl Operand {
    pub const ZERO: Operand = Operand::Slot(ZERO as u32);

    /// The number of micro-operations that must run before its value is known.
    #[inline(always)]
    pub fn ops_needed(self) -> usize {
        match self {
            Operand::Slot(slot) => (slot as usize + 1).saturating_sub(FIRST_TEMP),
            Operand::Constant(_) => 0,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Pure(PureOp),
    Load { size: u32 },
    Store { size: u32 },
    Peek,
    Opaque,
    Input { word: usize },
    Output { word: usize },
    Clock,
}

#[derive(Clone, Copy)]
pub struct MicroOp {
    pub action: Action,
    pub operands: [Operand; 3],
}

/// Gets the new and the old words, one row of lanes each, and gives one sample per lane.
pub type Plugin = Arc<dyn Fn(&[Vec<u32>], &[Vec<u32>]) -> Result<Vec<u32>, HostError> + Send + Sync>;

/// How the changed bits of an event become a sample.
#[derive(Clone)]
pub enum Measure {
    /// No sample: the event only moves a value into a latch.
    Silent,
    Weight,
    /// The squared distance of the weight from half the width, which sums the agreement of all pairs of bits.
    Pairs,
    /// The number of differing pairs of bits at each of these distances.
    Neighbours(Vec<u32>),
    Plugin(Plugin),
}

impl PartialEq for Measure {
    fn eq(&self, other: &Measure) -> bool {
        match (self, other) {
            (Measure::Neighbours(these), Measure::Neighbours(those)) => these == those,
            (Measure::Plugin(this), Measure::Plugin(that)) => Arc::ptr_eq(this, that),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

/// The widest value of an event, in words.
pub const WIDEST: usize = 4;

pub struct Event {
    /// The instruction that brings the new value: the one that runs, or the one in its shadow.
    pub origin: u32,
    pub when: Option<Operand>,
    pub measure: Measure,
    /// How many words of `new` and `old` count.
    pub words: usize,
    pub new: [Operand; WIDEST],
    /// Zero for a weight.
    pub old: [Operand; WIDEST],
    /// The slot whose writer left the old value. For a store's result, that is the memory's writer.
    pub source: Option<usize>,
    /// The first of the slots that keep the new value.
    pub latch: Option<usize>,
}

/// Where Unicorn keeps a register word.
#[derive(Clone, Copy)]
pub struct Port {
    pub id: i32,
    pub shift: u32,
    pub mask: u32,
}

#[derive(Clone, Copy)]
pub struct Write {
    pub register: usize,
    /// Always the slot of a temporary, so that a tape can correct it.
    pub value: usize,
    pub port: Option<Port>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump,
    Call,
    Return,
    Trap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runner {
    Unicorn,
    /// The lifted form runs, and Unicorn continues at this address unless it branches.
    Emulated {
        resume: u32,
    },
    /// The lifted form runs while Unicorn runs a no-op, which is patched in where an IT block needs one.
    OverNop,
}

pub struct Instruction {
    pub address: u32,
    pub size: u32,
    pub ops: Vec<MicroOp>,
    pub condition: Option<Operand>,
    pub writes: Vec<Write>,
    pub flow: Flow,
    pub target: Option<Operand>,
    pub runner: Runner,
    pub is_firmware: bool,
    pub block: usize,
    pub gate: Option<Operand>,
    /// It faults if this value has a bit of this mask.
    pub guard: Option<(Operand, u32)>,
    /// The start and end of each piece of the code whose visits count afresh after each visit to this instruction.
    /// That is a loop which it follows, leads to or is the header of.
    pub restarts: Vec<(u32, u32)>,
    pub events: Vec<Event>,
}

impl Instruction {
    pub fn following(&self) -> u32 {
        self.address.wrapping_add(self.size)
    }

    pub fn is_indirect(&self) -> bool {
        matches!(self.target, Some(Operand::Slot(_)))
    }

    /// Whether data can decide if it runs or where it goes.
    pub fn decides(&self) -> bool {
        self.condition.is_some() || self.is_indirect()
    }

    pub fn is_opaque(&self) -> bool {
        self.ops.iter().any(|op| op.action == Action::Opaque)
    }

    /// The number of micro-operations that must run before the condition is known.
    #[inline(always)]
    pub fn ops_before_condition(&self) -> usize {
        self.condition.map_or(0, Operand::ops_needed)
    }
}

/// The instructions that one engine has met, numbered in that order.
#[derive(Default)]
pub struct Program {
    instructions: Vec<Arc<Instruction>>,
    by_address: FxHashMap<u32, u32>,
    pub most_ops: usize,
    pub has_opaque: bool,
}

impl Program {
    pub fn find(&self, address: u32) -> Option<u32> {
        self.by_address.get(&address).copied()
    }

    pub fn add(&mut self, instruction: Arc<Instruction>) {
        self.by_address.insert(instruction.address, self.count());
        self.most_ops = self.most_ops.max(instruction.ops.len());
        self.has_opaque |= instruction.is_opaque();
        self.instructions.push(instruction);
    }

    pub fn count(&self) -> u32 {
        self.instructions.len() as u32
    }
}

impl std::ops::Index<u32> for Program {
    type Output = Instruction;

    #[inline(always)]
    fn index(&self, index: u32) -> &Instruction {
        &self.instructions[index as usize]
    }
}
