//! Drops the nodes of a long trace that no explanation needs, so that any trace can be followed to its end.

use super::roots::Root;
use super::{Kind, NEARBY, Node, Term};

/// The generations of operands that stay with a word which a finding samples, and with one that is still in use.
const BEHIND_A_SAMPLE: u8 = 24;
const BEHIND_A_LIVE_WORD: u8 = 6;
/// The nodes around samples that stay, in all.
const MOST_NEIGHBOURS: usize = 1 << 20;

/// By old number: the new one of each node that stays.
pub struct Renumbering(Vec<Option<u32>>);

impl Renumbering {
    pub fn node(&self, node: &mut u32) {
        *node = self.0[*node as usize].expect("a node in use stays");
    }

    pub fn term(&self, term: &mut Term) {
        if let Term::Node(node) = term {
            self.node(node);
        }
    }
}

/// A node that loses an operand becomes opaque. It keeps its root, so a leak is still put down to where it began.
pub fn forget(nodes: &mut Vec<Node>, roots: &mut Vec<Root>, sampled: &[u32], live: &[u32]) -> Renumbering {
    let depths = depths(nodes, roots, sampled, live);
    let mut next = 0..;
    let numbers: Vec<_> = depths.iter().map(|&depth| if depth > 0 { next.next() } else { None }).collect();
    let renumbering = Renumbering(numbers);
    let (mut of_nodes, mut of_roots) = (depths.iter(), depths.iter());
    nodes.retain(|_| of_nodes.next() > Some(&0));
    roots.retain(|_| of_roots.next() > Some(&0));
    for (node, root) in nodes.iter_mut().zip(roots) {
        if node.parents().any(|parent| depths[parent as usize] == 0) {
            (node.kind, node.operands) = (Kind::Opaque, [Term::ZERO; 3]);
        }
        node.operands.iter_mut().for_each(|operand| renumbering.term(operand));
        root.first.iter_mut().chain(&mut root.constant_share).for_each(|node| renumbering.node(node));
    }
    renumbering
}

/// By node: how many generations stay, from it back.
fn depths(nodes: &[Node], roots: &[Root], sampled: &[u32], live: &[u32]) -> Vec<u8> {
    let mut depths = vec![0; nodes.len()];
    let origins = sampled.iter().filter_map(|&node| roots[node as usize].first);
    let reach = NEARBY.min(MOST_NEIGHBOURS / (4 * sampled.len() + 1));
    for node in sampled.iter().copied().chain(origins).map(|node| node as usize) {
        depths[node.saturating_sub(reach)..nodes.len().min(node + reach)].fill(1);
    }
    depths[nodes.len().saturating_sub(NEARBY)..].fill(1);
    live.iter().for_each(|&node| depths[node as usize] = BEHIND_A_LIVE_WORD);
    sampled.iter().for_each(|&node| depths[node as usize] = BEHIND_A_SAMPLE);
    for (number, (node, root)) in nodes.iter().zip(roots).enumerate().rev() {
        if depths[number] == 0 {
            continue;
        }
        // A root is its own root, or comes earlier.
        for origin in root.first.into_iter().chain(root.constant_share) {
            depths[origin as usize] = depths[origin as usize].max(BEHIND_A_LIVE_WORD);
        }
        for parent in node.parents() {
            depths[parent as usize] = depths[parent as usize].max(depths[number] - 1);
        }
    }
    depths
}
