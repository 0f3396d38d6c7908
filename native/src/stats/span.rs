//! Knows which instructions are among the last few of each lane, though lanes wait for each other.

use std::collections::VecDeque;
use std::ops::Range;

use crate::lanes::{LaneSet, Mask, Step};

/// No trace that is tested at a higher order comes near it, so nothing ever leaves such a span.
const ENDLESS: usize = 1 << 30;

struct Held {
    /// Those whose next instruction still has this one within the span.
    lanes: LaneSet,
    samples: usize,
}

/// Some lanes let go of an instruction.
pub struct Leaving {
    pub lanes: LaneSet,
    /// Among the samples of all instructions that are held.
    pub samples: Range<usize>,
    /// Whether they were the last. Then its samples count no longer.
    pub is_last: bool,
}

pub struct Span {
    length: usize,
    /// The instructions that any lane ran.
    steps: usize,
    /// The oldest first.
    held: VecDeque<Held>,
    /// The lanes that have run a whole span, and so let go of one instruction for each that they run.
    full: Mask,
}

impl Span {
    pub fn new(length: usize) -> Self {
        Span { length, steps: 0, held: VecDeque::new(), full: Mask::EMPTY }
    }

    /// Whether a step of these lanes may go untold, if nothing depends on the instructions so far.
    #[inline(always)]
    pub fn is_steady(&self, lanes: &Mask) -> bool {
        LaneSet::of(lanes).without(LaneSet::of(&self.full)).is_empty()
    }

    /// These lanes have run a step, which gave so many samples.
    #[inline(always)]
    pub fn advance(&mut self, step: Step, lanes: &Mask, samples: usize, mut forget: impl FnMut(Leaving)) {
        if self.length >= ENDLESS {
            return;
        }
        self.held.push_back(Held { lanes: LaneSet::of(lanes), samples });
        self.steps += 1;
        if self.steps >= self.length && !self.is_steady(lanes) {
            let ahead = &step.clocks.ahead.0;
            self.full =
                self.full | lanes.filter(|b, lane| step.index + ahead[b][lane] as usize + 1 >= self.length);
        }
        let (mut rest, mut index, mut first) = (LaneSet::of(lanes).within(LaneSet::of(&self.full)), 0, 0);
        while !rest.is_empty() {
            let held = &mut self.held[index];
            let (leaving, samples) = (held.lanes.within(rest), first..first + held.samples);
            if !leaving.is_empty() {
                (rest, held.lanes) = (rest.without(leaving), held.lanes.without(leaving));
                let is_last = held.lanes.is_empty();
                forget(Leaving { lanes: leaving, samples: samples.clone(), is_last });
                if is_last {
                    self.held.remove(index);
                    continue;
                }
            }
            (index, first) = (index + 1, samples.end);
        }
    }
}
