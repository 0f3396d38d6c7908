//! Finds leaks that tell more than the released outputs do: two inputs with the same outputs, but different means.
//!
//! Declassification judges traces, and so cannot see that a rare input makes an exception.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::cone::Visit;
use super::cuts::Cutter;
use super::diagram::Depth;
use super::graph::{Bit, Graph, Kind, Node};
use super::inputs::Input;
use super::judge::{Judge, Terms};
use super::proof::{Counterexample, code_key};
use super::verdict::Leak;
use super::walk::Walk;
use super::words::Word;

/// The steps for the outputs, and for each leak.
const EFFORT: u64 = 1 << 22;
const MOST_FAILURES: usize = 4;

/// A second set of secrets.
struct Twin {
    variables: FxHashMap<Bit, Bit>,
    copies: FxHashMap<Bit, Bit>,
}

impl Twin {
    fn new(graph: &mut Graph) -> Twin {
        let nodes = (0..graph.size() as u32).map(Bit::of);
        let secrets =
            nodes.filter(|&bit| graph[bit].kind == Kind::Given && graph[bit].secrets != 0).collect_vec();
        let variables = secrets.into_iter().map(|bit| (bit, graph.add(graph[bit].clone(), &[]))).collect();
        Twin { variables, copies: FxHashMap::default() }
    }

    fn of(&mut self, graph: &mut Graph, bit: Bit) -> Bit {
        let visit = |node: &Node| match node.kind {
            _ if node.secrets == 0 => Visit::Skip,
            Kind::Given => Visit::Leaf,
            _ => Visit::Descend,
        };
        graph.substitute(bit, &mut self.copies, visit, |_, variable| self.variables[&variable])
    }
}

/// The value of an output, from its words in the output row.
fn unshared(graph: &mut Graph, output: &Input, row: &FxHashMap<usize, Word>) -> Option<Vec<Bit>> {
    let (length, used) = (8 * output.bytes, output.modulus.ilog2() as usize);
    let mut stored = vec![Bit::ZERO; length * output.shares];
    for (column, places) in (output.column..).zip(output.map.chunks(32)) {
        for (place, bit) in places.iter().zip(row.get(&column)?.bits()) {
            place.inspect(|&place| stored[place] = bit);
        }
    }
    let mut value = Vec::new();
    for first in (0..length).step_by(output.word) {
        let shares = stored.chunks(length).map(|share| share[first..][..used].to_vec());
        value.extend(shares.reduce(|sum, share| match output.additive {
            true => graph.add_bits(&sum, &share, Bit::ZERO).0,
            false => graph.each(&sum, &share, Graph::xor),
        })?);
    }
    Some(value)
}

impl Judge {
    /// The twin, and whether it gives the same outputs on this path. None if they are random, or too hard.
    fn twin(&mut self, released: &[Input], row: &FxHashMap<usize, Word>) -> Option<(Twin, Bit)> {
        let (mut bits, mut cutter) = (Vec::new(), Cutter::default());
        for output in released {
            for bit in unshared(&mut self.graph, output, row)? {
                let is_possible = !self.graph[bit].unknown && self.graph.work < self.deadline;
                bits.push(is_possible.then(|| cutter.without_masks(&mut self.graph, bit))??);
            }
        }
        self.diagrams[Depth::ToInputs as usize].build(&mut self.graph, &bits, self.deadline)?;
        let mut twin = Twin::new(&mut self.graph);
        let copies = bits.iter().map(|&bit| twin.of(&mut self.graph, bit)).collect_vec();
        let equal = self.graph.equal(&bits, &copies);
        Some((twin, self.graph.and(equal, self.assumed)))
    }

    /// The same leak between twins. The inner None says that there is none, and the outer one that this is too hard.
    fn between_twins(&mut self, leak: &Leak, twin: &mut Twin, alike: Bit) -> Option<Option<Leak>> {
        let mut terms = Terms::new();
        for &(weight, bit) in &leak.sum {
            let copy = twin.of(&mut self.graph, bit);
            terms.extend(
                [(weight, bit), (weight.times(-1, 0), copy)].map(|(w, b)| (w, self.graph.and(b, alike))),
            );
        }
        // It is 0 where both sets are equal, so if it is constant, it is 0 everywhere.
        if self.count(Depth::ToInputs, &terms, self.deadline).ok()?.is_none() {
            return Some(None);
        }
        let mean = self.mean(Depth::ToInputs, &terms, self.deadline).ok()?;
        let sides = mean.counterexample(&mut self.graph)?;
        let sides = sides.map(|ones| (mean.at(&mut self.graph, &ones), ones));
        let (difference, ones) = sides.into_iter().max_by(|a, b| a.0.abs().total_cmp(&b.0.abs()))?;
        let inputs = [difference < 0.0, difference > 0.0].map(|is_twin| {
            let named = |bit| twin.variables.get(&bit).copied().filter(|_| is_twin).unwrap_or(bit);
            self.variables.values(&self.graph, |bit| ones.contains(&named(bit)))
        });
        let difference = difference.abs();
        Some((difference > self.negligible).then(|| Leak { inputs, difference, ..leak.clone() }))
    }
}

impl Walk<'_> {
    /// Call it at the end of a path, with the output row.
    pub(super) fn compare_with_releases(&mut self, row: &FxHashMap<usize, Word>) {
        let (leaks, judge) = (std::mem::take(&mut self.comparable), &mut self.judge);
        // What cuts have renamed is too far from the inputs.
        if leaks.is_empty() || judge.graph.cuts > 0 {
            return;
        }
        judge.deadline = judge.graph.work + EFFORT;
        let Some((mut twin, alike)) = judge.twin(&self.task.released, row) else { return };
        let (mut done, mut failures) = (FxHashSet::default(), 0);
        for Counterexample { points, leak } in leaks {
            if failures == MOST_FAILURES || self.is_spent() {
                break;
            }
            if done.contains(&code_key(&points)) {
                continue;
            }
            self.judge.deadline = self.judge.graph.work + EFFORT;
            match self.judge.between_twins(&leak, &mut twin, alike) {
                Some(Some(leak)) => {
                    done.insert(code_key(&points));
                    self.proof.unreleased.push(Counterexample { points, leak });
                }
                Some(None) => {}
                None => failures += 1,
            }
        }
    }
}
