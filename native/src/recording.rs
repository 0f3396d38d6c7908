//! Keeps every sample of some traces, for synthetic traces and explanations.

use rustc_hash::FxHashSet;

use crate::lanes::{Mask, NOBODY, Row, Sink, Step};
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
    /// The keys of the steps whose samples are wanted. Every step is listed all the same.
    only: Option<FxHashSet<u64>>,
    current: Run,
    decision_event: usize,
}

impl Recording {
    pub fn new(with_values: bool, only: Option<FxHashSet<u64>>) -> Self {
        Recording { with_values, only, ..Default::default() }
    }
}

impl Sink for Recording {
    const KEEPS_PREFIX: bool = false;

    fn begin(&mut self, rows: &[usize]) {
        self.current = Run { rows: rows.to_vec(), ..Default::default() };
    }

    fn step<const N: usize>(&mut self, step: Step, _: &Mask<N>) -> bool {
        self.current.addresses.push(step.instruction.address);
        self.current.keys.push(step.key);
        self.decision_event = step.instruction.events.len();
        self.only.as_ref().is_none_or(|only| only.contains(&step.key))
    }

    #[inline(always)]
    fn sample<const N: usize>(
        &mut self,
        event: usize,
        source: u32,
        samples: impl Fn(usize) -> u32,
        mask: &Mask<N>,
    ) {
        let run = &mut self.current;
        run.events.push([run.keys.len() as u32 - 1, event as u32, source]);
        let lanes = 0..run.rows.len().min(N);
        run.samples.extend(lanes.map(|lane| samples(lane) as u16 | (ABSENT & !mask.row.0[lane] as u16)));
    }

    fn values<'a, const N: usize>(&mut self, words: impl Iterator<Item = (&'a Row<N>, &'a Row<N>)>) {
        if !self.with_values {
            return;
        }
        let (start, traces) = (self.current.values.len(), self.current.rows.len());
        self.current.values.resize(start + 2 * WIDEST * traces, 0);
        for (word, (new, old)) in words.enumerate() {
            for (side, row) in [new, old].into_iter().enumerate() {
                let at = start + (side * WIDEST + word) * traces;
                self.current.values[at..at + traces].copy_from_slice(&row.0[..traces]);
            }
        }
    }

    fn decision<const N: usize>(&mut self, target: u32, taken: &Mask<N>, open: &Mask<N>) {
        let mut went = Row::<N>::ZERO;
        went.set(|lane| taken.row.0[lane] & target);
        self.values([(&went, &Row::ZERO)].into_iter());
        self.sample(self.decision_event, NOBODY, |lane| taken.row.0[lane] & 1, open);
    }

    /// Drops the traces that left the path: they are recorded again from the start.
    fn end<const N: usize>(&mut self, stayed: &Mask<N>) {
        let mut run = std::mem::take(&mut self.current);
        let traces = run.rows.len();
        if (stayed.count as usize) < traces {
            fn keep<T>(all: &mut Vec<T>, stays: &[u32]) {
                let mut lanes = stays.iter().cycle();
                all.retain(|_| lanes.next() != Some(&0));
            }
            keep(&mut run.rows, &stayed.row.0[..traces]);
            keep(&mut run.samples, &stayed.row.0[..traces]);
            keep(&mut run.values, &stayed.row.0[..traces]);
        }
        if !run.rows.is_empty() {
            self.runs.push(run);
        }
    }
}
