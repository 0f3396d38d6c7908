//! Sums the samples of two groups of traces. A statistic is a probe, or at higher orders a combination of them.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::by_probe::ByProbe;
use super::combinations::{Combinations, Member, Plan};
use super::numbering::Numbering;
use super::numbers::Numbers;
use super::probes::{Point, Probes, outcomes, probe_key};
use super::sums::{Comparison, Gauge, Moments};
use crate::lanes::{Mask, Samples, Simd, Sink, Step};

/// Below this many samples in a group, nothing is computed from them.
pub(super) const FEWEST_SAMPLES: u32 = 16;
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
    /// Those from before the last reset, for their memory.
    spent: Option<Combinations>,
    /// Of the probes that were met. One may take part in no combination.
    members: ByProbe<Option<Option<Member>>>,
    excluded: FxHashSet<u64>,
    /// The statistics that take no more samples.
    pub(super) retired: Numbers,
    /// Of the retired statistics: the largest standard error that all traces would have left, and the samples
    /// that the others would have brought.
    forgone: (f64, f64),
    /// The only steps at which statistics end that are still summed.
    pub(super) focus: Option<FxHashSet<u64>>,
    /// How many visits to those the lanes of this batch may still make.
    visits_left: usize,
    is_summed: bool,
    /// If traces are to end as soon as a probe is seen to vary: how many a batch has.
    pub until_variation: Option<u32>,
    pub(super) numbering: Numbering,
    key: u64,
    address: u32,
    decision_event: usize,
}

impl Tally {
    pub fn reset(&mut self) {
        if !self.probes.reset() {
            self.numbering = Numbering::default();
        }
        self.until_variation = None;
        (self.spent, self.instructions) = (self.combinations.take().or(self.spent.take()), [0; 2]);
        (self.retired, self.forgone, self.focus, self.numbering.selection) = Default::default();
    }

    pub fn clear(&mut self, group: usize) {
        self.instructions[group] = 0;
        match &mut self.combinations {
            Some(combinations) => combinations.ledger.clear(group),
            None => self.probes.clear(group),
        }
    }

    /// Turns to a higher order. What was summed so far is the pilot run, which gives the centres.
    pub fn combine(&mut self, plan: Plan, excluded: FxHashSet<u64>) {
        self.members.clear();
        self.excluded = excluded;
        self.instructions = [0; 2];
        (self.retired, self.forgone, self.focus) = Default::default();
        self.combinations = Some(Combinations::new(plan, self.spent.take()));
    }

    /// From now on, sums only statistics that end at these steps, and ends each trace after the last of them.
    pub fn focus(&mut self, steps: FxHashSet<u64>) {
        (self.focus, self.numbering.selection) = (Some(steps), None);
    }

    /// Stops sampling the statistics that have `enough` samples and a |t| below `bound`. `share` is how much of
    /// the traces they have had.
    pub fn retire_below(&mut self, bound: f64, enough: u32, share: f64) {
        self.retire(
            enough,
            share,
            #[inline(always)]
            |gauge, _, moments| gauge.is_below(moments, bound),
        );
    }

    /// Stops sampling the probes of these keys, whatever they show.
    pub fn retire_probes(&mut self, keys: &Arc<FxHashSet<u64>>, enough: u32, share: f64) {
        if keys.is_empty() {
            return;
        }
        let mut chosen = Numbers::default();
        self.probes.look_up(keys, |number, is_among| chosen.put(number, is_among));
        self.retire(enough, share, |_, number, _| chosen.has(number));
    }

    fn retire(&mut self, enough: u32, share: f64, goes: impl Fn(&mut Gauge, u32, [Moments; 2]) -> bool) {
        let (mut retired, mut gauge) = (std::mem::take(&mut self.retired), Gauge::default());
        let (mut largest, mut samples) = (0.0, 0);
        self.each(
            #[inline(always)]
            |number, moments, is_decision| {
                // The outcomes of a decision share a count, and cost next to nothing.
                if is_decision || retired.has(number) || fewest(moments) < enough.max(FEWEST_SAMPLES) {
                    return;
                }
                // A branch on this would be guessed wrong every other time.
                let goes = goes(&mut gauge, number, moments);
                retired.put(number, goes);
                let variance = gauge.read(moments).1 * f64::from(u8::from(goes));
                largest = if variance > largest { variance } else { largest };
                samples += u64::from(pooled(moments).count) * u64::from(goes);
            },
        );
        (self.retired, self.numbering.selection) = (retired, None);
        self.forgone.0 = self.forgone.0.max((largest * share).sqrt());
        self.forgone.1 += (samples as f64 * (1.0 / share - 1.0)).round();
    }

