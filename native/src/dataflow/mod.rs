//! The data flow of one trace, as a graph of words. It tells where a leaking value came from.
//!
//! Other traces are forced along the same path, with other masks and secrets. They show which words are unmasked,
//! and which have the same mask. That only ever groups and explains findings, and never makes one.

mod ensemble;
mod forgetting;
mod machine;
mod memory;
mod names;
mod roots;
mod watch;

use std::sync::atomic::Ordering;

use rustc_hash::FxHashSet;

pub use ensemble::{Signature, TRACES};
pub use names::{Linear, Names, Snapshots};
pub use roots::Root;
pub use watch::{Occurrence, Snapshot, Watch};

use crate::engine::Engine;
use crate::error::Error;
use crate::ops::PureOp;
use machine::Machine;
use watch::Watcher;

/// How far, in nodes, to look for the users of a word and for others with its mask.
const NEARBY: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Term {
    Constant(u32),
    Node(u32),
}

impl Term {
    pub const ZERO: Term = Term::Constant(0);

    pub fn node(self) -> Option<u32> {
        match self {
            Term::Node(node) => Some(node),
            Term::Constant(_) => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Its operand is the column.
    Input,
    /// Loads and stores are moves.
    Pure(PureOp),
    /// Memory that an address which varies reads or wrote. Its operands are the address, and what this trace found.
    Lookup,
    Opaque,
}

pub struct Node {
    pub kind: Kind,
    pub operands: [Term; 3],
    /// The position in the path of the instruction that made it.
    pub step: u32,
    /// In the real trace.
    pub value: u32,
    pub signature: Signature,
    /// The register that received it.
    pub register: Option<u8>,
    /// Whether it has a bit that the secrets change and the masks do not.
    pub is_exposed: bool,
    /// Which micro-operation of its instruction it belongs to.
    pub place: u8,
}

impl Node {
    pub fn parents(&self) -> impl Iterator<Item = u32> {
        self.operands.into_iter().filter_map(Term::node)
    }
}

pub struct Flow {
    pub nodes: Vec<Node>,
    /// By step.
    pub addresses: Vec<u32>,
    /// By node.
    pub roots: Vec<Root>,
    pub occurrences: Vec<Occurrence>,
}

/// `rows` has `TRACES` input rows, laid out as `ensemble` says.
pub fn follow(engine: &mut Engine, rows: &[&[u32]], watch: &Watch) -> Result<(Flow, Snapshots), Error> {
    let (layout, cancel) = (engine.layout(), engine.cancel());
    let (path, program) = engine.path(rows[0])?;
    let last = path.keys.iter().rposition(|key| watch.steps.contains(key)).unwrap_or(0);
    let watched: FxHashSet<_> = watch.codes.keys().map(|&(address, _)| address).collect();
    let last_visit = path.steps.iter().rposition(|&number| watched.contains(&program[number].address));
    let (mut machine, mut watcher) = (Machine::new(layout, program, rows), Watcher::new(watch));
    let (mut addresses, mut roots) = (Vec::new(), Vec::new());
    for (index, (&number, &key)) in path.steps.iter().zip(&path.keys).enumerate() {
        if cancel.load(Ordering::Relaxed) {
            return Err(Error::Cancelled);
        }
        if index > last.max(watch.fewest_steps) && (watcher.has_seen_all() || Some(index) > last_visit) {
            break;
        }
        if machine.nodes.len() > roots.len() + watch.most_new_nodes {
            roots::trace_back(&machine.nodes, &addresses, &watcher.take_suspects(), &mut roots);
            let (sampled, live) = (watcher.sampled(), machine.live());
            let renumbering = forgetting::forget(&mut machine.nodes, &mut roots, &sampled, &live);
            machine.renumber(&renumbering);
            watcher.renumber(&renumbering);
        }
        let instruction = &program[number];
        addresses.push(instruction.address);
        machine.step = index as u32;
        watcher.read_snapshots(&mut machine, instruction.address);
        machine.compute(instruction, path.address_after(program, index));
        watcher.observe(&mut machine, instruction, key);
        machine.commit(instruction);
    }
    roots::trace_back(&machine.nodes, &addresses, &watcher.take_suspects(), &mut roots);
    let (nodes, (occurrences, snapshots)) = (machine.nodes, watcher.finish());
    Ok((Flow { nodes, addresses, roots, occurrences }, snapshots))
}

impl Flow {
    fn around(&self, node: u32, before: usize) -> impl Iterator<Item = (u32, &Node)> {
        let first = (node as usize).saturating_sub(before);
        (first as u32..).zip(&self.nodes[first..self.nodes.len().min(node as usize + NEARBY)])
    }

    pub fn users(&self, node: u32) -> Vec<u32> {
        self.around(node, 0).filter(|(_, user)| user.parents().any(|p| p == node)).map(|(n, _)| n).collect()
    }

    /// A few nearby words with this one's mask, each of which follows the secrets in its own way.
    pub fn peers(&self, node: u32) -> Vec<u32> {
        let own = self.nodes[node as usize].signature;
        let (mut peers, mut seen) = (Vec::new(), vec![own.secret]);
        for (number, other) in self.around(node, NEARBY) {
            if other.signature.mask == own.mask && seen.len() < 32 && !seen.contains(&other.signature.secret)
            {
                seen.push(other.signature.secret);
                peers.push(number);
            }
        }
        peers
    }
}
