//! Engines, as Python sees them. They run without the interpreter's lock.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use super::instruction::{PyInstruction, RawPort, port};
use super::invalid;
use super::power::PySchedule;
use super::tally::PyTally;
use crate::columns::Columns;
use crate::engine::{Engine, Rows};
use crate::error::{Cause, Error, HostError};
use crate::lanes::Simd;
use crate::layout::{Device, Generator, Layout, Region};
use crate::lineup::Lineup;
use crate::power::{Power, Sheet};
use crate::program::{WIDEST, ZERO};
use crate::recording::{Recording, Run};
use crate::timers;
use crate::unicorn::{Cpu, Library, Lift, Limits, Recorder};

pyo3::create_exception!(leaksim.base._native, Fault, PyException);
pyo3::create_exception!(leaksim.base._native, Cancelled, PyException);

fn from_host(error: HostError) -> PyErr {
    error
        .downcast::<PyErr>()
        .map_or_else(|other| PyRuntimeError::new_err(other.to_string()), |raised| *raised)
}

impl From<Error> for PyErr {
    fn from(error: Error) -> PyErr {
        let fault = match error {
            Error::Cancelled => return Cancelled::new_err(()),
            Error::Host(error) => return from_host(error),
            Error::Fault(fault) => *fault,
        };
        let (kind, addresses, detail) = match fault.cause {
            Cause::Access { address, store } => (if store { "store" } else { "load" }, vec![address], None),
            Cause::Fetch { address } => ("fetch", vec![address], None),
            Cause::Limit { polled } => ("limit", polled, None),
            Cause::Guard { value } => ("guard", vec![value], None),
            Cause::Trap => ("trap", vec![], None),
            Cause::Lift(error) => ("lift", vec![], Some(from_host(error))),
            Cause::Emulator(text) => ("emulator", vec![], Some(PyRuntimeError::new_err(text))),
        };
        let detail = Python::attach(|py| detail.map(|error| error.into_value(py)));
        Fault::new_err((kind, fault.address, fault.calls, addresses, detail))
    }
}

#[pyclass(frozen)]
#[derive(Default)]
pub struct Cancel(Arc<AtomicBool>);

#[pymethods]
impl Cancel {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

type RawCpu = (i32, i32, i32, i32, Option<RawPort>, u32, Vec<(i32, u32)>, u32);
type RawRegion<'py> = (u32, usize, Bound<'py, PyBytes>, bool, bool);
/// Strict alignment, bit bands, SysTick and the DWT.
type RawBus = (bool, bool, bool, bool);
type RawDevice = (u32, u32, Option<(usize, usize)>);

/// What all engines of a run share.
#[pyclass(name = "Target", frozen)]
pub struct PyTarget {
    library: Arc<Library>,
    cpu: Cpu,
    pub(super) layout: Arc<Layout>,
    start: u32,
    limits: Limits,
    input_words: usize,
    output_words: usize,
}

fn region((address, size, data, writable, executable): RawRegion) -> PyResult<Region> {
    if !address.is_multiple_of(0x1000) || !size.is_multiple_of(0x1000) || data.as_bytes().len() > size {
        return Err(invalid("region"));
    }
    let mut bytes = vec![0; size];
    bytes[..data.as_bytes().len()].copy_from_slice(data.as_bytes());
    Ok(Region { address, bytes, writable, executable })
}

#[pymethods]
impl PyTarget {
    #[new]
    #[allow(clippy::too_many_arguments, reason = "they are the fields of a target")]
    fn new(
        library: &str,
        cpu: RawCpu,
        regions: Vec<RawRegion>,
        devices: Vec<RawDevice>,
        bus: RawBus,
        start: u32,
        stop: u32,
        input_words: usize,
        output_words: usize,
        instruction_limit: usize,
        cancel: &Cancel,
    ) -> PyResult<Self> {
        let device = |(address, value, random): RawDevice| match random {
            Some((key, counter)) if key + 2 > input_words || counter >= ZERO => Err(invalid("device")),
            _ => Ok(Device {
                address,
                value,
                generator: random.map(|(key, counter)| Generator { key, counter }),
            }),
        };
        let (architecture, mode, model, pc, thumb, target_mask, initial, translation_bytes) = cpu;
        let (strict_alignment, has_bit_bands, has_systick, has_dwt) = bus;
        let systick = timers::SYSTICK.into_iter().filter(|_| has_systick);
        Ok(PyTarget {
            library: Arc::new(Library::load(library).map_err(from_host)?),
            cpu: Cpu {
                architecture,
                mode,
                model,
                pc,
                thumb: thumb.map(port),
                target_mask,
                initial,
                translation_bytes,
            },
            layout: Arc::new(Layout {
                regions: regions.into_iter().map(region).collect::<PyResult<_>>()?,
                devices: devices.into_iter().map(device).collect::<PyResult<_>>()?,
                strict_alignment,
                has_bit_bands,
                timers: systick.chain(timers::DWT.into_iter().filter(|_| has_dwt)).collect(),
            }),
            start,
            limits: Limits { stop, instructions: instruction_limit, cancel: cancel.0.clone() },
            input_words,
            output_words,
        })
    }
}

