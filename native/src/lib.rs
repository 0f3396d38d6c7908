mod ops;
mod random;
use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::prelude::*;

#[pyfunction]
fn apply_op(op: usize, a: u32, b: u32, c: u32) -> u32 {
    ops::PureOp::ALL[op].apply_one(a, b, c)
}

#[pyfunction]
fn random_words(py: Python<'_>, key: u64, first: u64, traces: usize, words: usize) -> PyResult<Bound<'_, PyArray2<u32>>> {
    let mut out = Vec::with_capacity(traces * words);
    for trace in 0..traces as u64 {
        let key = random::derive(key, first + trace);
        out.extend((0..words as u64).map(|index| random::word(key, index)));
    }
    PyArray1::from_vec(py, out).reshape([traces, words])
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(apply_op, module)?)?;
    module.add_function(wrap_pyfunction!(random_words, module)?)
}
