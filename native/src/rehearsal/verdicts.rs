//! Tests whether a sample depends on the secrets, once for each pair of values.
//!
//! The traces lie in equal groups, each with fixed secrets. Neighbouring groups share their public inputs.

use rustc_hash::{FxHashMap, FxHashSet};

use super::values::{CHUNK, RANDOM, SECRET, Value, compute, mix, vectorised};
use crate::error::Error;
use crate::ops::PureOp;
use crate::program::Measure;

/// Chi-squared with 15 degrees of freedom passes this about once in 10^9.
const THRESHOLD: f64 = 74.0;
/// Added to the variance of a sum, so that a few rare events in one group prove nothing.
const LEAST_VARIANCE: f64 = 0.5;

pub struct Sample<'a> {
    pub measure: &'a Measure,
    pub new: &'a [Value],
    pub old: &'a [Value],
    /// It shows one value, and no change from another.
    pub is_value: bool,
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Clean,
    Leaks,
    /// It leaks because one of its values does, so nothing between the two would help.
    Follows,
}

pub struct Verdicts {
    lanes: usize,
    group_size: usize,
    /// How many groups share their public inputs.
    compared: usize,
    /// Above the first order, a transition must tell no more than one value does.
    higher_order: bool,
    known: FxHashMap<u64, Verdict>,
    /// For each value that was tested alone, whether it depends on the secrets.
    bare: FxHashMap<u64, bool>,
    computed: FxHashSet<u64>,
}

impl Sample<'_> {
    #[inline]
    fn key(&self) -> u64 {
        let kind = match self.measure {
            Measure::Silent | Measure::Weight => 0,
            Measure::Pairs => 2,
            Measure::Plugin(_) => 4,
            Measure::Neighbours(distances) => distances.iter().fold(6, |key, &d| mix(key, d.into())),
        };
        let pairs = self.new.iter().zip(self.old).map(|(new, old)| (new.id(), old.id()));
        pairs.fold(kind ^ u64::from(self.is_value), |key, (new, old)| mix(mix(key, new), old))
    }

    #[inline]
    fn values(&self) -> impl Iterator<Item = &Value> {
        self.new.iter().chain(self.old)
    }
}

impl Verdicts {
    pub fn new(lanes: usize, (publics, secrets): (usize, usize), higher_order: bool) -> Option<Self> {
        let group_size = lanes.checked_div(publics * secrets)?;
        (group_size > 0 && group_size.is_multiple_of(CHUNK)).then(|| Verdicts {
            lanes,
            group_size,
            compared: secrets,
            higher_order,
            known: FxHashMap::default(),
            bare: FxHashMap::default(),
            computed: FxHashSet::default(),
        })
    }

