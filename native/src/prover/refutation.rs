//! Looks for two real inputs that give a sum of probabilities different values, or proves that there are none.
//!
//! While mask-free expressions stand as free variables, a proof holds but a difference may not be real.

use std::cell::RefCell;
use std::iter::zip;

use rustc_hash::FxHashMap;

use super::cone::Visit;
use super::counting::Means;
use super::diagram::{Depth, Diagrams};
use super::graph::{Bit, Graph, Kind, Node};
use super::inputs::{FIRST_SINGLE_GROUP, GROUP, Secrets, varied_secret};
use super::judge::{Judge, Terms};
use super::polynomial;
use super::redrawn::Redrawn;
use super::verdict::{Doubt, Leak, Rule, Verdict};

/// Rounding cannot make up a difference as large as this. Smaller ones are left to exact arithmetic.
const CLEAR: f64 = 1e-9;
/// The examples that are counted one by one, where the sum is too hard to count for all inputs at once.
const COUNTED_SINGLY: [u32; 4] = [0, 1, 4, 5];

/// The steps for looking behind cuts.
const OPENING: u64 = 1 << 20;
/// The steps for the other order of variables.
const LOW_FIRST: u64 = 1 << 21;
/// How many nodes are searched for the reason of a failure.
const NEARBY_NODES: u32 = 1 << 12;
/// How many sets of 64 further examples are tried.
const REDRAWS: u64 = 128;

/// Gives the sum for each example of a group.
type Evaluate<'a> = &'a dyn Fn(&mut Judge, u32) -> Means;

impl Judge {
    pub(super) fn refute(&mut self, open: &Terms) -> Result<Verdict, Doubt> {
        let is_real = open.iter().all(|&(_, bit)| !self.graph[bit].unknown);
        if is_real
            && self.is_mask_free(open)
            && let Some(leak) = self.among_examples(open, &|judge, group| judge.summed(open, group), false)
        {
            return Ok(leak);
        }
        let (depth, counted) = match self.count_directly(open) {
            Err(_) => (Depth::Closed, self.count(Depth::Closed, open, self.share(4))),
            counted => (Depth::ToInputs, counted),
        };
        let leak = match counted {
            Ok(None) => return Ok(Verdict::Proved(Rule::Counting)),
            _ if !is_real => None,
            Ok(Some(edges)) => {
                let evaluate = |judge: &mut Judge, group| {
                    judge.diagrams[depth as usize].means(&mut judge.graph, &edges, group)
                };
                self.among_examples(open, &evaluate, depth == Depth::ToInputs)
            }
            Err(_) => self.one_by_one(open),
        };
        if let Some(leak) = leak {
            return Ok(leak);
        }
        if self.graph.cuts > 0 && self.is_independent_behind_cuts(open) {
            return Ok(Verdict::Proved(Rule::Counting));
        }
        if let Some(leak) = (is_real && self.graph.cuts > 0).then(|| self.among_more_examples(open)).flatten()
        {
            return Ok(leak);
        }
        let open = self.where_assumed(open);
        let spared = LOW_FIRST.min(self.deadline.saturating_sub(self.graph.work) / 2);
        let (depth, counted) = match self.count(Depth::ToInputs, &open, self.deadline - spared) {
            Err(_) => (Depth::LowFirst, self.count(Depth::LowFirst, &open, self.within(spared))),
            counted => (Depth::ToInputs, counted),
        };
        match counted {
            Ok(None) => Ok(Verdict::Proved(Rule::Counting)),
            _ if !is_real => Err(Doubt::Distribution),
            Ok(Some(_)) => self.among_all_inputs(depth, &open),
            // More steps would not help.
            Err(_) if self.graph.work + spared < self.deadline && self.lacks_gates(&open) => {
                Err(Doubt::Opaque)
            }
            Err(doubt) => Err(doubt),
        }
    }

    fn lacks_gates(&mut self, terms: &Terms) -> bool {
        let (bits, mut steps) = (terms.iter().map(|term| term.1).collect::<Vec<_>>(), 0..NEARBY_NODES);
        let cone = self.graph.cone(&bits, |graph, bit| match graph[bit].kind {
            Kind::Mask => Visit::Skip,
            _ => steps.next().map_or(Visit::Skip, |_| Visit::Descend),
        });
        cone.into_iter().any(|bit| matches!(self.graph[bit].kind, Kind::Apply(..)))
    }

