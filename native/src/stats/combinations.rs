//! Higher orders: products of centred samples within a span of instructions.
//!
//! Both groups are centred on the same integers, taken from a pilot run. Where no smaller part of a combination
//! leaks, the means of the products differ exactly when the central moments do, whatever those integers are.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::numbers::Numbers;
use super::sums::Moments;
use crate::lanes::{BLOCK, Clocks, LANES, Mask, Row, Samples, Simd, Step, filled, spread};

/// Keeps the sum of 256 squared triple products inside 64 bits. No weight comes near it.
const LARGEST_CENTRED: i32 = 511;
/// No trace that is tested at a higher order comes near it, and it keeps a deadline inside 32 bits.
const LONGEST_SPAN: usize = 1 << 30;
/// In place of the third probe of a pair.
pub const NO_PROBE: u32 = u32::MAX;

#[derive(Clone)]
pub struct Plan {
    pub order: usize,
    /// The first and the last point are fewer than this many instructions apart.
    pub span: usize,
    /// Only one of so many parts of the combinations is summed, which bounds memory.
    pub part: u64,
    pub parts: u64,
}

/// A probe's part in the combinations.
#[derive(Clone, Copy)]
pub struct Member {
    /// Twice the mean, so that a single bit can be centred too.
    pub centre: i32,
    /// Whether the combinations that end in it belong to this part.
    pub ends: bool,
}

type Centred = [[i32; BLOCK]; LANES / BLOCK];

/// The centred samples of one probe that is still within the span.
struct Recent {
    step: usize,
    probe: u32,
    lanes: Mask,
    /// Zero outside `lanes`, in the blocks that have any.
    values: Centred,
    /// Once some lanes have waited for others: the time of each lane at which it is out of the span.
    deadlines: Row,
    has_deadlines: bool,
}

impl Recent {
    /// Drops those of these lanes that are out of the span, and returns the others.
    #[inline(always)]
    fn expire(&mut self, Step { index, clocks, .. }: Step, asked: &Mask) -> Mask {
        let past = asked.filter(|block, lane| {
            let now = clocks.ahead.0[block][lane].wrapping_add(index as u32);
            self.deadlines.0[block][lane].wrapping_sub(now) as i32 <= 0
        });
        self.lanes = self.lanes.without(&past);
        for (block, bits) in past.blocks() {
            self.values[block] = filled(|lane| self.values[block][lane] & !spread(bits, lane) as i32);
        }
        asked.without(&past)
    }
}

pub struct Combinations {
    pub plan: Plan,
    table: Table,
    #[allow(clippy::vec_box, reason = "the entries are large, and move often")]
    history: Vec<Box<Recent>>,
    #[allow(clippy::vec_box, reason = "likewise")]
    spare: Vec<Box<Recent>>,
    /// Those of the current step.
    clocks: Clocks,
    step: usize,
    /// That of the samples so far.
    simd: Option<Simd>,
}

#[derive(Default)]
struct Table {
    /// The last probe first.
    entries: IndexMap<[u32; 3], [Moments; 2], FxBuildHasher>,
    cursor: usize,
}

impl Table {
    /// None if the combination is retired.
    #[inline(always)]
    fn find(&mut self, probes: [u32; 3], retired: &Numbers) -> Option<&mut [Moments; 2]> {
        // Most traces meet the combinations in the order of the first.
        self.cursor += 1;
        if self.entries.get_index(self.cursor).is_none_or(|(known, _)| *known != probes) {
            let entry = self.entries.entry(probes);
            self.cursor = entry.index();
            entry.or_default();
        }
        (!retired.has(self.cursor as u32)).then(|| &mut self.entries[self.cursor])
    }
}

impl Combinations {
    /// It takes over the memory of an earlier one, since growing a table costs as much as many traces.
    pub fn new(plan: Plan, earlier: Option<Combinations>) -> Self {
        let (mut table, spare) = earlier.map(|earlier| (earlier.table, earlier.spare)).unwrap_or_default();
        table.entries.clear();
        Combinations {
            plan,
            table,
            history: Vec::new(),
            spare,
            clocks: Clocks::TOGETHER,
            step: 0,
            simd: None,
        }
    }

    pub fn begin(&mut self) {
        self.spare.append(&mut self.history);
        self.clocks = Clocks::TOGETHER;
    }

