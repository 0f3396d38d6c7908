//! Decides whether a sum of biases depends on the secrets. The bias of a bit is the mean of (-1)^bit over the masks.

use rustc_hash::FxHashMap;

use super::counting::Weight;
use super::diagram::{Depth, Diagrams, Edge};
use super::elimination::Elimination;
use super::graph::{Bit, Graph, Kind};
use super::inputs::{Secrets, Variables};
use super::mean::Mean;
use super::polynomial::{self, Bias};
use super::verdict::{Doubt, Rule, Verdict};
use super::xor::cancelled;

/// The steps that one bit may spend on each method.
const COUNTING_DIRECTLY: u64 = 200_000;
const ELIMINATING: u64 = 400_000;
const EXPANDING: u64 = 100_000;
/// Products that nest deeper than this look like a carry chain.
const SHALLOW: u8 = 2;
/// With more terms than this, a glance costs more than looking it up.
const LONG_SUM: usize = 12;
const MOST_GLANCED: usize = 7000;

/// A weighted sum: of biases, or of the probabilities that bits are 1.
pub type Terms = Vec<(Weight, Bit)>;
pub type Edges = Vec<(Weight, Edge)>;

#[derive(Clone, Copy)]
enum Simplified {
    Independent(Rule),
    Open(Bias),
}

pub struct Judge {
    pub graph: Graph,
    pub variables: Variables,
    pub(super) diagrams: [Diagrams; 4],
    /// The steps that `count_directly` may still waste. It earns some with each success.
    direct_credit: i64,
    simplified: FxHashMap<Bit, Simplified>,
    /// Recent glances at long sums. The same two values meet on several buses, one soon after the other.
    glanced: FxHashMap<(Bit, Bit), (bool, u64)>,
    scratch: [Vec<Bit>; 3],
    /// The work at which the current statistic is given up.
    pub deadline: u64,
    /// What the public inputs must meet for the current statistic to exist.
    pub assumed: Bit,
    /// A smaller difference may come from a random source that is only nearly uniform.
    pub negligible: f64,
    /// Public variables that are no inputs. A leak's `parity` lists those that are 1 in it.
    pub selectors: Vec<Bit>,
    /// The secrets that the current place is known to leak, which need not be attributed again.
    pub attributed: Secrets,
    pub keeps_sums: bool,
}

impl Judge {
    pub fn new(graph: Graph, variables: Variables, negligible: f64) -> Self {
        Judge {
            graph,
            variables,
            diagrams: [Depth::Closed, Depth::ToCuts, Depth::ToInputs, Depth::LowFirst].map(Diagrams::new),
            direct_credit: 16 * COUNTING_DIRECTLY as i64,
            simplified: FxHashMap::default(),
            glanced: FxHashMap::default(),
            scratch: Default::default(),
            deadline: 0,
            assumed: Bit::ONE,
            negligible,
            selectors: Vec::new(),
            attributed: Secrets::new(),
            keeps_sums: false,
        }
    }

    pub(super) fn within(&self, steps: u64) -> u64 {
        self.deadline.min(self.graph.work + steps)
    }

    /// A deadline that leaves the rest of the time to later attempts.
    pub(super) fn share(&self, fraction: u64) -> u64 {
        self.within(self.deadline.saturating_sub(self.graph.work) / fraction)
    }

    pub fn is_public(&self, bit: Bit) -> bool {
        let node = &self.graph[bit];
        !node.is_masked() && node.secrets == 0 && !node.unknown
    }

    /// Settles the XOR of two bits if it has no secret, or a mask that occurs just once. Most bits end here.
    pub fn at_a_glance(&mut self, a: Bit, b: Bit) -> Option<Rule> {
        let (a, b, graph) = (a.positive(), b.positive(), &mut self.graph);
        graph.work += 2;
        if graph[a].poisoned || graph[b].poisoned {
            return None;
        }
        if a == b || graph[a].secrets | graph[b].secrets == 0 && graph[a].born.max(graph[b].born) == 0 {
            return Some(Rule::NoSecret);
        }
        if !graph.coexist(&[a, b]) {
            return None;
        }
        let pair = (a.min(b), a.max(b));
        let is_long = graph.terms(&a).len() + graph.terms(&b).len() > LONG_SUM;
        if is_long && let Some(&(is_masked, steps)) = self.glanced.get(&pair) {
            graph.work += steps;
            return is_masked.then_some(Rule::Mask);
        }
        let (is_masked, steps) = self.look_for_lone_mask(a, b);
        if is_long {
            if self.glanced.len() >= MOST_GLANCED {
                self.glanced.clear();
            }
            self.glanced.insert(pair, (is_masked, steps));
        }
        is_masked.then_some(Rule::Mask)
    }

