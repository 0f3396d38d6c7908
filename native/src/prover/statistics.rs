//! Turns probes into what is to be decided: a mean, a central moment of several probes, or a joint distribution.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::counting::Weight;
use super::elimination::Elimination;
use super::graph::{Bit, Kind, Node};
use super::inputs::{Secrets, by_group};
use super::judge::{Judge, Terms};
use super::machine::Sample;
use super::verdict::{Doubt, Leak, Rule, Verdict};
use super::xor::cancel;
use crate::program::{Measure, WIDEST};
use crate::random::derive;

/// A moment with more terms than this is not tried.
const MOST_TERMS: usize = 1 << 15;
/// The bits of a distribution that are tried in pairs.
const MOST_PAIRED: usize = 32;

/// The bits that change in a sample, and how they become its value.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Probe {
    pub bits: Vec<Bit>,
    pub when: Bit,
    pub shape: Shape,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Shape {
    Weight,
    Pairs,
    Neighbours(Vec<u32>),
    /// Some function of the bits.
    Other,
    /// A function that sees more than the bits.
    Plugin,
}

/// Bits of several probes, each with its probe and its place there.
type Labelled = Vec<((usize, usize), Bit)>;

fn bits_of(labelled: &Labelled) -> Vec<Bit> {
    labelled.iter().map(|member| member.1).collect()
}

impl Judge {
    /// Proves most samples at first order, without a node for each changed bit.
    pub fn glance(&mut self, sample: &Sample) -> Option<Rule> {
        if !matches!(sample.measure, Measure::Weight) || !self.is_public(sample.when) {
            return None;
        }
        let mut varying = sample.words.iter().filter(|words| words.iter().any(|word| word.known().is_none()));
        varying.try_fold(Rule::NoSecret, |rule, [new, old]| {
            new.bits()
                .into_iter()
                .zip(old.bits())
                .try_fold(rule, |rule, (a, b)| Some(rule.max(self.at_a_glance(a, b)?)))
        })
    }

    pub fn probe(&mut self, sample: &Sample) -> Probe {
        let shape = match sample.measure {
            Measure::Weight | Measure::Silent => Shape::Weight,
            // Only the widest value can reach the largest sample.
            Measure::Pairs if sample.words.len() == WIDEST => Shape::Other,
            Measure::Pairs => Shape::Pairs,
            Measure::Neighbours(distances) => Shape::Neighbours(distances.clone()),
            Measure::Plugin(_) => Shape::Plugin,
        };
        let words = sample.words.iter().flat_map(|[new, old]| new.bits().into_iter().zip(old.bits()));
        Probe { bits: words.map(|(new, old)| self.graph.xor(new, old)).collect(), when: sample.when, shape }
    }

    /// A sample is a constant, plus or minus half of the sum of (-1)^bit over these bits.
    fn parities(&mut self, probe: &Probe) -> Result<(i64, Vec<Bit>), Doubt> {
        let pairs: Vec<(Bit, Bit)> = match &probe.shape {
            Shape::Weight => return Ok((-1, probe.bits.clone())),
            Shape::Pairs => probe.bits.iter().copied().array_combinations().map(|[a, b]| (a, b)).collect(),
            Shape::Neighbours(distances) => (probe.bits.chunks(32).cartesian_product(distances))
                .flat_map(|(word, &apart)| word.iter().copied().zip(word[apart as usize..].iter().copied()))
                .collect(),
            Shape::Other | Shape::Plugin => return Err(Doubt::Measure),
        };
        let sign = if probe.shape == Shape::Pairs { 1 } else { -1 };
        Ok((sign, pairs.into_iter().map(|(a, b)| self.graph.xor(a, b)).collect()))
    }

    /// The mean of one probe, or the central moment of several, whose lower moments must have been proved.
    /// With `probing`, the joint distribution of all their bits.
    pub fn statistic(&mut self, probes: &[&Probe], probing: bool) -> Verdict {
        if probes.iter().any(|probe| probe.shape == Shape::Plugin) {
            return Verdict::Undecided(Doubt::Measure);
        }
        let (public, hidden): (Vec<_>, Vec<_>) =
            probes.iter().map(|probe| probe.when).partition(|&when| self.is_public(when));
        if probing || probes.len() > 1 || probes[0].shape != Shape::Weight || !hidden.is_empty() {
            let all: Vec<_> = probes.iter().flat_map(|probe| &probe.bits).chain(&hidden).copied().collect();
            if let Some(rule) = self.jointly(&all) {
                return Verdict::Proved(rule);
            }
        }
        let assumed = self.assumed;
        self.assumed = public.into_iter().fold(assumed, |all, when| self.graph.and(all, when));
        let verdict = match probes {
            [probe] if !hidden.is_empty() && !probing => self.conditional_mean(probe),
            _ if !hidden.is_empty() => Err(Doubt::Conditional),
            _ if probing => self.distribution(probes),
            _ => self.moment(probes),
        };
        self.assumed = assumed;
        verdict.unwrap_or_else(Verdict::Undecided)
    }

