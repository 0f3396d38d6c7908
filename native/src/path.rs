//! The instructions that a trace ran, and the identity by which each is matched across traces.

use rustc_hash::FxHashMap;

use crate::program::{Flow, Instruction, Program};
use crate::random::derive;

pub struct Path {
    pub steps: Vec<u32>,
    /// One hash per step, of its call context, address and visit count.
    pub keys: Vec<u64>,
    /// Where the last step goes.
    pub end: u32,
    /// The first instruction that only Unicorn can compute.
    pub opaque: Option<u32>,
}

impl Path {
    pub fn new(program: &Program, steps: Vec<u32>, end: u32) -> Self {
        let keys = Aligner::new(program.count() as usize).walk(program, &steps, end);
        let opaque = program
            .has_opaque
            .then(|| steps.iter().map(|&step| &program[step]).find(|i| i.is_opaque()).map(|i| i.address))
            .flatten();
        Path { steps, keys, end, opaque }
    }

    #[inline(always)]
    pub fn address_after(&self, program: &Program, step: usize) -> u32 {
        self.steps.get(step + 1).map_or(self.end, |&next| program[next].address)
    }
}

/// The calls that are open after these steps, innermost first.
pub fn open_calls(program: &Program, steps: &[u32], end: u32) -> Vec<u32> {
    let mut aligner = Aligner::new(program.count() as usize);
    aligner.walk(program, steps, end);
    aligner.callers.iter().rev().map(|caller| caller.site).collect()
}

struct Caller {
    context: u64,
    site: u32,
    resume: u32,
    undo_length: usize,
}

/// A return may skip this many frames, as after a far jump made with `bl`.
const UNWIND_DEPTH: usize = 64;

/// In which call a piece of code runs, and how often it has run there before.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Visit {
    context: u64,
    count: u32,
}

impl Visit {
    #[inline(always)]
    pub fn key(self, address: u32) -> u64 {
        derive(self.context, u64::from(address) << 32 | u64::from(self.count))
    }
}

/// Counts the visits of one trace to numbered pieces of code: instructions, or whole basic blocks.
pub struct Aligner {
    context: u64,
    callers: Vec<Caller>,
    /// The next visit to each piece, if it is in the same context as the last.
    visits: Vec<Visit>,
    /// What a callee overwrote in `visits`, which a recursive caller needs back.
    undo: Vec<(u32, Visit)>,
    calls: FxHashMap<u64, u64>,
}

impl Aligner {
    pub fn new(pieces: usize) -> Self {
        let visits = vec![Visit::default(); pieces];
        Aligner { context: 0, callers: Vec::new(), visits, undo: Vec::new(), calls: FxHashMap::default() }
    }

    #[inline(always)]
    pub fn visit(&mut self, piece: u32) -> Visit {
        let entry = &mut self.visits[piece as usize];
        if entry.context != self.context {
            self.undo.push((piece, *entry));
            *entry = Visit { context: self.context, count: 0 };
        }
        let visit = *entry;
        entry.count += 1;
        visit
    }

    fn walk(&mut self, program: &Program, steps: &[u32], end: u32) -> Vec<u64> {
        let mut keys = Vec::with_capacity(steps.len());
        for (position, &step) in steps.iter().enumerate() {
            let instruction = &program[step];
            keys.push(self.visit(step).key(instruction.address));
            if instruction.flow != Flow::Next {
                self.branch(instruction, steps.get(position + 1).map_or(end, |&next| program[next].address));
            }
        }
        keys
    }

    pub fn branch(&mut self, instruction: &Instruction, target: u32) {
        let falls_through = target == instruction.following();
        match instruction.flow {
            Flow::Call if !falls_through => self.call(instruction, target),
            Flow::Return if !(falls_through && instruction.condition.is_some()) => {
                let mut recent = self.callers.iter().rev().take(UNWIND_DEPTH);
                let skipped = recent.position(|caller| caller.resume == target).unwrap_or(0);
                (0..=skipped).for_each(|_| self.leave());
            }
            Flow::Jump
                if instruction.is_indirect() && self.callers.last().is_some_and(|c| c.resume == target) =>
            {
                self.leave()
            }
            _ => {}
        }
    }

    /// Calls are counted per target, so that a loop over shuffled function pointers still lines up.
    fn call(&mut self, instruction: &Instruction, target: u32) {
        let edge = derive(!self.context, u64::from(instruction.address) << 32 | u64::from(target));
        let count = self.calls.entry(edge).or_default();
        *count += 1;
        self.callers.push(Caller {
            context: self.context,
            site: instruction.address,
            resume: instruction.following(),
            undo_length: self.undo.len(),
        });
        self.context = derive(edge, *count);
    }

    fn leave(&mut self) {
        let Some(caller) = self.callers.pop() else { return };
        for (step, entry) in self.undo.drain(caller.undo_length..).rev() {
            self.visits[step as usize] = entry;
        }
        self.context = caller.context;
    }
}
