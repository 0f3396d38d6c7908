//! Walks the nodes that an expression is made of, and finds the masks in it.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::graph::{Bit, Graph, Kind, NEVER, Node};

/// Supports are forgotten when they list more masks than this in all.
const MOST_KEPT: usize = 1 << 24;

pub enum Visit {
    Skip,
    /// Listed, but not its operands.
    Leaf,
    Descend,
}

/// A set of nodes that is emptied in constant time.
#[derive(Default)]
pub struct Marks {
    stamps: Vec<u32>,
    current: u32,
}

impl Marks {
    pub fn clear(&mut self, graph_size: usize) {
        self.current += 1;
        if self.stamps.len() < graph_size {
            self.stamps.resize(graph_size + graph_size / 4, 0);
        }
    }

    /// Whether it is new.
    pub fn insert(&mut self, bit: Bit) -> bool {
        std::mem::replace(&mut self.stamps[bit.node() as usize], self.current) != self.current
    }

    pub fn contains(&self, bit: Bit) -> bool {
        self.stamps.get(bit.node() as usize) == Some(&self.current)
    }
}

struct Support {
    masks: Rc<[Bit]>,
    /// The first cut that replaced one of them, and how many cuts there had been when that was looked up.
    died: (u32, u32),
}

#[derive(Default)]
pub struct Cones {
    visited: Marks,
    pub marks: Marks,
    supports: FxHashMap<Bit, Support>,
    kept: usize,
    /// Nodes with the masks of their latest cut replaced by what those stand for.
    pub opened: FxHashMap<Bit, Bit>,
    /// For a mask that no cut made: the first cut that has it in a definition.
    pub entered: FxHashMap<Bit, u32>,
}

impl Graph {
    /// Positive nodes, each after its operands.
    pub fn cone(&mut self, roots: &[Bit], mut visit: impl FnMut(&Graph, Bit) -> Visit) -> Vec<Bit> {
        let mut visited = std::mem::take(&mut self.cones.visited);
        visited.clear(self.size());
        let (mut found, mut stack) = (Vec::new(), roots.to_vec());
        while let Some(bit) = stack.pop().map(Bit::positive) {
            self.work += 2;
            if bit.is_constant() || !visited.insert(bit) {
                continue;
            }
            match visit(self, bit) {
                Visit::Skip => continue,
                Visit::Leaf => {}
                Visit::Descend => stack.extend(self.operands(bit)),
            }
            found.push(bit);
        }
        self.cones.visited = visited;
        found.sort_unstable();
        found
    }

    /// Rebuilds the nodes that `visit` lists, with `leaf` in place of its leaves. `done` holds earlier results.
    pub fn substitute(
        &mut self,
        root: Bit,
        done: &mut FxHashMap<Bit, Bit>,
        visit: impl Fn(&Node) -> Visit,
        leaf: impl Fn(&Graph, Bit) -> Bit,
    ) -> Bit {
        let cone = self.cone(&[root], |graph, bit| match done.contains_key(&bit) {
            true => Visit::Skip,
            false => visit(&graph[bit]),
        });
        let result = |graph: &Graph, done: &FxHashMap<Bit, Bit>, bit: Bit| match visit(&graph[bit]) {
            Visit::Skip => bit,
            _ => done.get(&bit.positive()).map_or(bit, |new| new.flipped(bit.is_negated())),
        };
        for bit in cone {
            let new = if matches!(visit(&self[bit]), Visit::Leaf) {
                leaf(self, bit)
            } else {
                let operands: Vec<_> = self.operands(bit).iter().map(|&o| result(self, done, o)).collect();
                self.rebuild(bit, &operands)
            };
            done.insert(bit, new);
        }
        result(self, done, root)
    }

    /// The masks in a bit, in order.
    pub fn support(&mut self, root: Bit) -> Rc<[Bit]> {
        let root = root.positive();
        self.work += 2;
        if let Some(known) = self.cones.supports.get(&root) {
            return known.masks.clone();
        }
        if !self[root].nonlinear {
            return self.terms(&root).iter().copied().filter(|&term| self[term].kind == Kind::Mask).collect();
        }
        if self.cones.kept > MOST_KEPT {
            (self.cones.supports, self.cones.kept) = Default::default();
        }
        let missing = self.cone(&[root], |graph, bit| {
            if graph[bit].nonlinear && !graph.cones.supports.contains_key(&bit) {
                Visit::Descend
            } else {
                Visit::Skip
            }
        });
        for bit in missing {
            let mut masks = Vec::new();
            for operand in self.operands(bit).iter().map(|operand| operand.positive()) {
                match self[operand].nonlinear {
                    true => masks.extend_from_slice(&self.cones.supports[&operand].masks),
                    false => {
                        masks.extend(self.terms(&operand).iter().filter(|&&t| self[t].kind == Kind::Mask))
                    }
                }
            }
            self.work += 8 + masks.len() as u64 / 2;
            // The parts are in order already, which this sort makes use of.
            masks.sort();
            masks.dedup();
            self.cones.kept += 16 + masks.len();
            self.cones.supports.insert(bit, Support { masks: masks.into(), died: (NEVER, 0) });
        }
        self.cones.supports[&root].masks.clone()
    }

    /// The first cut that replaced one of its masks.
    pub fn died(&mut self, bit: Bit) -> u32 {
        let bit = bit.positive();
        if self.cuts == 0 || !self[bit].nonlinear {
            return self.terms(&bit).iter().map(|&term| self[term].died).min().unwrap_or(NEVER);
        }
        match self.cones.supports.get(&bit) {
            Some(&Support { died: (died, cuts), .. }) if cuts == self.cuts => died,
            _ => {
                let masks = self.support(bit);
                self.work += masks.len() as u64 / 2;
                let died = masks.iter().map(|&mask| self[mask].died).min().unwrap_or(NEVER);
                self.cones.supports.entry(bit).and_modify(|support| support.died = (died, self.cuts));
                died
            }
        }
    }
}
