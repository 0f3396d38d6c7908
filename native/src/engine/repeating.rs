//! Fills a tally from a kernel, for as long as the traces keep to its ways.

use super::{Engine, Rows};
use crate::error::Error;
use crate::lanes::{BLOCK, Batch, Harvest, Job, Kernel, LANES, Routes};
use crate::stats::Tally;

/// For fewer, noting a kernel does not pay.
const FEWEST_TRACES: usize = 2 * BLOCK;

#[derive(Default)]
pub struct Repeater {
    noted: Option<(Routes, Kernel)>,
    /// The batches to pass before the next attempt.
    pause: u32,
    /// The pause after the next failure. It doubles, so that code that suits no kernel loses next to nothing.
    penalty: u32,
}

impl Engine {
    /// As `run`.
    pub fn tally(&mut self, data: &mut Rows, tally: &mut Tally, compare: bool) -> Result<(), Error> {
        if !(self.use_lanes && tally.takes_totals() && data.count >= FEWEST_TRACES) {
            return self.run(data, tally, compare);
        }
        let (mut first, mut use_lanes) = (0, true);
        while first < data.count {
            match self.repeater.pause {
                0 => first = self.repeat_from(first, data, tally, compare)?,
                _ => self.repeater.pause -= 1,
            }
            if first < data.count {
                use_lanes = self.batch(first, use_lanes, data, tally, compare)?;
                first += LANES;
            }
        }
        Ok(())
    }

    /// Returns the first row that the kernel did not take.
    fn repeat_from(
        &mut self,
        start: usize,
        data: &mut Rows,
        tally: &mut Tally,
        compare: bool,
    ) -> Result<usize, Error> {
        let (mut first, limits) = (start, self.recorder.limits().clone());
        let mut noted = match self.repeater.noted.take() {
            None => self.note(start, data)?,
            known => known,
        };
        if let Some((routes, kernel)) = &mut noted {
            let (mut harvest, mut sums) = (Harvest::default(), Vec::<(u64, u64)>::new());
            while first < data.count {
                let (lanes, compares) = (LANES.min(data.count - first), compare && first == 0);
                self.take_reference(compares.then(|| data.input(0)))?;
                let (program, slice) = (self.recorder.program(), tally.slice(kernel, compares));
                Job { program, rows: &[], cancel: &limits.cancel }.check_cancelled()?;
                let (machine, reference) = (&mut *self.machine, &mut self.reference);
                let mut batch =
                    Batch { machine, program, data, rows: (first, lanes), reference, harvest: &mut harvest };
                if batch.repeat((kernel, &slice), routes, tally, limits.instructions).is_none() {
                    break;
                }
                tally.add_parted(&harvest);
                sums.resize(harvest.main.len(), (0, 0));
                for (sums, &(sum, squares)) in sums.iter_mut().zip(&harvest.main) {
                    *sums = (sums.0 + u64::from(sum), sums.1 + u64::from(squares));
                }
                first += lanes;
                self.log.on_lanes += lanes as u64;
                self.log.repeated += lanes as u64;
                self.log.compared += u64::from(compares);
                self.repeater.penalty = self.repeater.penalty.saturating_sub(1);
            }
            if first > start {
                tally.add_totals(kernel, (first - start) as u32, &sums);
            }
        }
        self.repeater.noted = noted;
        if first < data.count {
            let pause = self.repeater.penalty;
            self.repeater =
                Repeater { noted: None, pause, penalty: pause.saturating_mul(2).saturating_add(1) };
        }
        Ok(first)
    }

    fn note(&mut self, first: usize, data: &mut Rows) -> Result<Option<(Routes, Kernel)>, Error> {
        // That tells the length of a trace, and lifts the code if nothing has yet.
        self.take_reference(Some(data.input(first)))?;
        let (rows, limits) = (Vec::from_iter(first..data.count.min(first + BLOCK)), self.recorder.limits());
        let job = Job { program: self.recorder.program(), rows: &rows, cancel: &limits.cancel };
        let ends = (self.start, limits.stop);
        let kernel = self.machine.note_kernel(ends, self.reference.steps.len(), &self.blocks, &job, data);
        Ok(kernel.map(|kernel| (Routes::new(&kernel, job.program), kernel)))
    }
}