    pub fn revive(&mut self, numbers: &[u32]) {
        self.numbering.selection = None;
        numbers.iter().for_each(|&number| self.retired.put(number, false));
    }

    /// A probe that is the same in a whole batch is not kept, which spares a long trace its table of steps.
    fn look_for_variation(
        &mut self,
        (event, source): (usize, u32),
        samples: &mut Samples,
        mask: &Mask,
        batch: u32,
    ) {
        let (count, totals) = (mask.count(), samples.totals(mask));
        if count == batch && u64::from(count) * u64::from(totals.1) == u64::from(totals.0).pow(2) {
            return;
        }
        self.probes.enter_at(self.key, self.address, || self.decision_event);
        let probe = self.probes.find(event, source);
        let sums = self.probes.sums(probe, self.group);
        sums.add(count, totals);
        if Moments::from(*sums).varies() {
            self.visits_left = 0;
        }
    }

    #[cold]
    fn admit(&mut self, probe: u32, key: u64) -> Option<Member> {
        let Combinations { plan, ledger, .. } = self.combinations.as_mut()?;
        let pilot = pooled(self.probes.moments(probe));
        let is_constant = pilot.count >= PILOT_SAMPLES && !pilot.varies();
        let centre = if pilot.count == 0 { USUAL_CENTRE } else { (2.0 * pilot.mean()).round() as i32 };
        let member = Member { rank: ledger.rank(probe), centre, ends: key % plan.parts == plan.part };
        let member = (!is_constant && !self.excluded.contains(&key)).then_some(member);
        *self.members.at(probe) = Some(member);
        member
    }

    pub fn order(&self) -> usize {
        self.combinations.as_ref().map_or(1, |combinations| combinations.plan.order)
    }

    /// Those that have a sample.
    pub fn statistics(&self) -> usize {
        if let Some(combinations) = &self.combinations {
            return combinations.ledger.count() as usize;
        }
        let mut count = 0;
        self.probes.each(|_, moments, _| count += usize::from(pooled(moments).count > 0));
        count
    }

    /// Calls `visit` with each statistic's number and moments, and whether it is the outcome of a decision.
    #[inline(always)]
    pub(super) fn each(&self, mut visit: impl FnMut(u32, [Moments; 2], bool)) {
        match &self.combinations {
            Some(all) => {
                (0..all.ledger.count()).for_each(|number| visit(number, all.ledger.moments(number), false))
            }
            None => self.probes.each(visit),
        }
    }

    #[inline(always)]
    pub fn moments(&self, number: u32) -> [Moments; 2] {
        match &self.combinations {
            Some(combinations) => combinations.ledger.moments(number),
            None => self.probes.moments(number),
        }
    }

    #[inline(always)]
    pub fn comparison(&self, number: u32) -> Option<Comparison> {
        let moments = self.moments(number);
        (fewest(moments) >= FEWEST_SAMPLES).then(|| Comparison::of(moments))
    }

    /// In the order of time.
    #[inline(always)]
    pub fn points(&self, number: u32) -> impl Iterator<Item = Point> {
        let combined =
            self.combinations.iter().flat_map(move |combinations| combinations.ledger.probes(number));
        combined.chain(self.combinations.is_none().then_some(number)).map(|probe| self.probes.point(probe))
    }

    pub fn hits(&self, threshold: f64) -> Vec<u32> {
        let (mut numbers, mut gauge) = (Vec::new(), Gauge::default());
        self.each(
            #[inline(always)]
            |number, moments, _| {
                // z is never beyond t, and t is much cheaper.
                if fewest(moments) >= FEWEST_SAMPLES
                    && !gauge.is_below(moments, threshold)
                    && Comparison::of(moments).is_beyond(threshold)
                {
                    numbers.push(number);
                }
            },
        );
        numbers
    }

    /// Of the probes that are the same event of an instruction with the same source, so many with the largest |t|.
    pub fn strongest(&self, numbers: &[u32], count: usize) -> Vec<u32> {
        let mut by_code = FxHashMap::<_, Vec<_>>::default();
        for &number in numbers {
            let Point { step, address, event, source, .. } = self.probes.point(number);
            let strength = self.comparison(number).map_or(0, |found| found.t.abs().to_bits());
            // Ties are broken by identity, so that the order of discovery never shows.
            by_code.entry((address, event, source)).or_default().push((Reverse(strength), step, number));
        }
        let mut kept = Vec::new();
        for mut visits in by_code.into_values() {
            if visits.len() > count {
                visits.select_nth_unstable(count);
            }
            kept.extend(visits.iter().take(count).map(|&(.., number)| number));
        }
        kept.sort_unstable();
        kept
    }