    /// Forgets what is out of the span for the lanes of this step.
    pub fn step(&mut self, step: Step, open: &Mask) {
        let span = self.plan.span.min(LONGEST_SPAN);
        self.step = step.index;
        if self.clocks.era != step.clocks.era {
            for recent in self.history.iter_mut().rev().take_while(|recent| !recent.has_deadlines) {
                let (end, ahead) = ((recent.step + span) as u32, &self.clocks.ahead.0);
                recent.deadlines.0 = ahead.map(|block| filled(|lane| block[lane].wrapping_add(end)));
                recent.has_deadlines = true;
            }
            self.clocks.clone_from(step.clocks);
        }
        let Some(simd) = self.simd else { return };
        let looked_at = simd.run(
            #[inline(always)]
            || {
                // A lane that still has a sample has all its later ones too.
                let (mut rest, mut looked_at) = (*open, 0);
                for recent in &mut self.history {
                    if !recent.has_deadlines {
                        if step.index < recent.step + span {
                            break;
                        }
                        recent.lanes = Mask::EMPTY;
                    } else if recent.lanes.meets(&rest) {
                        rest = rest.without(&recent.expire(step, &(recent.lanes & rest)));
                    }
                    looked_at += 1;
                    if rest.is_empty() {
                        break;
                    }
                }
                looked_at
            },
        );
        self.spare.extend(self.history.extract_if(..looked_at, |recent| recent.lanes.is_empty()));
    }

    /// Takes a probe's samples. With a group, it also sums each combination that ends in the probe.
    pub fn add(
        &mut self,
        (probe, member): (u32, Member),
        samples: &mut Samples,
        mask: &Mask,
        group: Option<usize>,
        retired: &Numbers,
    ) {
        let mut recent = self.spare.pop().unwrap_or_else(|| {
            let (values, has_deadlines, step) = Default::default();
            Box::new(Recent { step, probe, lanes: *mask, values, deadlines: Row::ZERO, has_deadlines })
        });
        (recent.step, recent.probe, recent.lanes, recent.has_deadlines) = (self.step, probe, *mask, false);
        let (simd, row) = (*self.simd.insert(samples.simd()), samples.row(mask));
        simd.run(
            #[inline(always)]
            || {
                for (block, bits) in mask.blocks() {
                    let centred = |lane: usize| 2 * row.0[block][lane] as i32 - member.centre;
                    recent.values[block] = filled(|lane| {
                        centred(lane).clamp(-LARGEST_CENTRED, LARGEST_CENTRED) & spread(bits, lane) as i32
                    });
                }
            },
        );
        self.history.push(recent);
        if let Some(group) = group.filter(|_| member.ends) {
            self.sum(simd, group, retired);
        }
    }

    fn sum(&mut self, simd: Simd, group: usize, retired: &Numbers) {
        let Combinations { plan, table, history, .. } = self;
        let last = &history[history.len() - 1];
        simd.run(
            #[inline(always)]
            || {
                let mut pair = Centred::default();
                for (position, middle) in
                    history.iter().enumerate().filter(|(_, other)| other.lanes.meets(&last.lanes))
                {
                    let lanes = last.lanes & middle.lanes;
                    if plan.order == 2 {
                        if let Some(sums) = table.find([last.probe, middle.probe, NO_PROBE], retired) {
                            sums[group] = sums[group] + products(&last.values, &middle.values, &lanes);
                        }
                        continue;
                    }
                    for (block, _) in lanes.blocks() {
                        pair[block] = filled(|lane| last.values[block][lane] * middle.values[block][lane]);
                    }
                    for first in history[..=position].iter().filter(|other| other.lanes.meets(&lanes)) {
                        if let Some(sums) = table.find([last.probe, middle.probe, first.probe], retired) {
                            sums[group] =
                                sums[group] + products(&pair, &first.values, &(lanes & first.lanes));
                        }
                    }
                }
            },
        );
    }

    /// The probes are given from the last to the first.
    pub fn absorb(&mut self, probes: [u32; 3], group: usize, moments: Moments, retired: &Numbers) {
        if let Some(sums) = self.table.find(probes, retired) {
            sums[group] = sums[group] + moments;
        }
    }

    pub fn count(&self) -> u32 {
        self.table.entries.len() as u32
    }

    pub fn moments(&self, number: u32) -> [Moments; 2] {
        self.table.entries[number as usize]
    }

    /// In the order of time.
    pub fn probes(&self, number: u32) -> impl Iterator<Item = u32> {
        let (probes, _) = self.table.entries.get_index(number as usize).expect("a known combination");
        probes[..self.plan.order].iter().rev().copied()
    }

    pub fn clear(&mut self, group: usize) {
        self.table.entries.values_mut().for_each(|moments| moments[group] = Moments::default());
    }
}

#[inline(always)]
fn products(a: &Centred, b: &Centred, lanes: &Mask) -> Moments {
    const WIDTH: usize = 8;
    let (mut sums, mut squares) = ([0i64; WIDTH], [0u64; WIDTH]);
    for (block, _) in lanes.blocks() {
        for (a, b) in a[block].as_chunks::<WIDTH>().0.iter().zip(b[block].as_chunks::<WIDTH>().0) {
            for lane in 0..WIDTH {
                let product = i64::from(a[lane] * b[lane]);
                sums[lane] += product;
                squares[lane] += (product * product) as u64;
            }
        }
    }
    Moments { count: lanes.count(), sum: sums.iter().sum(), squares: squares.iter().sum::<u64>().into() }
}
