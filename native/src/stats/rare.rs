//! Adds up the visits of some code that only a part of the traces make, as to a loop's way back after a rejection.
//!
//! A trace may give several of those samples, so what this shows is only a reason for another test.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::by_probe::ByProbe;
use super::probes::Point;
use super::sums::{Comparison, Gauge, Moments};
use super::tally::{FEWEST_SAMPLES, Tally, fewest};
use crate::lanes::LANES;

/// The |z| from which one visit is all but sure to be confirmed, so that the others can add nothing.
const PLAIN: f64 = 10.0;
/// The |z| at which an untested visit stands out, how often chance takes it there, and the samples that it needs.
const STRIKING: f64 = 3.0;
const CHANCE_TO_STRIKE: f64 = 0.0027;
const FEWEST_TO_STRIKE: u32 = 3;

/// Wider than `Moments`, since each trace may bring thousands of samples.
#[derive(Clone, Copy, Default)]
struct OverVisits {
    count: u64,
    /// Of one visit, and so at least how many traces came here.
    most: u32,
    sum: i128,
    squares: u128,
}

impl OverVisits {
    fn add(&mut self, moments: Moments) {
        self.count += u64::from(moments.count);
        self.most = self.most.max(moments.count);
        self.sum += i128::from(moments.sum);
        self.squares += moments.squares;
    }

    /// The mean, and the variance that it has if all the samples of a trace are the same.
    fn estimate(self, traces: u32) -> (f64, f64) {
        let count = self.count as f64;
        let mean = self.sum as f64 / count;
        let variance = (self.squares as f64 / count - mean * mean).max(0.0);
        (mean, variance * (1.0 / count + 1.0 / f64::from(traces)))
    }
}

fn differ(groups: [OverVisits; 2], traces: u32, bound: f64) -> bool {
    let [first, second] = groups.map(|group| group.estimate(traces));
    groups.iter().all(|group| group.count >= FEWEST_SAMPLES.into())
        && (first.0 - second.0).abs() > bound * (first.1 + second.1).sqrt()
}

/// Numbers what the visits of a probe have in common: its address, event and source.
#[derive(Default)]
struct Codes {
    all: IndexSet<(u32, u32, u32), FxBuildHasher>,
    of_probes: ByProbe<Option<u32>>,
}

impl Codes {
    /// One for each point of a statistic.
    fn of(&mut self, tally: &Tally, number: u32) -> [Option<u32>; 3] {
        let mut code = |probe: u32| {
            let Point { address, event, source, .. } = tally.probes.point(probe);
            self.all.insert_full((address, event, source)).0 as u32
        };
        let Some(combinations) = &tally.combinations else { return [Some(code(number)), None, None] };
        let mut probes = combinations.ledger.probes(number);
        [(); 3]
            .map(|_| probes.next().map(|probe| *self.of_probes.at(probe).get_or_insert_with(|| code(probe))))
    }
}

/// The visits of one code that only some traces make.
#[derive(Default)]
struct Visits {
    all: [OverVisits; 2],
    /// Those with too few samples for a test of their own.
    untested: [OverVisits; 2],
    /// How many of those have samples for a rough one, and how many stand out in it.
    compared: u32,
    striking: u32,
    /// The |z| of the one that stands out most, its step and its number.
    strongest: (f64, u64, u32),
    /// At the first order, the step and the number of a probe.
    example: (u64, u32),
}

impl Visits {
    /// Returns the |z| of a visit that stands out.
    #[inline(always)]
    fn add(&mut self, moments: [Moments; 2], enough: u32, gauge: &mut Gauge) -> Option<f64> {
        let add_to = |groups: &mut [OverVisits; 2]| (0..2).for_each(|side| groups[side].add(moments[side]));
        add_to(&mut self.all);
        if fewest(moments) < enough {
            add_to(&mut self.untested);
        }
        (FEWEST_TO_STRIKE..enough).contains(&fewest(moments)).then_some(())?;
        self.compared += 1;
        (!gauge.is_below(moments, STRIKING)).then_some(())?;
        let z = Some(Comparison::of(moments).z().abs()).filter(|&z| z > STRIKING)?;
        self.striking += 1;
        Some(z)
    }

    /// In a sum the visits may cancel or be outnumbered, so it also counts if more stand out than chance makes.
    fn seem_to_leak_untested(&self, traces: u32, bound: f64) -> bool {
        let expected = CHANCE_TO_STRIKE * f64::from(self.compared);
        f64::from(self.striking) >= expected + 4.0 * expected.sqrt() + 3.0
            || differ(self.untested, traces, bound)
    }

    /// A visit that only more samples can judge: any, if all together have too few, or one that stands far out.
    fn starved(&self) -> Option<u32> {
        if self.all.iter().all(|group| group.count < FEWEST_SAMPLES.into()) {
            return Some(self.example.1);
        }
        // The tail of a normal deviate is below exp(-z * z / 2).
        let (z, _, number) = self.strongest;
        ((-z * z / 2.0).exp() * f64::from(self.compared.max(1)) < CHANCE_TO_STRIKE).then_some(number)
    }
}

#[derive(Default)]
pub struct RareVisits {
    /// The addresses of all points of what seems to leak.
    pub suspects: BTreeSet<u32>,
    /// These are of the first order alone, and hold a probe of each such code. Its every visit goes untested.
    pub scarce: Vec<u32>,
    /// As `Visits::starved`.
    pub starved: Vec<u32>,
    /// Its untested visits seem to leak.
    pub hinting: Vec<u32>,
}

impl Tally {
    /// `traces` are those of the first group.
    pub fn rare_visits(&self, traces: u32, bound: f64, enough: u32) -> RareVisits {
        let (mut codes, mut gauge) = (Codes::default(), Gauge::default());
        let (mut sums, is_first_order) = (FxHashMap::<_, Visits>::default(), self.combinations.is_none());
        self.each(
            #[inline(always)]
            |number, moments, _| {
                // Statistics are given up after whole batches.
                let count = moments[0].count;
                let is_in_all = count >= traces || count % LANES as u32 == 0 && self.retired.has(number);
                if !is_in_all && count | moments[1].count != 0 {
                    let step = if is_first_order { self.probes.point(number).step } else { 0 };
                    let fresh = || Visits { example: (step, number), ..Default::default() };
                    let visits = sums.entry(codes.of(self, number)).or_insert_with(fresh);
                    // The order of discovery must not show.
                    visits.example = visits.example.min((step, number));
                    if let Some(z) = visits.add(moments, enough, &mut gauge)
                        && (z, step, number) > visits.strongest
                    {
                        visits.strongest = (z, step, number);
                    }
                }
            },
        );
        let mut found = RareVisits::default();
        for visits @ &Visits { all, example: (_, example), .. } in sums.values().filter(|_| is_first_order) {
            found.scarce.extend(all.iter().any(|group| group.most < enough).then_some(example));
            found.starved.extend(visits.starved());
            found.hinting.extend(visits.seem_to_leak_untested(traces, bound).then_some(example));
        }
        sums.retain(|_, visits| {
            differ(visits.all, traces, bound) || is_first_order && visits.seem_to_leak_untested(traces, bound)
        });
        if !sums.is_empty() {
            self.each(|number, moments, _| {
                let is_plain = fewest(moments) >= FEWEST_SAMPLES
                    && !gauge.is_below(moments, PLAIN)
                    && Comparison::of(moments).is_beyond(PLAIN);
                if is_plain {
                    sums.remove(&codes.of(self, number));
                }
            });
        }
        found.suspects =
            sums.into_keys().flatten().flatten().map(|code| codes.all[code as usize].0).collect();
        found
    }
}
