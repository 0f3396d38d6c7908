//! The basic blocks of the code that has run so far, and where paths through them meet again.

use indexmap::IndexSet;
use petgraph::Direction::Incoming;
use petgraph::algo::dominators::{self, Dominators};
use petgraph::graphmap::DiGraphMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::forks::Forks;
use super::traffic::Traffic;
use crate::path::{Piece, pieces_of_loop};
use crate::program::{Flow, Instruction, Operand, Program};

/// Stands for the end of every function. Instructions lie at even addresses.
pub const EXIT: u32 = 1;
/// Of a loop that a kernel takes as one region.
const MOST_BLOCKS: usize = 256;

/// From each block to those that lead to it.
type Backwards = DiGraphMap<u32, (), FxBuildHasher>;

pub struct Block {
    pub instructions: Vec<u32>,
    /// The blocks and calls of the loop that this block's first instruction restarts.
    pub restarts: Vec<Piece>,
    /// How many blocks every path must pass from here to the end of the function.
    distance: u32,
}

impl Block {
    pub fn last(&self) -> u32 {
        self.instructions[self.instructions.len() - 1]
    }
}

#[derive(Default)]
pub struct Blocks {
    /// Addresses that something branches to, or that some trace came to from another block.
    leaders: FxHashSet<u32>,
    /// The computed jumps that were seen: from where, and to where.
    jumps: FxHashSet<(u32, u32)>,
    blocks: FxHashMap<u32, Block>,
    /// The numbers of leaders, jumps and instructions from which the blocks were made.
    made_from: (usize, usize, u32),
}

impl Blocks {
    #[inline(always)]
    pub fn learn(&mut self, branch: &Instruction, target: u32) {
        if branch.flow == Flow::Jump && branch.is_indirect() {
            self.jumps.insert((branch.address, target));
        }
    }

    /// None where the code is not lifted, or where only Unicorn can run it.
    #[inline(always)]
    pub fn at(&mut self, address: u32, program: &Program, traffic: &mut Traffic) -> Option<&Block> {
        let is_current = self.made_from == (self.leaders.len(), self.jumps.len(), program.count());
        if !(is_current && self.blocks.contains_key(&address)) {
            self.update(address, program, traffic);
        }
        self.blocks.get(&address)
    }

    /// Lanes at a larger distance must run first for the others to meet them.
    #[inline(always)]
    pub fn distance(&self, address: u32) -> u32 {
        self.blocks.get(&address).map_or(u32::MAX, |block| block.distance)
    }

    #[cold]
    fn update(&mut self, reached: u32, program: &Program, traffic: &mut Traffic) {
        self.leaders.insert(reached);
        for instruction in (self.made_from.2..program.count()).map(|number| &program[number]) {
            if let Some(Operand::Constant(target)) = instruction.target {
                self.leaders.insert(target & !1);
            }
            if instruction.target.is_some() {
                self.leaders.insert(instruction.following());
            }
            for &(start, end) in &instruction.restarts {
                self.leaders.extend([start, end, instruction.address]);
                // A header keeps its own count, unlike the instruction after it.
                self.leaders
                    .extend((start..end).contains(&instruction.address).then(|| instruction.following()));
            }
        }
        let made_from = (self.leaders.len(), self.jumps.len(), program.count());
        if std::mem::replace(&mut self.made_from, made_from) == made_from {
            return;
        }
        for (&leader, block) in &self.blocks {
            let addresses = block.instructions[1..].iter().map(|&number| program[number].address);
            addresses
                .filter(|at| self.leaders.contains(at))
                .for_each(|at| traffic.inherit(Piece::Code(leader), Piece::Code(at)));
        }
        self.blocks = self.leaders.iter().filter_map(|&at| Some((at, self.block(at, program)?))).collect();
        let mut loops_around = FxHashMap::<Piece, Vec<u32>>::default();
        for (&end, block) in &self.blocks {
            block.restarts.iter().for_each(|&piece| loops_around.entry(piece).or_default().push(end));
        }
        loops_around.iter().for_each(|(&piece, ends)| traffic.inherit_restarts(ends, piece));
        self.measure_distances(program);
    }

    fn block(&self, leader: u32, program: &Program) -> Option<Block> {
        let (mut instructions, mut address) = (Vec::new(), leader);
        while let Some(number) = program.find(address).filter(|&number| !program[number].is_opaque()) {
            instructions.push(number);
            address = program[number].following();
            if self.leaders.contains(&address) {
                break;
            }
        }
        let is_counted = |piece: &Piece| !matches!(piece, Piece::Code(at) if !self.leaders.contains(at));
        let restarts = pieces_of_loop(program, &program[*instructions.first()?]).filter(is_counted).collect();
        Some(Block { instructions, restarts, distance: 0 })
    }

