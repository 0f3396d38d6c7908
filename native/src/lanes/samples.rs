//! The samples of one event. They are worked out only when a sink asks for them.

use super::kernel::Formula;
use super::pool::{Pool, Value};
use super::row::{Mask, Row, filled};
use super::simd::Simd;
use super::weights::{Change, Totals, changed, distances, totals};
use super::{LARGEST_SAMPLE, value_of};
use crate::error::Error;
use crate::program::{Event, Measure, WIDEST};
use crate::random;

const REMEMBERED: usize = 256;

pub struct Workspace {
    row: Row,
    /// The lanes of the whole batch.
    lanes: u32,
    /// The totals of all lanes, by the fingerprint of the bits that changed. Components often see the same.
    known: [(u64, Totals); REMEMBERED],
}

impl Workspace {
    pub const EMPTY: Workspace = Workspace { row: Row::ZERO, lanes: 0, known: [(0, (0, 0)); REMEMBERED] };

    pub fn reset(&mut self, lanes: u32) {
        (self.lanes, self.known) = (lanes, Workspace::EMPTY.known);
    }
}

pub struct Samples<'a> {
    pub(super) event: &'a Event,
    pub(super) slots: &'a [Value],
    pub(super) pool: &'a Pool,
    pub(super) workspace: &'a mut Workspace,
}

impl<'a> Samples<'a> {
    pub fn simd(&self) -> Simd {
        self.pool.simd
    }

    pub fn words(&self) -> usize {
        self.event.words
    }

    #[inline(always)]
    pub(super) fn pair(&self, word: usize) -> [Value; 2] {
        [value_of(self.slots, self.event.new[word]), value_of(self.slots, self.event.old[word])]
    }

    /// Of one word, in each lane: the new value for side 0, and the old one for side 1.
    #[inline(always)]
    pub fn values(&self, side: usize, word: usize) -> impl Fn(usize) -> u32 + use<'a> {
        let value = self.pair(word)[side];
        let row = self.pool.row(value).lanes();
        move |lane| row[lane] ^ value.word
    }

    #[inline(always)]
    pub fn totals(&mut self, mask: &Mask) -> Totals {
        match (&self.event.measure, self.event.words) {
            (Measure::Weight, 1) => self.distances([self.pair(0)], mask),
            _ => self.wide_totals(mask),
        }
    }

    fn wide_totals(&mut self, mask: &Mask) -> Totals {
        match (&self.event.measure, self.event.words) {
            (Measure::Weight, 2) => self.distances([self.pair(0), self.pair(1)], mask),
            (Measure::Weight, _) => {
                self.distances([self.pair(0), self.pair(1), self.pair(2), self.pair(3)], mask)
            }
            _ => row_totals(self.simd(), self.row(mask), mask),
        }
    }

    #[inline(always)]
    fn distances<const WORDS: usize>(&mut self, pairs: [[Value; 2]; WORDS], mask: &Mask) -> Totals {
        let fingerprint = match identify(self.pool, &pairs) {
            Distance::Constant(distance) => {
                return (distance * mask.count(), distance * distance * mask.count());
            }
            Distance::Varying(fingerprint) => fingerprint,
        };
        let (place, is_everyone) = (fingerprint as usize % REMEMBERED, mask.count() == self.workspace.lanes);
        if is_everyone && self.workspace.known[place].0 == fingerprint {
            return self.workspace.known[place].1;
        }
        let mut changes = [self.pool.change(pairs[0]); WORDS];
        (1..WORDS).for_each(|word| changes[word] = self.pool.change(pairs[word]));
        let totals = distances(self.simd(), &changes, mask);
        if is_everyone {
            self.workspace.known[place] = (fingerprint, totals);
        }
        totals
    }

    /// None unless it measures the bits that change.
    pub(super) fn distance(&self) -> Option<Distance> {
        let pairs: [_; WIDEST] = std::array::from_fn(|word| self.pair(word));
        matches!(self.event.measure, Measure::Weight).then(|| identify(self.pool, &pairs[..self.words()]))
    }

    pub(super) fn formula(&self) -> Formula {
        let pairs = std::array::from_fn(|word| self.pair(word));
        Formula { measure: self.event.measure.clone(), words: self.words(), pairs }
    }

    /// It holds for the lanes of the mask.
    pub fn row(&mut self, mask: &Mask) -> &Row {
        let words: [Change; WIDEST] = std::array::from_fn(|word| self.pool.change(self.pair(word)));
        let (event, row) = (self.event, &mut self.workspace.row);
        self.pool.simd.run(
            #[inline(always)]
            || measure(&event.measure, &words[..event.words], mask, row),
        );
        &self.workspace.row
    }

    /// A plug-in can fail, so it is asked before any sink sees the event.
    #[inline(always)]
    pub(super) fn ask_plugin(&mut self) -> Result<(), Error> {
        let Measure::Plugin(plugin) = &self.event.measure else { return Ok(()) };
        let lanes = 0..self.workspace.lanes as usize;
        let [new, old]: [Vec<Vec<u32>>; 2] = [0, 1].map(|side| {
            (0..self.words()).map(|word| lanes.clone().map(self.values(side, word)).collect()).collect()
        });
        for (sample, answer) in self.workspace.row.lanes_mut().iter_mut().zip(plugin(&new, &old)?) {
            *sample = answer.min(LARGEST_SAMPLE);
        }
        Ok(())
    }
}

