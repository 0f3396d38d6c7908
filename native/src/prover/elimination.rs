//! Gaussian elimination of masks.
//!
//! If a mask is a term of one row, and occurs nowhere else in any row, then that row is uniform and independent of
//! all the others. Where it is a term of other rows too, adding the first row to those brings that about.

use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Bit, Graph, Kind, Node};
use super::xor::cancelled;

#[derive(Clone)]
pub struct Row {
    pub bit: Bit,
    /// Which of the first rows it was, or `LATER`.
    pub origin: usize,
    /// The origins of the uniform rows that have been added to it, in order.
    pub added: Vec<usize>,
}

const LATER: usize = usize::MAX;

type Counts = FxHashMap<Bit, u32>;

/// A bit's free mask that the fewest rows have. Among equals, the newest is the least likely to be needed elsewhere.
fn rarest(graph: &Graph, counts: &Counts, bit: Bit) -> Option<(u32, Bit)> {
    let bit = bit.positive();
    let candidates = graph.terms(&bit).iter().rev().filter_map(|&term| Some((*counts.get(&term)?, term)));
    candidates.min_by_key(|&(count, _)| count)
}

#[derive(Default)]
pub struct Elimination {
    /// What remains.
    pub rows: Vec<Row>,
    /// The rows that were shown uniform, each with its mask.
    pub uniform: Vec<(Row, Bit)>,
    /// For nodes that left the rows: bits whose XOR each is.
    sums: FxHashMap<Bit, Vec<Bit>>,
    /// Terms whose operands took their place.
    opened: FxHashSet<Bit>,
}

impl Elimination {
    pub fn new(bits: &[Bit]) -> Self {
        let rows = bits.iter().enumerate().map(|(origin, &bit)| Row { bit, origin, added: Vec::new() });
        Elimination { rows: rows.collect(), ..Default::default() }
    }

    pub fn bits(&self) -> Vec<Bit> {
        self.rows.iter().map(|row| row.bit).collect()
    }

    pub fn has_secrets(&self, graph: &Graph) -> bool {
        self.rows.iter().any(|row| graph[row.bit].secrets != 0)
    }

    /// Takes out `wanted` rows that some mask makes uniform, but by none of `kept`. False if there was none.
    pub fn round(&mut self, graph: &mut Graph, kept: &[Bit], wanted: impl Fn(&Node) -> bool) -> bool {
        let (counts, before) = (self.free_masks(graph, kept), self.uniform.len());
        if self.take_alone(graph, &counts, &wanted) {
            return true;
        }
        let mut index = 0;
        while let Some(row) = self.rows.get(index) {
            match rarest(graph, &counts, row.bit).filter(|_| wanted(&graph[row.bit])) {
                Some((_, mask)) => self.pivot(graph, index, mask),
                None => index += 1,
            }
        }
        self.uniform.len() > before
    }

    /// Takes out only the rows that have a mask to themselves, but none of `kept`. False if there was none.
    pub fn peel(&mut self, graph: &mut Graph, kept: &[Bit]) -> bool {
        let counts = self.free_masks(graph, kept);
        self.take_alone(graph, &counts, |_| true)
    }

    fn take_alone(&mut self, graph: &Graph, counts: &Counts, wanted: impl Fn(&Node) -> bool) -> bool {
        let before = self.uniform.len();
        for row in std::mem::take(&mut self.rows) {
            match wanted(&graph[row.bit]).then(|| rarest(graph, counts, row.bit)).flatten() {
                Some((1, mask)) => self.uniform.push((row, mask)),
                _ => self.rows.push(row),
            }
        }
        self.uniform.len() > before
    }

    /// The masks that occur only as terms, with the number of rows that have each.
    fn free_masks(&self, graph: &mut Graph, kept: &[Bit]) -> Counts {
        let mut terms: Vec<Bit> = Vec::new();
        self.rows.iter().for_each(|row| terms.extend(graph.terms(&row.bit.positive())));
        let mut bound = std::mem::take(&mut graph.cones.marks);
        bound.clear(graph.size());
        for &term in &terms {
            if graph[term].nonlinear && bound.insert(term) {
                let masks = graph.support(term);
                graph.work += masks.len() as u64 / 4;
                masks.iter().for_each(|&mask| _ = bound.insert(mask));
            }
        }
        kept.iter().for_each(|&mask| _ = bound.insert(mask));
        graph.work += 16 + 2 * terms.len() as u64;
        let mut counts = FxHashMap::default();
        for term in terms.into_iter().filter(|&term| graph[term].kind == Kind::Mask && !bound.contains(term))
        {
            *counts.entry(term).or_default() += 1;
        }
        graph.cones.marks = bound;
        counts
    }