    /// Whether the XOR has such a mask or no secret, and the steps that it would take to find that again.
    fn look_for_lone_mask(&mut self, a: Bit, b: Bit) -> (bool, u64) {
        let (graph, [terms, masks, products]) = (&mut self.graph, &mut self.scratch);
        cancelled(graph.terms(&a), graph.terms(&b), terms);
        let (mut steps, mut secrets) = (4 + terms.len() as u64, 0);
        graph.work += steps;
        masks.clear();
        products.clear();
        for &term in terms.iter() {
            let node = &graph[term];
            secrets |= node.secrets;
            if node.kind == Kind::Mask {
                masks.push(term);
            }
            if node.nonlinear {
                products.push(term);
            }
        }
        if secrets == 0 {
            return (true, steps);
        }
        for &product in products.iter() {
            if masks.is_empty() {
                break;
            }
            let inside = graph.support(product);
            graph.work += 2 * masks.len() as u64;
            steps += 2 + 2 * masks.len() as u64;
            masks.retain(|mask| inside.binary_search(mask).is_err());
        }
        (!masks.is_empty(), steps)
    }

    /// Whether eliminating masks shows the joint distribution of some bits to be independent of the secrets.
    pub fn jointly(&mut self, bits: &[Bit]) -> Option<Rule> {
        if bits.iter().any(|&bit| self.graph[bit].poisoned) {
            return None;
        }
        let mut bits: Vec<_> =
            bits.iter().map(|bit| bit.positive()).filter(|bit| !bit.is_constant()).collect();
        self.graph.work += bits.len() as u64;
        if bits.iter().all(|&bit| self.graph[bit].secrets == 0 && self.graph[bit].born == 0) {
            return Some(Rule::NoSecret);
        }
        bits.sort_unstable();
        bits.dedup();
        let deadline = self.within(ELIMINATING);
        (self.graph.reconcile(&mut bits, deadline) && self.eliminate(&bits, deadline).is_none())
            .then_some(Rule::Mask)
    }

    /// None if no secret remains.
    fn eliminate(&mut self, bits: &[Bit], deadline: u64) -> Option<Elimination> {
        let mut elimination = Elimination::new(bits);
        let is_clear = elimination.descend(&mut self.graph, deadline)
            || self.variables.lack_a_share(&mut self.graph, &elimination.bits());
        (!is_clear).then_some(elimination)
    }

    /// The bias of a positive bit, with as few masks left in it as algebra allows.
    fn simplify(&mut self, bit: Bit) -> Result<Simplified, Doubt> {
        if let Some(rule) = self.at_a_glance(bit, Bit::ZERO) {
            return Ok(Simplified::Independent(rule));
        }
        if self.graph[bit].poisoned {
            return Err(Doubt::Opaque);
        }
        if !self.graph[bit].is_masked() && !self.graph[bit].unknown {
            return Ok(Simplified::Open(Bias { halvings: 0, when: Bit::ONE, sign: bit }));
        }
        if let Some(&known) = self.simplified.get(&bit) {
            return Ok(known);
        }
        let mut bits = [bit];
        if !self.graph.reconcile(&mut bits, self.deadline) || self.graph.work >= self.deadline {
            return Err(Doubt::Hard);
        }
        let result = self.average(bits[0]);
        self.simplified.insert(bit, result);
        Ok(result)
    }

    fn average(&mut self, bit: Bit) -> Simplified {
        if self.graph[bit].depth > SHALLOW {
            match self.count_directly(&vec![(Weight::ONE, bit)]) {
                Ok(None) => return Simplified::Independent(Rule::Counting),
                Ok(Some(_)) => return Simplified::Open(Bias { halvings: 0, when: Bit::ONE, sign: bit }),
                Err(_) => {}
            }
        }
        let Some(elimination) = self.eliminate(&[bit], self.within(ELIMINATING)) else {
            return Simplified::Independent(Rule::Mask);
        };
        let (rest, deadline) = (elimination.simplified(&mut self.graph, &[bit])[0], self.within(EXPANDING));
        let bias = polynomial::bias(&mut self.graph, rest, deadline);
        let terms = self.probabilities(Weight::ONE, bias);
        let has_secrets = terms.iter().any(|term| self.graph[term.1].secrets != 0);
        if has_secrets && !matches!(self.count(Depth::Closed, &terms, self.share(4)), Ok(None)) {
            return Simplified::Open(bias);
        }
        Simplified::Independent(Rule::Counting)
    }

