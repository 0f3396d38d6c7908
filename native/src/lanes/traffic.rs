//! Keeps track of lanes that each take their own path, and gathers those that stand at the same step.
//!
//! A call runs to its end before its caller goes on. Within a call, lanes wait at a block that others must pass.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::Clocks;
use super::blocks::{Block, Blocks};
use super::labels::Labels;
use super::row::{Mask, filled, spread};
use super::simd::Simd;
use crate::path::{Piece, Transfer, callee_context, restarted_count, transfer};
use crate::program::Instruction;

const STEPS_BETWEEN_CHECKS: usize = 1 << 14;

/// Lanes that stand at the same address in the same call.
#[derive(Clone, Copy)]
pub struct Convoy {
    frame: usize,
    pub address: u32,
    pub lanes: Mask,
    distance: u32,
    /// About as many as the lane has run that has run least.
    steps: usize,
}

/// One call, as all the lanes share it that made it together.
#[derive(Default)]
struct Frame {
    caller: Option<usize>,
    context: u64,
    resume: u32,
    lanes: Mask,
    waiting: Vec<Convoy>,
    /// How often each lane has been to each block, and made each call. It is what an `Aligner` counts.
    counts: FxHashMap<Piece, Labels<u64>>,
}

pub struct Traffic {
    pub stop: u32,
    limit: usize,
    /// Those from `depth` on are kept only for their memory.
    frames: Vec<Frame>,
    depth: usize,
    /// The lanes that have neither finished nor been given up.
    pub everyone: Mask,
    /// The instructions that ran for all of them at once.
    pub time: usize,
    pub clocks: Clocks,
    until_check: usize,
    /// Of any loop.
    restarts: u64,
    /// The last address that a trace was run under Unicorn for.
    asked: Option<u32>,
    /// The step at which a lane was given up, and the lane.
    pub left: Vec<(usize, usize)>,
}

impl Traffic {
    pub fn new(lanes: usize, (start, stop): (u32, u32), limit: usize) -> Self {
        let lanes = Mask::first_lanes(lanes);
        let waiting = vec![Convoy { frame: 0, address: start & !1, lanes, distance: 0, steps: 0 }];
        Traffic {
            stop,
            limit,
            frames: vec![Frame { lanes, waiting, ..Frame::default() }],
            depth: 1,
            everyone: lanes,
            time: 0,
            clocks: Clocks::TOGETHER,
            until_check: STEPS_BETWEEN_CHECKS,
            restarts: 0,
            asked: None,
            left: Vec::new(),
        }
    }

    /// Of equals, those who lag go first, so that lanes which run the same blocks in another order meet after them.
    #[inline(always)]
    pub fn depart(&mut self) -> Option<Convoy> {
        loop {
            let waiting = &mut self.frames[self.depth.checked_sub(1)?].waiting;
            let urgency = |&index: &usize| (waiting[index].distance, Reverse(waiting[index].steps));
            let Some(next) = (0..waiting.len()).max_by_key(urgency) else {
                self.depth -= 1;
                continue;
            };
            let mut convoy = waiting.swap_remove(next);
            if self.until_check == 0 {
                self.until_check = STEPS_BETWEEN_CHECKS;
                convoy.lanes = self.within_limit(convoy.lanes);
            }
            if !convoy.lanes.is_empty() {
                return Some(convoy);
            }
        }
    }

    /// Whether to run one of its traces under Unicorn, which lifts what it meets. If so, the convoy waits.
    pub fn asks_for(&mut self, convoy: Convoy) -> bool {
        let is_new = self.asked.replace(convoy.address) != Some(convoy.address);
        if is_new {
            self.wait(Convoy { distance: u32::MAX, steps: 0, ..convoy });
        }
        is_new
    }

    /// Counts a visit, and returns its context and number. Lanes that have been here more often stay behind.
    #[inline(always)]
    pub fn visit(&mut self, convoy: &mut Convoy, block: &Block) -> (u64, u64) {
        let frame = &mut self.frames[convoy.frame];
        let counts = frame.counts.entry(Piece::Code(convoy.address)).or_default();
        let count = counts.shared().unwrap_or_else(|| {
            let (count, lanes) = counts.groups(convoy.lanes).min_by_key(|group| group.0).unwrap_or_default();
            if lanes.count() < convoy.lanes.count() {
                frame.waiting.push(Convoy { lanes: convoy.lanes.without(&lanes), ..*convoy });
            }
            convoy.lanes = lanes;
            count
        });
        counts.set(count.wrapping_add(1), &convoy.lanes, &frame.lanes);
        for &piece in &block.restarts {
            let restarted = restarted_count(convoy.address, count);
            frame.counts.entry(piece).or_default().set(restarted, &convoy.lanes, &frame.lanes);
        }
        if !block.restarts.is_empty() {
            self.restarts += 1;
            let times = frame.counts.entry(Piece::Restarted(convoy.address)).or_default();
            times.set(self.restarts, &convoy.lanes, &frame.lanes);
        }
        convoy.steps += block.instructions.len();
        (frame.context, count)
    }

