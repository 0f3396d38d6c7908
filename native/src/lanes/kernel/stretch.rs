//! Code that some lanes run together: its work, and which of its samples each probe has.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Work;
use super::places::{Sources, sources_behind};
use crate::lanes::pool::Value;
use crate::lanes::{Mask, Samples, Sink, Step};
use crate::program::{Measure, WIDEST};
use crate::stats::outcomes;

/// The samples numbered below this are the same in all lanes, and equal to their number.
pub const CONSTANTS: u32 = 32 * WIDEST as u32 + 1;

#[derive(PartialEq)]
pub struct Formula {
    pub measure: Measure,
    pub words: usize,
    pub pairs: [[Value; 2]; WIDEST],
}

/// A step inside the window.
#[derive(PartialEq)]
pub struct Visit {
    /// An index into `Stretch::steps`.
    pub(super) step: u32,
    pub address: u32,
    pub events: u32,
    /// Where its probes start in the list of all.
    first: u32,
}

#[derive(PartialEq)]
pub struct Sampled {
    pub event: u16,
    /// Whether only some lanes have its source. The next sample then counts them.
    pub is_split: bool,
    pub source: u32,
    pub sample: u32,
}

#[derive(Default, PartialEq)]
pub struct Stretch {
    /// The numbers of its instructions.
    pub(super) steps: Vec<u32>,
    pub(super) work: Vec<Work>,
    pub(super) formulas: Vec<Formula>,
    pub visits: Vec<Visit>,
    pub probes: Vec<Sampled>,
    /// The samples that are not constants.
    pub varying: u32,
}

impl Stretch {
    /// Each visit, with the indices of its probes.
    pub fn visits(&self) -> impl Iterator<Item = (&Visit, Range<usize>)> {
        let ends = self.visits.iter().skip(1).map(|next| next.first as usize).chain([self.probes.len()]);
        self.visits.iter().zip(ends).map(|(visit, end)| (visit, visit.first as usize..end))
    }
}

/// Numbers the distinct samples of a stretch that is being noted.
#[derive(Default)]
pub struct Catalogue {
    pub(super) stretch: Stretch,
    by_fingerprint: FxHashMap<u64, u32>,
}

impl Catalogue {
    fn add_sample(&mut self) -> u32 {
        self.stretch.varying += 1;
        CONSTANTS + self.stretch.varying - 1
    }

    fn add_formula(&mut self, samples: &Samples) -> u32 {
        self.stretch.formulas.push(samples.formula());
        self.stretch.formulas.len() as u32 - 1
    }

    fn number(&mut self, samples: &Samples) -> u32 {
        use crate::lanes::samples::Distance::{Constant, Varying};
        let (next, distance) = (CONSTANTS + self.stretch.varying, samples.distance());
        let known = match distance {
            Some(Constant(distance)) => distance,
            Some(Varying(fingerprint)) => *self.by_fingerprint.entry(fingerprint).or_insert(next),
            None => next,
        };
        if known == next {
            let sample = self.add_sample();
            let work = match distance.is_some() && samples.words() == 1 {
                true => Work::Distance { sample, pair: samples.pair(0) },
                false => Work::Measure { sample, formula: self.add_formula(samples) },
            };
            samples.pool.note(|| work);
        }
        known
    }
}

/// The sink of a step that is being noted.
pub struct Noter<'a>(pub &'a mut Catalogue, pub &'a Sources);

impl Sink for Noter<'_> {
    const KEEPS_PREFIX: bool = false;

    fn begin(&mut self, _: &[usize]) {}

    fn step(&mut self, Step { index, instruction, .. }: Step, _: &Mask) -> bool {
        let Stretch { visits, probes, .. } = &mut self.0.stretch;
        visits.push(Visit {
            step: index as u32,
            address: instruction.address,
            events: instruction.events.len() as u32 + u32::from(instruction.decides()),
            first: probes.len() as u32,
        });
        true
    }

    fn sample(&mut self, event: usize, source: u32, samples: &mut Samples, _: &Mask) {
        let (Noter(catalogue, all), event) = (self, event as u16);
        let Some(sources) = sources_behind(source) else {
            let sample = catalogue.number(samples);
            return catalogue.stretch.probes.push(Sampled { event, is_split: false, source, sample });
        };
        for &source in all.candidates(sources) {
            let (sample, formula) = (catalogue.add_sample(), catalogue.add_formula(samples));
            catalogue.add_sample();
            samples.pool.note(|| Work::Split { sample, formula, sources, source });
            catalogue.stretch.probes.push(Sampled { event, is_split: true, source, sample });
        }
    }

    fn decision(&mut self, target: u32, taken: &Mask, open: &Mask) {
        let Stretch { visits, probes, .. } = &mut self.0.stretch;
        let event = visits[visits.len() - 1].events as u16 - 1;
        // An outcome has only a count.
        let counted = |(source, _)| Sampled { event, is_split: false, source, sample: 0 };
        probes.extend(outcomes(target, taken, open).map(counted));
    }
}
