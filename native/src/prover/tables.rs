//! Reads a table at an index that is not constant.

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::graph::{Bit, Graph, Kind};
use super::xor::cancelled;

/// Tables have at most so many bits of index.
pub const WIDEST_INDEX: usize = 10;

/// The distinct variables among some bits, each with the sign that it first has.
pub fn variables(bits: &[Bit]) -> Vec<Bit> {
    let mut found: Vec<Bit> = Vec::new();
    for &bit in bits {
        if !bit.is_constant() && found.iter().all(|other| other.node() != bit.node()) {
            found.push(bit);
        }
    }
    found
}

/// The number that some bits spell, for each value of their `variables`.
pub fn spelled(bits: &[Bit], variables: &[Bit]) -> Vec<u32> {
    let ones =
        |test: &dyn Fn(Bit) -> bool| bits.iter().rev().fold(0, |n, &bit| n << 1 | u32::from(test(bit)));
    let mut numbers = Vec::with_capacity(1 << variables.len());
    numbers.push(ones(&|bit| bit == Bit::ONE || variables.contains(&!bit)));
    for variable in variables {
        let flipped = ones(&|bit| bit.node() == variable.node());
        numbers.extend_from_within(..);
        let half = numbers.len() / 2;
        numbers[half..].iter_mut().for_each(|number| *number ^= flipped);
    }
    numbers
}

/// The same table, over the distinct variables of its index alone.
fn narrowed<T: Copy>(entries: &[T], index: &[Bit]) -> (Vec<T>, Vec<Bit>) {
    let variables = variables(index);
    if variables == index {
        return (entries[..1 << index.len()].to_vec(), variables);
    }
    (spelled(index, &variables).into_iter().map(|at| entries[at as usize]).collect(), variables)
}

impl Graph {
    /// A table of constants.
    pub fn lookup(&mut self, entries: Vec<bool>, index: &[Bit]) -> Bit {
        self.work += 16 + entries.len() as u64;
        let (mut entries, index) = narrowed(&entries, index);
        let flip = entries[0];
        let slopes =
            (0..index.len()).filter(|place| entries[1 << place] != flip).fold(0, |all, p| all | 1 << p);
        if entries
            .iter()
            .zip(0u32..)
            .all(|(&entry, at)| (entry != flip) == ((at & slopes).count_ones() % 2 == 1))
        {
            let terms: Vec<_> =
                (0..index.len()).filter(|place| slopes >> place & 1 != 0).map(|p| index[p]).collect();
            return self.xor_all(&terms).flipped(flip);
        }
        entries.iter_mut().for_each(|entry| *entry ^= flip);
        let table = self.tables.insert_full(entries).0 as u32;
        self.intern(Kind::Lookup(table), &index).flipped(flip)
    }

    /// A table of any bits: the XOR, over each distinct node, of that node and of whether the entry is it.
    pub fn table(&mut self, entries: &[Bit], index: &[Bit]) -> Bit {
        self.work += entries.len() as u64;
        if let Some(result) = self.recomputed(entries, index) {
            return result;
        }
        let (entries, index) = narrowed(entries, index);
        let nodes: IndexSet<_, FxBuildHasher> =
            entries.iter().map(|entry| entry.positive()).dedup().collect();
        if nodes.len() > 2 && index.len() <= 4 {
            return self.selection(&entries, &index);
        }
        let mut terms = vec![self.lookup(entries.iter().map(|entry| entry.is_negated()).collect(), &index)];
        for node in nodes.into_iter().filter(|node| !node.is_constant()) {
            let chosen = self.lookup(entries.iter().map(|entry| entry.positive() == node).collect(), &index);
            terms.push(self.and(node, chosen));
        }
        self.xor_all(&terms)
    }

    fn selection(&mut self, entries: &[Bit], index: &[Bit]) -> Bit {
        let Some((&top, lower)) = index.split_last() else { return entries[0] };
        let (low, high) = entries.split_at(entries.len() / 2);
        let (low, high) = (self.selection(low, lower), self.selection(high, lower));
        self.select(top, high, low)
    }

    /// If entry n is T[k ^ n] ^ m for every n, the answer is T[k ^ index] ^ m.
    fn recomputed(&mut self, entries: &[Bit], index: &[Bit]) -> Option<Bit> {
        let first = entries[0].positive();
        let mut differing = Vec::new();
        cancelled(self.terms(&first), self.terms(&entries.get(1)?.positive()), &mut differing);
        let own = differing.into_iter().find(|term| self.terms(&first).contains(term))?;
        let (kind @ Kind::Lookup(_), key) = (self[own].kind, self.operands(own).to_vec()) else {
            return None;
        };
        if key.len() != index.len() {
            return None;
        }
        let rest = self.xor(entries[0], own);
        for (number, &entry) in entries.iter().enumerate() {
            let shifted: Vec<_> =
                key.iter().enumerate().map(|(n, bit)| bit.flipped(number >> n & 1 != 0)).collect();
            let expected = self.intern(kind, &shifted);
            if self.xor(expected, rest) != entry {
                return None;
            }
        }
        let shifted: Vec<_> = key.iter().zip(index).map(|(&a, &b)| self.xor(a, b)).collect();
        let found = self.rebuild(own, &shifted);
        Some(self.xor(found, rest))
    }
}
