//! Repeats a kernel on a batch.

use super::shape::{Leg, Slice, outer};
use super::{CONSTANTS, Kernel, Origins, Region, Routes, Stretch, Work};
use crate::engine::Rows;
use crate::lanes::row::{BLOCK, LANES, Mask};
use crate::lanes::simd::prefetch;
use crate::lanes::weights::{Totals, distances};
use crate::lanes::{Machine, Reference};
use crate::ops::PureOp;
use crate::program::Program;

/// In one crossing of a region. Lanes that scatter further are better left to the machine, which gathers them.
const MOST_LEGS: usize = 2 * LANES;
/// So few lanes are moved side by side for a leg, which then has fewer blocks to compute.
const FEW_LANES: u32 = 2 * BLOCK as u32;
/// A slice skips work at random, so the processor cannot tell what to fetch.
const AHEAD: usize = 12;

pub trait Chooser {
    /// So many lanes take a route. Marks those of its last leg's varying samples that are wanted, whose totals
    /// will come from `first` on. `keys` starts with those of the leg's visits.
    fn choose<'k>(
        &mut self,
        route: u32,
        keys: impl Fn() -> &'k [u64],
        leg: &Stretch,
        lanes: u32,
        first: usize,
        chosen: &mut [bool],
    );
}

/// The totals of a batch.
#[derive(Default)]
pub struct Harvest {
    /// Of the constants, and then of the slice's samples.
    pub main: Vec<Totals>,
    pub in_legs: Vec<Totals>,
    /// Of the current leg.
    is_chosen: Vec<bool>,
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
struct Party<'a> {
    mask: Mask,
    blocks: usize,
    compares: bool,
    /// In a leg: the rows of its region.
    region: Option<&'a [u32]>,
    /// Where they were moved side by side: the lane at each place.
    moved: &'a [u8],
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

    fn follow(&mut self, steps: &[u32], compares: bool) -> Option<()> {
        (!compares || self.reference.has_next_steps(steps)).then_some(())
    }

    /// Returns the steps of the longest route.
    #[inline(always)]
    fn cross(
        &mut self,
        kernel: &Kernel,
        index: usize,
        all: &Party,
        routes: &mut Routes,
        chooser: &mut impl Chooser,
    ) -> Option<usize> {
        let region = &kernel.regions[index];
        let (shape, holding) =
            (&kernel.shapes[region.shape], self.machine.pool.differing(region.condition, 0, &all.mask));
        let (mut next, mut waiting) = (Some((index as u32, 0, all.mask, holding)), Vec::new());
        let (mut taken, mut longest) = (0, 0);
        while let Some((shorter, first, lanes, holding)) = next.take().or_else(|| waiting.pop()) {
            for (number, mask) in [(first, lanes.without(&holding)), (first + 1, holding)] {
                if mask.is_empty() {
                    continue;
                }
                let route = routes.extend(shorter, number, (region, &shape.legs), self.program)?;
                let (leg, compares) = (&shape.legs[number], all.compares && mask.has(0));
                self.follow(&leg.stretch.steps, compares)?;
                let Harvest { in_legs, is_chosen, .. } = &mut *self.harvest;
                is_chosen.clear();
                is_chosen.resize(leg.stretch.varying as usize, false);
                chooser.choose(
                    route,
                    || routes.keys(route),
                    &leg.stretch,
                    mask.count(),
                    in_legs.len(),
                    is_chosen,
                );
                let slice = &shape.slices[number][usize::from(compares || is_chosen.contains(&true))];
                let holding = self.take(
                    leg,
                    slice,
                    region,
                    Party { mask, compares, region: Some(&region.rows), ..*all },
                )?;
                for &(row, source) in &leg.marks {
                    self.machine.sources[region.rows[outer(row)] as usize].set(source, &mask);
                }
                match leg.next {
                    Some(fork) => waiting.extend(next.replace((route, fork.legs, mask, holding))),
                    None => longest = longest.max(routes.steps(route)),
                }
                taken += 1;
            }
            (taken <= MOST_LEGS).then_some(())?;
        }
        Some(longest)
    }

