//! The instructions that a trace ran, and the identity by which each is matched across traces.

use rustc_hash::FxHashMap;

use crate::program::{Flow, Instruction, Operand, Program};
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
        let keys = Aligner::new(program).walk(program, &steps, end);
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
    let mut aligner = Aligner::new(program);
    aligner.walk(program, steps, end);
    aligner.callers.iter().rev().map(|caller| caller.site).collect()
}

/// What visits are counted for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Piece {
    Code(u32),
    /// By site and target, so that a loop over shuffled function pointers still lines up.
    Call(u32, u32),
    /// Whatever has not been lifted yet of the loop that ends at this address.
    Rest(u32),
    /// Not a count, but when that loop was last restarted. Loops may nest and overlap.
    Restarted(u32),
}

#[inline(always)]
pub fn step_key(context: u64, address: u32, count: u64) -> u64 {
    derive(context, u64::from(address) << 32 ^ count)
}

pub fn callee_context(context: u64, site: u32, target: u32, count: u64) -> u64 {
    derive(derive(!context, u64::from(site) << 32 | u64::from(target)), count.wrapping_add(1))
}

/// From where a loop's visits count after a visit to its end. How often it went round is then forgotten.
pub fn restarted_count(end: u32, count: u64) -> u64 {
    derive(count, end.into())
}

/// Those that count a step, which goes on to `next`.
#[inline(always)]
pub fn pieces_counted(instruction: &Instruction, next: u32) -> impl Iterator<Item = Piece> + use<> {
    let calls = matches!(transfer(instruction, next, std::iter::empty()), Transfer::Call);
    std::iter::once(Piece::Code(instruction.address))
        .chain(calls.then_some(Piece::Call(instruction.address, next)))
}

/// Those of the loop that an instruction restarts, as far as it has been lifted.
pub fn pieces_of_loop(program: &Program, end: &Instruction) -> impl Iterator<Item = Piece> {
    (end.restarts.iter())
        .flat_map(|&(start, limit)| (start..limit).step_by(2))
        .filter(|&address| address != end.address)
        .filter_map(|address| program.find(address))
        .flat_map(|number| {
            let instruction = &program[number];
            let call = match (instruction.flow, instruction.target) {
                (Flow::Call, Some(Operand::Constant(target))) => {
                    Some(Piece::Call(instruction.address, target & !1))
                }
                _ => None,
            };
            [Some(Piece::Code(instruction.address)), call].into_iter().flatten()
        })
        .chain(end.restarts.first().map(|_| Piece::Rest(end.address)))
}

/// A return may skip this many frames, as after a far jump made with `bl`.
const UNWIND_DEPTH: usize = 64;

pub enum Transfer {
    Call,
    /// So many calls end, which is mostly none.
    Leave(usize),
}

/// `resumes` says where each open call would return to, innermost first.
#[inline(always)]
pub fn transfer(branch: &Instruction, target: u32, mut resumes: impl Iterator<Item = u32>) -> Transfer {
    let falls_through = target == branch.following();
    match branch.flow {
        Flow::Call if !falls_through => Transfer::Call,
        Flow::Return if !(falls_through && branch.condition.is_some()) => {
            Transfer::Leave(1 + resumes.take(UNWIND_DEPTH).position(|resume| resume == target).unwrap_or(0))
        }
        Flow::Jump if branch.is_indirect() && resumes.next() == Some(target) => Transfer::Leave(1),
        _ => Transfer::Leave(0),
    }
}

struct Caller {
    context: u64,
    site: u32,
    resume: u32,
    undo_length: usize,
}

/// In which call an instruction runs, and how often it has run there before.
#[derive(Clone, Copy, Default)]
struct Visit {
    context: u64,
    count: u64,
}

/// Those of some pieces, at one moment of a call.
pub struct Counts {
    context: u64,
    pieces: Vec<(Piece, u64)>,
}

/// Counts the visits of one trace.
pub struct Aligner {
    context: u64,
    callers: Vec<Caller>,
    /// The next visit to each instruction, if it is in the same context as the last.
    visits: Vec<Visit>,
    /// What a callee overwrote in `visits`, which a recursive caller needs back.
    undo: Vec<(u32, Visit)>,
    /// By context, site and target.
    calls: FxHashMap<(u64, u32, u32), u64>,
}

