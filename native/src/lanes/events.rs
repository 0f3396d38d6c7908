//! Turns a model's events into samples, and keeps its latches.

use super::row::{Mask, Row, fetch};
use super::writer::Writer;
use super::{LARGEST_SAMPLE, Sink};
use crate::error::Error;
use crate::program::{Event, Measure, Operand, Plugin, WIDEST, ZERO};

/// Working space, kept here so that no row lives on the stack.
pub struct Probes<const N: usize> {
    constants: [[Row<N>; 2]; WIDEST],
    samples: Row<N>,
    mask: Mask<N>,
    part: Mask<N>,
    rest: Mask<N>,
}

impl<const N: usize> Probes<N> {
    pub fn new() -> Self {
        Probes {
            constants: [[Row::ZERO; 2]; WIDEST],
            samples: Row::ZERO,
            mask: Mask::EMPTY,
            part: Mask::EMPTY,
            rest: Mask::EMPTY,
        }
    }

    #[inline(always)]
    pub fn sample<S: Sink>(
        &mut self,
        number: usize,
        event: &Event,
        slots: &[Row<N>],
        writers: &[Writer],
        open: &Mask<N>,
        sink: &mut S,
    ) -> Result<(), Error> {
        let mask = match event.when {
            None => open,
            Some(when) => {
                self.mask.narrow(open, fetch(slots, when, &mut self.samples));
                &self.mask
            }
        };
        if mask.count == 0 || matches!(event.measure, Measure::Silent) {
            return Ok(());
        }
        let nobody = &Writer::NONE;
        let writer = event.source.map_or(nobody, |slot| &writers[slot]);
        if let (Measure::Weight, 1, Some(source)) = (&event.measure, event.words, writer.shared()) {
            // Nearly every event is of this kind, and its samples never need to reach memory.
            let [for_new, for_old] = &mut self.constants[0];
            let (new, old) = (fetch(slots, event.new[0], for_new), fetch(slots, event.old[0], for_old));
            sink.values(std::iter::once((new, old)));
            sink.sample(number, source, |lane| (new.0[lane] ^ old.0[lane]).count_ones(), mask);
            return Ok(());
        }
        let mut words = [(&slots[ZERO], &slots[ZERO]); WIDEST];
        for (index, [for_new, for_old]) in self.constants.iter_mut().enumerate().take(event.words) {
            words[index] = (fetch(slots, event.new[index], for_new), fetch(slots, event.old[index], for_old));
        }
        if let (Measure::Weight, WIDEST, Some(source)) = (&event.measure, event.words, writer.shared()) {
            let weight =
                |lane: usize, word: usize| (words[word].0.0[lane] ^ words[word].1.0[lane]).count_ones();
            sink.values(words.iter().copied());
            sink.sample(
                number,
                source,
                |lane| weight(lane, 0) + weight(lane, 1) + weight(lane, 2) + weight(lane, 3),
                mask,
            );
            return Ok(());
        }
        let words = &words[..event.words];
        measure(&event.measure, words, &mut self.samples)?;

        // Lanes whose old value came from different instructions are different probes.
        let mut rest = mask;
        loop {
            let (source, lanes) = match writer.shared() {
                Some(source) => (source, mask),
                None => (self.part.agreeing(rest, writer.lanes::<N>()), &self.part),
            };
            sink.values(words.iter().copied());
            sink.sample(number, source, |lane| self.samples.0[lane], lanes);
            if lanes.count == rest.count {
                return Ok(());
            }
            self.rest = rest.without(lanes);
            rest = &self.rest;
        }
    }

    #[inline(always)]
    pub fn latch(
        &mut self,
        event: &Event,
        slots: &mut [Row<N>],
        writers: &mut [Writer],
        alive: &Mask<N>,
        everyone: u32,
    ) {
        let Some(first) = event.latch else { return };
        if let Some(when) = event.when {
            self.mask.narrow(alive, fetch(slots, when, &mut self.samples));
        }
        let mask = if event.when.is_some() { &self.mask } else { alive }.unless_all(everyone);
        for (latch, &new) in (first..).zip(&event.new[..event.words]) {
            match new {
                Operand::Constant(word) if mask.is_none() => slots[latch].set(|_| word),
                Operand::Constant(word) => {
                    self.samples.set(|_| word);
                    slots[latch].take(&self.samples, mask);
                }
                Operand::Slot(slot) => {
                    if let Ok([latch, new]) = slots.get_disjoint_mut([latch, slot as usize]) {
                        latch.take(new, mask);
                    }
                }
            }
            writers[latch].set(event.origin, mask);
        }
    }
}

type Words<'a, const N: usize> = [(&'a Row<N>, &'a Row<N>)];

#[inline(always)]
fn measure<const N: usize>(measure: &Measure, words: &Words<N>, samples: &mut Row<N>) -> Result<(), Error> {
    match measure {
        Measure::Silent => {}
        Measure::Weight | Measure::Pairs => {
            let (new, old) = words[0];
            samples.set(|lane| (new.0[lane] ^ old.0[lane]).count_ones());
            for (new, old) in &words[1..] {
                samples.update(|lane, sum| sum + (new.0[lane] ^ old.0[lane]).count_ones());
            }
            if matches!(measure, Measure::Pairs) {
                let half = 16 * words.len() as u32;
                samples.update(|_, weight| weight.abs_diff(half).pow(2).min(LARGEST_SAMPLE));
            }
        }
        Measure::Neighbours(distances) => {
            samples.set(|_| 0);
            for (new, old) in words {
                for &distance in distances {
                    samples.update(|lane, sum| {
                        let changed = new.0[lane] ^ old.0[lane];
                        sum + ((changed ^ changed >> distance) << distance).count_ones()
                    });
                }
            }
        }
        Measure::Plugin(plugin) => ask(plugin, words, samples)?,
    }
    Ok(())
}

fn ask<const N: usize>(plugin: &Plugin, words: &Words<N>, samples: &mut Row<N>) -> Result<(), Error> {
    let (new, old): (Vec<_>, Vec<_>) =
        words.iter().map(|(new, old)| (new.0.to_vec(), old.0.to_vec())).unzip();
    for (sample, answer) in samples.0.iter_mut().zip(plugin(&new, &old)?) {
        *sample = answer.min(LARGEST_SAMPLE);
    }
    Ok(())
}
