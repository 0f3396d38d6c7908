//! Keeps expressions small through a whole cipher, by giving the live sharings new masks.
//!
//! A cut proves some live bits jointly uniform, and calls each a new mask. That is a change of variables, not an
//! approximation: each new mask replaces an old one, and remembers what it stands for.

use rustc_hash::FxHashMap;

use super::cone::Visit;
use super::diagram::{Depth, Diagrams};
use super::elimination::Elimination;
use super::graph::{Bit, Graph, Kind, NEVER, Node};
use super::polynomial;
use super::sums::eliminate_sums;

const ATTEMPTS: usize = 4;
/// The steps for showing that the masks of one bit cancel.
const EFFORT: u64 = 200_000;
const ELIMINATING: u64 = 1 << 23;

/// What a cut is to replace by single masks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Aim {
    /// Nonlinear bits, and whatever else has the masks that this uses up.
    Products,
    /// Sums of masks.
    Sums,
}

pub struct Cutter {
    diagrams: Diagrams,
    unmasked: FxHashMap<Bit, Option<Bit>>,
}

impl Default for Cutter {
    fn default() -> Self {
        Cutter { diagrams: Diagrams::new(Depth::ToCuts), unmasked: FxHashMap::default() }
    }
}

impl Cutter {
    /// The same bit written without masks, where it can be proved not to depend on them.
    pub fn without_masks(&mut self, graph: &mut Graph, bit: Bit) -> Option<Bit> {
        if !graph[bit].is_masked() {
            return Some(bit);
        }
        if graph.masking(bit) != 0 || graph[bit].poisoned {
            return None;
        }
        let node = bit.positive();
        if !self.unmasked.contains_key(&node) {
            let found = polynomial::without_masks(graph, node, graph.work + EFFORT);
            let found = found.or_else(|| self.by_diagram(graph, node));
            self.unmasked.insert(node, found);
        }
        self.unmasked[&node].map(|found| found.flipped(bit.is_negated()))
    }

    fn by_diagram(&mut self, graph: &mut Graph, bit: Bit) -> Option<Bit> {
        let visit = |node: &Node| match node.kind {
            Kind::Mask => Visit::Leaf,
            _ if node.is_masked() => Visit::Descend,
            _ => Visit::Skip,
        };
        let deadline = graph.work + EFFORT;
        self.diagrams.build(graph, &[bit], deadline)?;
        let plain = graph.substitute(bit, &mut FxHashMap::default(), visit, |_, _| Bit::ZERO);
        let edges = self.diagrams.build(graph, &[bit, plain], deadline)?;
        (edges[0] == edges[1]).then_some(plain)
    }

    /// Takes the live bits with their places in their words. Gives a simpler equal for some of their nodes.
    pub fn cut(&mut self, graph: &mut Graph, live: &[(Bit, u8)], aim: Aim) -> FxHashMap<Bit, Bit> {
        let live = if aim == Aim::Products { &near_products(graph, live) } else { live };
        let positions: FxHashMap<_, _> = live.iter().map(|&(bit, place)| (bit.positive(), place)).collect();
        let mut bits: Vec<_> = positions.keys().copied().collect();
        graph.work += 8 * live.len() as u64;
        graph.cut_starts.push(graph.size() as u32);
        // A bit with a mask that is gone cannot be compared with the others.
        bits.retain(|&bit| graph[bit].is_masked() && !graph[bit].poisoned && graph.died(bit) == NEVER);
        bits.sort_unstable_by_key(|&bit| (graph[bit].nonlinear, bit));
        let (rows, partners) = self.pair(graph, &bits);
        let mut simpler = FxHashMap::default();
        let elimination = match aim {
            Aim::Products => self.eliminate(graph, &rows),
            Aim::Sums => Some(eliminate_sums(graph, &rows)),
        };
        if let Some(elimination) = elimination {
            graph.cuts += u32::from(!elimination.uniform.is_empty());
            for (row, replaced) in &elimination.uniform {
                let bit = rows[row.origin];
                simpler.insert(bit, graph.rename(bit, *replaced, positions[&bit]));
            }
            for row in elimination.rows.iter().filter(|row| row.bit != rows[row.origin]) {
                let mut terms: Vec<_> = row.added.iter().map(|&origin| simpler[&rows[origin]]).collect();
                terms.push(named(graph, row.bit, positions[&rows[row.origin]]));
                simpler.insert(rows[row.origin], graph.xor_plainly(&terms));
            }
        }
        for (bit, partner, difference) in partners {
            let renamed = simpler.get(&partner).copied();
            if let Some(partner) =
                renamed.or((graph[bit].nonlinear && !graph[partner].nonlinear).then_some(partner))
            {
                let difference = named(graph, difference, positions[&bit]);
                simpler.insert(bit, graph.xor(partner, difference));
            }
        }
        simpler
    }