    /// A piece that is counted from now on has had the visits of the one that it was part of.
    pub fn inherit(&mut self, whole: Piece, part: Piece) {
        for frame in &mut self.frames[..self.depth] {
            if let Some(counts) = frame.counts.get(&whole).cloned() {
                frame.counts.entry(part).or_insert(counts);
            }
        }
    }

    /// A piece that is counted from now on starts, in each lane, from the last restart of a loop around it.
    pub fn inherit_restarts(&mut self, ends: &[u32], piece: Piece) {
        for frame in self.frames[..self.depth].iter_mut().filter(|frame| !frame.counts.contains_key(&piece)) {
            let mut restarts = Vec::new();
            for &end in ends {
                let Some(times) = frame.counts.get(&Piece::Restarted(end)) else { continue };
                for (time, lanes) in times.groups(frame.lanes).filter(|&(time, _)| time > 0) {
                    let counts = frame.counts[&Piece::Rest(end)].groups(lanes);
                    restarts.extend(counts.map(|(count, lanes)| (time, count, lanes)));
                }
            }
            restarts.sort_unstable_by_key(|&(time, ..)| time);
            for (_, count, lanes) in restarts {
                frame.counts.entry(piece).or_default().set(count, &lanes, &frame.lanes);
            }
        }
    }

    /// These lanes ran so many instructions.
    #[inline(always)]
    pub fn advance(&mut self, lanes: &Mask, length: usize, simd: Simd) {
        self.until_check = self.until_check.saturating_sub(length);
        if lanes.count() == self.everyone.count() {
            self.time += length;
            return;
        }
        let ahead = &mut self.clocks.ahead.0;
        simd.run(
            #[inline(always)]
            || {
                for (block, bits) in lanes.blocks() {
                    ahead[block] = filled(|lane| ahead[block][lane] + (length as u32 & spread(bits, lane)));
                }
            },
        );
    }

    /// The last instruction of the convoy's block took these of its lanes to `target`.
    #[inline(always)]
    pub fn arrive(&mut self, from: &Convoy, lanes: Mask, last: &Instruction, target: u32, blocks: &Blocks) {
        if target == self.stop {
            let finished = self.within_limit(lanes);
            self.everyone = self.everyone.without(&finished);
            return;
        }
        let mut convoy = Convoy { address: target, lanes, distance: blocks.distance(target), ..*from };
        let frames = std::iter::successors(Some(from.frame), |&frame| self.frames[frame].caller);
        let resumes = frames.map(|frame| &self.frames[frame]).filter_map(|f| f.caller.map(|_| f.resume));
        match transfer(last, target, resumes) {
            Transfer::Call => return self.call(convoy, last),
            Transfer::Leave(frames) => {
                for _ in 0..frames {
                    convoy.frame = self.frames[convoy.frame].caller.unwrap_or(0);
                }
            }
        }
        self.wait(convoy);
    }

    fn call(&mut self, convoy: Convoy, call: &Instruction) {
        let mut rest = convoy.lanes;
        while !rest.is_empty() {
            let caller = &mut self.frames[convoy.frame];
            let counts = caller.counts.entry(Piece::Call(call.address, convoy.address)).or_default();
            let (count, lanes) = counts.groups(rest).next().unwrap_or_default();
            counts.set(count.wrapping_add(1), &lanes, &caller.lanes);
            rest = rest.without(&lanes);
            let context = callee_context(caller.context, call.address, convoy.address, count);
            if self.depth == self.frames.len() {
                self.frames.push(Frame::default());
            }
            let callee = &mut self.frames[self.depth];
            (callee.caller, callee.context) = (Some(convoy.frame), context);
            (callee.resume, callee.lanes) = (call.following(), lanes);
            callee.counts.clear();
            callee.waiting.push(Convoy { frame: self.depth, lanes, ..convoy });
            self.depth += 1;
        }
    }

    #[inline(always)]
    fn wait(&mut self, convoy: Convoy) {
        let waiting = &mut self.frames[convoy.frame].waiting;
        match waiting.iter_mut().find(|other| other.address == convoy.address) {
            Some(other) => {
                (other.lanes, other.distance) = (other.lanes | convoy.lanes, convoy.distance);
                other.steps = other.steps.min(convoy.steps);
            }
            None => waiting.push(convoy),
        }
    }

    /// Leaves lanes to Unicorn, which are so many instructions into their block.
    pub fn give_up(&mut self, lanes: &Mask, done: usize) {
        self.everyone = self.everyone.without(lanes);
        self.left.extend(lanes.lanes().map(|lane| (self.clocks.of(lane, self.time + done), lane)));
    }

    /// Gives up those of the lanes that have run too long, so that Unicorn reports them.
    fn within_limit(&mut self, lanes: Mask) -> Mask {
        let (ahead, room) = (&self.clocks.ahead, self.limit as i64 - self.time as i64);
        let beyond = lanes.filter(|block, lane| i64::from(ahead.0[block][lane]) > room);
        self.give_up(&beyond, 0);
        lanes.without(&beyond)
    }
}
