//! Sums the samples of two groups of traces. A statistic is a probe, or at higher orders a combination of them.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::combinations::{Combinations, Member, Plan};
use super::probes::{DECISIONS, Point, Probes, probe_key};
use super::sums::{Comparison, Moments};
use crate::lanes::{Mask, NOBODY, Sink, Step};

/// Below this many samples in a group, nothing is computed from them.
const FEWEST_SAMPLES: u32 = 16;
/// A pilot run must have seen a probe this often before its being constant means anything.
const PILOT_SAMPLES: u32 = 128;
/// For probes that the pilot run did not meet: twice the mean weight of a word.
const USUAL_CENTRE: i32 = 32;

#[derive(Default)]
pub struct Summary {
    /// Statistics that have enough samples to show a leak.
    pub compared: u64,
    /// Statistics that have enough samples for a pass, and those that ran but have not.
    pub tested: u64,
    pub untested: u64,
    pub tested_samples: u64,
    pub untested_samples: u64,
    pub untested_addresses: BTreeSet<u32>,
    /// Statistics that are not the same in every trace.
    pub varying: u64,
    /// The largest standard error of a tested difference.
    pub standard_error: f64,
}

#[derive(Default)]
pub struct Tally {
    pub group: usize,
    /// Instructions inside the window, over all traces of each group.
    pub instructions: [u64; 2],
    pub(super) probes: Probes,
    pub(super) combinations: Option<Combinations>,
    /// None for a probe that takes part in no combination.
    members: FxHashMap<u32, Option<Member>>,
    excluded: FxHashSet<u64>,
    step: usize,
    key: u64,
    fresh: bool,
    decision_event: usize,
}

impl Tally {
    pub fn reset(&mut self) {
        self.probes.reset();
        (self.combinations, self.instructions) = (None, [0; 2]);
    }

    pub fn clear(&mut self, group: usize) {
        self.instructions[group] = 0;
        match &mut self.combinations {
            Some(combinations) => combinations.clear(group),
            None => self.probes.clear(group),
        }
    }

    /// Turns to a higher order. What was summed so far is the pilot run, which gives the centres.
    pub fn combine(&mut self, plan: Plan, excluded: FxHashSet<u64>) {
        self.members.clear();
        self.excluded = excluded;
        self.instructions = [0; 2];
        self.combinations = Some(Combinations::new(plan));
    }

    pub fn focus(&mut self, numbers: &[u32]) {
        if let Some(combinations) = &mut self.combinations {
            combinations.focus(numbers);
        }
    }

    #[cold]
    fn admit(&mut self, probe: u32, key: u64, (part, parts): (u64, u64)) -> Option<Member> {
        let pilot = pooled(self.probes.moments(probe));
        let is_constant = pilot.count >= PILOT_SAMPLES && !pilot.varies();
        let centre = if pilot.count == 0 { USUAL_CENTRE } else { (2.0 * pilot.mean()).round() as i32 };
        let member = Member { centre, ends: key % parts == part };
        let member = (!is_constant && !self.excluded.contains(&key)).then_some(member);
        self.members.insert(probe, member);
        member
    }

    pub fn order(&self) -> usize {
        self.combinations.as_ref().map_or(1, |combinations| combinations.plan.order)
    }

    pub fn numbers(&self) -> Box<dyn Iterator<Item = u32> + '_> {
        match &self.combinations {
            Some(combinations) => Box::new(0..combinations.count()),
            None => Box::new(self.probes.numbers()),
        }
    }

    pub fn moments(&self, number: u32) -> [Moments; 2] {
        self.combinations.as_ref().map_or_else(|| self.probes.moments(number), |all| all.moments(number))
    }

    pub fn comparison(&self, number: u32) -> Option<Comparison> {
        let moments = self.moments(number);
        (moments[0].count.min(moments[1].count) >= FEWEST_SAMPLES).then(|| Comparison::of(moments))
    }

    /// In the order of time.
    pub fn points(&self, number: u32) -> Vec<Point> {
        match &self.combinations {
            Some(combinations) => combinations.probes(number).map(|probe| self.probes.point(probe)).collect(),
            None => vec![self.probes.point(number)],
        }
    }

    pub fn hits(&self, threshold: f64) -> Vec<u32> {
        // z is never beyond t, and t is much cheaper.
        let is_hit =
            |comparison: Comparison| comparison.t.abs() > threshold && comparison.z().abs() > threshold;
        self.numbers().filter(|&number| self.comparison(number).is_some_and(is_hit)).collect()
    }

    pub fn summary(&self, enough: u32) -> Summary {
        let mut summary = Summary::default();
        for number in self.numbers() {
            let moments = self.moments(number);
            let (all, fewest) = (pooled(moments), moments[0].count.min(moments[1].count));
            summary.compared += u64::from(fewest >= FEWEST_SAMPLES);
            if fewest >= enough.max(FEWEST_SAMPLES) {
                summary.tested += 1;
                summary.tested_samples += u64::from(all.count);
                summary.standard_error = summary.standard_error.max(Comparison::of(moments).standard_error);
            } else if all.count > 0 {
                summary.untested += 1;
                summary.untested_samples += u64::from(all.count);
                summary.untested_addresses.extend(self.points(number).last().map(|point| point.address));
            }
            summary.varying += u64::from(all.varies());
        }
        summary
    }
}

fn pooled([a, b]: [Moments; 2]) -> Moments {
    a + b
}

impl Sink for Tally {
    const KEEPS_PREFIX: bool = true;

    fn takes_any_order(&self) -> bool {
        self.combinations.is_none()
    }

    fn begin(&mut self, _: &[usize]) {
        if let Some(combinations) = &mut self.combinations {
            combinations.begin();
        }
    }

    #[inline(always)]
    fn step<const N: usize>(&mut self, step: Step, open: &Mask<N>) -> bool {
        // A combination needs its earlier points again, even though they were delivered before.
        if !step.fresh && self.combinations.is_none() {
            return false;
        }
        (self.step, self.key, self.fresh) = (step.index, step.key, step.fresh);
        self.decision_event = step.instruction.events.len();
        self.instructions[self.group] += u64::from(open.count) * u64::from(step.fresh);
        self.probes.enter(step);
        true
    }

    #[inline(always)]
    fn sample<const N: usize>(
        &mut self,
        event: usize,
        source: u32,
        samples: impl Fn(usize) -> u32,
        mask: &Mask<N>,
    ) {
        let (probe, sums) = self.probes.find(event, source);
        let Some(Combinations { plan: Plan { part, parts, .. }, .. }) = self.combinations else {
            return sums[self.group].add(samples, mask);
        };
        let member = match self.members.get(&probe) {
            Some(&member) => member,
            None => self.admit(probe, probe_key(self.key, event as u32, source), (part, parts)),
        };
        if let (Some(member), Some(combinations)) = (member, &mut self.combinations) {
            combinations.add((self.step, probe, member), samples, mask, self.fresh.then_some(self.group));
        }
    }

    #[inline(always)]
    fn decision<const N: usize>(&mut self, target: u32, taken: &Mask<N>, open: &Mask<N>) {
        if self.combinations.is_some() {
            return;
        }
        for (outcome, count) in
            [(DECISIONS, open.count), (target, taken.count), (NOBODY, open.count - taken.count)]
        {
            if count > 0 {
                self.probes.find(self.decision_event, outcome).1[self.group].count += count;
            }
        }
    }
}
