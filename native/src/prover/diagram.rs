//! Binary decision diagrams of a graph's bits.
//!
//! They are our own because a budget must count their steps, and because variables join at any place in the order.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::cone::Visit;
use super::counting::Probabilities;
use super::graph::{Bit, Graph, Kind, spread};

/// A vertex or, with the low bit set, its negation. 0 is false.
pub type Edge = u32;

const MOST_VERTICES: usize = 1 << 22;
/// It bounds the depth of recursion, and the error of a comparison at a random point.
pub const MOST_VARIABLES: usize = 4096;
const SMALLEST_CACHE: usize = 1 << 12;

/// How far mask-free expressions are opened. The rest of them are variables, as if they could take any value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Closed,
    ToCuts,
    ToInputs,
    /// The same, with the low bits of a word at the root. That suits a shift by a variable.
    LowFirst,
}

impl Depth {
    pub fn reaches_inputs(self) -> bool {
        matches!(self, Depth::ToInputs | Depth::LowFirst)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Vertex {
    /// Higher bits of a word are nearer to the root, so that each carry builds on the one before it.
    pub level: (u8, Bit),
    pub low: Edge,
    pub high: Edge,
}

impl Vertex {
    pub fn variable(&self) -> Bit {
        self.level.1
    }
}

pub struct Diagrams {
    depth: Depth,
    /// Names from this node on are opened, whatever the depth.
    opened_from: u32,
    pub vertices: Vec<Vertex>,
    /// The hash and the number of each vertex. With the hash at hand, growing reads no vertex.
    unique: HashTable<(u32, u32)>,
    cache: Vec<([Edge; 3], Edge)>,
    edges: FxHashMap<Bit, Edge>,
    /// Nodes that ran out of steps, with how many they had.
    failed: FxHashMap<Bit, u64>,
    variables: usize,
    steps: u64,
    limit: u64,
    pub probabilities: Probabilities,
}

impl Diagrams {
    pub fn new(depth: Depth) -> Self {
        Diagrams {
            depth,
            opened_from: u32::MAX,
            vertices: vec![Vertex { level: (0, Bit::ZERO), low: 0, high: 0 }],
            unique: HashTable::new(),
            cache: vec![([0; 3], 0); SMALLEST_CACHE],
            edges: FxHashMap::default(),
            failed: FxHashMap::default(),
            variables: 0,
            steps: 0,
            limit: 0,
            probabilities: Probabilities::default(),
        }
    }

    /// Empty diagrams that also open the latest cut whose names are still variables in these bits.
    pub fn one_cut_deeper(&self, graph: &mut Graph, bits: &[Bit]) -> Option<Diagrams> {
        let visit =
            |graph: &Graph, bit| if self.is_variable(graph, bit) { Visit::Leaf } else { Visit::Descend };
        let cone = graph.cone(bits, visit);
        let newest =
            cone.iter().rfind(|&&bit| graph[bit].kind == Kind::Alias && self.is_variable(graph, bit))?;
        let opened_from = *graph.cut_starts.iter().rfind(|&&start| start <= newest.node())?;
        Some(Diagrams { opened_from, ..Diagrams::new(self.depth) })
    }

    fn is_variable(&self, graph: &Graph, bit: Bit) -> bool {
        match graph[bit].kind {
            Kind::Mask | Kind::Given => true,
            _ if graph[bit].is_masked() => false,
            Kind::Alias if bit.node() >= self.opened_from => false,
            Kind::Alias | Kind::Apply(..) => !self.depth.reaches_inputs(),
            _ => self.depth == Depth::Closed,
        }
    }

    /// None if they cannot be built in time. Earlier edges may be void afterwards.
    pub fn build(&mut self, graph: &mut Graph, roots: &[Bit], deadline: u64) -> Option<Vec<Edge>> {
        if self.vertices.len() > MOST_VERTICES / 2 || self.variables > MOST_VARIABLES / 2 {
            *self = Diagrams { failed: std::mem::take(&mut self.failed), ..Diagrams::new(self.depth) };
        }
        let allowed = deadline.saturating_sub(graph.work);
        let (mut hopeless, mut visited) = (false, 0);
        let cone = graph.cone(roots, |graph, bit| {
            visited += 16;
            hopeless |= visited > allowed || self.failed.get(&bit).is_some_and(|&had| had >= allowed / 2);
            match &graph[bit] {
                _ if hopeless || self.edges.contains_key(&bit) => Visit::Skip,
                _ if self.is_variable(graph, bit) => Visit::Leaf,
                // Its mask-free terms will be one variable.
                node if node.kind == Kind::Xor && !node.nonlinear && self.depth == Depth::Closed => {
                    Visit::Leaf
                }
                _ => Visit::Descend,
            }
        });
        (self.steps, self.limit) = (0, if hopeless { 0 } else { allowed });
        let failure = cone.into_iter().find(|&bit| self.limit == 0 || self.add(graph, bit).is_none());
        graph.work += self.steps;
        if let Some(bit) = failure.filter(|_| !hopeless) {
            self.failed.insert(bit, allowed);
        }
        (!hopeless && failure.is_none()).then(|| roots.iter().map(|&root| self.edge(root)).collect())
    }

    /// The variables that are 1 on some way to true.
    pub fn satisfy(&self, mut edge: Edge) -> Option<Vec<Bit>> {
        let mut ones = Vec::new();
        while edge > 1 {
            let (vertex, flip) = (self.vertices[edge as usize >> 1], edge & 1);
            ones.extend((vertex.low == flip).then_some(vertex.variable()));
            edge = flip ^ if vertex.low == flip { vertex.high } else { vertex.low };
        }
        (edge == 1).then_some(ones)
    }

    fn edge(&self, bit: Bit) -> Edge {
        (if bit.is_constant() { 0 } else { self.edges[&bit.positive()] }) ^ Edge::from(bit.is_negated())
    }

    fn add(&mut self, graph: &mut Graph, bit: Bit) -> Option<Edge> {
        self.steps += 4;
        if let Some(&known) = self.edges.get(&bit) {
            return Some(known);
        }
        let edge = match graph[bit].kind {
            _ if self.is_variable(graph, bit) => {
                self.variables += 1;
                let position = graph[bit].position ^ if self.depth == Depth::LowFirst { u8::MAX } else { 0 };
                (self.variables <= MOST_VARIABLES).then(|| self.vertex((position, bit), 0, 1))?
            }
            Kind::Xor => {
                let mut terms = graph.operands(bit).to_vec();
                if self.depth == Depth::Closed {
                    terms.retain(|&term| graph[term].is_masked());
                    terms.push(graph.part(bit, |term| !term.is_masked()));
                }
                terms.sort_by_key(|&term| (graph[term].position, term));
                terms.into_iter().filter(|term| !term.is_constant()).try_fold(0, |sum, term| {
                    let term = self.add(graph, term)?;
                    self.choose(term, sum ^ 1, sum)
                })?
            }
            Kind::And => {
                self.choose(self.edge(graph.operands(bit)[0]), self.edge(graph.operands(bit)[1]), 0)?
            }
            Kind::Alias => self.edge(graph.operands(bit)[0]),
            Kind::Lookup(table) => {
                let index: Vec<_> = graph.operands(bit).iter().map(|&operand| self.edge(operand)).collect();
                self.lookup(&graph.tables[table as usize], &index)?
            }
            _ => return None,
        };
        self.edges.insert(bit, edge);
        Some(edge)
    }

    fn lookup(&mut self, entries: &[bool], index: &[Edge]) -> Option<Edge> {
        let Some((&top, lower)) = index.split_last() else { return Some(entries[0].into()) };
        let (low, high) = entries.split_at(entries.len() / 2);
        let (low, high) = (self.lookup(low, lower)?, self.lookup(high, lower)?);
        self.choose(top, high, low)
    }

    fn vertex(&mut self, level: (u8, Bit), low: Edge, high: Edge) -> Edge {
        if low == high {
            return low;
        }
        let flip = low & 1;
        let vertex = Vertex { level, low: low ^ flip, high: high ^ flip };
        let hash = FxBuildHasher.hash_one((vertex.variable(), vertex.low, vertex.high)) as u32;
        let same = |&(other, number): &(u32, u32)| other == hash && self.vertices[number as usize] == vertex;
        let entry = self.unique.entry(spread(hash), same, |&(hash, _)| spread(hash));
        let number = entry.or_insert((hash, self.vertices.len() as u32)).get().1;
        if number as usize == self.vertices.len() {
            self.vertices.push(vertex);
        }
        (2 * number) ^ flip
    }

    /// If-then-else.
    fn choose(&mut self, choice: Edge, one: Edge, zero: Edge) -> Option<Edge> {
        let settled =
            |edge: Edge, value: Edge| if edge >> 1 == choice >> 1 { value ^ edge ^ choice } else { edge };
        let (one, zero) = if choice < 2 { (one, zero) } else { (settled(one, 1), settled(zero, 0)) };
        match (choice, one, zero) {
            // AND and XOR are symmetric, and are remembered one way round.
            (2.., 2.., 0) if choice > one => return self.choose(one, choice, 0),
            (2.., 2.., 2..) if one == zero ^ 1 && choice >> 1 > zero >> 1 => {
                return self.choose(zero, choice ^ 1, choice);
            }
            (0, ..) => return Some(zero),
            _ if choice == 1 || one == zero => return Some(one),
            (_, 0 | 1, 0 | 1) => return Some(choice ^ zero),
            _ if choice & 1 == 1 => return self.choose(choice ^ 1, zero, one),
            _ if zero & 1 == 1 => return Some(self.choose(choice, one ^ 1, zero ^ 1)? ^ 1),
            _ => {}
        }
        let key = [choice, one, zero];
        let (known, result) = self.cache[self.slot(key)];
        if known == key {
            return Some(result);
        }
        self.steps += 12;
        if self.steps > self.limit || self.vertices.len() > MOST_VERTICES {
            return None;
        }
        let level = self.level(choice).max(self.level(one)).max(self.level(zero));
        let (a, b, c) = (self.branches(choice, level), self.branches(one, level), self.branches(zero, level));
        let (low, high) = (self.choose(a.0, b.0, c.0)?, self.choose(a.1, b.1, c.1)?);
        let result = self.vertex(level, low, high);
        self.remember(key, result);
        Some(result)
    }

    fn level(&self, edge: Edge) -> (u8, Bit) {
        self.vertices[edge as usize >> 1].level
    }

    fn branches(&self, edge: Edge, level: (u8, Bit)) -> (Edge, Edge) {
        let (vertex, flip) = (&self.vertices[edge as usize >> 1], edge & 1);
        if vertex.level == level { (vertex.low ^ flip, vertex.high ^ flip) } else { (edge, edge) }
    }

    fn slot(&self, key: [Edge; 3]) -> usize {
        FxBuildHasher.hash_one((key[0], key[1], key[2])) as usize & (self.cache.len() - 1)
    }

    /// The cache grows with the diagrams. A carry chain is only cheap while it has the results for the bit below.
    fn remember(&mut self, key: [Edge; 3], result: Edge) {
        if self.cache.len() < self.vertices.len() {
            let larger = vec![([0; 3], 0); 2 * self.cache.len()];
            for entry in std::mem::replace(&mut self.cache, larger) {
                let slot = self.slot(entry.0);
                self.cache[slot] = entry;
            }
        }
        let slot = self.slot(key);
        self.cache[slot] = (key, result);
    }
}
