//! Repeats a kernel on a batch.

use super::crossing::Chooser;
use super::shape::outer;
use super::{CONSTANTS, Kernel, Origins, Routes, Stretch, Work};
use crate::engine::Rows;
use crate::lanes::row::{BLOCK, LANES, Mask};
use crate::lanes::simd::prefetch;
use crate::lanes::weights::{Totals, distances};
use crate::lanes::{Machine, Reference};
use crate::ops::PureOp;
use crate::program::Program;

/// A slice skips work at random, so the processor cannot tell what to fetch.
const AHEAD: usize = 12;

/// The totals of a batch.
#[derive(Default)]
pub struct Harvest {
    /// Of the constants, and then of the slice's samples.
    pub main: Vec<Totals>,
    pub in_legs: Vec<Totals>,
    /// Of the current leg.
    pub(super) is_chosen: Vec<bool>,
}

impl Harvest {
    fn begin(&mut self, lanes: u32) {
        self.main.clear();
        self.main.extend((0..CONSTANTS).map(|weight| (weight * lanes, weight * weight * lanes)));
        self.in_legs.clear();
    }
}

/// Some traces on their way through a kernel. A check that fails gives None.
pub struct Batch<'a, 'r> {
    pub machine: &'a mut Machine,
    pub program: &'a Program,
    pub data: &'a mut Rows<'r>,
    /// The first row, and how many.
    pub rows: (usize, usize),
    /// Without steps, nothing is compared.
    pub reference: &'a mut Reference,
    pub harvest: &'a mut Harvest,
}

/// The lanes of a stretch, as they lie in the rows.
pub(super) struct Party<'a> {
    pub mask: Mask,
    pub blocks: usize,
    pub compares: bool,
    /// In a leg: the rows of its region.
    pub region: Option<&'a [u32]>,
    /// Where they were moved side by side: the lane at each place.
    pub moved: &'a [u8],
}

impl Party<'_> {
    /// Those that have this writer.
    #[inline(always)]
    fn written_by(&self, source: u32, row: u32, sources: &[Origins]) -> Mask {
        let lanes = sources[self.region.map_or(row, |rows| rows[outer(row)]) as usize].lanes_of(source);
        if self.moved.is_empty() {
            return lanes & self.mask;
        }
        let mut found = Mask::EMPTY;
        for (place, &lane) in self.moved.iter().enumerate() {
            found.put(place, lanes.has(lane.into()));
        }
        found
    }
}

impl Batch<'_, '_> {
    /// Only if all checks pass do the outputs and the harvest hold. No trace may have more than `limit` steps.
    pub fn repeat(
        &mut self,
        (kernel, slice): (&Kernel, &[u32]),
        routes: &mut Routes,
        chooser: &mut impl Chooser,
        limit: usize,
    ) -> Option<()> {
        let (lanes, compares) = (self.rows.1, !self.reference.steps.is_empty());
        let all = Party {
            mask: Mask::first_lanes(lanes),
            blocks: lanes.div_ceil(BLOCK),
            compares,
            region: None,
            moved: &[],
        };
        self.harvest.begin(lanes as u32);
        let (mut slice, mut compared, mut steps) = (slice.iter(), 0, kernel.main.steps.len());
        while let Some(index) = self.perform(&kernel.main, &mut slice, &all)? {
            let region = &kernel.regions[index];
            self.follow(&kernel.main.steps[compared..region.position], compares)?;
            compared = region.position;
            let longest = self.machine.pool.simd.run(
                #[inline(always)]
                || self.cross(kernel, index, &all, routes, chooser),
            );
            steps += longest.ok_or_else(|| self.machine.forks.refuse(region.instruction)).ok()?;
        }
        self.follow(&kernel.main.steps[compared..], compares)?;
        (self.reference.is_at_end() && steps <= limit).then_some(())
    }

