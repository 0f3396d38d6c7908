//! Keeps track of lanes that each take their own path, and gathers those that stand at the same step.

use super::blocks::Blocks;
use crate::path::{Aligner, Visit};
use crate::program::Instruction;

/// With fewer lanes in an average step, Unicorn is faster.
const FEWEST_LANES: usize = 3;
const STEPS_BEFORE_JUDGING: usize = 4096;

/// Lanes that are about to run the same block, in the same context and for the same time.
pub struct Convoy {
    pub block: u32,
    pub visit: Visit,
    pub lanes: Vec<usize>,
    /// Those of the lane that has run least.
    fewest_steps: usize,
}

pub struct Traffic<'a> {
    pub blocks: &'a Blocks,
    stop: u32,
    limit: usize,
    aligners: Vec<Aligner>,
    /// The instructions that each lane has run.
    pub steps: Vec<usize>,
    waiting: Vec<Convoy>,
    /// The step at which a lane was given up, and the lane.
    pub left: Vec<(usize, usize)>,
    convoy_steps: usize,
    lane_steps: usize,
}

impl<'a> Traffic<'a> {
    pub fn new(blocks: &'a Blocks, lanes: usize, (start, stop): (u32, u32), limit: usize) -> Self {
        let mut traffic = Traffic {
            blocks,
            stop,
            limit,
            aligners: (0..lanes).map(|_| Aligner::new(blocks.count())).collect(),
            steps: vec![0; lanes],
            waiting: Vec::new(),
            left: Vec::new(),
            convoy_steps: 0,
            lane_steps: 0,
        };
        traffic.send(0..lanes, start & !1);
        traffic
    }

    pub fn waiting_lanes(&self) -> usize {
        self.waiting.iter().map(|convoy| convoy.lanes.len()).sum()
    }

    pub fn is_sparse(&self) -> bool {
        self.convoy_steps > STEPS_BEFORE_JUDGING && self.lane_steps < FEWEST_LANES * self.convoy_steps
    }

    /// Those who lag go first, so that lanes which run the same blocks in another order meet again after them.
    pub fn depart(&mut self) -> Option<Convoy> {
        if self.is_sparse() {
            let lanes = self.waiting.drain(..).flat_map(|convoy| convoy.lanes);
            self.left.extend(lanes.map(|lane| (self.steps[lane], lane)));
        }
        let next = (0..self.waiting.len()).min_by_key(|&index| self.waiting[index].fewest_steps)?;
        let convoy = self.waiting.swap_remove(next);
        let length = self.blocks.instructions(convoy.block).len();
        self.convoy_steps += length;
        self.lane_steps += length * convoy.lanes.len();
        Some(convoy)
    }

    /// These lanes ran a block of so many instructions, and its last one took them to `target`.
    pub fn arrive(&mut self, lanes: &[usize], length: usize, last: &Instruction, target: u32) {
        for &lane in lanes {
            self.steps[lane] += length;
            self.aligners[lane].branch(last, target);
        }
        self.send(lanes.iter().copied(), target);
    }

    fn send(&mut self, lanes: impl Iterator<Item = usize>, address: u32) {
        if address == self.stop {
            return;
        }
        let found = self.blocks.find(address);
        let mut joined = 0;
        for lane in lanes {
            let steps = self.steps[lane];
            let Some(block) = found.filter(|_| steps < self.limit) else {
                self.left.push((steps, lane));
                continue;
            };
            let visit = self.aligners[lane].visit(block);
            let fits = |convoy: &Convoy| (convoy.block, convoy.visit) == (block, visit);
            if !self.waiting.get(joined).is_some_and(fits) {
                joined = self.waiting.iter().position(fits).unwrap_or_else(|| {
                    self.waiting.push(Convoy {
                        block,
                        visit,
                        lanes: Vec::with_capacity(64),
                        fewest_steps: steps,
                    });
                    self.waiting.len() - 1
                });
            }
            let convoy = &mut self.waiting[joined];
            convoy.lanes.push(lane);
            convoy.fewest_steps = convoy.fewest_steps.min(steps);
        }
    }
}
