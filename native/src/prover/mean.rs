//! Evaluates one sum of diagrams for chosen inputs, and finds two inputs for which it differs.

use rustc_hash::FxHashMap;

use super::counting::{HALF, Weight, coordinate, minus, mixed, plus, signed, times};
use super::diagram::{Diagrams, Edge};
use super::graph::{Bit, Graph, Kind};

/// A copy of the diagrams of one sum, to evaluate again and again.
pub struct Mean {
    /// Each is an index into `variables`, and two edges. The first is false, and the roots are last.
    vertices: Vec<(usize, Edge, Edge)>,
    terms: Vec<(Weight, Edge)>,
    pub variables: Vec<Bit>,
}

impl Mean {
    pub fn new(diagrams: &Diagrams, graph: &mut Graph, terms: &[(Weight, Edge)]) -> Mean {
        let mut places = FxHashMap::from_iter([(0, 0)]);
        let mut stack: Vec<_> = terms.iter().map(|&(_, edge)| edge >> 1).collect();
        while let Some(number) = stack.pop() {
            if places.insert(number, 0).is_none() {
                let vertex = diagrams.vertices[number as usize];
                stack.extend([vertex.low >> 1, vertex.high >> 1]);
            }
        }
        let mut numbers: Vec<_> = places.keys().copied().collect();
        numbers
            .sort_unstable_by_key(|&number| (number != 0, diagrams.vertices[number as usize].level, number));
        graph.work += 10 * numbers.len() as u64;
        places.extend(numbers.iter().zip(0..).map(|(&number, place)| (number, place)));
        let moved = |edge: Edge| places[&(edge >> 1)] << 1 | edge & 1;
        let mut variables: Vec<_> =
            numbers.iter().map(|&n| diagrams.vertices[n as usize].variable()).collect();
        variables.sort_unstable();
        variables.dedup();
        let vertices = numbers.iter().map(|&number| {
            let vertex = diagrams.vertices[number as usize];
            (
                variables.partition_point(|&other| other < vertex.variable()),
                moved(vertex.low),
                moved(vertex.high),
            )
        });
        Mean {
            vertices: vertices.collect(),
            terms: terms.iter().map(|&(w, e)| (w, moved(e))).collect(),
            variables,
        }
    }

    /// For the input in which just these variables are 1.
    pub fn at(&self, graph: &mut Graph, ones: &[Bit]) -> f64 {
        graph.work += self.vertices.len() as u64;
        let chance =
            |bit: &Bit| if graph[*bit].kind == Kind::Mask { 0.5 } else { f64::from(ones.contains(bit)) };
        let (chances, mut means) = (self.variables.iter().map(chance).collect::<Vec<_>>(), vec![0.0]);
        let mean = |means: &[f64], edge: Edge| (f64::from(edge & 1) - means[edge as usize >> 1]).abs();
        for &(variable, low, high) in &self.vertices[1..] {
            means.push(mixed(chances[variable], mean(&means, low), mean(&means, high)));
        }
        self.terms.iter().map(|&(weight, edge)| weight.real() * mean(&means, edge)).sum()
    }

    /// For a mean that depends on the secrets: the variables that are 1 in each of two inputs with different means.
    ///
    /// A multilinear polynomial that is not 0 at a point stays so for at least one of a variable's values 0 and 1.
    pub fn counterexample(&self, graph: &mut Graph) -> Option<[Vec<Bit>; 2]> {
        graph.work += 16 * self.vertices.len() as u64;
        let (mut points, mut ones) = ([0, 1].map(|point| Descent::new(self, graph, point)), [vec![], vec![]]);
        let from_the_root = (1..self.vertices.len()).rev().collect::<Vec<_>>();
        for level in from_the_root.chunk_by(|&a, &b| self.vertices[a].0 == self.vertices[b].0) {
            let variable = self.variables[self.vertices[level[0]].0];
            let choices: &[[u64; 2]] = match &graph[variable] {
                node if node.kind == Kind::Mask => &[[HALF; 2]],
                // Inputs that differ in many bits tend to give a large difference.
                node if node.secrets != 0 => &[[0, 1], [1, 0], [0, 0], [1, 1]],
                _ => &[[0, 0], [1, 1]],
            };
            let chosen =
                choices.iter().find(|c| points[0].with(level, c[0]) != points[1].with(level, c[1]))?;
            for side in 0..2 {
                points[side].fix(level, chosen[side]);
                ones[side].extend((chosen[side] == 1).then_some(variable));
            }
        }
        Some(ones)
    }
}

/// A mean at a random point, whose variables are fixed from the root down. That visits each vertex once.
struct Descent<'a> {
    vertices: &'a [(usize, Edge, Edge)],
    /// Of each vertex, at the random point.
    values: Vec<u64>,
    /// How much each vertex counts, given the variables above it.
    factors: Vec<u64>,
    total: u64,
}

impl<'a> Descent<'a> {
    fn new(mean: &'a Mean, graph: &Graph, point: usize) -> Self {
        let vertices = &mean.vertices;
        let mut descent = Descent { vertices, values: vec![0], factors: vec![0; vertices.len()], total: 0 };
        for (number, vertex) in vertices.iter().enumerate().skip(1) {
            descent.values.push(descent.value(number, coordinate(graph, mean.variables[vertex.0], point)));
        }
        for &(weight, edge) in &mean.terms {
            let value = signed(descent.values[edge as usize >> 1], edge);
            descent.total = plus(descent.total, times(weight.modular(), value));
            descent.count(edge, weight.modular());
        }
        descent
    }

    fn value(&self, number: usize, chance: u64) -> u64 {
        let (_, low, high) = self.vertices[number];
        let [low, high] = [low, high].map(|edge| signed(self.values[edge as usize >> 1], edge));
        plus(low, times(chance, minus(high, low)))
    }

    fn count(&mut self, edge: Edge, factor: u64) {
        let sum = &mut self.factors[edge as usize >> 1];
        *sum = if edge & 1 == 1 { minus(*sum, factor) } else { plus(*sum, factor) };
    }

    /// The total if the variable of these vertices, which is the next, had this value.
    fn with(&self, level: &[usize], chance: u64) -> u64 {
        let change = |&n: &usize| times(self.factors[n], minus(self.value(n, chance), self.values[n]));
        level.iter().map(change).fold(self.total, plus)
    }

    fn fix(&mut self, level: &[usize], chance: u64) {
        self.total = self.with(level, chance);
        for &number in level {
            let ((_, low, high), factor) = (self.vertices[number], self.factors[number]);
            self.count(low, times(factor, minus(1, chance)));
            self.count(high, times(factor, chance));
        }
    }
}
