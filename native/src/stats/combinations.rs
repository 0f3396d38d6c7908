//! Higher orders: products of centred samples within a span of instructions.
//!
//! Both groups are centred on the same integers, taken from a pilot run. Where no smaller part of a combination
//! leaks, the means of the products differ exactly when the central moments do, whatever those integers are.

use super::factors::Factor;
use super::ledger::{Ledger, NO_PROBE, Rank};
use super::numbers::Numbers;
use super::span::{Leaving, Span};
use super::sums::Moments;
use crate::lanes::{LaneSet, Mask, Samples, Simd, Step};

/// A new page of the ledger gets no more room than this, as few of the recent samples may share its lanes.
const MOST_ROOM: usize = 64;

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
    pub rank: Rank,
    /// Twice the mean, so that a single bit can be centred too.
    pub centre: i32,
    /// Whether the combinations that end in it belong to this part.
    pub ends: bool,
}

/// The samples of one probe that is still within the span.
struct Recent {
    /// Those that still have it within the span. The factor follows only when a sum needs it.
    lanes: LaneSet,
    rank: Rank,
    factor: Box<Factor>,
}

pub struct Combinations {
    pub plan: Plan,
    pub ledger: Ledger,
    span: Span,
    history: Vec<Recent>,
    /// So many of those are of the current step.
    new_samples: usize,
    /// No factor from here on has lanes to drop.
    narrowed: usize,
    #[allow(clippy::vec_box, reason = "the entries are large, and move often")]
    spare: Vec<Box<Factor>>,
    /// The last point, or at order 3 its product with the middle one.
    ending: Box<Factor>,
}

impl Combinations {
    /// It takes over the memory of an earlier one.
    pub fn new(plan: Plan, earlier: Option<Combinations>) -> Self {
        let (mut ledger, spare) = earlier.map(|earlier| (earlier.ledger, earlier.spare)).unwrap_or_default();
        ledger.reset();
        Combinations {
            span: Span::new(plan.span),
            plan,
            ledger,
            history: Vec::new(),
            new_samples: 0,
            narrowed: 0,
            spare,
            ending: Box::default(),
        }
    }

    pub fn begin(&mut self) {
        self.spare.extend(self.history.drain(..).map(|recent| recent.factor));
        (self.span, self.new_samples) = (Span::new(self.plan.span), 0);
    }

    /// Forgets what is out of the span once these lanes have run this step.
    pub fn leave(&mut self, step: Step, lanes: &Mask, simd: Simd) {
        let Combinations { span, history, new_samples, narrowed, spare, .. } = self;
        if history.is_empty() && span.is_steady(lanes) {
            return;
        }
        simd.run(
            #[inline(always)]
            || {
                span.advance(
                    step,
                    lanes,
                    std::mem::take(new_samples),
                    #[inline(always)]
                    |Leaving { lanes, samples, is_last }| {
                        if is_last {
                            return spare.extend(history.drain(samples).map(|recent| recent.factor));
                        }
                        *narrowed = samples.end.max(*narrowed);
                        for recent in &mut history[samples] {
                            recent.lanes = recent.lanes.without(lanes);
                        }
                    },
                );
            },
        );
    }

    /// Takes a probe's samples. With a group, it also sums each combination that ends in the probe.
    pub fn add(
        &mut self,
        member: Member,
        samples: &mut Samples,
        mask: &Mask,
        group: Option<usize>,
        retired: &Numbers,
    ) {
        let mut factor = self.spare.pop().unwrap_or_default();
        let (simd, row) = (samples.simd(), samples.row(mask));
        simd.run(
            #[inline(always)]
            || factor.set(row, member.centre, mask),
        );
        self.history.push(Recent { lanes: LaneSet::of(mask), rank: member.rank, factor });
        self.new_samples += 1;
        if let Some(group) = group.filter(|_| member.ends) {
            self.sum(simd, group, retired);
        }
    }

    fn sum(&mut self, simd: Simd, group: usize, retired: &Numbers) {
        let Combinations { plan, ledger, history, narrowed, ending, .. } = self;
        simd.run(
            #[inline(always)]
            || {
                for recent in history.iter_mut().take(std::mem::take(narrowed)) {
                    recent.factor.narrow_to(recent.lanes);
                }
            },
        );
        let last = history.len() - 1;
        let last_rank = history[last].rank;
        let mut sum_page = |middle: Rank, ending: &mut Factor, firsts: &mut [Recent]| {
            let mut page = ledger.page([last_rank, middle], firsts.len().min(MOST_ROOM));
            simd.run(
                #[inline(always)]
                || {
                    for first in firsts {
                        if !ending.meets(first.lanes) {
                            continue;
                        }
                        let number = page.number(first.rank);
                        if !retired.has(number) {
                            let products = ending.products(&mut first.factor);
                            let sums = &mut page.sums[group][number as usize];
                            *sums = *sums + products;
                        }
                    }
                },
            );
        };
        if plan.order == 2 {
            ending.clone_from(&history[last].factor);
            return sum_page(NO_PROBE, ending, history);
        }
        for middle in 0..=last {
            if history[last].factor.meets(history[middle].lanes) {
                simd.run(
                    #[inline(always)]
                    || ending.set_to_product(&history[last].factor, &history[middle].factor),
                );
                sum_page(history[middle].rank, ending, &mut history[..=middle]);
            }
        }
    }

    /// The probes are given in the order of time.
    pub fn absorb(&mut self, probes: &[u32], group: usize, moments: Moments, retired: &Numbers) {
        let mut rank = |point: usize| self.ledger.rank(probes[point]);
        let (first, middle) = (rank(0), if probes.len() == 3 { rank(1) } else { NO_PROBE });
        let last = rank(probes.len() - 1);
        let mut page = self.ledger.page([last, middle], 0);
        let number = page.number(first);
        if !retired.has(number) {
            let sums = &mut page.sums[group][number as usize];
            *sums = *sums + moments;
        }
    }
}
