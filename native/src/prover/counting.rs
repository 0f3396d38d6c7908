//! The exact mean of a weighted sum of bits, as a function of what is not a mask.
//!
//! That function is a multilinear polynomial. Two of those are compared at a random point modulo a prime.

use rustc_hash::FxHashMap;

use super::diagram::{Diagrams, Edge};
use super::graph::{Bit, Graph, Kind};
use super::inputs::{GROUP, Variables};
use crate::random::derive;

/// It has no structure. Modulo 2^61 - 1, a difference of 1 - 2^-61 would be 0 at every point.
const PRIME: u64 = 0x2D02_7DD7_235B_DD21;
pub const HALF: u64 = PRIME.div_ceil(2);

pub fn plus(a: u64, b: u64) -> u64 {
    if a + b >= PRIME { a + b - PRIME } else { a + b }
}

pub fn minus(a: u64, b: u64) -> u64 {
    plus(a, PRIME - b)
}

pub fn times(a: u64, b: u64) -> u64 {
    (u128::from(a) * u128::from(b) % u128::from(PRIME)) as u64
}

/// `numerator` / 2^`halvings`
#[derive(Clone, Copy, Debug)]
pub struct Weight {
    pub numerator: i64,
    pub halvings: u32,
}

impl Weight {
    pub const ONE: Weight = Weight { numerator: 1, halvings: 0 };

    pub fn times(self, numerator: i64, halvings: u32) -> Weight {
        Weight { numerator: self.numerator * numerator, halvings: self.halvings + halvings }
    }

    pub fn real(self) -> f64 {
        self.numerator as f64 * 0.5f64.powi(self.halvings as i32)
    }

    pub fn modular(self) -> u64 {
        (0..self.halvings).fold(self.numerator.rem_euclid(PRIME as i64) as u64, |value, _| times(value, HALF))
    }
}

/// The value of a variable at one of two random points, which differ only in the secrets.
pub fn coordinate(graph: &Graph, variable: Bit, point: usize) -> u64 {
    let stream = if graph[variable].secrets != 0 { point as u64 } else { 0 };
    if graph[variable].kind == Kind::Mask { HALF } else { derive(stream, variable.node().into()) % PRIME }
}

pub fn signed(value: u64, edge: Edge) -> u64 {
    if edge & 1 == 1 { minus(1, value) } else { value }
}

/// One number for each example of a group.
pub type Means = [f64; GROUP as usize];

/// A random point. Any two agree on the public inputs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Moved {
    Nothing,
    AllSecrets,
    Secret(u32),
}

/// Whether a variable that has secrets takes its other coordinate.
type Moves<'a> = &'a dyn Fn(&Graph, Bit) -> bool;

/// How likely each vertex is to be 1, as far as that has been asked. The diagrams of a carry chain share most vertices.
#[derive(Default)]
pub struct Probabilities {
    modular: FxHashMap<Moved, Vec<u64>>,
    /// For each group of examples and each vertex, a place in `means` plus 1, or else 0.
    places: [Vec<u32>; (64 / GROUP) as usize],
    means: Vec<Means>,
}

/// The values at more points than this are not kept.
const MOST_POINTS: usize = 8;

pub fn mixed(chance: f64, low: f64, high: f64) -> f64 {
    (1.0 - chance) * low + chance * high
}

impl Diagrams {
    /// Whether the mean is the same for all secrets, whatever the public inputs.
    pub fn is_independent(&mut self, graph: &mut Graph, terms: &[(Weight, Edge)]) -> bool {
        self.at_point(graph, terms, Moved::Nothing, &|_, _| false)
            == self.at_point(graph, terms, Moved::AllSecrets, &|_, _| true)
    }

    /// Whether a secret can change the mean while the others are held. A yes is exact if the variables are inputs.
    pub fn changes_with(
        &mut self,
        graph: &mut Graph,
        terms: &[(Weight, Edge)],
        inputs: &Variables,
        secret: u32,
    ) -> bool {
        let moves = |graph: &Graph, variable| inputs.may_hold(graph, variable, secret);
        self.at_point(graph, terms, Moved::Nothing, &|_, _| false)
            != self.at_point(graph, terms, Moved::Secret(secret), &moves)
    }

    fn at_point(&mut self, graph: &mut Graph, terms: &[(Weight, Edge)], name: Moved, moves: Moves) -> u64 {
        let mut known = self.probabilities.modular.remove(&name).unwrap_or_default();
        graph.work += (self.vertices.len() - known.len()) as u64 / 64;
        known.resize(self.vertices.len(), PRIME);
        known[0] = 0;
        let values =
            terms.iter().map(|&(w, edge)| times(w.modular(), self.value(graph, edge, moves, &mut known)));
        let sum = values.fold(0, plus);
        if !matches!(name, Moved::Secret(_)) || self.probabilities.modular.len() < MOST_POINTS {
            self.probabilities.modular.insert(name, known);
        }
        sum
    }

    /// `known` has `PRIME` for a vertex that has no value yet.
    fn value(&self, graph: &mut Graph, edge: Edge, moves: Moves, known: &mut [u64]) -> u64 {
        let number = edge as usize >> 1;
        if known[number] == PRIME {
            graph.work += 2;
            let vertex = self.vertices[number];
            let [low, high] = [vertex.low, vertex.high].map(|edge| self.value(graph, edge, moves, known));
            let chance = coordinate(graph, vertex.variable(), moves(graph, vertex.variable()).into());
            known[number] = plus(low, times(chance, minus(high, low)));
        }
        signed(known[number], edge)
    }

    /// The mean for each example of a group.
    pub fn means(&mut self, graph: &mut Graph, terms: &[(Weight, Edge)], group: u32) -> Means {
        self.probabilities.places[group as usize].resize(self.vertices.len(), 0);
        terms.iter().fold(Means::default(), |sums, &(weight, edge)| {
            let means = self.at_examples(graph, edge, group);
            std::array::from_fn(|member| sums[member] + weight.real() * means[member])
        })
    }

    fn at_examples(&mut self, graph: &mut Graph, edge: Edge, group: u32) -> Means {
        let number = edge as usize >> 1;
        let place = self.probabilities.places[group as usize][number].checked_sub(1);
        let known = place.map(|place| self.probabilities.means[place as usize]);
        let means = known.or((edge < 2).then(Means::default)).unwrap_or_else(|| {
            graph.work += 8;
            let vertex = self.vertices[number];
            let [low, high] = [vertex.low, vertex.high].map(|edge| self.at_examples(graph, edge, group));
            let (is_mask, values) =
                (graph[vertex.variable()].kind == Kind::Mask, graph.examples(vertex.variable()));
            let chance = |member: usize| (values >> ((GROUP * group) as usize + member) & 1) as f64;
            let means =
                std::array::from_fn(|n| mixed(if is_mask { 0.5 } else { chance(n) }, low[n], high[n]));
            self.probabilities.means.push(means);
            self.probabilities.places[group as usize][number] = self.probabilities.means.len() as u32;
            means
        });
        if edge & 1 == 1 { means.map(|mean| 1.0 - mean) } else { means }
    }
}