    /// Sets aside each bit that differs from an earlier one by something mask-free.
    fn pair(&mut self, graph: &mut Graph, bits: &[Bit]) -> (Vec<Bit>, Vec<(Bit, Bit, Bit)>) {
        let (mut rows, mut partners) = (Vec::new(), Vec::new());
        let mut by_masking = FxHashMap::from_iter([(0, Bit::ZERO)]);
        for &bit in bits {
            let partner = *by_masking.entry(graph.masking(bit)).or_insert(bit);
            let difference = graph.xor(bit, partner);
            match (partner != bit).then(|| self.without_masks(graph, difference)).flatten() {
                Some(difference) => partners.push((bit, partner, difference)),
                None => rows.push(bit),
            }
        }
        (rows, partners)
    }

    /// An elimination after which every row that it touched is linear.
    fn eliminate(&mut self, graph: &mut Graph, rows: &[Bit]) -> Option<Elimination> {
        let (mut kept, deadline) = (Vec::new(), graph.work + ELIMINATING);
        for _ in 0..ATTEMPTS {
            let mut elimination = Elimination::new(rows);
            while graph.work < deadline && elimination.round(graph, &kept, |row| row.nonlinear) {
                for row in elimination.rows.iter_mut().filter(|row| !row.added.is_empty()) {
                    row.bit = self.without_masks(graph, row.bit).unwrap_or(row.bit);
                }
            }
            let is_stuck = |bit: Bit, origin: usize| bit != rows[origin] && graph[bit].nonlinear;
            let stuck = elimination.rows.iter().filter(|row| is_stuck(row.bit, row.origin));
            let stuck: Vec<_> = stuck.map(|row| rows[row.origin]).collect();
            if stuck.is_empty() {
                return Some(elimination);
            }
            stuck.into_iter().for_each(|bit| kept.extend_from_slice(&graph.support(bit)));
        }
        None
    }
}

/// Leaves out the bare masks that no other bit has yet, such as a whole buffer of randomness.
fn near_products(graph: &mut Graph, live: &[(Bit, u8)]) -> Vec<(Bit, u8)> {
    let (bare, mut near): (Vec<_>, Vec<_>) = live.iter().partition(|(bit, _)| graph[*bit].kind == Kind::Mask);
    let mut used = std::mem::take(&mut graph.cones.marks);
    used.clear(graph.size());
    for &(bit, _) in &near {
        let masks = graph.support(bit);
        graph.work += masks.len() as u64 / 4;
        masks.iter().for_each(|&mask| _ = used.insert(mask));
    }
    graph.work += bare.len() as u64;
    near.extend(bare.into_iter().filter(|&(mask, _)| used.contains(mask)));
    graph.cones.marks = used;
    near
}

/// With a name for its mask-free part.
fn named(graph: &mut Graph, bit: Bit, position: u8) -> Bit {
    let (masked, free) = (graph.part(bit, Node::is_masked), graph.part(bit, |term| !term.is_masked()));
    let free = graph.alias(free, position);
    graph.xor(masked, free).flipped(bit.is_negated())
}
