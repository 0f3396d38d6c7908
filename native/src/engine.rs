//! Decides which traces run on lanes and which under Unicorn. The samples are the same either way.

mod repeating;

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rustc_hash::FxBuildHasher;

use crate::error::Error;
use crate::lanes::{Blocks, Job, LANES, Machine, Mask, Reference, Simd, Sink, Traffic};
use crate::layout::Layout;
use crate::path::Path;
use crate::program::Program;
use crate::unicorn::Recorder;
use repeating::Repeater;

/// Words of tape that may wait for their replay.
const TAPE_BUDGET: usize = 8 << 20;

/// The input and output words of a batch, one row per trace.
pub struct Rows<'a> {
    pub count: usize,
    pub inputs: &'a [u32],
    pub input_words: usize,
    pub outputs: &'a mut [u32],
    pub output_words: usize,
}

impl Rows<'_> {
    #[inline(always)]
    pub fn input(&self, row: usize) -> &[u32] {
        &self.inputs[row * self.input_words..][..self.input_words]
    }

    #[inline(always)]
    pub fn output(&mut self, row: usize) -> &mut [u32] {
        &mut self.outputs[row * self.output_words..][..self.output_words]
    }
}

/// What an engine has done so far.
#[derive(Default, Clone)]
pub struct Log {
    pub on_lanes: u64,
    /// Those of them that a kernel took.
    pub repeated: u64,
    pub under_unicorn: u64,
    /// Traces on lanes that also ran under Unicorn, for comparison.
    pub compared: u64,
    pub opaque: BTreeSet<u32>,
    pub mismatches: BTreeSet<u32>,
}

/// Recorded traces of one path.
struct Taped {
    hash: u64,
    steps: Vec<u32>,
    from: usize,
    rows: Vec<usize>,
    starts: Vec<usize>,
}

pub struct Engine {
    recorder: Recorder,
    start: u32,
    use_lanes: bool,
    machine: Box<Machine>,
    /// The last path that was worked out, since the next is mostly the same.
    usual: Option<Arc<Path>>,
    reference: Reference,
    blocks: Blocks,
    repeater: Repeater,
    tape: Vec<u32>,
    pub log: Log,
}

impl Engine {
    pub fn new(recorder: Recorder, start: u32, use_lanes: bool, simd: Simd) -> Self {
        Engine {
            machine: Machine::new(recorder.layout(), simd),
            recorder,
            start,
            use_lanes,
            usual: None,
            reference: Reference::default(),
            blocks: Blocks::default(),
            repeater: Repeater::default(),
            tape: Vec::new(),
            log: Log::default(),
        }
    }

    /// Runs one trace from another address, and returns the regions as it leaves them.
    pub fn memory_after(&mut self, start: u32, input: &[u32]) -> Result<Vec<Vec<u8>>, Error> {
        self.recorder.record(start, input, &mut Vec::new())?;
        Ok(self.recorder.memory())
    }

    pub fn layout(&self) -> Arc<Layout> {
        self.recorder.layout()
    }

    pub fn cancel(&self) -> Arc<AtomicBool> {
        self.recorder.limits().cancel.clone()
    }

    /// Runs one trace under Unicorn, and returns all its steps: the harness's too, and those outside the window.
    pub fn path(&mut self, input: &[u32]) -> Result<(Arc<Path>, &Program), Error> {
        let steps = self.recorder.record(self.start, input, &mut Vec::new())?.to_vec();
        Ok((self.path_of(steps), self.recorder.program()))
    }

    /// `compare` says whether the first trace is to run under Unicorn too.
    pub fn run<S: Sink>(&mut self, data: &mut Rows, sink: &mut S, compare: bool) -> Result<(), Error> {
        let mut use_lanes = self.use_lanes;
        for first in (0..data.count).step_by(LANES) {
            use_lanes = self.batch(first, use_lanes, data, sink, compare)?;
        }
        Ok(())
    }

    /// Runs the traces from row `first` on that fit the lanes. Returns whether lanes are worth trying for the next.
    fn batch<S: Sink>(
        &mut self,
        first: usize,
        use_lanes: bool,
        data: &mut Rows,
        sink: &mut S,
        compare: bool,
    ) -> Result<bool, Error> {
        let rows: Vec<usize> = (first..data.count.min(first + LANES)).collect();
        let left = match use_lanes {
            true => self.on_lanes(&rows, compare && first == 0, data, sink)?,
            false => rows.iter().map(|&row| (0, row)).collect(),
        };
        self.under_unicorn(&left, data, sink)?;
        Ok(left.len() < rows.len())
    }

