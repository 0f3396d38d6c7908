//! Decides for each probe whether it depends on the secrets. docs/guide/proving.md gives the rules.

mod attribution;
mod coexistence;
mod combinations;
mod cone;
mod counting;
mod cuts;
mod diagram;
mod elimination;
mod graph;
mod inputs;
mod judge;
mod liveness;
mod machine;
mod mean;
mod memory;
mod polynomial;
mod proof;
mod redrawn;
mod refutation;
mod releases;
mod schedule;
mod statistics;
mod sums;
mod tables;
mod verdict;
mod walk;
mod words;
mod xor;

use std::sync::atomic::Ordering;

pub use graph::{Bit, Graph};
pub use inputs::{Input, Role, Values};
pub use proof::{Counterexample, Proof};
pub use verdict::{Doubt, Status};
pub use words::Word;

use crate::engine::Engine;
use crate::error::{Error, HostError};
use walk::{Route, Walk};

const MOST_PATHS: usize = 1024;

pub struct Task {
    pub inputs: Vec<Input>,
    pub input_words: usize,
    /// The outputs that an attacker sees, with their places in the output row. Empty unless all can be described so.
    pub released: Vec<Input>,
    pub order: usize,
    /// The points of a combination are fewer than so many instructions apart.
    pub span: usize,
    /// Whether to decide joint distributions, and not means.
    pub probing: bool,
    /// In steps, of about twenty nanoseconds each.
    pub budget: u64,
    /// Whether to stop early on a long path whose end the budget will not reach.
    pub hurried: bool,
    /// A shorter path gets no cuts.
    pub cut_from: usize,
    /// See `Judge::negligible`.
    pub negligible: f64,
}

/// Public inputs that take a path, and the first step in which it differs from those before it.
struct Branch {
    publics: Values,
    from: usize,
}

/// Follows every path that public inputs can choose, starting with that of `publics`.
/// `row_of` gives a real input row with the given public inputs.
pub fn prove(
    engine: &mut Engine,
    task: &Task,
    publics: Values,
    row_of: impl Fn(&Values) -> Result<Vec<u32>, HostError>,
) -> Result<Proof, Error> {
    let (mut proof, layout, cancel) = (Proof::default(), engine.layout(), engine.cancel());
    let mut pending = vec![Branch { publics, from: 0 }];
    while let Some(branch) = pending.pop() {
        let row = row_of(&branch.publics)?;
        let (path, program) = match engine.path(&row) {
            // The firmware may refuse some public inputs, which the test then goes without.
            Err(Error::Fault(fault)) if proof.paths > 0 => {
                proof.give_up(Doubt::Fault, fault.address);
                break;
            }
            followed => followed?,
        };
        proof.paths += 1;
        proof.work += (1 << 14) + 16 * path.steps.len() as u64;
        let mut walk = Walk::new(task, &mut proof, &branch.publics, &cancel);
        walk.follow(&Route { layout: layout.clone(), program, path: &path, row: &row }, branch.from);
        pending.extend(walk.branches);
        if cancel.load(Ordering::Relaxed) {
            return Err(Error::Cancelled);
        }
        if !pending.is_empty() && (proof.work >= task.budget || proof.paths >= MOST_PATHS) {
            proof.give_up(Doubt::Path, program[path.steps[branch.from.saturating_sub(1)]].address);
            break;
        }
    }
    proof.conclude();
    Ok(proof)
}