    /// It is a ratio of two means, and so independent if both are.
    fn conditional_mean(&mut self, probe: &Probe) -> Result<Verdict, Doubt> {
        let bits = self.parities(probe)?.1;
        let sampled = bits.into_iter().map(|bit| (Weight::ONE, self.graph.and(bit, probe.when))).collect();
        let is_proved = [vec![(Weight::ONE, probe.when)], sampled].iter().all(|terms| self.is_proved(terms));
        if is_proved { Ok(Verdict::Proved(Rule::Counting)) } else { Err(Doubt::Conditional) }
    }

    fn is_proved(&mut self, terms: &Terms) -> bool {
        matches!(self.judge(terms), Verdict::Proved(_))
    }

    fn moment(&mut self, probes: &[&Probe]) -> Result<Verdict, Doubt> {
        let (mut weight, mut factors) = (Weight::ONE, Vec::new());
        for probe in probes {
            let (sign, bits) = self.parities(probe)?;
            weight = weight.times(sign, 1);
            factors.push(bits);
        }
        let terms = match factors.len() {
            1 => None,
            _ => self.by_parts(weight, &factors)?,
        };
        let terms = terms.map_or_else(|| self.product(weight, &factors.iter().collect_vec()), Ok)?;
        Ok(self.judge(&terms))
    }

    /// The terms of the mean of a product. A constant bit only adds a lower moment, and is left out.
    fn product(&mut self, weight: Weight, factors: &[&Vec<Bit>]) -> Result<Terms, Doubt> {
        let varying =
            factors.iter().map(|bits| bits.iter().copied().filter(|bit| !bit.is_constant()).collect_vec());
        let varying = varying.collect_vec();
        if varying.iter().map(Vec::len).product::<usize>() > MOST_TERMS {
            return Err(Doubt::Hard);
        }
        let tuples = varying.into_iter().multi_cartesian_product();
        Ok(tuples
            .map(|bits| (weight, bits.into_iter().fold(Bit::ZERO, |sum, bit| self.graph.xor(sum, bit))))
            .collect())
    }

    /// A central moment of order 2 or 3 is the sum of those of independent parts. Within a part, it differs from the
    /// mean of the product by lower moments. None if one of those is not proved.
    fn by_parts(&mut self, weight: Weight, factors: &[Vec<Bit>]) -> Result<Option<Terms>, Doubt> {
        let mut terms = Terms::new();
        for part in self.parts(factors)? {
            let of =
                |probe| part.iter().filter(|member| member.0.0 == probe).map(|member| member.1).collect_vec();
            let own = (0..factors.len()).map(of).collect_vec();
            let mut nodes = part.iter().map(|member| &self.graph[member.1]);
            let is_random = nodes.any(|node| node.is_masked() || node.has_tied_shares());
            if !is_random || own.iter().any(Vec::is_empty) || self.jointly(&bits_of(&part)).is_some() {
                continue;
            }
            for lower in (1..own.len()).flat_map(|size| own.iter().combinations(size)) {
                let lower = self.product(Weight::ONE, &lower)?;
                if !self.is_proved(&lower) {
                    return Ok(None);
                }
            }
            terms.extend(self.product(weight, &own.iter().collect_vec())?);
        }
        Ok(Some(terms))
    }

