//! Lines up the samples of chosen probes in all traces, at a cost that does not grow with the number of paths.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::lanes::{Mask, NOBODY, Samples, Sink, Step};
use crate::recording::ABSENT;
use crate::stats::probe_key;

pub struct Lineup {
    /// [probe, trace]. As in a recording, a decision has no source, and says whether the instruction ran.
    pub samples: Vec<u16>,
    traces: usize,
    steps: FxHashSet<u64>,
    /// Where the samples of each probe start, by its key.
    starts: FxHashMap<u64, usize>,
    rows: Vec<usize>,
    /// The key of the current step, and the number of its decision.
    current: (u64, usize),
}

impl Lineup {
    /// Each probe is a step, an event and a source, and no two are equal.
    pub fn new(traces: usize, probes: &[[u64; 3]]) -> Self {
        let keys = probes.iter().map(|&[step, event, source]| probe_key(step, event as u32, source as u32));
        Lineup {
            samples: vec![ABSENT; probes.len() * traces],
            traces,
            steps: probes.iter().map(|&[step, ..]| step).collect(),
            starts: keys.enumerate().map(|(index, key)| (key, index * traces)).collect(),
            rows: Vec::new(),
            current: (0, 0),
        }
    }

    fn start(&self, event: usize, source: u32) -> Option<usize> {
        self.starts.get(&probe_key(self.current.0, event as u32, source)).copied()
    }

    fn put(&mut self, start: usize, mask: &Mask, sample: impl Fn(usize) -> u16) {
        let samples = &mut self.samples[start..][..self.traces];
        mask.lanes().for_each(|lane| samples[self.rows[lane]] = sample(lane));
    }
}

impl Sink for Lineup {
    const KEEPS_PREFIX: bool = false;

    fn begin(&mut self, rows: &[usize]) {
        self.rows = rows.to_vec();
    }

    fn step(&mut self, step: Step, _: &Mask) -> bool {
        self.current = (step.key, step.instruction.events.len());
        self.steps.contains(&step.key)
    }

    fn sample(&mut self, event: usize, source: u32, samples: &mut Samples, mask: &Mask) {
        if let Some(start) = self.start(event, source) {
            let row = samples.row(mask).lanes();
            self.put(start, mask, |lane| row[lane] as u16);
        }
    }

    fn decision(&mut self, _: u32, taken: &Mask, open: &Mask) {
        if let Some(start) = self.start(self.current.1, NOBODY) {
            self.put(start, open, |lane| taken.has(lane).into());
        }
    }

    /// Traces that were given up come again from the start.
    fn end(&mut self, stayed: &Mask) {
        for lane in Mask::first_lanes(self.rows.len()).without(stayed).lanes() {
            self.samples
                .iter_mut()
                .skip(self.rows[lane])
                .step_by(self.traces)
                .for_each(|sample| *sample = ABSENT);
        }
    }
}
