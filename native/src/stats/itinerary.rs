//! The probes along a kernel's path, and how a tally takes the kernel's totals.

use std::sync::atomic::{AtomicU64, Ordering};

use super::probes::outcomes;
use super::tally::Tally;
use crate::lanes::{CONSTANTS, Catalogue, Kernel, Mask, Samples, Sink, Step};

struct Visit {
    key: u64,
    address: u32,
    events: u32,
    /// Where its probes start in the list of all.
    first: usize,
}

struct Sampled {
    event: u32,
    source: u32,
    sample: u32,
}

/// Which sample of a kernel each probe has.
pub struct Itinerary {
    /// No two have the same, so that a tally knows the one that it has numbered.
    serial: u64,
    visits: Vec<Visit>,
    probes: Vec<Sampled>,
}

impl Itinerary {
    /// Each step, with the indices of its probes.
    fn steps(&self) -> impl Iterator<Item = (&Visit, std::ops::Range<usize>)> {
        let ends = self.visits.iter().skip(1).map(|next| next.first).chain([self.probes.len()]);
        self.visits.iter().zip(ends).map(|(visit, end)| (visit, visit.first..end))
    }
}

/// The sink of the batch that a kernel is noted from.
pub struct Noter {
    pub itinerary: Itinerary,
    pub catalogue: Catalogue,
    decision_event: u32,
    is_spoilt: bool,
}

impl Default for Noter {
    fn default() -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        let itinerary = Itinerary { serial, visits: Vec::new(), probes: Vec::new() };
        Noter { itinerary, catalogue: Catalogue::default(), decision_event: 0, is_spoilt: false }
    }
}

impl Sink for Noter {
    const KEEPS_PREFIX: bool = false;

    fn begin(&mut self, _: &[usize]) {}

    fn step(&mut self, Step { key, instruction, .. }: Step, _: &Mask) -> bool {
        self.decision_event = instruction.events.len() as u32;
        let (events, first) =
            (self.decision_event + u32::from(instruction.decides()), self.itinerary.probes.len());
        self.itinerary.visits.push(Visit { key, address: instruction.address, events, first });
        true
    }

    fn sample(&mut self, event: usize, source: u32, samples: &mut Samples, _: &Mask) {
        match samples.note(&mut self.catalogue) {
            Some(sample) => self.itinerary.probes.push(Sampled { event: event as u32, source, sample }),
            None => self.is_spoilt = true,
        }
    }

    fn decision(&mut self, target: u32, taken: &Mask, open: &Mask) {
        // An outcome has only a count.
        let counted = |(source, _)| Sampled { event: self.decision_event, source, sample: 0 };
        self.itinerary.probes.extend(outcomes(target, taken, open).map(counted));
    }

    fn has_enough(&self) -> bool {
        self.is_spoilt
    }
}

/// What a tally knows of the last itinerary that it met.
#[derive(Default)]
pub struct Numbering {
    serial: u64,
    /// Of each probe.
    numbers: Vec<u32>,
    /// It holds until the tally wants other probes.
    pub(super) selection: Option<Selection>,
}

pub struct Selection {
    /// The number of each wanted probe, and the place of its sample among the totals.
    probes: Vec<(u32, u32)>,
    is_chosen: Vec<bool>,
    /// Without and with the comparison to Unicorn.
    slices: [Option<Vec<u32>>; 2],
}

impl Tally {
    /// Whether it wants nothing but the totals of single probes.
    pub fn takes_totals(&self) -> bool {
        self.combinations.is_none() && self.until_variation.is_none()
    }

    /// The part of the kernel's work that it needs.
    pub fn slice(&mut self, kernel: &Kernel, itinerary: &Itinerary, compares: bool) -> &[u32] {
        if self.numbering.serial != itinerary.serial {
            self.number(itinerary);
        }
        let selection = self.numbering.selection.take().unwrap_or_else(|| self.select(kernel, itinerary));
        let Selection { is_chosen, slices, .. } = self.numbering.selection.insert(selection);
        slices[usize::from(compares)]
            .get_or_insert_with(|| kernel.slice(is_chosen, self.focus.is_none(), compares))
    }

    /// Adds the totals that the last slice gave for so many traces.
    pub fn add_totals(&mut self, itinerary: &Itinerary, traces: u32, totals: &[(u64, u64)]) {
        self.instructions[self.group] += u64::from(traces) * itinerary.visits.len() as u64;
        for &(number, place) in self.numbering.selection.iter().flat_map(|selection| &selection.probes) {
            self.probes.sums(number)[self.group].add(traces, totals[place as usize]);
        }
    }

    fn number(&mut self, itinerary: &Itinerary) {
        let mut numbers = Vec::with_capacity(itinerary.probes.len());
        for (visit, probes) in itinerary.steps() {
            self.probes.enter_at(visit.key, visit.address, || visit.events as usize);
            let probes = itinerary.probes[probes].iter();
            numbers.extend(probes.map(|probe| self.probes.find(probe.event as usize, probe.source).0));
        }
        self.numbering = Numbering { serial: itinerary.serial, numbers, selection: None };
    }

    #[inline(never)]
    fn select(&self, kernel: &Kernel, itinerary: &Itinerary) -> Selection {
        let mut is_chosen = vec![false; kernel.samples as usize];
        is_chosen[..CONSTANTS as usize].fill(true);
        let (mut probes, mut count) = (vec![(0, 0); itinerary.probes.len()], 0);
        let is_summed = |visit: &Visit| self.focus.as_ref().is_none_or(|steps| steps.contains(&visit.key));
        for (_, indices) in itinerary.steps().filter(|(visit, _)| is_summed(visit)) {
            for (&number, probe) in
                self.numbering.numbers[indices.clone()].iter().zip(&itinerary.probes[indices])
            {
                // Which probes are retired is a matter of chance, so a branch would often be guessed wrong.
                let is_wanted = !self.retired.has(number);
                probes[count] = (number, probe.sample);
                count += usize::from(is_wanted);
                is_chosen[probe.sample as usize] |= is_wanted;
            }
        }
        probes.truncate(count);
        probes.shrink_to_fit();
        let before =
            |count: &mut u32, &chosen: &bool| Some(std::mem::replace(count, *count + u32::from(chosen)));
        let places: Vec<u32> = is_chosen.iter().scan(0, before).collect();
        probes.iter_mut().for_each(|(_, sample)| *sample = places[*sample as usize]);
        Selection { probes, is_chosen, slices: [None, None] }
    }
}