    /// Splits the varying bits into sets that share no mask, and so are independent for given inputs.
    fn parts(&mut self, probes: &[Vec<Bit>]) -> Result<Vec<Labelled>, Doubt> {
        let labels = probes
            .iter()
            .enumerate()
            .flat_map(|(probe, bits)| (0..bits.len()).map(move |place| (probe, place)));
        let mut bits = probes.concat();
        if bits.iter().any(|&bit| self.graph[bit].poisoned) {
            return Err(Doubt::Opaque);
        }
        if !self.graph.reconcile(&mut bits, self.deadline) {
            return Err(Doubt::Hard);
        }
        let (mut parents, mut holders) = ((0..bits.len()).collect_vec(), FxHashMap::default());
        let root = |parents: &[usize], start: usize| {
            std::iter::successors(Some(start), |&n| Some(parents[n]).filter(|&parent| parent != n))
                .last()
                .unwrap_or(start)
        };
        for (number, &bit) in bits.iter().enumerate() {
            let masks = self.graph.support(bit);
            self.graph.work += 4 + 3 * masks.len() as u64;
            // Tied shares count as one mask.
            let masks = masks.iter().copied().chain(self.graph[bit].has_tied_shares().then_some(Bit::ONE));
            for earlier in masks.filter_map(|mask| holders.insert(mask, number)).dedup().collect_vec() {
                let earlier = root(&parents, earlier);
                parents[earlier] = number;
            }
        }
        let mut parts = vec![Labelled::new(); bits.len()];
        for (number, member) in labels.zip(bits).enumerate().filter(|(_, member)| !member.1.is_constant()) {
            parts[root(&parents, number)].push(member);
        }
        parts.retain(|part| !part.is_empty());
        Ok(parts)
    }

    fn distribution(&mut self, probes: &[&Probe]) -> Result<Verdict, Doubt> {
        let (mut found, mut doubt, mut suspects) = (None, None, Secrets::new());
        for part in self.parts(&probes.iter().map(|probe| probe.bits.clone()).collect_vec())? {
            if self.jointly(&bits_of(&part)).is_none()
                && let Err((reason, secrets)) = self.every_parity(&part, &mut found)
            {
                doubt = Some(reason);
                suspects.extend(secrets);
            }
        }
        let Some(mut leak) = found else { return doubt.map_or(Ok(Verdict::Proved(Rule::Counting)), Err) };
        leak.secrets = &self.attributed | &suspects;
        Ok(Verdict::Leaks(leak))
    }

    /// A distribution is independent of the secrets if the XOR of every choice of its bits is.
    /// The choice is made a public input, so that one mean covers them all.
    ///
    /// `found` keeps the first leak, and `attributed` the secrets of all. A doubt comes with the secrets that it is about.
    fn every_parity(
        &mut self,
        part: &Labelled,
        found: &mut Option<Box<Leak>>,
    ) -> Result<(), (Doubt, Secrets)> {
        let mut elimination = Elimination::new(&bits_of(part));
        elimination.eliminate(&mut self.graph, self.deadline);
        let (probability, occurring) = (Weight::ONE.times(-1, 1), self.secrets_in(elimination.bits()));
        let mut chosen =
            (0..elimination.rows.len()).map(|row| (vec![row], elimination.rows[row].bit)).collect_vec();
        for [a, b] in (0..chosen.len().min(MOST_PAIRED)).array_combinations() {
            chosen.push((vec![a, b], self.graph.xor(chosen[a].1, chosen[b].1)));
        }
        let mut products = Vec::new();
        for row in &elimination.rows {
            let sample = by_group(|group| derive(self.graph.size() as u64, group.into()) & 1 != 0);
            self.selectors
                .push(self.graph.add(Node::leaf(Kind::Given, self.graph[row.bit].position, sample), &[]));
            products.push(self.graph.and(row.bit, self.selectors[products.len()]));
        }
        // Single rows and pairs come first, since they make the plainest counterexamples.
        chosen.push((Vec::new(), self.graph.xor_plainly(&products)));
        let mut doubt = None;
        for (mut rows, bit) in chosen {
            if found.is_some() && occurring.is_subset(&self.attributed) {
                break;
            }
            // The last choice covers the earlier ones, and so only its doubt stands.
            doubt = None;
            match self.judge(&vec![(probability, bit)]) {
                Verdict::Proved(_) => {}
                Verdict::Undecided(reason) => doubt = Some(reason),
                Verdict::Leaks(mut leak) => {
                    if rows.is_empty() {
                        rows.extend(leak.parity.iter().map(|selected| selected.1));
                        // It is of every choice, and not of this one.
                        leak.sum.clear();
                    }
                    let rows = rows.into_iter().map(|row| &elimination.rows[row]);
                    let mut origins =
                        rows.flat_map(|row| row.added.iter().copied().chain([row.origin])).collect_vec();
                    cancel(&mut origins);
                    leak.parity = origins.into_iter().map(|origin| part[origin].0).collect();
                    self.attributed.extend(&leak.secrets);
                    found.get_or_insert(leak);
                }
            }
        }
        self.selectors.clear();
        doubt.map_or(Ok(()), |doubt| Err((doubt, occurring)))
    }
}
