//! Takes the lanes of a batch through a region, in groups that share a route.

use super::running::Party;
use super::shape::{Leg, Slice, outer};
use super::{Batch, Harvest, Kernel, Region, Routes, Stretch};
use crate::lanes::Machine;
use crate::lanes::row::{BLOCK, LANES, Mask};

/// In one crossing of a region. Lanes that scatter further are better left to the machine, which gathers them.
const MOST_LEGS: usize = 2 * LANES;
/// So few lanes are moved side by side for a leg, which then has fewer blocks to compute.
const FEW_LANES: u32 = 2 * BLOCK as u32;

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

impl Batch<'_, '_> {
    /// Returns the steps of the longest route.
    #[inline(always)]
    pub(super) fn cross(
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
}