    /// Cuts hide mask-free values behind names, and with them the identities between those values.
    /// Opens the names of one cut after another, the latest first.
    fn is_independent_behind_cuts(&mut self, open: &Terms) -> bool {
        if matches!(self.count(Depth::ToCuts, open, self.share(2)), Ok(None)) {
            return true;
        }
        let (weights, bits): (Vec<_>, Vec<_>) = open.iter().copied().unzip();
        let (mut diagrams, deadline) =
            (Diagrams::new(Depth::ToCuts), self.share(2).min(self.within(OPENING)));
        while let Some(opened) = diagrams.one_cut_deeper(&mut self.graph, &bits) {
            diagrams = opened;
            let Some(edges) = diagrams.build(&mut self.graph, &bits, deadline) else { break };
            if diagrams.is_independent(&mut self.graph, &zip(weights.clone(), edges).collect::<Vec<_>>()) {
                return true;
            }
        }
        false
    }

    fn is_mask_free(&self, terms: &Terms) -> bool {
        terms.iter().all(|&(_, bit)| !self.graph[bit].is_masked())
    }

    /// A mask-free sum, for each example of a group.
    fn summed(&mut self, terms: &Terms, group: u32) -> Means {
        self.graph.work += 2 * terms.len() as u64;
        terms.iter().fold(Means::default(), |sums, &(weight, bit)| {
            let (weight, values) = (weight.real(), self.graph.examples(bit) >> (GROUP * group));
            std::array::from_fn(|member| sums[member] + weight * (values >> member & 1) as f64)
        })
    }

    fn allows(&self, example: u32) -> bool {
        self.graph.examples(self.assumed) >> example & 1 != 0
    }

    /// The highest and the lowest of some examples' means, as a leak.
    fn widest(&self, means: &[(u32, f64)]) -> Option<Leak> {
        let (first, highest) = *means.iter().rev().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let (second, lowest) = *means.iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
        let is_one = |example: u32| move |bit: Bit| self.graph.examples(bit) >> example & 1 != 0;
        (highest - lowest > CLEAR.max(self.negligible))
            .then(|| self.leak([first, second].map(is_one), highest - lowest, Secrets::new()))
    }

    fn leak(&self, is_one: [impl Fn(Bit) -> bool; 2], difference: f64, secrets: Secrets) -> Leak {
        let parity =
            (0..self.selectors.len()).filter(|&n| is_one[0](self.selectors[n])).map(|n| (0, n)).collect();
        Leak {
            inputs: is_one.map(|is_one| self.variables.values(&self.graph, is_one)),
            difference,
            secrets,
            parity,
            sum: Terms::new(),
        }
    }

    /// Where the sum `is_counted` down to the inputs, its diagrams name the secrets sooner than examples do.
    fn among_examples(&mut self, open: &Terms, evaluate: Evaluate, is_counted: bool) -> Option<Verdict> {
        let mut leak = (0..64 / GROUP).find_map(|group| {
            let means = self.allows(GROUP * group).then(|| evaluate(self, group))?;
            self.widest(&(GROUP * group..).zip(means).collect::<Vec<_>>())
        })?;
        let (occurring, mut shown) = (self.secrets_in(open.iter().map(|term| term.1)), Secrets::new());
        for group in (FIRST_SINGLE_GROUP..64 / GROUP).filter(|_| !is_counted) {
            let is_known = |secret| shown.contains(secret) || self.attributed.contains(secret);
            if occurring.len() > 1 && self.allows(GROUP * group) && !occurring.iter().all(is_known) {
                let means = evaluate(self, group);
                let changed = (1..GROUP).filter(|&member| (means[member as usize] - means[0]).abs() > CLEAR);
                shown.extend(changed.map(|n| varied_secret(GROUP * group + n, self.variables.secrets)));
            }
        }
        leak.secrets = self.attribute(open, &occurring, shown);
        self.variables.equalise(&mut leak.inputs, &occurring);
        Some(Verdict::Leaks(Box::new(leak)))
    }

    /// Deep inside a cipher no diagram reaches the inputs, and so a rare leak has to be hit by chance.
    fn among_more_examples(&mut self, open: &Terms) -> Option<Verdict> {
        let (mut diagrams, deadline) = (Diagrams::new(Depth::ToCuts), self.share(2));
        let (weights, mut bits): (Vec<_>, Vec<_>) = open.iter().copied().unzip();
        let edges: Option<Vec<_>> = match self.is_mask_free(open) {
            true => None,
            false => Some(zip(weights, diagrams.build(&mut self.graph, &bits, deadline)?).collect()),
        };
        bits.push(self.assumed);
        let (examples, diagrams) = (Redrawn::new(&mut self.graph, &bits), RefCell::new(diagrams));
        let mut leak = None;
        for draw in 0..REDRAWS {
            if leak.is_some() || self.graph.work >= deadline {
                break;
            }
            examples.draw(&mut self.graph, draw);
            diagrams.borrow_mut().probabilities = Default::default();
            let evaluate = |judge: &mut Judge, group| match &edges {
                Some(edges) => diagrams.borrow_mut().means(&mut judge.graph, edges, group),
                None => judge.summed(open, group),
            };
            leak = self.among_examples(open, &evaluate, false);
        }
        examples.restore(&mut self.graph);
        leak
    }