    fn pivot(&mut self, graph: &mut Graph, index: usize, mask: Bit) {
        let chosen = self.rows.remove(index);
        let mut origins = Vec::new();
        cancelled(&chosen.added, &[chosen.origin], &mut origins);
        graph.work += self.rows.len() as u64;
        for row in &mut self.rows {
            if graph.terms(&row.bit.positive()).binary_search(&mask).is_ok() {
                let rest = graph.xor(row.bit, chosen.bit);
                self.sums.insert(row.bit.positive(), vec![chosen.bit, rest.flipped(row.bit.is_negated())]);
                row.bit = rest;
                cancelled(&std::mem::take(&mut row.added), &origins, &mut row.added);
            }
        }
        self.uniform.push((chosen, mask));
    }

    /// Eliminates what it can without looking into products. Returns whether no secret remains.
    pub fn eliminate(&mut self, graph: &mut Graph, deadline: u64) -> bool {
        while self.has_secrets(graph) && graph.work < deadline && self.round(graph, &[], |_| true) {}
        !self.has_secrets(graph)
    }

    /// Goes on with the operands of products, of which the rows are functions. Returns whether no secret remains.
    pub fn descend(&mut self, graph: &mut Graph, deadline: u64) -> bool {
        while !self.eliminate(graph, deadline) {
            if graph.work >= deadline || !self.open(graph) {
                return false;
            }
        }
        true
    }

    /// Opens the row with the newest product, since no other row can have that product inside it.
    fn open(&mut self, graph: &mut Graph) -> bool {
        let products = |graph: &Graph, row: &Row| -> Vec<Bit> {
            graph.terms(&row.bit.positive()).iter().copied().filter(|&term| graph[term].nonlinear).collect()
        };
        let nonlinear = self.rows.iter().enumerate().filter(|(_, row)| graph[row.bit].nonlinear);
        let Some((newest, _)) = nonlinear.max_by_key(|(_, row)| products(graph, row).pop()) else {
            return false;
        };
        let mut parts = Vec::new();
        for (index, row) in std::mem::take(&mut self.rows).into_iter().enumerate() {
            // With no mask among its terms, a row can never be taken out as it is.
            let has_mask =
                graph.terms(&row.bit.positive()).iter().any(|&term| graph[term].kind == Kind::Mask);
            if !graph[row.bit].nonlinear || (index != newest && has_mask) {
                parts.push(row.bit.positive());
                continue;
            }
            let mut terms = products(graph, &row);
            for &product in &terms {
                self.opened.insert(product);
                parts.extend(graph.operands(product).iter().map(|operand| operand.positive()));
            }
            if graph[row.bit].kind == Kind::Xor {
                terms.push(graph.part(row.bit, |term| !term.nonlinear));
                parts.extend(terms.last());
                self.sums.insert(row.bit.positive(), terms);
            }
        }
        parts.sort_unstable();
        parts.dedup();
        // What has neither masks nor secrets cannot matter.
        parts.retain(|&part| graph[part].is_masked() || graph[part].secrets != 0);
        self.rows = parts.into_iter().map(|bit| Row { bit, origin: LATER, added: Vec::new() }).collect();
        true
    }

    /// The first rows, with each uniform row replaced by its mask. Their joint distribution is the same.
    pub fn simplified(&self, graph: &mut Graph, bits: &[Bit]) -> Vec<Bit> {
        if self.uniform.is_empty() {
            return bits.to_vec();
        }
        let mut done = self.uniform.iter().map(|(row, mask)| (row.bit.positive(), *mask)).collect();
        bits.iter().map(|&bit| self.rewritten(graph, bit, &mut done)).collect()
    }

    fn rewritten(&self, graph: &mut Graph, bit: Bit, done: &mut FxHashMap<Bit, Bit>) -> Bit {
        let node = bit.positive();
        if let Some(known) = done.get(&node) {
            return known.flipped(bit.is_negated());
        }
        let parts = match self.sums.get(&node) {
            Some(parts) => parts.clone(),
            None if self.opened.contains(&node) => graph.operands(node).to_vec(),
            None => return bit,
        };
        let parts: Vec<_> = parts.iter().map(|&part| self.rewritten(graph, part, done)).collect();
        let new =
            if self.sums.contains_key(&node) { graph.xor_all(&parts) } else { graph.rebuild(node, &parts) };
        done.insert(node, new);
        new.flipped(bit.is_negated())
    }
}
