//! The ways that lanes have taken through each region so far. Lanes that share one have the same steps and keys.

use super::shape::Leg;
use super::{Kernel, Region};
use crate::path::Aligner;
use crate::program::Program;

const MOST_ROUTES: usize = 1 << 21;
const NONE: u32 = u32::MAX;

/// Some legs, one after the other from the start of a region.
struct Route {
    /// The route without its last leg, and those with one more.
    shorter: u32,
    longer: [u32; 2],
    leg: u32,
    steps: u32,
    /// Where the keys of the last leg's visits start.
    keys: u32,
}

/// Those of one kernel.
pub struct Routes {
    /// The first are those without a leg, one for each region.
    all: Vec<Route>,
    keys: Vec<u64>,
    aligner: Aligner,
}

impl Routes {
    pub fn new(kernel: &Kernel, program: &Program) -> Self {
        let empty = |_| Route { shorter: NONE, longer: [NONE; 2], leg: NONE, steps: 0, keys: 0 };
        Routes {
            all: kernel.regions.iter().map(empty).collect(),
            keys: Vec::new(),
            aligner: Aligner::new(program),
        }
    }

    #[inline(always)]
    pub(super) fn steps(&self, route: u32) -> usize {
        self.all[route as usize].steps as usize
    }

    /// They start with those of the visits of its last leg.
    #[inline(always)]
    pub(super) fn keys(&self, route: u32) -> &[u64] {
        &self.keys[self.all[route as usize].keys as usize..]
    }

    /// The route that goes on with this leg of the region. None if there are too many.
    #[inline(always)]
    pub(super) fn extend(
        &mut self,
        route: u32,
        leg: usize,
        region: (&Region, &[Leg]),
        program: &Program,
    ) -> Option<u32> {
        if self.all[route as usize].longer[leg % 2] == NONE {
            self.all[route as usize].longer[leg % 2] = self.add(route, leg, region, program)?;
        }
        Some(self.all[route as usize].longer[leg % 2])
    }

    #[cold]
    fn add(
        &mut self,
        shorter: u32,
        leg: usize,
        (region, legs): (&Region, &[Leg]),
        program: &Program,
    ) -> Option<u32> {
        if self.all.len() >= MOST_ROUTES {
            return None;
        }
        let earlier =
            std::iter::successors(self.all.get(shorter as usize), |r| self.all.get(r.shorter as usize));
        let earlier: Vec<_> = earlier.filter_map(|route| legs.get(route.leg as usize)).collect();
        let (last, before) = (&legs[leg].stretch, self.steps(shorter));
        let stretches = earlier.iter().rev().map(|leg| &leg.stretch).chain([last]);
        let steps: Vec<u32> = stretches.flat_map(|stretch| &stretch.steps).copied().collect();
        self.aligner.go_back(program, &region.counts);
        // Where the last step goes changes no key.
        let (keys, first) = (self.aligner.walk(program, &steps, 0), self.keys.len() as u32);
        self.keys.extend(last.visits.iter().map(|visit| keys[before + visit.step as usize]));
        self.all.push(Route {
            shorter,
            longer: [NONE; 2],
            leg: leg as u32,
            steps: steps.len() as u32,
            keys: first,
        });
        Some(self.all.len() as u32 - 1)
    }
}