    /// Takes note of values that the program computes anyway.
    pub fn note<'a>(&mut self, values: impl Iterator<Item = &'a Value>) {
        if self.higher_order {
            self.computed.extend(values.map(Value::id));
        }
    }

    /// A change from or to a public value is never blamed, since such a change is the remedy.
    /// Two values that are equal in these traces may be, since they can differ in others.
    pub fn overrule(&mut self, sample: &Sample, leaks: bool) {
        let joins = |(new, old): (&Value, &Value)| new.taint() != 0 && old.taint() != 0;
        if !leaks || sample.is_value || sample.new.iter().zip(sample.old).any(joins) {
            self.known.insert(sample.key(), if leaks { Verdict::Leaks } else { Verdict::Clean });
        }
    }

    #[inline]
    pub fn of(&mut self, sample: &Sample) -> Result<Verdict, Error> {
        let taint = sample.values().fold(0, |taint, value| taint | value.taint());
        if taint == 0 || (taint & SECRET == 0 && !self.higher_order) {
            return Ok(Verdict::Clean);
        }
        let key = sample.key();
        if let Some(&verdict) = self.known.get(&key) {
            return Ok(verdict);
        }
        let verdict = self.decide(sample)?;
        self.known.insert(key, verdict);
        Ok(verdict)
    }

    #[inline(never)]
    fn decide(&mut self, sample: &Sample) -> Result<Verdict, Error> {
        if !sample.is_value && sample.values().any(|value| self.bare.get(&value.id()) == Some(&true)) {
            return Ok(Verdict::Follows);
        }
        if !matches!(sample.measure, Measure::Weight) {
            return Ok(if self.measure_differs(sample)? { Verdict::Leaks } else { Verdict::Clean });
        }
        let mut verdict = Verdict::Clean;
        for (new, old) in sample.new.iter().zip(sample.old) {
            if (self.higher_order && self.joins_shares(new, old)) || self.distance_differs(new, old) {
                verdict = Verdict::Leaks;
                self.bare.extend(sample.is_value.then(|| (new.id(), true)));
            }
        }
        // A value may be bare though its own sample comes later, or in a visit that nothing has tested.
        let may_follow = matches!(verdict, Verdict::Leaks) && !sample.is_value && !self.bare.is_empty();
        Ok(if may_follow && sample.values().any(|value| self.is_bare(value)) {
            Verdict::Follows
        } else {
            verdict
        })
    }

    fn is_bare(&mut self, value: &Value) -> bool {
        if !self.bare.contains_key(&value.id()) {
            self.bare.insert(value.id(), self.distance_differs(value, &Value::ZERO));
        }
        self.bare[&value.id()]
    }

    /// Whether the distance of two values may tell more than one probe of a value would.
    fn joins_shares(&self, new: &Value, old: &Value) -> bool {
        let both = (new.taint() | old.taint()) & !SECRET;
        if new.taint() == 0 || old.taint() == 0 || (both != RANDOM && both.is_power_of_two()) {
            return false;
        }
        let distance = compute(PureOp::Xor, [new, old, &Value::ZERO], self.lanes);
        distance.taint() != 0 && !self.computed.contains(&distance.id())
    }

    /// Tests each bit as well as the weight, since a leak in one bit drowns in the noise of the others.
    fn distance_differs(&self, new: &Value, old: &Value) -> bool {
        if new.id() == old.id() || (new.taint() | old.taint()) & SECRET == 0 {
            return false;
        }
        let groups = self.lanes / self.group_size;
        let (mut ones, mut weights) = (vec![[0; 32]; groups], vec![(0.0, 0.0); groups]);
        let [mut x, mut y, mut changed] = [[0; CHUNK]; 3];
        vectorised(
            #[inline(always)]
            || {
                for start in (0..self.lanes).step_by(CHUNK) {
                    let (new, old) = (new.chunk(start, &mut x), old.chunk(start, &mut y));
                    changed
                        .iter_mut()
                        .zip(new.iter().zip(old))
                        .for_each(|(bits, (new, old))| *bits = new ^ old);
                    count_bits(&changed, &mut ones[start / self.group_size]);
                    let (mut sum, mut squares) = (0, 0);
                    for bits in changed {
                        sum += bits.count_ones();
                        squares += bits.count_ones().pow(2);
                    }
                    let group = &mut weights[start / self.group_size];
                    *group = (group.0 + f64::from(sum), group.1 + f64::from(squares));
                }
            },
        );
        let of_bit =
            |bit: usize| ones.iter().map(|ones| (ones[bit].into(), ones[bit].into())).collect::<Vec<_>>();
        self.means_differ(&weights) || (0..32).any(|bit| self.means_differ(&of_bit(bit)))
    }

    fn measure_differs(&self, sample: &Sample) -> Result<bool, Error> {
        let rows = |values: &[Value]| -> Vec<Vec<u32>> {
            values.iter().map(|value| (0..self.lanes).map(|lane| value.lane(lane)).collect()).collect()
        };
        let (new, old) = (rows(sample.new), rows(sample.old));
        let changes = |lane: usize| new.iter().zip(&old).map(move |(new, old)| new[lane] ^ old[lane]);
        let of_lane = |lane| match sample.measure {
            Measure::Neighbours(distances) => changes(lane)
                .flat_map(|bits| distances.iter().map(move |far| ((bits ^ bits >> far) << far).count_ones()))
                .sum(),
            _ => changes(lane).map(u32::count_ones).sum::<u32>().abs_diff(16 * new.len() as u32).pow(2),
        };
        let samples = match sample.measure {
            Measure::Plugin(plugin) => plugin(&new, &old)?,
            _ => (0..self.lanes).map(of_lane).collect(),
        };
        let sums = |group: &[u32]| {
            group.iter().map(|&sample| f64::from(sample)).fold((0.0, 0.0), |(a, b), x| (a + x, b + x * x))
        };
        Ok(self.means_differ(&samples.chunks(self.group_size).map(sums).collect::<Vec<_>>()))
    }

    /// An analysis of variance, from each group's sum and sum of squares.
    fn means_differ(&self, groups: &[(f64, f64)]) -> bool {
        let chi_squared = groups.chunks(self.compared).map(|groups| {
            let count = groups.len() as f64;
            let mean = groups.iter().map(|group| group.0).sum::<f64>() / count;
            let squares = groups.iter().map(|group| group.1).sum::<f64>() / count;
            let variance = squares - mean * mean / self.group_size as f64 + LEAST_VARIANCE;
            groups.iter().map(|group| (group.0 - mean).powi(2)).sum::<f64>() / variance
        });
        chi_squared.sum::<f64>() > THRESHOLD
    }
}

/// Adds how often each bit is set. A byte counts for each bit, so half a chunk cannot overflow it.
#[inline(always)]
fn count_bits(words: &[u32; CHUNK], ones: &mut [u32; 32]) {
    for half in words.chunks_exact(CHUNK / 2) {
        for low in 0..8 {
            let counts: u32 = half.iter().map(|word| word >> low & 0x0101_0101).sum();
            for (byte, count) in counts.to_le_bytes().into_iter().enumerate() {
                ones[8 * byte + low] += u32::from(count);
            }
        }
    }
}