impl Formula {
    /// Call it inside `Simd::run`.
    #[inline(always)]
    pub(super) fn totals(&self, pool: &Pool, mask: &Mask, scratch: &mut Row) -> Totals {
        let change = |word: usize| pool.change(self.pairs[word]);
        let words = [change(0), change(1), change(2), change(3)];
        match (&self.measure, self.words) {
            (Measure::Weight, 1) => distances(pool.simd, &[words[0]], mask),
            (Measure::Weight, 2) => distances(pool.simd, &[words[0], words[1]], mask),
            (Measure::Weight, _) => distances(pool.simd, &words, mask),
            _ => {
                measure(&self.measure, &words[..self.words], mask, scratch);
                row_totals(pool.simd, scratch, mask)
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Distance {
    Constant(u32),
    /// With the fingerprint of the bits that change.
    Varying(u64),
}

#[inline(always)]
fn identify(pool: &Pool, pairs: &[[Value; 2]]) -> Distance {
    let (mut is_constant, mut fingerprint) = (true, 0u64);
    for &[new, old] in pairs {
        is_constant &= new.row == old.row;
        let print = pool.fingerprint(new) ^ pool.fingerprint(old);
        fingerprint = fingerprint.wrapping_add(if pairs.len() == 1 { print } else { random::mix(print) });
    }
    match is_constant {
        true => Distance::Constant(pairs.iter().map(|[new, old]| (new.word ^ old.word).count_ones()).sum()),
        false => Distance::Varying(fingerprint),
    }
}

fn row_totals(simd: Simd, row: &Row, mask: &Mask) -> Totals {
    simd.run(
        #[inline(always)]
        || totals(mask, |block, lane| row.0[block][lane]),
    )
}

#[inline(always)]
fn measure(measure: &Measure, words: &[Change], mask: &Mask, samples: &mut Row) {
    for (block, _) in mask.blocks() {
        let mut sums = filled(|_| 0);
        match measure {
            Measure::Silent | Measure::Plugin(_) => return,
            Measure::Weight | Measure::Pairs => {
                for word in words {
                    sums = filled(|lane| sums[lane] + changed(word, block, lane).count_ones());
                }
            }
            Measure::Neighbours(distances) => {
                for word in words {
                    let bits = filled(|lane| changed(word, block, lane));
                    for &distance in distances {
                        let differing = |lane: usize| (bits[lane] ^ bits[lane] >> distance) << distance;
                        sums = filled(|lane| sums[lane] + differing(lane).count_ones());
                    }
                }
            }
        }
        if matches!(measure, Measure::Pairs) {
            let half = 16 * words.len() as u32;
            sums = filled(|lane| sums[lane].abs_diff(half).pow(2).min(LARGEST_SAMPLE));
        }
        samples.0[block] = sums;
    }
}
