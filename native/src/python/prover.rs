//! The prover, as Python sees it.

use std::iter::repeat;
use std::thread::{self, Builder};

use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray3, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::engine::PyEngine;
use super::invalid;
use crate::prover::{self, Counterexample, Input, Proof, Role, Status, Task, Values};
use crate::stats::probe_key;

/// Factoring recurses as deep as products nest, and a long ripple nests them by the thousand.
const STACK: usize = 256 << 20;

/// `leaksim.analyse.prover.task.InputBits`
#[derive(FromPyObject)]
struct RawInput {
    role: String,
    bytes: usize,
    shares: usize,
    additive: bool,
    word: usize,
    modulus: u128,
    encoded: bool,
    encodings: Vec<Vec<u32>>,
    pinned: Option<Vec<u8>>,
    column: usize,
    bits: Vec<i32>,
}

/// `leaksim.analyse.prover.task.ProofTask`
#[derive(FromPyObject)]
pub struct RawTask {
    inputs: Vec<RawInput>,
    released: Vec<RawInput>,
    publics: Values,
    order: usize,
    span: usize,
    probing: bool,
    budget: u64,
    hurried: bool,
    cut_from: usize,
    negligible: f64,
}

fn input(raw: RawInput) -> Input {
    let RawInput { bytes, shares, additive, modulus, encoded, encodings, pinned, column, .. } = raw;
    let role = match raw.role.as_str() {
        "secret" => Role::Secret,
        "public" => Role::Public,
        _ => Role::Random,
    };
    let map = raw.bits.into_iter().map(|place| place.try_into().ok()).collect();
    Input {
        role,
        bytes,
        shares,
        additive,
        word: 8 * raw.word,
        modulus,
        encoded,
        encodings,
        pinned,
        column,
        map,
    }
}

#[pyfunction]
pub fn prove(py: Python<'_>, engine: &PyEngine, task: RawTask, row_of: Py<PyAny>) -> PyResult<PyProof> {
    let RawTask { inputs, released, publics, order, span, probing, budget, hurried, cut_from, negligible } =
        task;
    let [inputs, released] = [inputs, released].map(|raw| raw.into_iter().map(input).collect());
    let input_words = engine.input_words;
    let task =
        Task { inputs, input_words, released, order, span, probing, budget, hurried, cut_from, negligible };
    let row_of = |publics: &Values| {
        let row = Python::attach(|py| row_of.call1(py, (publics,))?.extract::<Vec<u32>>(py))?;
        Ok((row.len() == input_words).then_some(row).ok_or_else(|| invalid("input row"))?)
    };
    let work = || prover::prove(&mut engine.lock(), &task, publics, row_of);
    let joined = py.detach(|| {
        thread::scope(|scope| {
            Builder::new().stack_size(STACK).spawn_scoped(scope, work).map(|running| running.join())
        })
    })?;
    Ok(PyProof(joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?))
}

#[pyclass(name = "Verdicts", frozen)]
pub struct PyProof(Proof);

fn name(status: Status) -> String {
    match status {
        Status::Proved(rule) => format!("{rule:?}"),
        Status::Undecided(doubt) => format!("{doubt:?}"),
        Status::Leaks => "Leaks".into(),
    }
}

#[pymethods]
impl PyProof {
    fn summary<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (proof, fields) = (&self.0, PyDict::new(py));
        let doubts =
            proof.doubts.iter().map(|(&doubt, &(count, at))| (name(Status::Undecided(doubt)), count, at));
        fields
            .set_item("higher", proof.higher.map(|tally| (tally.proved, tally.leaking, tally.undecided)))?;
        fields.set_item("doubts", doubts.collect::<Vec<_>>())?;
        fields.set_item("stop", proof.stop.map(|(doubt, at)| (name(Status::Undecided(doubt)), at)))?;
        fields.set_item("forks", proof.probes.values().any(|judged| judged.follows_fork))?;
        fields.set_item("paths", proof.paths)?;
        fields.set_item("cuts", proof.cuts)?;
        fields.set_item("steps", proof.work)?;
        Ok(fields)
    }

    fn probes<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyArray2<u64>>, Vec<String>)> {
        let mut statuses = indexmap::IndexSet::new();
        let fields = self.0.probes.values().flat_map(|judged| {
            let (point, status) = (judged.point, statuses.insert_full(judged.status).0);
            let key = probe_key(point.step, point.event, point.source);
            [key, point.step, point.address.into(), point.event.into(), point.source.into(), status as u64]
        });
        let table = PyArray1::from_iter(py, fields).reshape([self.0.probes.len(), 6])?;
        Ok((table, statuses.into_iter().map(name).collect()))
    }

    fn leaks<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let describe = |(Counterexample { points, leak }, is_unreleased): (&Counterexample, bool)| {
            let fields = PyDict::new(py);
            fields.set_item(
                "points",
                points.iter().map(|p| (p.step, p.address, p.event, p.source)).collect::<Vec<_>>(),
            )?;
            fields.set_item("inputs", &leak.inputs)?;
            fields.set_item("difference", leak.difference)?;
            fields.set_item("secrets", &leak.secrets)?;
            fields.set_item("parity", &leak.parity)?;
            fields.set_item("unreleased", is_unreleased)?;
            Ok(fields)
        };
        let distinct = self
            .0
            .leaks
            .values()
            .flat_map(|both| &both[..1 + usize::from(both[1].leak.difference > both[0].leak.difference)]);
        distinct.zip(repeat(false)).chain(self.0.unreleased.iter().zip(repeat(true))).map(describe).collect()
    }

    fn proves(&self, points: PyReadonlyArray3<'_, u64>) -> Vec<bool> {
        let ([count, order], points) = ([0, 1].map(|axis| points.shape()[axis]), points.as_array());
        let of =
            |n: usize| (0..order).map(|k| (points[[n, k, 0]], points[[n, k, 1]] as u32)).collect::<Vec<_>>();
        (0..count).map(|n| self.0.proves(&of(n))).collect()
    }
}