    /// A weighted bias as a sum of probabilities.
    pub(super) fn probabilities(&mut self, weight: Weight, bias: Bias) -> Terms {
        vec![
            (weight.times(1, bias.halvings), bias.when),
            (weight.times(-2, bias.halvings), self.graph.and(bias.when, bias.sign)),
        ]
    }

    /// The sum's diagrams, or None where it is independent of the secrets.
    pub(super) fn count(
        &mut self,
        depth: Depth,
        terms: &Terms,
        deadline: u64,
    ) -> Result<Option<Edges>, Doubt> {
        let edges = self.edges(depth, terms, deadline)?;
        Ok((!self.diagrams[depth as usize].is_independent(&mut self.graph, &edges)).then_some(edges))
    }

    /// Counts down to the inputs, if that is quick. It is so along a carry chain, where each bit's diagram builds on
    /// the last one's, and where eliminating masks would spoil that.
    pub(super) fn count_directly(&mut self, terms: &Terms) -> Result<Option<Edges>, Doubt> {
        if self.direct_credit <= 0 || terms.iter().any(|term| self.graph[term.1].born > 0) {
            return Err(Doubt::Hard);
        }
        let before = self.graph.work;
        let counted = self.count(Depth::ToInputs, terms, self.within(COUNTING_DIRECTLY));
        let spent = (self.graph.work - before) as i64;
        self.direct_credit += if counted.is_ok() { spent / 4 } else { -spent };
        counted
    }

    pub(super) fn mean(&mut self, depth: Depth, terms: &Terms, deadline: u64) -> Result<Mean, Doubt> {
        let edges = self.edges(depth, terms, deadline)?;
        Ok(Mean::new(&self.diagrams[depth as usize], &mut self.graph, &edges))
    }

    /// The same sum where the public inputs are as `assumed`, and 0 elsewhere.
    pub(super) fn where_assumed(&mut self, terms: &Terms) -> Terms {
        terms.iter().map(|&(weight, bit)| (weight, self.graph.and(bit, self.assumed))).collect()
    }

    pub(super) fn edges(&mut self, depth: Depth, terms: &Terms, deadline: u64) -> Result<Edges, Doubt> {
        let bits: Vec<_> = terms.iter().map(|term| term.1).collect();
        let edges =
            self.diagrams[depth as usize].build(&mut self.graph, &bits, deadline).ok_or(Doubt::Hard)?;
        Ok(terms.iter().map(|term| term.0).zip(edges).collect())
    }

    /// The variables that are 1 for some input that makes a bit 1, or None if there is no such input.
    pub fn satisfy(&mut self, bit: Bit) -> Result<Option<Vec<Bit>>, Doubt> {
        let diagrams = &mut self.diagrams[Depth::ToInputs as usize];
        let edges = diagrams.build(&mut self.graph, &[bit], self.deadline).ok_or(Doubt::Path)?;
        Ok(diagrams.satisfy(edges[0]))
    }

    pub fn judge(&mut self, biases: &Terms) -> Verdict {
        self.decide(biases).unwrap_or_else(Verdict::Undecided)
    }

    fn decide(&mut self, biases: &Terms) -> Result<Verdict, Doubt> {
        let (mut rule, mut open) = (Rule::NoSecret, Terms::new());
        for &(weight, bit) in biases {
            let weight = weight.times(if bit.is_negated() { -1 } else { 1 }, 0);
            match self.simplify(bit.positive())? {
                Simplified::Independent(reason) => rule = rule.max(reason),
                Simplified::Open(bias) => open.extend(self.probabilities(weight, bias)),
            }
        }
        if open.is_empty() {
            return Ok(Verdict::Proved(rule));
        }
        let mut verdict = self.refute(&open)?;
        if let (Verdict::Leaks(leak), true) = (&mut verdict, self.keeps_sums) {
            leak.sum = self.where_assumed(&open);
        }
        Ok(verdict)
    }
}