    pub(super) fn follow(&mut self, steps: &[u32], compares: bool) -> Option<()> {
        (!compares || self.reference.has_next_steps(steps)).then_some(())
    }

    /// Works up to the next region, and returns its index.
    #[inline(never)]
    pub(super) fn perform(
        &mut self,
        stretch: &Stretch,
        slice: &mut std::slice::Iter<u32>,
        party @ &Party { ref mask, blocks, compares, region, .. }: &Party,
    ) -> Option<Option<usize>> {
        let Batch { machine, data, rows: (first, lanes), reference, harvest, .. } = self;
        let (pool, totals) = match region {
            Some(_) => (&mut machine.leg_pool, &mut harvest.in_legs),
            None => (&mut machine.pool, &mut harvest.main),
        };
        let (simd, out) = (pool.simd, &mut machine.scratch);
        let is_skipped = |sample: u32| region.is_some() && !harvest.is_chosen[(sample - CONSTANTS) as usize];
        simd.run(
            #[inline(always)]
            || {
                while let Some(&index) = slice.next() {
                    if let Some(&later) = slice.as_slice().get(AHEAD) {
                        prefetch(&stretch.work[later as usize]);
                    }
                    match stretch.work[index as usize] {
                        // It takes long, so it pays to leave out the rest of a block.
                        Work::Apply { op: PureOp::Random, out: row, ref operands }
                            if !party.moved.is_empty() =>
                        {
                            pool.compute_few(PureOp::Random, operands, party.moved.len(), out);
                            std::mem::swap(pool.content(row), out);
                        }
                        Work::Apply { op, out: row, ref operands } => {
                            pool.compute(op, operands, 0..blocks.min(LANES / BLOCK), out);
                            std::mem::swap(pool.content(row), out);
                        }
                        Work::Input { out: row, word } => {
                            let rows =
                                data.inputs[*first * data.input_words..].chunks_exact(data.input_words);
                            out.lanes_mut()[..*lanes]
                                .iter_mut()
                                .zip(rows)
                                .for_each(|(place, row)| *place = row[word]);
                            std::mem::swap(pool.content(row), out);
                        }
                        Work::LookUp { out: row, region, size, addresses } => {
                            machine.memory.gather(region, pool, addresses, size, mask, out).then_some(())?;
                            std::mem::swap(pool.content(row), out);
                        }
                        Work::Output { word, value } => {
                            (0..*lanes)
                                .for_each(|lane| data.output(*first + lane)[word] = pool.lane(value, lane));
                        }
                        Work::Expect { value, word, is_equal } => {
                            let differing = pool.differing(value, word, mask).count();
                            (differing == if is_equal { 0 } else { mask.count() }).then_some(())?;
                        }
                        Work::Compare(value) => {
                            (!compares || reference.has_next_word(pool.lane(value, 0))).then_some(())?;
                        }
                        Work::Distance { sample, .. } | Work::Measure { sample, .. }
                            if is_skipped(sample) =>
                        {
                            totals.push((0, 0))
                        }
                        Work::Split { sample, .. } if is_skipped(sample) => totals.extend([(0, 0); 2]),
                        Work::Distance { pair, .. } => {
                            totals.push(distances(simd, &[pool.change(pair)], mask))
                        }
                        Work::Measure { formula, .. } => {
                            totals.push(stretch.formulas[formula as usize].totals(pool, mask, out));
                        }
                        Work::Label { out: row, source } => {
                            machine.sources[row as usize].set_all(source, mask)
                        }
                        Work::Split { formula, sources, source, .. } => {
                            let lanes = party.written_by(source, sources.row, &machine.sources);
                            let sums = || stretch.formulas[formula as usize].totals(pool, &lanes, out);
                            totals.extend([
                                (!lanes.is_empty()).then(sums).unwrap_or_default(),
                                (lanes.count(), 0),
                            ]);
                        }
                        Work::Cross(region) => return Some(Some(region)),
                    }
                }
                Some(None)
            },
        )
    }
}
