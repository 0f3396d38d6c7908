//! Traces by clock cycle, as Python sees them.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::HostError;
use crate::power::{Beat, Power, Schedule, Timing};

/// The functions that give an address's beats, and a pair's timing.
pub struct PySchedule(pub Py<PyAny>, pub Py<PyAny>);

impl Schedule for PySchedule {
    fn beats(&self, address: u32) -> Result<Vec<Beat>, HostError> {
        Ok(Python::attach(|py| self.0.bind(py).call1((address,))?.extract::<Vec<Beat>>())?)
    }

    fn timing(&self, addresses: u64) -> Result<Timing, HostError> {
        Ok(Python::attach(|py| self.1.bind(py).call1((addresses,))?.extract::<Timing>())?)
    }
}

pub fn describe_power(py: Python<'_>, all: Power<PySchedule>) -> PyResult<Bound<'_, PyDict>> {
    let (traces, fields) = (all.lengths.len(), PyDict::new(py));
    let (width, addresses, power) =
        all.sheet.map(|sheet| (sheet.width, sheet.addresses, sheet.power)).unwrap_or_default();
    fields.set_item("longest", all.lengths.iter().max().unwrap_or(&0))?;
    fields.set_item("addresses", PyArray1::from_vec(py, addresses).reshape([traces, width])?)?;
    fields.set_item("power", PyArray1::from_vec(py, power).reshape([traces, width])?)?;
    fields.set_item("visited", Vec::from_iter(all.beats.into_keys()))?;
    Ok(fields)
}
