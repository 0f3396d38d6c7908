//! Takes an instruction from Python, as plain numbers.

use std::sync::Arc;

use numpy::{PyArray2, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;

use super::invalid;
use crate::ops::PureOp;
use crate::program::{
    Action, Event, FIRST_TEMP, Flow, Instruction, Measure, MicroOp, Operand, Plugin, Port, Runner, WIDEST,
    Write, ZERO,
};

/// Added to the number of a slot; anything below is a constant.
pub const SLOT: u64 = 1 << 32;
/// The operations that are not pure. Their codes follow those of the pure ones.
const EFFECTS: [&str; 7] = ["Load", "Store", "Peek", "Opaque", "Input", "Output", "Clock"];
const FLOWS: [Flow; 5] = [Flow::Next, Flow::Jump, Flow::Call, Flow::Return, Flow::Trap];

/// The name of each micro-operation, at its code.
#[pyfunction]
pub fn operations() -> Vec<String> {
    PureOp::ALL.iter().map(|op| format!("{op:?}")).chain(EFFECTS.map(String::from)).collect()
}

pub type RawPort = (i32, u32, u32);

pub fn port((id, shift, mask): RawPort) -> Port {
    Port { id, shift, mask }
}

#[derive(FromPyObject)]
enum RawMeasure {
    Named(String),
    Distances(Vec<u32>),
    Function(Py<PyAny>),
}

type RawEvent = (u32, Option<u64>, RawMeasure, Vec<u64>, Vec<u64>, Option<usize>, Option<usize>);

/// Accepts the slots that are known once `ops` micro-operations have run.
fn operand(raw: u64, ops: usize) -> PyResult<Operand> {
    match raw.checked_sub(SLOT) {
        None if raw == 0 => Ok(Operand::ZERO),
        None => Ok(Operand::Constant(raw as u32)),
        Some(slot) if (slot as usize) < FIRST_TEMP + ops => Ok(Operand::Slot(slot as u32)),
        Some(_) => Err(invalid("operand")),
    }
}

fn micro_op((code, a, b, c): (usize, u64, u64, u64), index: usize) -> PyResult<MicroOp> {
    let effect = code.checked_sub(PureOp::ALL.len()).and_then(|index| EFFECTS.get(index));
    let action = match (effect.copied(), b) {
        (Some("Load"), 1 | 2 | 4) => Action::Load { size: b as u32 },
        (Some("Store"), 1 | 2 | 4) => Action::Store { size: b as u32 },
        (Some("Peek"), _) => Action::Peek,
        (Some("Opaque"), _) => Action::Opaque,
        (Some("Input"), _) => Action::Input { word: a as usize },
        (Some("Output"), _) => Action::Output { word: a as usize },
        (Some("Clock"), _) => Action::Clock,
        _ => Action::Pure(*PureOp::ALL.get(code).ok_or_else(|| invalid("operation"))?),
    };
    Ok(MicroOp { action, operands: [operand(a, index)?, operand(b, index)?, operand(c, index)?] })
}

fn plugin(function: Py<PyAny>) -> Plugin {
    Arc::new(move |new, old| {
        Python::attach(|py| {
            let answer =
                function.bind(py).call1((PyArray2::from_vec2(py, new)?, PyArray2::from_vec2(py, old)?))?;
            PyResult::Ok(answer.extract::<PyReadonlyArray1<u32>>()?.to_vec()?)
        })
        .map_err(Into::into)
    })
}

fn event((origin, when, measure, new, old, source, latch): RawEvent, ops: usize) -> PyResult<Event> {
    let measure = match measure {
        RawMeasure::Named(name) if name == "silent" => Measure::Silent,
        RawMeasure::Named(name) if name == "weight" => Measure::Weight,
        RawMeasure::Named(name) if name == "pairs" => Measure::Pairs,
        RawMeasure::Distances(all) if all.len() < 32 && all.iter().all(|&distance| distance < 32) => {
            Measure::Neighbours(all)
        }
        RawMeasure::Function(function) => Measure::Plugin(plugin(function)),
        _ => return Err(invalid("measure")),
    };
    if !(1..=WIDEST).contains(&new.len())
        || source.is_some_and(|slot| slot >= FIRST_TEMP + ops)
        || latch.is_some_and(|slot| slot + new.len() > ZERO)
    {
        return Err(invalid("event"));
    }
    let padded = |raw: &[u64]| {
        let mut words = [Operand::ZERO; WIDEST];
        for (word, &raw) in words.iter_mut().zip(raw) {
            *word = operand(raw, ops)?;
        }
        PyResult::Ok(words)
    };
    let when = when.map(|when| operand(when, ops)).transpose()?;
    Ok(Event {
        origin,
        when,
        measure,
        words: new.len(),
        new: padded(&new)?,
        old: padded(&old)?,
        source,
        latch,
    })
}

#[pyclass(name = "Instruction", frozen)]
pub struct PyInstruction(pub Arc<Instruction>);

#[pymethods]
impl PyInstruction {
    #[new]
    #[allow(clippy::too_many_arguments, reason = "they are the fields of an instruction")]
    fn new(
        address: u32,
        size: u32,
        ops: Vec<(usize, u64, u64, u64)>,
        writes: Vec<(usize, u64, Option<RawPort>)>,
        events: Vec<RawEvent>,
        condition: Option<u64>,
        flow: usize,
        target: Option<u64>,
        gate: Option<u64>,
        guard: Option<(u64, u32)>,
        block: usize,
        emulated: bool,
        resume: Option<u32>,
        is_firmware: bool,
        restarts: Vec<(u32, u32)>,
    ) -> PyResult<Self> {
        let mut ops: Vec<_> =
            ops.into_iter().zip(0..).map(|(op, index)| micro_op(op, index)).collect::<PyResult<_>>()?;
        let count = ops.len();
        let optional = |raw: Option<u64>| raw.map(|raw| operand(raw, count)).transpose();
        let mut write = |(register, value, raw_port): (usize, u64, Option<RawPort>)| {
            let value = match operand(value, count)? {
                _ if register >= ZERO => return Err(invalid("register")),
                Operand::Slot(slot) if slot as usize >= FIRST_TEMP => slot as usize,
                other => {
                    let operands = [other, Operand::ZERO, Operand::ZERO];
                    ops.push(MicroOp { action: Action::Pure(PureOp::Move), operands });
                    FIRST_TEMP + ops.len() - 1
                }
            };
            Ok(Write { register, value, port: raw_port.map(port) })
        };
        let writes = writes.into_iter().map(&mut write).collect::<PyResult<_>>()?;
        Ok(PyInstruction(Arc::new(Instruction {
            address,
            size,
            ops,
            writes,
            events: events.into_iter().map(|raw| event(raw, count)).collect::<PyResult<_>>()?,
            condition: optional(condition)?,
            flow: *FLOWS.get(flow).ok_or_else(|| invalid("flow"))?,
            target: optional(target)?,
            gate: optional(gate)?,
            guard: optional(guard.map(|guard| guard.0))?.zip(guard.map(|guard| guard.1)),
            block,
            runner: match (emulated, resume) {
                (false, _) => Runner::Unicorn,
                (true, Some(resume)) => Runner::Emulated { resume },
                (true, None) => Runner::OverNop,
            },
            is_firmware,
            restarts,
        })))
    }
}