fn lift_with(function: Py<PyAny>) -> Lift {
    Arc::new(move |address, code, thumb| {
        Python::attach(|py| {
            let lifted: Vec<PyRef<PyInstruction>> =
                function.bind(py).call1((address, code, thumb))?.extract()?;
            match lifted.first() {
                Some(first) if first.0.address == address && first.0.block + 1 == lifted.len() => {
                    Ok(lifted.iter().map(|instruction| instruction.0.clone()).collect())
                }
                _ => Err(invalid("block of instructions")),
            }
        })
        .map_err(Into::into)
    })
}

#[pyclass(name = "Engine", frozen)]
pub struct PyEngine {
    engine: Mutex<Engine>,
    pub input_words: usize,
    output_words: usize,
}

type Words<'py> = Bound<'py, PyArray2<u32>>;

impl PyEngine {
    pub fn lock(&self) -> MutexGuard<'_, Engine> {
        self.engine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn feed<'py>(
        &self,
        rows: PyReadonlyArray2<'py, u32>,
        run: impl FnOnce(&mut Engine, &mut Rows) -> Result<(), Error> + Send,
    ) -> PyResult<Words<'py>> {
        let (count, inputs) = (rows.shape()[0], rows.as_slice()?);
        if rows.shape()[1] != self.input_words || !rows.is_c_contiguous() {
            return Err(invalid("shape of input rows"));
        }
        let (input_words, output_words) = (self.input_words, self.output_words);
        let mut outputs = vec![0; count * output_words];
        let mut data = Rows { count, inputs, input_words, outputs: &mut outputs, output_words };
        rows.py().detach(|| run(&mut self.lock(), &mut data))?;
        PyArray1::from_vec(rows.py(), outputs).reshape([count, output_words])
    }
}

