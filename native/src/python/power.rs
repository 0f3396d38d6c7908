//! Traces by clock cycle, as Python sees them.

use pyo3::prelude::*;

use crate::error::HostError;
use crate::power::{Beat, Schedule, Timing};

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