    /// By the number of a block's last instruction: where the ways meet that lanes have taken from there.
    ///
    /// A fork in a loop that parts lanes meets only after it, since its arms run again in the later iterations.
    pub fn meetings(&self, program: &Program, forks: &Forks) -> FxHashMap<u32, u32> {
        let may_go = |number, holds| forks.has_gone(number, holds);
        let tree = self.post_dominators(program, may_go);
        let own = |(&leader, block): (_, &Block)| Some((block.last(), tree.immediate_dominator(leader)?));
        let mut meetings: FxHashMap<u32, u32> = self.blocks.iter().filter_map(own).collect();
        for (&leader, block) in self.blocks.iter().filter(|(_, block)| forks.parts_lanes(block.last())) {
            let Some(meeting) = tree.immediate_dominator(leader) else { continue };
            let mut inside = IndexSet::<u32, FxBuildHasher>::from_iter([block.last()]);
            for index in 0..MOST_BLOCKS {
                let Some(&last) = inside.get_index(index) else { break };
                let next = successors(program, last, may_go).filter(|&at| at != meeting);
                inside.extend(next.filter_map(|at| self.blocks.get(&at)).map(Block::last));
            }
            for last in inside {
                let is_before =
                    |at: &u32| tree.dominators(*at).into_iter().flatten().any(|later| later == meeting);
                meetings.get_mut(&last).into_iter().filter(|at| is_before(at)).for_each(|at| *at = meeting);
            }
        }
        meetings
    }

    /// `may_go` tells whether the condition of an instruction can hold, or fail.
    fn post_dominators(&self, program: &Program, may_go: impl Fn(u32, bool) -> bool) -> Dominators<u32> {
        let mut backwards = Backwards::default();
        backwards.add_node(EXIT);
        let mut leader_of = FxHashMap::default();
        for (&leader, block) in &self.blocks {
            leader_of.insert(program[block.last()].address, leader);
            for next in successors(program, block.last(), &may_go) {
                backwards.add_edge(next, leader, ());
            }
        }
        for (from, to) in &self.jumps {
            backwards.extend(leader_of.get(from).map(|&leader| (*to, leader)));
        }
        for (&leader, block) in self.blocks.iter().filter(|(_, block)| !block.restarts.is_empty()) {
            move_exits(&mut backwards, leader, &program[block.instructions[0]].restarts);
        }
        // Code that never ran is not taken for a way out, unless there is no other: the harness ends so.
        let returning = dominators::simple_fast(&backwards, EXIT);
        let unknown: Vec<u32> =
            backwards.nodes().filter(|at| *at != EXIT && !self.blocks.contains_key(at)).collect();
        for end in unknown {
            if backwards.neighbors(end).all(|before| returning.immediate_dominator(before).is_none()) {
                backwards.add_edge(EXIT, end, ());
            }
        }
        dominators::simple_fast(&backwards, EXIT)
    }

    /// The distance is the depth in the tree of post-dominators.
    fn measure_distances(&mut self, program: &Program) {
        let tree = self.post_dominators(program, |_, _| true);
        let mut distances = FxHashMap::<u32, u32>::default();
        for (&leader, block) in &mut self.blocks {
            let chain = tree.dominators(leader).into_iter().flatten();
            let unmeasured: Vec<u32> = chain.take_while(|at| !distances.contains_key(at)).collect();
            for &at in unmeasured.iter().rev() {
                distances.insert(at, tree.immediate_dominator(at).map_or(0, |next| distances[&next] + 1));
            }
            block.distance = distances.get(&leader).copied().unwrap_or(u32::MAX);
        }
    }
}

/// In `while (i < n) if (accepted()) i++` the outer loop is left from inside the rejection loop, though never after
/// a rejection. With that exit moved to the `latch`, which restarts the loop, lanes wait for each other on acceptance.
fn move_exits(backwards: &mut Backwards, latch: u32, spans: &[(u32, u32)]) {
    let is_inside = |at: u32| spans.iter().any(|&(start, end)| (start..end).contains(&at));
    if is_inside(latch) || !backwards.neighbors_directed(latch, Incoming).any(is_inside) {
        return;
    }
    let mut accepted = IndexSet::<u32, FxBuildHasher>::from_iter([latch]);
    for index in 0.. {
        let Some(&at) = accepted.get_index(index) else { break };
        // It is no latch if the function's start leads to it without the loop.
        if index == MOST_BLOCKS || backwards.neighbors(at).next().is_none() {
            return;
        }
        accepted.extend(backwards.neighbors(at).filter(|&before| !is_inside(before)));
    }
    let exits: Vec<(u32, u32)> = (spans.iter().flat_map(|&(start, end)| (start..end).step_by(2)))
        .flat_map(|from| backwards.neighbors_directed(from, Incoming).map(move |to| (from, to)))
        .filter(|(_, to)| !is_inside(*to) && !accepted.contains(to))
        .collect();
    for (from, to) in exits {
        backwards.remove_edge(to, from);
        backwards.add_edge(to, latch, ());
    }
}

/// Within its function, and apart from computed jumps.
fn successors(
    program: &Program,
    number: u32,
    may_go: impl Fn(u32, bool) -> bool,
) -> impl Iterator<Item = u32> {
    let last = &program[number];
    let taken = match (last.flow, last.target) {
        (Flow::Jump, Some(Operand::Constant(target))) => Some(target & !1),
        (Flow::Jump, _) => None,
        (Flow::Return, _) => Some(EXIT),
        _ => Some(last.following()),
    };
    let skipped = last.condition.filter(|_| may_go(number, false)).map(|_| last.following());
    taken.filter(|_| last.condition.is_none() || may_go(number, true)).into_iter().chain(skipped)
}