impl Aligner {
    pub fn new(program: &Program) -> Self {
        let visits = vec![Visit::default(); program.count() as usize];
        Aligner { context: 0, callers: Vec::new(), visits, undo: Vec::new(), calls: FxHashMap::default() }
    }

    #[inline(always)]
    fn count(&mut self, instruction: u32) -> &mut u64 {
        let entry = &mut self.visits[instruction as usize];
        if entry.context != self.context {
            self.undo.push((instruction, *entry));
            *entry = Visit { context: self.context, count: 0 };
        }
        &mut entry.count
    }

    /// None for what is not counted, or not lifted.
    fn count_of(&mut self, program: &Program, piece: Piece) -> Option<&mut u64> {
        match piece {
            Piece::Code(address) => program.find(address).map(|number| self.count(number)),
            Piece::Call(site, target) => Some(self.calls.entry((self.context, site, target)).or_default()),
            Piece::Rest(_) | Piece::Restarted(_) => None,
        }
    }

    pub fn context(&self) -> u64 {
        self.context
    }

    /// Where each open call would return to, innermost first.
    pub fn resumes(&self) -> impl Iterator<Item = u32> {
        self.callers.iter().rev().map(|caller| caller.resume)
    }

    pub fn counts(&mut self, program: &Program, pieces: impl Iterator<Item = Piece>) -> Counts {
        let pieces = pieces.filter_map(|piece| Some((piece, *self.count_of(program, piece)?))).collect();
        Counts { context: self.context, pieces }
    }

    /// To that moment. It can then walk over those pieces, and what they call.
    pub fn go_back(&mut self, program: &Program, counts: &Counts) {
        (0..self.callers.len()).for_each(|_| self.leave());
        self.undo.clear();
        self.calls.clear();
        self.visits.resize(program.count() as usize, Visit::default());
        self.context = counts.context;
        for &(piece, count) in &counts.pieces {
            self.count_of(program, piece).into_iter().for_each(|place| *place = count);
        }
    }

    /// Returns the keys. `end` is where the last step goes.
    pub fn walk(&mut self, program: &Program, steps: &[u32], end: u32) -> Vec<u64> {
        let after = |position: usize| steps.get(position + 1).map_or(end, |&next| program[next].address);
        steps.iter().enumerate().map(|(position, &step)| self.step(program, step, after(position))).collect()
    }

    /// Returns the key of a step, which goes on to `next`.
    #[inline(always)]
    pub fn step(&mut self, program: &Program, number: u32, next: u32) -> u64 {
        let (instruction, count) = (&program[number], counted(self.count(number)));
        let key = step_key(self.context, instruction.address, count);
        if !instruction.restarts.is_empty() {
            let restarted = restarted_count(instruction.address, count);
            for piece in pieces_of_loop(program, instruction) {
                self.count_of(program, piece).into_iter().for_each(|place| *place = restarted);
            }
        }
        if instruction.flow != Flow::Next {
            self.branch(instruction, next);
        }
        key
    }

    fn branch(&mut self, instruction: &Instruction, target: u32) {
        match transfer(instruction, target, self.resumes()) {
            Transfer::Call => self.call(instruction, target),
            Transfer::Leave(frames) => (0..frames).for_each(|_| self.leave()),
        }
    }

    fn call(&mut self, instruction: &Instruction, target: u32) {
        let (context, site) = (self.context, instruction.address);
        let count = counted(self.calls.entry((context, site, target)).or_default());
        self.callers.push(Caller {
            context,
            site,
            resume: instruction.following(),
            undo_length: self.undo.len(),
        });
        self.context = callee_context(context, site, target, count);
    }

    fn leave(&mut self) {
        let Some(caller) = self.callers.pop() else { return };
        for (step, entry) in self.undo.drain(caller.undo_length..).rev() {
            self.visits[step as usize] = entry;
        }
        self.context = caller.context;
    }
}

/// Counts one more, and returns the count before.
#[inline(always)]
fn counted(count: &mut u64) -> u64 {
    std::mem::replace(count, count.wrapping_add(1))
}
