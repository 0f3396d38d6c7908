//! How a tally numbers the probes of a kernel, chooses among its samples, and takes its totals.

use std::sync::Arc;

use super::tally::Tally;
use crate::lanes::{CONSTANTS, Chooser, Harvest, Kernel, Sampled, Stretch};

/// What a tally knows of the last kernel that it met.
#[derive(Default)]
pub struct Numbering {
    serial: u64,
    /// Of each probe of the main stretch, and then of each route.
    numbers: Vec<u32>,
    /// One more than where those of each route start, or 0 if it has none yet.
    routes: Vec<u32>,
    /// It holds until the tally wants other probes.
    pub(super) selection: Option<Selection>,
    /// Of the batch that is under way: the wanted probes of its legs, and their instructions.
    awaited: (Vec<Awaited>, u64),
}

#[derive(Clone, Copy, Default)]
struct Awaited {
    number: u32,
    /// 0 if the next sample has it.
    count: u32,
    /// A constant, or else as far beyond those as its totals are in `Harvest::in_legs`.
    sample: u32,
}

pub struct Selection {
    /// The number of each wanted probe of the main stretch, and twice the place of its sample among the totals.
    /// That is odd if the next place has its count.
    probes: Vec<(u32, u32)>,
    is_chosen: Vec<bool>,
    /// Without and with the comparison to Unicorn.
    slices: [Option<Arc<[u32]>>; 2],
}

impl Tally {
    /// Whether it wants nothing but the totals of single probes.
    pub fn takes_totals(&self) -> bool {
        self.combinations.is_none() && self.until_variation.is_none()
    }

    /// Begins a batch, and returns the part of the kernel's main work that it needs.
    pub fn slice(&mut self, kernel: &Kernel, compares: bool) -> Arc<[u32]> {
        if self.numbering.serial != kernel.serial {
            self.numbering = Numbering { serial: kernel.serial, ..Numbering::default() };
            self.number(&kernel.main, &kernel.keys);
        }
        self.numbering.awaited.0.clear();
        self.numbering.awaited.1 = 0;
        let selection = self.numbering.selection.take().unwrap_or_else(|| self.select_main(kernel));
        let Selection { is_chosen, slices, .. } = self.numbering.selection.insert(selection);
        let slice = || kernel.slice(is_chosen, self.focus.is_none(), compares);
        slices[usize::from(compares)].get_or_insert_with(slice).clone()
    }

    /// Adds the totals that the last slice gave for so many traces.
    pub fn add_totals(&mut self, kernel: &Kernel, traces: u32, totals: &[(u64, u64)]) {
        self.instructions[self.group] += u64::from(traces) * kernel.main.visits.len() as u64;
        for &(number, place) in self.numbering.selection.iter().flat_map(|selection| &selection.probes) {
            let (place, is_split) = (place as usize / 2, place % 2 == 1);
            let count = if is_split { totals[place + 1].0 as u32 } else { traces };
            self.probes.sums(number, self.group).add(count, totals[place]);
        }
    }

    /// Adds the rest of what one batch gave: that of the probes which only some of its lanes had.
    pub fn add_parted(&mut self, harvest: &Harvest) {
        let (awaited, instructions) = &self.numbering.awaited;
        self.instructions[self.group] += instructions;
        for &Awaited { number, count, sample } in awaited {
            let (count, totals) =
                match sample.checked_sub(CONSTANTS).map(|place| &harvest.in_legs[place as usize..]) {
                    Some(totals) => (if count == 0 { totals[1].0 } else { count }, totals[0]),
                    None => (count, (sample * count, sample * sample * count)),
                };
            self.probes.sums(number, self.group).add(count, totals);
        }
    }

    fn number(&mut self, stretch: &Stretch, keys: &[u64]) {
        self.numbering.numbers.reserve(stretch.probes.len());
        for ((visit, probes), &key) in stretch.visits().zip(keys) {
            self.probes.enter_at(key, visit.address, || visit.events as usize);
            let number = |probe: &Sampled| self.probes.find(probe.event.into(), probe.source);
            self.numbering.numbers.extend(stretch.probes[probes].iter().map(number));
        }
    }