    /// With the inputs fixed, only masks remain, and algebra and diagrams reach further.
    fn one_by_one(&mut self, open: &Terms) -> Option<Verdict> {
        let (mut means, deadline) = (Vec::new(), self.share(2));
        for example in COUNTED_SINGLY.into_iter().filter(|&example| self.allows(example)).collect::<Vec<_>>()
        {
            let visit = |node: &Node| match node.kind {
                Kind::Mask => Visit::Skip,
                _ if node.is_masked() => Visit::Descend,
                _ => Visit::Leaf,
            };
            let value = |graph: &Graph, bit| Bit::constant(graph.examples(bit) >> example & 1 != 0);
            let (mut done, mut terms) = (FxHashMap::default(), Terms::new());
            for &(weight, bit) in open {
                let fixed = self.graph.substitute(bit, &mut done, visit, value);
                let bias = polynomial::bias(&mut self.graph, fixed, deadline);
                // The probability of a 1 is a half, less half the bias.
                let half = weight.times(1, 1);
                terms.push((half, Bit::ONE));
                terms.extend(self.probabilities(half.times(-1, 0), bias));
            }
            means
                .push((example, self.mean(Depth::ToInputs, &terms, deadline).ok()?.at(&mut self.graph, &[])));
            if let Some(mut leak) = self.widest(&means) {
                let occurring = self.secrets_in(open.iter().map(|term| term.1));
                leak.secrets = self.attribute(open, &occurring, Secrets::new());
                self.variables.equalise(&mut leak.inputs, &occurring);
                return Some(Verdict::Leaks(Box::new(leak)));
            }
        }
        None
    }

    fn among_all_inputs(&mut self, depth: Depth, open: &Terms) -> Result<Verdict, Doubt> {
        let mean = self.mean(depth, open, self.deadline)?;
        let ones = mean.counterexample(&mut self.graph).ok_or(Doubt::Hard)?;
        let means = [0, 1].map(|side| mean.at(&mut self.graph, &ones[side]));
        let difference = (means[0] - means[1]).abs();
        if difference <= self.negligible {
            return Err(if self.negligible > 0.0 { Doubt::Distribution } else { Doubt::Hard });
        }
        let occurring = self.secrets_in(open.iter().map(|term| term.1));
        let secrets = self.attribute(open, &occurring, Secrets::new());
        let sides = if means[0] > means[1] { [&ones[0], &ones[1]] } else { [&ones[1], &ones[0]] };
        Ok(Verdict::Leaks(Box::new(self.leak(
            sides.map(|ones| move |bit| ones.contains(&bit)),
            difference,
            secrets,
        ))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prover::counting::Weight;
    use crate::prover::inputs::{Input, Role, Variables};

    const TINY: Weight = Weight { numerator: 1, halvings: 60 };

    /// The verdict on a sum over two secret bits.
    fn refuted(sum: impl Fn(Bit, Bit) -> Terms) -> Verdict {
        let secret = |column| Input {
            role: Role::Secret,
            bytes: 1,
            shares: 1,
            additive: false,
            word: 8,
            modulus: 2,
            encoded: false,
            encodings: Vec::new(),
            pinned: None,
            column,
            map: vec![Some(0)],
        };
        let mut graph = Graph::default();
        let variables = Variables::new(&mut graph, &[secret(0), secret(1)], 2, &vec![vec![0]; 2]);
        let terms = sum(variables.row[0].bits()[0], variables.row[1].bits()[0]);
        let mut judge = Judge::new(graph, variables, 0.0);
        judge.deadline = 1 << 20;
        judge.refute(&terms).unwrap_or_else(Verdict::Undecided)
    }

    /// It is always `TINY`, but in floating point it is 0 where the bit is 1.
    fn rounded(bit: Bit) -> Terms {
        vec![(Weight::ONE, bit), (TINY, Bit::ONE), (Weight::ONE.times(-1, 0), bit)]
    }

    #[test]
    fn rounding_is_no_leak() {
        assert!(matches!(refuted(|x, _| rounded(x)), Verdict::Proved(_)));
    }

    #[test]
    fn rounding_names_no_secret() {
        let verdict = refuted(|x, y| [rounded(y), vec![(Weight::ONE.times(1, 20), x)]].concat());
        assert!(matches!(verdict, Verdict::Leaks(leak) if leak.secrets == Secrets::from([0])));
    }

    #[test]
    fn a_leak_as_small_as_rounding_is_found() {
        let verdict = refuted(|x, _| vec![(TINY, x)]);
        assert!(matches!(verdict, Verdict::Leaks(leak) if leak.difference == TINY.real()));
    }
}
