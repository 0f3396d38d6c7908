//! The data flow of a trace, as Python sees it.

use std::collections::HashMap;

use numpy::{PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;

use super::engine::PyEngine;
use super::instruction::SLOT;
use super::invalid;
use crate::dataflow::{self, Flow, Kind, Linear, Names, Snapshot, TRACES, Term, Watch};
use crate::ops::PureOp;
use crate::program::FIRST_LATCH;

type RawSnapshot = (u32, Vec<usize>, Vec<(Option<usize>, u32)>);
/// Key, address, event and source; then the fields of `leaksim.analyse.explain.flow.Occurrence`.
type RawOccurrence = ((u64, u32, u32, u32), u32, bool, bool, Vec<u64>, Vec<u64>, Option<u64>);
/// The fields of `leaksim.analyse.explain.flow.Node`.
type RawNode =
    (Option<usize>, [u64; 3], u32, u32, Option<u8>, u32, (u64, u64, u32), bool, Option<u64>, Option<u64>);

/// Constants stand for themselves, and nodes count from `SLOT`.
fn encoded(term: Term) -> u64 {
    match term {
        Term::Constant(value) => value.into(),
        Term::Node(node) => of_node(node),
    }
}

fn of_node(node: u32) -> u64 {
    SLOT + u64::from(node)
}

#[pyclass(name = "Graph")]
pub struct PyFlow(Flow, Names);

// SAFETY: `Names` counts references without atomics, but only among its own parts, none of which leaves it. Only
// `linear` touches those counts, and that takes `&mut self`.
unsafe impl Send for PyFlow {}
// SAFETY: as above.
unsafe impl Sync for PyFlow {}

impl PyFlow {
    fn number(&self, term: u64) -> PyResult<u32> {
        let number = term.checked_sub(SLOT).filter(|&number| number < self.0.nodes.len() as u64);
        Ok(number.ok_or_else(|| invalid("node"))? as u32)
    }
}

#[pymethods]
impl PyFlow {
    #[new]
    fn new(
        engine: &PyEngine,
        rows: PyReadonlyArray2<'_, u32>,
        steps: Vec<u64>,
        codes: HashMap<(u32, u32), bool>,
        limits: (usize, usize),
        snapshots: Vec<RawSnapshot>,
        used: Vec<u32>,
    ) -> PyResult<Self> {
        let (words, all) = (engine.input_words, rows.as_slice()?);
        let registers = snapshots.iter().flat_map(|s| s.1.iter().chain(s.2.iter().flat_map(|cell| &cell.0)));
        if rows.shape() != [TRACES, words]
            || used.len() != words
            || registers.max().is_some_and(|&last| last >= FIRST_LATCH)
        {
            return Err(invalid("rows or snapshots"));
        }
        let snapshot = |(address, registers, cells)| Snapshot { address, registers, cells };
        let (fewest_steps, most_new_nodes) = limits;
        let watch = Watch {
            steps: steps.into_iter().collect(),
            codes: codes.into_iter().collect(),
            fewest_steps,
            most_new_nodes,
            snapshots: snapshots.into_iter().map(snapshot).collect(),
        };
        let each: Vec<_> = (0..TRACES).map(|trace| &all[trace * words..][..words]).collect();
        let (flow, snapshots) = rows.py().detach(|| dataflow::follow(&mut engine.lock(), &each, &watch))?;
        Ok(PyFlow(flow, Names::new(snapshots, used)))
    }

    fn steps(&self) -> usize {
        self.0.addresses.len()
    }

    fn occurrences(&self) -> Vec<RawOccurrence> {
        let all = |terms: &[Term]| terms.iter().copied().map(encoded).collect();
        let raw = self.0.occurrences.iter().map(|o| {
            let probe = (o.key, o.code.0, o.code.1, o.source);
            (probe, o.step, o.is_present, o.is_exposed, all(&o.new), all(&o.old), o.branch.map(of_node))
        });
        raw.collect()
    }

    fn node(&self, term: u64) -> PyResult<RawNode> {
        let number = self.number(term)? as usize;
        let (node, root) = (&self.0.nodes[number], self.0.roots[number]);
        let code = |name: &str| super::instruction::operations().iter().position(|other| other == name);
        let op = match node.kind {
            Kind::Pure(op) => PureOp::ALL.iter().position(|&other| other == op),
            Kind::Input => code("Input"),
            Kind::Lookup => code("Load"),
            Kind::Opaque => code("Opaque"),
        };
        Ok((
            op,
            node.operands.map(encoded),
            node.step,
            self.0.addresses[node.step as usize],
            node.register,
            node.value,
            (node.signature.mask, node.signature.secret, node.signature.example),
            node.is_exposed,
            root.first.map(of_node),
            root.constant_share.map(of_node),
        ))
    }

    fn users(&self, term: u64) -> PyResult<Vec<u64>> {
        Ok(self.0.users(self.number(term)?).into_iter().map(of_node).collect())
    }

    fn peers(&self, term: u64) -> PyResult<Vec<u64>> {
        Ok(self.0.peers(self.number(term)?).into_iter().map(of_node).collect())
    }

    fn linear(&mut self, term: u64, locals: Vec<u64>) -> PyResult<Option<Linear>> {
        let locals: Vec<_> = locals.into_iter().map(|local| self.number(local)).collect::<PyResult<_>>()?;
        let node = Term::Node(self.number(term)?);
        Ok(self.1.linear(&self.0.nodes, node, &locals))
    }

    fn variable(&self, number: usize) -> PyResult<(&'static str, u32, u32)> {
        self.1.variables.get_index(number).copied().ok_or_else(|| invalid("variable"))
    }

    fn visits(&self) -> Vec<usize> {
        self.1.snapshots.visits.clone()
    }
}
