//! Keeps every sample of some traces, for synthetic traces and dry runs.

use rustc_hash::FxHashSet;

use crate::lanes::{Mask, NOBODY, Samples, Sink, Step};
use crate::program::WIDEST;

/// In place of a sample, where a trace had none.
pub const ABSENT: u16 = u16::MAX;

/// Traces that took the same path.
#[derive(Default)]
pub struct Run {
    pub rows: Vec<usize>,
    pub addresses: Vec<u32>,
    pub keys: Vec<u64>,
    /// Per sample row: the index of its step, its event and its source.
    pub events: Vec<[u32; 3]>,
    /// [event, trace]
    pub samples: Vec<u16>,
    /// [event, new or old, word, trace], if asked for.
    pub values: Vec<u32>,
}

#[derive(Default)]
pub struct Recording {
    pub runs: Vec<Run>,
    with_values: bool,
    /// The keys of the steps whose samples are wanted. Other steps are listed all the same.
    only: Option<FxHashSet<u64>>,
    /// The addresses whose steps are listed, if not all.
    listed: Option<FxHashSet<u32>>,
    /// Whether to leave out decisions, and the steps that have no sample.
    is_sparse: bool,
    /// The steps of all lanes of the batch, as they came.
    merged: Run,
    /// From which of those steps on, which lanes took part.
    stretches: Vec<(usize, Mask)>,
    /// The lanes, in sets that have never parted.
    paths: Vec<Mask>,
    decision_event: usize,
}

impl Recording {
    pub fn new(
        with_values: bool,
        only: Option<FxHashSet<u64>>,
        listed: Option<FxHashSet<u32>>,
        is_sparse: bool,
    ) -> Self {
        Recording { with_values, only, listed, is_sparse, ..Default::default() }
    }

    fn set_apart(&mut self, lanes: &Mask) {
        if lanes.count() as usize == self.merged.rows.len() {
            return;
        }
        for index in 0..self.paths.len() {
            let path = self.paths[index];
            if path.count() > 1 && path.meets(lanes) && path & *lanes != path {
                self.paths[index] = path & *lanes;
                self.paths.push(path.without(lanes));
            }
        }
    }

    fn add(&mut self, event: usize, source: u32, sample: impl Fn(usize) -> u32, mask: &Mask) {
        let run = &mut self.merged;
        run.events.push([run.keys.len() as u32 - 1, event as u32, source]);
        let (start, traces) = (run.samples.len(), run.rows.len());
        if mask.count() as usize == traces {
            run.samples.extend((0..traces).map(|lane| sample(lane) as u16));
        } else {
            run.samples.resize(start + traces, ABSENT);
            mask.lanes().for_each(|lane| run.samples[start + lane] = sample(lane) as u16);
        }
    }

    fn add_values<F: Fn(usize) -> u32>(&mut self, words: usize, values: impl Fn(usize, usize) -> F) {
        let run = &mut self.merged;
        for side in (0..2).filter(|_| self.with_values) {
            (0..words).for_each(|word| run.values.extend((0..run.rows.len()).map(values(side, word))));
            run.values.resize(run.values.len() + (WIDEST - words) * run.rows.len(), 0);
        }
    }

    /// One run for each path, from the steps of all.
    fn sort_out(&self, merged: &Run, paths: &[Mask]) -> Vec<Run> {
        let traces = merged.rows.len();
        let mut runs: Vec<(Vec<usize>, Run)> =
            paths.iter().map(|path| (path.lanes().collect(), Run::default())).collect();
        let ends = self.stretches.iter().skip(1).map(|&(first, _)| first).chain([merged.keys.len()]);
        let mut events = 0..0;
        for (&(first, open), end) in self.stretches.iter().zip(ends) {
            events = events.end..merged.events.partition_point(|event| (event[0] as usize) < end);
            // A few events at a time, so that their samples stay in the cache for all paths.
            for lot in events.clone().step_by(128).map(|start| start..events.end.min(start + 128)) {
                for (_, (lanes, run)) in paths.iter().zip(&mut runs).filter(|(path, _)| path.meets(&open)) {
                    for index in lot.clone() {
                        let samples = &merged.samples[index * traces..][..traces];
                        if lanes.iter().all(|&lane| samples[lane] == ABSENT) {
                            continue;
                        }
                        let [step, event, source] = merged.events[index];
                        run.events.push([(run.keys.len() + step as usize - first) as u32, event, source]);
                        lanes.iter().for_each(|&lane| run.samples.push(samples[lane]));
                        if self.with_values {
                            let rows = merged.values[index * 2 * WIDEST * traces..].chunks(traces);
                            rows.take(2 * WIDEST)
                                .for_each(|row| run.values.extend(lanes.iter().map(|&lane| row[lane])));
                        }
                    }
                }
            }
            for (_, (_, run)) in paths.iter().zip(&mut runs).filter(|(path, _)| path.meets(&open)) {
                run.keys.extend(&merged.keys[first..end]);
                run.addresses.extend(&merged.addresses[first..end]);
            }
        }
        let rows = |lanes: Vec<usize>| lanes.into_iter().map(|lane| merged.rows[lane]).collect();
        runs.into_iter().map(|(lanes, run)| Run { rows: rows(lanes), ..run }).collect()
    }
}

impl Sink for Recording {
    const KEEPS_PREFIX: bool = false;

    fn begin(&mut self, rows: &[usize]) {
        self.merged = Run { rows: rows.to_vec(), ..Default::default() };
        (self.stretches, self.paths) = (Vec::new(), vec![Mask::first_lanes(rows.len())]);
    }

    fn step(&mut self, step: Step, open: &Mask) -> bool {
        if self.listed.as_ref().is_some_and(|listed| !listed.contains(&step.instruction.address)) {
            return false;
        }
        let Run { keys, addresses, events, .. } = &mut self.merged;
        if self.is_sparse {
            let sampled = events.last().map_or(0, |event| event[0] as usize + 1);
            keys.truncate(sampled);
            addresses.truncate(sampled);
        }
        if self.stretches.last().is_none_or(|(_, lanes)| lanes != open) {
            self.stretches.push((self.merged.keys.len(), *open));
            self.set_apart(open);
        }
        self.merged.addresses.push(step.instruction.address);
        self.merged.keys.push(step.key);
        self.decision_event = step.instruction.events.len();
        self.only.as_ref().is_none_or(|only| only.contains(&step.key))
    }

    fn sample(&mut self, event: usize, source: u32, samples: &mut Samples, mask: &Mask) {
        self.add_values(samples.words(), |side, word| samples.values(side, word));
        let row = samples.row(mask).lanes();
        self.add(event, source, |lane| row[lane], mask);
    }

    fn decision(&mut self, target: u32, taken: &Mask, open: &Mask) {
        if self.is_sparse {
            return;
        }
        self.set_apart(open);
        self.add_values(1, |side, _| move |lane| target * u32::from(side == 0 && taken.has(lane)));
        self.add(self.decision_event, NOBODY, |lane| taken.has(lane).into(), open);
    }

    /// Drops the traces that were given up: they are recorded again from the start.
    fn end(&mut self, stayed: &Mask) {
        let merged = std::mem::take(&mut self.merged);
        let mut paths: Vec<Mask> =
            self.paths.iter().map(|&path| path & *stayed).filter(|path| !path.is_empty()).collect();
        paths.sort_by_key(Mask::first);
        match paths[..] {
            [path] if path.count() as usize == merged.rows.len() => self.runs.push(merged),
            _ => self.runs.extend(self.sort_out(&merged, &paths)),
        }
    }
}