    /// It lists addresses only if `enough` asks for more than a comparison needs.
    pub fn summary(&self, enough: u32) -> Summary {
        let mut summary = Summary { tested_samples: self.forgone.1 as u64, ..Summary::default() };
        let (mut gauge, mut largest, mut listed) = (Gauge::default(), 0.0f64, Numbers::default());
        self.each(
            #[inline(always)]
            |number, moments, _| {
                let all = pooled(moments);
                summary.compared += u64::from(fewest(moments) >= FEWEST_SAMPLES);
                if fewest(moments) >= enough.max(FEWEST_SAMPLES) {
                    summary.tested += 1;
                    summary.tested_samples += u64::from(all.count);
                    if !self.retired.has(number) {
                        largest = largest.max(gauge.read(moments).1);
                    }
                } else if all.count > 0 {
                    summary.untested += 1;
                    summary.untested_samples += u64::from(all.count);
                    // Looking up every probe's address would take longer than all the rest.
                    if enough > FEWEST_SAMPLES {
                        let probe =
                            self.combinations.as_ref().map_or(number, |all| all.ledger.last_probe(number));
                        if !listed.has(probe) {
                            listed.put(probe, true);
                            summary.untested_addresses.insert(self.probes.point(probe).address);
                        }
                    }
                }
                summary.varying += u64::from(all.varies());
            },
        );
        Summary { standard_error: self.forgone.0.max(largest.sqrt()), ..summary }
    }
}

/// The count of the smaller group.
#[inline(always)]
pub(super) fn fewest([a, b]: [Moments; 2]) -> u32 {
    a.count.min(b.count)
}

#[inline(always)]
fn pooled([a, b]: [Moments; 2]) -> Moments {
    a + b
}

impl Sink for Tally {
    const KEEPS_PREFIX: bool = true;

    fn begin(&mut self, rows: &[usize]) {
        self.visits_left = self.focus.as_ref().map_or(usize::MAX, |steps| steps.len() * rows.len());
        if let Some(combinations) = &mut self.combinations {
            combinations.begin();
        }
    }

    #[inline(always)]
    fn step(&mut self, step: Step, open: &Mask) -> bool {
        self.is_summed = step.fresh;
        self.instructions[self.group] += u64::from(open.count()) * u64::from(step.fresh);
        if let Some(steps) = &self.focus {
            self.is_summed &= steps.contains(&step.key);
            self.visits_left -= open.count() as usize * usize::from(self.is_summed);
        }
        // A combination needs its earlier points, even where nothing is summed that ends in them.
        if !self.is_summed && self.combinations.is_none() {
            return false;
        }
        (self.key, self.decision_event) = (step.key, step.instruction.events.len());
        self.address = step.instruction.address;
        if self.until_variation.is_none() || step.instruction.decides() {
            self.probes.enter(step);
        }
        true
    }

    #[inline(always)]
    fn leave(&mut self, step: Step, lanes: &Mask, simd: Simd) {
        if let Some(combinations) = &mut self.combinations {
            combinations.leave(step, lanes, simd);
        }
    }

    fn has_enough(&self) -> bool {
        self.visits_left == 0
    }

    #[inline(always)]
    fn sample(&mut self, event: usize, source: u32, samples: &mut Samples, mask: &Mask) {
        if let Some(batch) = self.until_variation {
            return self.look_for_variation((event, source), samples, mask, batch);
        }
        let probe = self.probes.find(event, source);
        if self.combinations.is_none() {
            if !self.retired.has(probe) {
                self.probes.sums(probe, self.group).add(mask.count(), samples.totals(mask));
            }
            return;
        }
        let member = match *self.members.at(probe) {
            Some(member) => member,
            None => self.admit(probe, probe_key(self.key, event as u32, source)),
        };
        if let (Some(member), Some(combinations)) = (member, &mut self.combinations) {
            combinations.add(member, samples, mask, self.is_summed.then_some(self.group), &self.retired);
        }
    }

    #[inline(always)]
    fn decision(&mut self, target: u32, taken: &Mask, open: &Mask) {
        if self.combinations.is_some() {
            return;
        }
        for (outcome, count) in outcomes(target, taken, open) {
            let probe = self.probes.find(self.decision_event, outcome);
            self.probes.sums(probe, self.group).count += count;
        }
    }
}