    /// Adds an entry to the list for each wanted probe, from its number, and tells `choose` of every probe.
    #[inline(always)]
    fn select<'k, T: Copy + Default>(
        &self,
        (stretch, keys, numbers): (&Stretch, impl Fn() -> &'k [u64], &[u32]),
        (wanted, entry): (&mut Vec<T>, impl Fn(u32, &Sampled) -> T),
        mut choose: impl FnMut(&Sampled, bool),
    ) {
        let mut count = wanted.len();
        wanted.resize(count + stretch.probes.len(), T::default());
        let mut consider = |indices: std::ops::Range<usize>| {
            for (&number, probe) in numbers[indices.clone()].iter().zip(&stretch.probes[indices]) {
                // Which probes are retired is a matter of chance, so a branch would often be guessed wrong.
                let is_wanted = !self.retired.has(number);
                wanted[count] = entry(number, probe);
                count += usize::from(is_wanted);
                choose(probe, is_wanted);
            }
        };
        match &self.focus {
            None => consider(0..stretch.probes.len()),
            Some(steps) => {
                let visits = stretch.visits().zip(keys()).filter(|(_, key)| steps.contains(key));
                visits.for_each(|((_, indices), _)| consider(indices));
            }
        }
        wanted.truncate(count);
    }

    #[inline(never)]
    fn select_main(&self, kernel: &Kernel) -> Selection {
        let (mut probes, mut is_chosen) =
            (Vec::new(), vec![false; (CONSTANTS + kernel.main.varying) as usize]);
        is_chosen[..CONSTANTS as usize].fill(true);
        let choose = |probe: &Sampled, is_wanted| {
            is_chosen[probe.sample as usize] |= is_wanted;
            is_chosen[probe.sample as usize + usize::from(probe.is_split)] |= is_wanted;
        };
        let entry = |number, probe: &Sampled| (number, 2 * probe.sample + u32::from(probe.is_split));
        let main = (&kernel.main, || &kernel.keys[..], &self.numbering.numbers[..]);
        self.select(main, (&mut probes, entry), choose);
        probes.shrink_to_fit();
        let before =
            |count: &mut u32, &chosen: &bool| Some(std::mem::replace(count, *count + u32::from(chosen)));
        let places: Vec<u32> = is_chosen.iter().scan(0, before).collect();
        probes.iter_mut().for_each(|(_, sample)| *sample = 2 * places[*sample as usize / 2] + *sample % 2);
        Selection { probes, is_chosen, slices: [None, None] }
    }

    #[cold]
    fn number_route(&mut self, route: usize, leg: &Stretch, keys: &[u64]) {
        let Numbering { routes, numbers, .. } = &mut self.numbering;
        routes.resize(routes.len().max(route + 1), 0);
        routes[route] = numbers.len() as u32 + 1;
        self.number(leg, keys);
    }
}

impl Chooser for Tally {
    #[inline(always)]
    fn choose<'k>(
        &mut self,
        route: u32,
        keys: impl Fn() -> &'k [u64],
        leg: &Stretch,
        count: u32,
        first: usize,
        chosen: &mut [bool],
    ) {
        if self.numbering.routes.get(route as usize).is_none_or(|&first| first == 0) {
            self.number_route(route as usize, leg, keys());
        }
        let mut awaited = std::mem::take(&mut self.numbering.awaited.0);
        let numbers = &self.numbering.numbers[self.numbering.routes[route as usize] as usize - 1..];
        let entry = |number, &Sampled { sample, is_split, .. }: &Sampled| Awaited {
            number,
            count: count * u32::from(!is_split),
            sample: sample + first as u32 * u32::from(sample >= CONSTANTS),
        };
        self.select((leg, keys, numbers), (&mut awaited, entry), |probe, is_wanted| {
            if let Some(chosen) = chosen.get_mut(probe.sample.wrapping_sub(CONSTANTS) as usize) {
                *chosen |= is_wanted;
            }
        });
        self.numbering.awaited =
            (awaited, self.numbering.awaited.1 + u64::from(count) * leg.visits.len() as u64);
    }
}