    /// Returns the lanes for which the condition of the next fork holds.
    #[inline(always)]
    fn take(&mut self, leg: &Leg, slice: &Slice, region: &Region, party: Party) -> Option<Mask> {
        if slice.work.is_empty() && leg.carries.is_empty() && leg.next.is_none() {
            Some(Mask::EMPTY)
        } else if party.mask.count() <= FEW_LANES {
            self.take_side_by_side(leg, slice, &region.rows, party)
        } else {
            self.take_in_place(leg, slice, &region.rows, party)
        }
    }

    #[inline(always)]
    fn take_in_place(&mut self, leg: &Leg, slice: &Slice, rows: &[u32], party: Party) -> Option<Mask> {
        let swap = |Machine { pool, leg_pool, .. }: &mut Machine| {
            for &row in &slice.reads {
                std::mem::swap(leg_pool.content(row), pool.content(rows[outer(row)]));
            }
        };
        swap(self.machine);
        self.perform(&leg.stretch, &mut slice.work.iter(), &party)?;
        let holding = leg.next.map(|fork| self.machine.leg_pool.differing(fork.condition, 0, &party.mask));
        swap(self.machine);
        let Machine { pool, leg_pool, .. } = &mut *self.machine;
        for &(row, value) in &leg.carries {
            pool.content(rows[outer(row)]).blend(leg_pool.row(value), value.word, &party.mask, leg_pool.simd);
        }
        Some(holding.unwrap_or_default())
    }

    #[inline(always)]
    fn take_side_by_side(&mut self, leg: &Leg, slice: &Slice, rows: &[u32], party: Party) -> Option<Mask> {
        let (mut lanes, count) = ([0u8; FEW_LANES as usize], party.mask.count() as usize);
        lanes.iter_mut().zip(party.mask.lanes()).for_each(|(place, lane)| *place = lane as u8);
        // Moving lanes in eights spares most guesses of where a loop ends. The last lane fills up.
        let last = lanes[count - 1];
        (count..count.next_multiple_of(8)).for_each(|place| lanes[place] = last);
        let (eights, lanes) = (&lanes.as_chunks::<8>().0[..count.div_ceil(8)], &lanes[..count]);
        let Machine { pool, leg_pool, .. } = &mut *self.machine;
        for &row in &slice.reads {
            let (from, to) = (pool.content(rows[outer(row)]).lanes(), leg_pool.content(row).lanes_mut());
            for (words, lanes) in to.as_chunks_mut().0.iter_mut().zip(eights) {
                *words = lanes.map(|lane| from[usize::from(lane)]);
            }
        }
        let close =
            Party { mask: Mask::first_lanes(count), blocks: count.div_ceil(BLOCK), moved: lanes, ..party };
        self.perform(&leg.stretch, &mut slice.work.iter(), &close)?;
        let (mut holding, Machine { pool, leg_pool, .. }) = (Mask::EMPTY, &mut *self.machine);
        if let Some(fork) = leg.next {
            let places = leg_pool.differing(fork.condition, 0, &close.mask);
            places.lanes().for_each(|place| holding.put(lanes[place].into(), true));
        }
        for &(row, value) in &leg.carries {
            let (from, to) = (leg_pool.row(value).lanes(), pool.content(rows[outer(row)]).lanes_mut());
            for (lanes, words) in eights.iter().zip(from.as_chunks::<8>().0) {
                // Backwards, so that the last lane ends with its own word.
                (0..8).rev().for_each(|place| to[usize::from(lanes[place])] = words[place] ^ value.word);
            }
        }
        Some(holding)
    }

    /// Works up to the next region, and returns its index.
    #[inline(never)]
    fn perform(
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
                            pool.compute(op, operands, 0..blocks, out);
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
