//! The Python module. `leaksim/base/_native.pyi` documents it.

mod dataflow;
mod engine;
mod exits;
mod instruction;
mod power;
mod prover;
mod rehearsal;
mod tally;

use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::lanes::Simd;
use crate::ops::PureOp;
use crate::{exposure, random, stats};

fn invalid(what: &str) -> PyErr {
    PyValueError::new_err(format!("invalid {what}"))
}

#[pyfunction]
fn apply_op(op: usize, a: u32, b: u32, c: u32) -> PyResult<u32> {
    Ok(PureOp::ALL.get(op).ok_or_else(|| invalid("operation"))?.apply_one(a, b, c))
}

#[pyfunction]
fn random_words(
    py: Python<'_>,
    key: u64,
    first: u64,
    traces: usize,
    words: usize,
) -> PyResult<Bound<'_, PyArray2<u32>>> {
    let all =
        py.detach(|| random::words(key, (0..traces).map(|trace| first.wrapping_add(trace as u64)), words));
    PyArray1::from_vec(py, all).reshape([traces, words])
}

#[pyfunction]
fn unmasked_columns<'py>(words: PyReadonlyArray2<'py, u32>) -> PyResult<Bound<'py, PyArray1<u64>>> {
    if words.shape()[1] != 2 * exposure::TRACES || !words.is_c_contiguous() {
        return Err(invalid("shape of words"));
    }
    let groups = words.as_slice()?.chunks(2 * exposure::TRACES).map(|both| both.split_at(exposure::TRACES));
    Ok(PyArray1::from_iter(
        words.py(),
        groups.flat_map(|(fixed, random)| exposure::unmasked_columns(fixed, random)),
    ))
}

#[pyfunction]
fn probe_key(step: u64, event: u32, source: u32) -> u64 {
    stats::probe_key(step, event, source)
}

#[pyfunction]
fn simd_levels() -> Vec<&'static str> {
    Simd::available().iter().map(|&(name, _)| name).collect()
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::dataflow::PyFlow;
    #[pymodule_export]
    use super::engine::{Cancel, Cancelled, Fault, PyEngine, PyTarget};
    #[pymodule_export]
    use super::exits::guard_exits;
    #[pymodule_export]
    use super::instruction::{PyInstruction, operations};
    #[pymodule_export]
    use super::prover::{PyProof, prove};
    #[pymodule_export]
    use super::rehearsal::PyRehearsal;
    #[pymodule_export]
    use super::tally::{PyKeySet, PyTally};
    #[pymodule_export]
    use super::{apply_op, probe_key, random_words, simd_levels, unmasked_columns};
    use crate::program;

    #[pymodule_export]
    const SLOT: u64 = super::instruction::SLOT;
    #[pymodule_export]
    const FIRST_HARNESS: usize = program::HARNESS.start;
    #[pymodule_export]
    const FIRST_LATCH: usize = program::FIRST_LATCH;
    #[pymodule_export]
    const ZERO: usize = program::ZERO;
    #[pymodule_export]
    const FIRST_TEMP: usize = program::FIRST_TEMP;
    #[pymodule_export]
    const WIDEST: usize = program::WIDEST;
    #[pymodule_export]
    const FLOW_TRACES: usize = crate::dataflow::TRACES;
    #[pymodule_export]
    const NOBODY: u32 = crate::lanes::NOBODY;
}