    /// Returns the traces that were given up, each after the number of its steps that the sink has had.
    fn on_lanes<S: Sink>(
        &mut self,
        rows: &[usize],
        compare: bool,
        data: &mut Rows,
        sink: &mut S,
    ) -> Result<Vec<(usize, usize)>, Error> {
        let mut traffic = self.drive(rows, compare, data, sink)?;
        let mut stayed = Mask::first_lanes(rows.len());
        traffic.left.iter().for_each(|&(_, lane)| stayed.put(lane, false));
        sink.end(&stayed);
        self.log.mismatches.extend(self.reference.mismatch);
        self.log.compared += u64::from(compare && stayed.has(0));
        self.log.on_lanes += u64::from(stayed.count());
        traffic.left.sort_unstable_by_key(|&(_, lane)| lane);
        Ok(traffic
            .left
            .iter()
            .map(|&(step, lane)| (step * usize::from(S::KEEPS_PREFIX), rows[lane]))
            .collect())
    }

    fn drive<S: Sink>(
        &mut self,
        rows: &[usize],
        compare: bool,
        data: &mut Rows,
        sink: &mut S,
    ) -> Result<Traffic, Error> {
        self.take_reference(compare.then(|| data.input(rows[0])))?;
        let limits = self.recorder.limits().clone();
        let mut traffic = Traffic::new(rows.len(), (self.start, limits.stop), limits.instructions);
        self.machine.reset(rows.len());
        sink.begin(rows);
        loop {
            let job = Job { program: self.recorder.program(), rows, cancel: &limits.cancel };
            let Some(lane) = self.machine.diverge(
                (&mut traffic, &mut self.blocks),
                &mut self.reference,
                &job,
                data,
                sink,
            )?
            else {
                break;
            };
            self.tape.clear();
            self.recorder.record(self.start, data.input(rows[lane]), &mut self.tape)?;
        }
        Ok(traffic)
    }

    /// Runs the trace under Unicorn that the first lane is to be compared with, if any.
    fn take_reference(&mut self, input: Option<&[u32]>) -> Result<(), Error> {
        self.reference.clear();
        if let Some(input) = input {
            self.reference.steps.extend(self.recorder.record(self.start, input, &mut self.reference.tape)?);
        }
        Ok(())
    }

    fn under_unicorn<S: Sink>(
        &mut self,
        work: &[(usize, usize)],
        data: &mut Rows,
        sink: &mut S,
    ) -> Result<(), Error> {
        let mut taped: Vec<Taped> = Vec::new();
        self.tape.clear();
        for &(from, row) in work {
            let start = self.tape.len();
            let steps = self.recorder.record(self.start, data.input(row), &mut self.tape)?;
            let hash = FxBuildHasher.hash_one(steps);
            let found =
                taped.iter().position(|same| (same.hash, same.from) == (hash, from) && same.steps == steps);
            let index = found.unwrap_or_else(|| {
                taped.push(Taped { hash, steps: steps.to_vec(), from, rows: Vec::new(), starts: Vec::new() });
                taped.len() - 1
            });
            taped[index].rows.push(row);
            taped[index].starts.push(start);
            if self.tape.len() + steps.len() * taped.len() > TAPE_BUDGET {
                self.replay_tapes(&mut taped, data, sink)?;
            }
        }
        self.replay_tapes(&mut taped, data, sink)
    }

    fn replay_tapes<S: Sink>(
        &mut self,
        taped: &mut Vec<Taped>,
        data: &mut Rows,
        sink: &mut S,
    ) -> Result<(), Error> {
        for Taped { steps, from, rows, starts, .. } in taped.drain(..) {
            let path = self.path_of(steps);
            let tapes: Vec<&[u32]> = starts.iter().map(|&start| &self.tape[start..]).collect();
            let job =
                Job { program: self.recorder.program(), rows: &rows, cancel: &self.recorder.limits().cancel };
            self.log.mismatches.extend(self.machine.replay((&path, from), &tapes, &job, data, sink)?);
            self.log.opaque.extend(path.opaque.filter(|_| self.use_lanes));
            self.log.under_unicorn += rows.len() as u64;
            self.usual = Some(path);
        }
        self.tape.clear();
        Ok(())
    }

    fn path_of(&self, steps: Vec<u32>) -> Arc<Path> {
        match &self.usual {
            Some(usual) if usual.steps == steps => usual.clone(),
            _ => Arc::new(Path::new(self.recorder.program(), steps, self.recorder.limits().stop)),
        }
    }
}