fn describe_run(py: Python<'_>, run: Run, with_values: bool) -> PyResult<Bound<'_, PyDict>> {
    let (events, traces) = (run.events.len(), run.rows.len());
    let values_shape = [if with_values { events } else { 0 }, 2, WIDEST, traces];
    let fields = PyDict::new(py);
    fields.set_item("rows", PyArray1::from_iter(py, run.rows.iter().map(|&row| row as i64)))?;
    fields.set_item("addresses", PyArray1::from_vec(py, run.addresses))?;
    fields.set_item("keys", PyArray1::from_vec(py, run.keys))?;
    fields.set_item("events", PyArray1::from_vec(py, run.events.into_flattened()).reshape([events, 3])?)?;
    fields.set_item("samples", PyArray1::from_vec(py, run.samples).reshape([events, traces])?)?;
    fields.set_item("values", PyArray1::from_vec(py, run.values).reshape(values_shape)?)?;
    Ok(fields)
}

fn describe_columns(py: Python<'_>, mut all: Columns, traces: usize) -> PyResult<Bound<'_, PyDict>> {
    let (columns, sides) = (all.take(), all.sides);
    let (count, widest) = (columns.len(), columns.iter().map(|column| column.words).max().unwrap_or(1));
    let fields = PyDict::new(py);
    let points = columns.iter().flat_map(|c| [c.step, c.address.into(), c.event.into(), c.source.into()]);
    fields.set_item("points", PyArray1::from_iter(py, points).reshape([count, 4])?)?;
    fields.set_item("widths", Vec::from_iter(columns.iter().map(|column| column.words)))?;
    let (mut present, mut values) =
        (Vec::with_capacity(count * traces), vec![0; count * sides * widest * traces]);
    for (index, column) in columns.into_iter().enumerate() {
        present.extend(column.present);
        for (side, words) in column.values.chunks(column.words * traces).enumerate() {
            values[(sides * index + side) * widest * traces..][..words.len()].copy_from_slice(words);
        }
    }
    fields.set_item("present", PyArray1::from_vec(py, present).reshape([count, traces])?)?;
    fields.set_item("values", PyArray1::from_vec(py, values).reshape([count, sides, widest, traces])?)?;
    fields.set_item("detours", all.detours)?;
    Ok(fields)
}

#[pymethods]
impl PyEngine {
    #[new]
    fn new(target: &PyTarget, lift: Py<PyAny>, use_lanes: bool, simd: &str) -> PyResult<Self> {
        let simd = Simd::available()
            .into_iter()
            .find_map(|(name, level)| (name == simd).then_some(level))
            .ok_or_else(|| invalid("SIMD level"))?;
        let (cpu, layout, limits) = (target.cpu.clone(), target.layout.clone(), target.limits.clone());
        let recorder =
            Recorder::new(target.library.clone(), cpu, layout, limits, lift_with(lift)).map_err(from_host)?;
        let engine = Mutex::new(Engine::new(recorder, target.start, use_lanes, simd));
        Ok(PyEngine { engine, input_words: target.input_words, output_words: target.output_words })
    }

    fn tally<'py>(
        &self,
        rows: PyReadonlyArray2<'py, u32>,
        tally: &mut PyTally,
        group: usize,
        compare: bool,
    ) -> PyResult<Words<'py>> {
        tally.0.group = PyTally::group(group)?;
        self.feed(rows, |engine, data| engine.tally(data, &mut tally.0, compare))
    }

    fn record<'py>(
        &self,
        rows: PyReadonlyArray2<'py, u32>,
        with_values: bool,
        only: Option<Vec<u64>>,
        listed: Option<Vec<u32>>,
        is_sparse: bool,
    ) -> PyResult<(Words<'py>, Vec<Bound<'py, PyDict>>)> {
        let mut recording = Recording::new(
            with_values,
            only.map(FromIterator::from_iter),
            listed.map(FromIterator::from_iter),
            is_sparse,
        );
        let outputs = self.feed(rows, |engine, data| engine.run(data, &mut recording, true))?;
        let runs = recording.runs.into_iter().map(|run| describe_run(outputs.py(), run, with_values));
        let runs = runs.collect::<PyResult<_>>()?;
        Ok((outputs, runs))
    }

    fn columns<'py>(
        &self,
        rows: PyReadonlyArray2<'py, u32>,
        steps: Vec<u64>,
        probes: Option<Vec<u64>>,
        events: Option<Vec<(u32, u32)>>,
        with_outputs: bool,
        only_changes: bool,
    ) -> PyResult<Bound<'py, PyDict>> {
        let traces = rows.shape()[0];
        let mut columns = Columns::new(
            (traces, if only_changes { 1 } else { 2 }),
            &steps,
            probes.map(FromIterator::from_iter),
            events.map(FromIterator::from_iter),
            with_outputs,
        );
        let outputs = self.feed(rows, |engine, data| engine.run(data, &mut columns, true))?;
        let fields = describe_columns(outputs.py(), columns, traces)?;
        fields.set_item("outputs", outputs)?;
        Ok(fields)
    }

    fn lineup<'py>(
        &self,
        rows: PyReadonlyArray2<'py, u32>,
        probes: PyReadonlyArray2<'py, u64>,
    ) -> PyResult<Bound<'py, PyArray2<u16>>> {
        let (py, traces, probes) = (rows.py(), rows.shape()[0], probes.as_slice()?.as_chunks().0);
        let mut lineup = Lineup::new(traces, probes);
        self.feed(rows, |engine, data| engine.run(data, &mut lineup, true))?;
        PyArray1::from_vec(py, lineup.samples).reshape([probes.len(), traces])
    }

    fn power<'py>(
        &self,
        rows: PyReadonlyArray2<'py, u32>,
        beats: Py<PyAny>,
        timing: Py<PyAny>,
        width: Option<usize>,
        padding: u32,
    ) -> PyResult<(Words<'py>, Bound<'py, PyDict>)> {
        // NumPy asks for large pages, which cost far less to touch first.
        let (py, shape) = (rows.py(), [rows.shape()[0], width.unwrap_or(0)]);
        let (addresses, cells) = (PyArray2::zeros(py, shape, false), PyArray2::zeros(py, shape, false));
        let mut borrowed = (addresses.readwrite(), cells.readwrite());
        let sheet = Sheet::new(shape[1], borrowed.0.as_slice_mut()?, borrowed.1.as_slice_mut()?, padding);
        let mut power = Power::new(PySchedule(beats, timing), shape[0], width.map(|_| sheet));
        let outputs = self.feed(rows, |engine, data| engine.run(data, &mut power, true))?;
        power.error.take().map_or(Ok(()), |error| Err(from_host(error)))?;
        let fields = PyDict::new(py);
        fields.set_item("longest", power.lengths.iter().max().unwrap_or(&0))?;
        fields.set_item("addresses", addresses)?;
        fields.set_item("power", cells)?;
        fields.set_item("visited", Vec::from_iter(power.beats.into_keys()))?;
        Ok((outputs, fields))
    }

    fn memory_after(&self, py: Python<'_>, start: u32, row: Vec<u32>) -> PyResult<Vec<Vec<u8>>> {
        if row.len() != self.input_words {
            return Err(invalid("input row"));
        }
        Ok(py.detach(|| self.lock().memory_after(start, &row))?)
    }

    fn path(&self, py: Python<'_>, row: Vec<u32>) -> PyResult<(Vec<u32>, Vec<u64>)> {
        if row.len() != self.input_words {
            return Err(invalid("input row"));
        }
        py.detach(|| {
            let mut engine = self.lock();
            let (path, program) = engine.path(&row)?;
            Ok((path.steps.iter().map(|&step| program[step].address).collect(), path.keys.clone()))
        })
    }

    /// The traces that kernels have taken. It depends on the jobs, so it is no part of the log.
    fn repeated(&self, py: Python) -> u64 {
        py.detach(|| self.lock().log.repeated)
    }

    fn log<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let log = py.detach(|| self.lock().log.clone());
        let fields = PyDict::new(py);
        fields.set_item("on_lanes", log.on_lanes)?;
        fields.set_item("under_unicorn", log.under_unicorn)?;
        fields.set_item("compared", log.compared)?;
        fields.set_item("opaque", log.opaque)?;
        fields.set_item("mismatches", log.mismatches)?;
        Ok(fields)
    }
}
