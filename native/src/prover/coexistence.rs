//! Masks from before and after a cut depend on each other. This says when they do not, and else undoes the cut.

use super::cone::Visit;
use super::elimination::Elimination;
use super::graph::{Bit, Graph, Kind, NEVER, Node};

/// Masks that lie more cuts apart than this are not compared one by one.
const NEAR_CUTS: u32 = 8;
const PEELINGS: usize = 4;
/// How many masks are followed back in search of fresh randomness, and through how many cuts.
const MOST_FOLLOWED: (usize, usize) = (16, 16);

impl Graph {
    /// Makes a mask of the latest cut, which stands for a bit and takes the place of one of that bit's masks.
    pub fn rename(&mut self, bit: Bit, replaced: Bit, position: u8) -> Bit {
        let masks = self.support(bit);
        self.work += masks.len() as u64 / 4;
        for &mask in masks.iter() {
            if self[mask].born == 0 {
                self.cones.entered.entry(mask).or_insert(self.cuts);
            }
        }
        self[replaced].died = self.cuts;
        self.add(Node { born: self.cuts, ..Node::leaf(Kind::Mask, position, self[bit].sample) }, &[bit])
    }

    /// Whether the masks in these bits are jointly uniform, as every rule assumes.
    pub fn coexist(&mut self, bits: &[Bit]) -> bool {
        let born = bits.iter().map(|&bit| self[bit].born).max().unwrap_or(0);
        if born == 0 {
            return true;
        }
        let died = bits.iter().map(|&bit| self.died(bit)).min().unwrap_or(NEVER);
        // All masks that exist at one time are jointly uniform.
        born < died
            || (born - died < NEAR_CUTS && self.have_own_masks(bits, died))
            || self.are_refreshed(bits, died)
    }

    fn masks_of(&mut self, bits: &[Bit]) -> Vec<Bit> {
        let mut masks = Vec::new();
        bits.iter().for_each(|&bit| masks.extend_from_slice(&self.support(bit)));
        masks.sort_unstable();
        masks.dedup();
        masks
    }

    /// Whether each mask from that cut on has fresh randomness of its own, as when a share meets what is left on the stack.
    fn are_refreshed(&mut self, bits: &[Bit], cut: u32) -> bool {
        let masks = self.masks_of(bits);
        let is_newer: Vec<_> = masks.iter().map(|&mask| self[mask].born >= cut).collect();
        if is_newer.iter().filter(|&&is_newer| is_newer).count() > MOST_FOLLOWED.0 {
            return false;
        }
        let mut elimination = Elimination::new(&masks);
        for _ in 0..MOST_FOLLOWED.1 {
            let latest = elimination.rows.iter().map(|row| self[row.bit].born).max().unwrap_or(0);
            // Any other may hide in what a mask stands for.
            let mut stale = self.masks_of(&elimination.bits());
            stale.retain(|&mask| {
                self[mask].born > 0 || self.cones.entered.get(&mask).is_some_and(|&at| at <= latest)
            });
            let is_peeled = elimination.peel(self, &stale);
            if elimination.rows.iter().all(|row| !is_newer[row.origin]) {
                return true;
            } else if !is_peeled && latest < cut {
                return false;
            } else if !is_peeled {
                elimination.rows.iter_mut().for_each(|row| row.bit = self.undo_cut(row.bit, latest));
            }
        }
        false
    }

    /// Whether each of the newer masks stands for something with a mask of its own, from before that cut.
    fn have_own_masks(&mut self, bits: &[Bit], cut: u32) -> bool {
        let mut masks = self.masks_of(bits);
        for mask in &mut masks {
            while self[*mask].born >= cut {
                *mask = self.undo_cut(*mask, self[*mask].born);
            }
        }
        let mut elimination = Elimination::new(&masks);
        (0..PEELINGS).all(|_| elimination.rows.is_empty() || elimination.peel(self, &[]))
            && elimination.rows.is_empty()
    }

    /// Replaces the masks that a cut made by what they stand for. The bit must have none of a later cut.
    fn undo_cut(&mut self, bit: Bit, cut: u32) -> Bit {
        let visit = |node: &Node| match node.kind {
            _ if node.born != cut => Visit::Skip,
            Kind::Mask => Visit::Leaf,
            _ => Visit::Descend,
        };
        let mut opened = std::mem::take(&mut self.cones.opened);
        let earlier = self.substitute(bit, &mut opened, visit, |graph, mask| graph.operands(mask)[0]);
        self.cones.opened = opened;
        earlier
    }

    /// Undoes cuts, the latest first, until the masks of these bits coexist. False if that takes too long.
    pub fn reconcile(&mut self, bits: &mut [Bit], deadline: u64) -> bool {
        while !self.coexist(bits) {
            if self.work >= deadline {
                return false;
            }
            let latest = bits.iter().map(|&bit| self[bit].born).max().unwrap_or(0);
            bits.iter_mut().for_each(|bit| *bit = self.undo_cut(*bit, latest));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Long after the last cut, makes one that calls the XOR of some masks a new one, in place of the first.
    fn cut(graph: &mut Graph, masks: &[Bit]) -> Bit {
        graph.cuts += NEAR_CUTS;
        let sum = graph.xor_plainly(masks);
        graph.rename(sum, masks[0], 0)
    }

    #[test]
    fn fresh_randomness_parts_a_mask_from_old_ones() {
        let mut graph = Graph::default();
        let [old, first, second] = [0; 3].map(|_| graph.mask(0));
        let earlier = cut(&mut graph, &[old, first]);
        let later = cut(&mut graph, &[earlier, second]);
        assert!(graph.coexist(&[old, later]) && graph.coexist(&[old, earlier, later]));
        // These add up to 0.
        assert!(!graph.coexist(&[old, first, second, later]));
    }

    #[test]
    fn randomness_that_comes_again_does_not() {
        let mut graph = Graph::default();
        let [old, reused] = [0; 2].map(|_| graph.mask(0));
        let earlier = cut(&mut graph, &[old, reused]);
        let old_again = cut(&mut graph, &[earlier, reused]);
        assert!(!graph.coexist(&[old, old_again]));
    }

    #[test]
    fn two_masks_need_randomness_of_their_own() {
        let mut graph = Graph::default();
        let [old, other, shared] = [0; 3].map(|_| graph.mask(0));
        let both = [cut(&mut graph, &[old, shared]), cut(&mut graph, &[other, shared])];
        assert!(!graph.coexist(&[old, other, both[0], both[1]]));
    }
}
