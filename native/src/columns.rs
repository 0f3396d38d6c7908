//! Lines up the values of chosen steps in all traces, whatever path each took.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::lanes::{Mask, NOBODY, Samples, Sink, Step};
use crate::stats::probe_key;

/// How many steps after a decision count as where it led.
const DETOUR_STEPS: usize = 64;
const NEVER: u32 = u32::MAX;

/// One probe in every trace.
pub struct Column {
    pub step: u64,
    pub address: u32,
    pub event: u32,
    pub source: u32,
    pub words: usize,
    pub present: Vec<bool>,
    /// [side, word, trace], with 0 where a trace had no such sample.
    pub values: Vec<u32>,
}

pub struct Columns {
    traces: usize,
    /// 2 for the new and the old value, or 1 for their XOR.
    pub sides: usize,
    /// For each chosen step that ran: its position in each trace.
    steps: FxHashMap<u64, Vec<u32>>,
    /// The keys of the probes to keep, if not all.
    wanted: Option<FxHashSet<u64>>,
    /// Likewise their addresses and events.
    events: Option<FxHashSet<(u32, u32)>>,
    columns: IndexMap<u64, Column, FxBuildHasher>,
    /// For the step of each decision: the steps that came soon after it, in any trace.
    pub detours: FxHashMap<u64, FxHashSet<u64>>,
    /// Decisions that these lanes made lately, with the number of steps that still count.
    recent: Vec<(u64, Mask, usize)>,
    rows: Vec<usize>,
    /// Whether traces go on after the last chosen step.
    runs_to_the_end: bool,
    /// How many visits to chosen steps the lanes of this batch may still make.
    visits_left: usize,
    /// The key and address of the current step, and the number of its decision.
    current: (u64, u32, usize),
}

impl Columns {
    pub fn new(
        (traces, sides): (usize, usize),
        steps: &[u64],
        wanted: Option<FxHashSet<u64>>,
        events: Option<FxHashSet<(u32, u32)>>,
        runs_to_the_end: bool,
    ) -> Self {
        let steps = steps.iter().map(|&key| (key, Vec::new())).collect();
        let (columns, detours, recent, rows, visits_left, current) = Default::default();
        Columns {
            traces,
            sides,
            steps,
            wanted,
            events,
            columns,
            detours,
            recent,
            rows,
            runs_to_the_end,
            visits_left,
            current,
        }
    }

    /// Returns whether the probe is wanted.
    fn add<F: Fn(usize) -> u32>(
        &mut self,
        (event, source): (usize, u32),
        words: usize,
        values: impl Fn(usize, usize) -> F,
        mask: &Mask,
    ) -> bool {
        let ((step, address, _), event, traces) = (self.current, event as u32, self.traces);
        let key = probe_key(step, event, source);
        if self.wanted.as_ref().is_some_and(|wanted| !wanted.contains(&key))
            || self.events.as_ref().is_some_and(|events| !events.contains(&(address, event)))
        {
            return false;
        }
        let column = self.columns.entry(key).or_insert_with(|| {
            let (present, values) = (vec![false; traces], vec![0; self.sides * words * traces]);
            Column { step, address, event, source, words, present, values }
        });
        let rows = &self.rows[..];
        let is_stretch =
            mask.count() as usize == rows.len() && rows[rows.len() - 1] - rows[0] + 1 == rows.len();
        for (index, out) in column.values.chunks_mut(traces).enumerate() {
            let value = values(index / words, index % words);
            if is_stretch {
                out[rows[0]..][..rows.len()].iter_mut().zip(0..).for_each(|(out, lane)| *out = value(lane));
            } else {
                mask.lanes().for_each(|lane| out[rows[lane]] = value(lane));
            }
        }
        if is_stretch {
            column.present[rows[0]..][..rows.len()].fill(true);
        } else {
            mask.lanes().for_each(|lane| column.present[rows[lane]] = true);
        }
        true
    }

    fn follow_decisions(&mut self, key: u64, open: &Mask) {
        for index in 0..self.recent.len() {
            let (decision, lanes, left) = self.recent[index];
            if lanes.meets(open) {
                self.detours.entry(decision).or_default().insert(key);
                self.recent[index] = (decision, lanes & *open, left - 1);
                self.recent.push((decision, lanes.without(open), left));
            }
        }
        self.recent.retain(|(_, lanes, left)| !lanes.is_empty() && *left > 0);
    }

    /// In the order of time. A step that earlier traces lack goes right after the one that led to it.
    pub fn take(&mut self) -> Vec<Column> {
        let steps: Vec<(u64, &[u32])> = self.steps.iter().map(|(&key, times)| (key, &times[..])).collect();
        let firsts: FxHashSet<usize> =
            steps.iter().filter_map(|(_, times)| times.iter().position(|&time| time != NEVER)).collect();
        // A linked list, from `None`.
        let mut next: FxHashMap<Option<u64>, Option<u64>> = [(None, None)].into_iter().collect();
        for trace in (0..self.traces).filter(|trace| firsts.contains(trace)) {
            let mut path: Vec<(u32, u64)> =
                steps.iter().filter_map(|(key, times)| Some((*times.get(trace)?, *key))).collect();
            path.sort_unstable();
            let mut before = None;
            for (_, key) in path.into_iter().take_while(|&(time, _)| time != NEVER) {
                if !next.contains_key(&Some(key)) {
                    let after = next.insert(before, Some(key)).flatten();
                    next.insert(Some(key), after);
                }
                before = Some(key);
            }
        }
        let ranks: FxHashMap<u64, usize> =
            std::iter::successors(next[&None], |&key| next[&Some(key)]).zip(0..).collect();
        let mut columns: Vec<Column> = std::mem::take(&mut self.columns).into_values().collect();
        columns.sort_by_cached_key(|column| (ranks[&column.step], column.event, column.source));
        columns
    }
}

impl Sink for Columns {
    // Decisions before the step at which a lane was given up have detours beyond it.
    const KEEPS_PREFIX: bool = false;

    fn begin(&mut self, rows: &[usize]) {
        self.rows = rows.to_vec();
        self.recent.clear();
        self.visits_left = self.steps.len() * rows.len();
    }

    fn has_enough(&self) -> bool {
        !self.runs_to_the_end && self.visits_left == 0 && self.recent.is_empty()
    }

    fn step(&mut self, step: Step, open: &Mask) -> bool {
        if !self.recent.is_empty() {
            self.follow_decisions(step.key, open);
        }
        let Some(times) = self.steps.get_mut(&step.key) else { return false };
        times.resize(self.traces, NEVER);
        self.visits_left -= open.count() as usize;
        open.lanes().for_each(|lane| times[self.rows[lane]] = step.clocks.of(lane, step.index) as u32);
        self.current = (step.key, step.instruction.address, step.instruction.events.len());
        true
    }

    fn sample(&mut self, event: usize, source: u32, samples: &mut Samples, mask: &Mask) {
        let change = |_, word| {
            let (new, old) = (samples.values(0, word), samples.values(1, word));
            move |lane| new(lane) ^ old(lane)
        };
        match self.sides {
            1 => self.add((event, source), samples.words(), change, mask),
            _ => self.add((event, source), samples.words(), |side, word| samples.values(side, word), mask),
        };
    }

    fn decision(&mut self, target: u32, taken: &Mask, open: &Mask) {
        let went = |side, _| move |lane| target * u32::from(side == 0 && taken.has(lane));
        if self.add((self.current.2, NOBODY), 1, went, open) {
            self.detours.entry(self.current.0).or_default();
            self.recent.push((self.current.0, *open, DETOUR_STEPS));
        }
    }
}
