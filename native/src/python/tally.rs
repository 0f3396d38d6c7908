//! Tallies, as Python sees them.

use std::sync::Arc;

use numpy::{PyArray1, PyArray2, PyArray3, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rustc_hash::FxHashSet;

use super::invalid;
use crate::lanes::LANES;
use crate::stats::{Plan, Tally};

type Numbers<'py> = PyReadonlyArray1<'py, u32>;

#[pyclass(name = "KeySet", frozen)]
pub struct PyKeySet(Arc<FxHashSet<u64>>);

#[pymethods]
impl PyKeySet {
    #[new]
    fn new(keys: PyReadonlyArray1<u64>) -> Self {
        PyKeySet(Arc::new(keys.as_array().iter().copied().collect()))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn has<'py>(&self, keys: PyReadonlyArray1<'py, u64>) -> Bound<'py, PyArray1<bool>> {
        PyArray1::from_iter(keys.py(), keys.as_array().iter().map(|key| self.0.contains(key)))
    }
}

#[pyclass(name = "Tally")]
#[derive(Default)]
pub struct PyTally(pub Tally);

impl PyTally {
    pub fn group(group: usize) -> PyResult<usize> {
        if group < 2 { Ok(group) } else { Err(invalid("group")) }
    }
}

#[pymethods]
impl PyTally {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn reset(&mut self) {
        self.0.reset();
    }

    fn clear(&mut self, group: usize) -> PyResult<()> {
        self.0.clear(Self::group(group)?);
        Ok(())
    }

    fn combine(
        &mut self,
        order: usize,
        span: usize,
        part: u64,
        parts: u64,
        excluded: PyReadonlyArray1<u64>,
    ) -> PyResult<()> {
        if !(2..=3).contains(&order) || span == 0 || part >= parts {
            return Err(invalid("plan of combinations"));
        }
        self.0.combine(Plan { order, span, part, parts }, excluded.as_slice()?.iter().copied().collect());
        Ok(())
    }

    fn focus(&mut self, steps: PyReadonlyArray1<u64>) -> PyResult<()> {
        self.0.focus(steps.as_slice()?.iter().copied().collect());
        Ok(())
    }

    fn retire_below(&mut self, py: Python<'_>, bound: f64, enough: u32, share: f64) {
        py.detach(|| self.0.retire_below(bound, enough, share));
    }

    fn retire_probes(&mut self, py: Python<'_>, keys: &PyKeySet, enough: u32, share: f64) {
        py.detach(|| self.0.retire_probes(&keys.0, enough, share));
    }

    fn stop_at_variation(&mut self, traces: u32) {
        self.0.until_variation = Some(traces.min(LANES as u32));
    }

    fn revive(&mut self, numbers: Numbers) -> PyResult<()> {
        self.0.revive(numbers.as_slice()?);
        Ok(())
    }

    fn export<'py>(&self, py: Python<'py>, group: usize) -> PyResult<(Bound<'py, PyArray1<u64>>, u64)> {
        let group = Self::group(group)?;
        Ok((PyArray1::from_vec(py, py.detach(|| self.0.export(group))), self.0.instructions[group]))
    }

    #[pyo3(signature = (group, sums, instructions, *, replace = false))]
    fn absorb(
        &mut self,
        group: usize,
        sums: PyReadonlyArray1<u64>,
        instructions: u64,
        replace: bool,
    ) -> PyResult<()> {
        let (group, words) = (Self::group(group)?, sums.as_slice()?);
        if !words.len().is_multiple_of(self.0.row_words()) {
            return Err(invalid("sums"));
        }
        sums.py().detach(|| if replace { self.0.restore(group, words) } else { self.0.absorb(group, words) });
        self.0.instructions[group] += instructions;
        Ok(())
    }

    #[getter]
    fn statistics(&self) -> usize {
        self.0.statistics()
    }

    #[getter]
    fn instructions(&self) -> u64 {
        self.0.instructions.iter().sum()
    }

    fn summary<'py>(&self, py: Python<'py>, enough: u32) -> PyResult<Bound<'py, PyDict>> {
        let summary = py.detach(|| self.0.summary(enough));
        let fields = PyDict::new(py);
        fields.set_item("compared", summary.compared)?;
        fields.set_item("tested", summary.tested)?;
        fields.set_item("untested", summary.untested)?;
        fields.set_item("tested_samples", summary.tested_samples)?;
        fields.set_item("untested_samples", summary.untested_samples)?;
        fields.set_item("untested_addresses", summary.untested_addresses)?;
        fields.set_item("varying", summary.varying)?;
        fields.set_item("standard_error", summary.standard_error)?;
        Ok(fields)
    }

    fn rare_visits(&self, py: Python<'_>, traces: u32, bound: f64, enough: u32) -> (Vec<u32>, [Vec<u32>; 3]) {
        let found = py.detach(|| self.0.rare_visits(traces, bound, enough));
        (Vec::from_iter(found.suspects), [found.scarce, found.starved, found.hinting])
    }

    fn hits<'py>(&self, py: Python<'py>, threshold: f64) -> Bound<'py, PyArray1<u32>> {
        PyArray1::from_vec(py, py.detach(|| self.0.hits(threshold)))
    }

    fn strongest<'py>(&self, numbers: Numbers<'py>, count: usize) -> PyResult<Bound<'py, PyArray1<u32>>> {
        if self.0.order() > 1 {
            return Err(invalid("order"));
        }
        let all = numbers.as_slice()?;
        Ok(PyArray1::from_vec(numbers.py(), numbers.py().detach(|| self.0.strongest(all, count))))
    }

    fn scores<'py>(&self, numbers: Numbers<'py>) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let score = |&number: &u32| {
            let [first, second] = self.0.moments(number);
            self.0
                .comparison(number)
                .map_or([0.0; 4], |found| [found.t, found.z(), first.mean(), second.mean()])
        };
        let all = numbers.as_slice()?;
        let scores = numbers.py().detach(|| all.iter().flat_map(score).collect());
        PyArray1::from_vec(numbers.py(), scores).reshape([all.len(), 4])
    }

    fn points<'py>(&self, numbers: Numbers<'py>) -> PyResult<Bound<'py, PyArray3<u64>>> {
        let all = numbers.as_slice()?;
        let fields = numbers.py().detach(|| {
            let mut fields = Vec::with_capacity(all.len() * self.0.order() * 5);
            all.iter().flat_map(|&number| self.0.points(number)).for_each(|p| {
                fields.extend([p.key(), p.step, p.address.into(), p.event.into(), p.source.into()]);
            });
            fields
        });
        PyArray1::from_vec(numbers.py(), fields).reshape([all.len(), self.0.order(), 5])
    }
}
