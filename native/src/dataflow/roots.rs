//! Follows each leaking word back to the first that leaked.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Kind, Node, Term};
use crate::ops::PureOp;

/// For so many steps, a constant share may be why a value is biased.
const REACH: u32 = 2048;

/// What the findings say about the nodes.
#[derive(Default)]
pub struct Suspects {
    /// These leak.
    pub certain: Vec<u32>,
    /// These are made by an instruction whose value leaks in some visit.
    pub likely: Vec<u32>,
    /// All that such instructions make. It leaks if an operand does.
    pub passing: Vec<Range<u32>>,
}

#[derive(Clone, Copy, Default)]
pub struct Root {
    /// For a word that leaks: the earliest on the way to it that does.
    pub first: Option<u32>,
    /// A product on the way to it, which had an unmasked factor where it mostly has a share.
    pub constant_share: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Suspicion {
    None,
    Passing,
    Likely,
    Certain,
}

fn copied(nodes: &[Node], number: u32) -> Option<u32> {
    let node = &nodes[number as usize];
    node.parents().find(|&parent| nodes[parent as usize].signature == node.signature)
}

/// Adds the roots of the nodes that have none yet.
pub fn trace_back(nodes: &[Node], addresses: &[u32], suspects: &Suspects, roots: &mut Vec<Root>) {
    let known = roots.len();
    let mut suspicions = vec![Suspicion::None; nodes.len()];
    suspects.passing.iter().cloned().flatten().for_each(|n| suspicions[n as usize] = Suspicion::Passing);
    suspects.likely.iter().for_each(|&n| suspicions[n as usize] = Suspicion::Likely);
    for &number in &suspects.certain {
        let original = std::iter::successors(Some(number), |&n| copied(nodes, n)).last().unwrap_or(number);
        suspicions[original as usize] = Suspicion::Certain;
    }
    let visits = Visits::count(nodes, addresses);
    for ((number, node), suspicion) in (0..).zip(nodes).zip(suspicions).skip(known) {
        let of_parents = || node.parents().map(|parent| roots[parent as usize]);
        // A mistake in the code must not hide behind an input that is unmasked anyway.
        let is_input = |first: u32| nodes[first as usize].kind == Kind::Input;
        let inherited = of_parents().filter_map(|root| root.first).min_by_key(|&n| (is_input(n), n));
        let is_copy = copied(nodes, number).is_some();
        let has_no_mask = node.parents().all(|parent| nodes[parent as usize].signature.mask == 0);
        let is_suspect = suspicion >= Suspicion::Likely && !is_copy && node.signature.secret != 0;
        let is_wiped = matches!(node.kind, Kind::Pure(PureOp::Xor | PureOp::Sub | PureOp::AndNot))
            && node.signature.secret == 0
            && !is_copy;
        let first = match inherited {
            _ if is_wiped => None,
            Some(_) if node.is_exposed || is_copy || has_no_mask || suspicion > Suspicion::None => inherited,
            None if node.is_exposed || is_suspect => Some(number),
            _ => None,
        };
        let is_near = |product: &u32| node.step - nodes[*product as usize].step < REACH;
        let earlier = of_parents().filter_map(|root| root.constant_share).filter(is_near).min();
        let own = || visits.lacks_a_share(nodes, node).then_some(number);
        let constant_share = earlier.or_else(own);
        roots.push(Root { first, constant_share });
    }
    // What is unmasked in most visits, or in every bit, is so whatever the sharing.
    for (root, node) in roots.iter_mut().zip(nodes).skip(known) {
        if root.first.is_some() && (node.signature.mask == 0 || visits.is_mostly_exposed(node)) {
            root.constant_share = None;
        }
    }
}

#[derive(Default)]
struct Counts {
    all: u32,
    exposed: u32,
    /// With two masked operands.
    shared: u32,
}

/// By address and micro-operation.
struct Visits<'a>(FxHashMap<(u32, u8), Counts>, &'a [u32]);

fn masked_operands(nodes: &[Node], node: &Node) -> usize {
    node.parents().filter(|&parent| nodes[parent as usize].signature.mask != 0).count()
}

impl<'a> Visits<'a> {
    fn count(nodes: &[Node], addresses: &'a [u32]) -> Self {
        let mut all: FxHashMap<_, Counts> = FxHashMap::default();
        for node in nodes.iter().filter(|node| node.kind != Kind::Pure(PureOp::Move)) {
            let counts = all.entry((addresses[node.step as usize], node.place)).or_default();
            counts.all += 1;
            counts.exposed += u32::from(node.is_exposed);
            counts.shared += u32::from(masked_operands(nodes, node) == 2);
        }
        Visits(all, addresses)
    }

    fn of(&self, node: &Node) -> Option<&Counts> {
        self.0.get(&(self.1[node.step as usize], node.place))
    }

    fn is_mostly_exposed(&self, node: &Node) -> bool {
        self.of(node).is_some_and(|counts| 2 * counts.exposed > counts.all)
    }

    fn lacks_a_share(&self, nodes: &[Node], node: &Node) -> bool {
        use PureOp::{And, AndNot, Mul, Or, PolyHigh8, PolyLow8};
        let is_public = |term: &Term| {
            term.node().map(|n| nodes[n as usize].signature).is_none_or(|s| s.mask == 0 && s.secret == 0)
        };
        matches!(node.kind, Kind::Pure(And | AndNot | Or | Mul | PolyLow8 | PolyHigh8))
            && masked_operands(nodes, node) == 1
            && node.operands[..2].iter().any(is_public)
            && self.of(node).is_some_and(|counts| 2 * counts.shared > counts.all)
    }
}
