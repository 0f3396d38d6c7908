//! Every bit of a trace as an exact expression in the inputs. Equal expressions are one node.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::cone::Cones;
use crate::ops::PureOp;
use crate::random::mix;

/// A node, or its negation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bit(u32);

impl Bit {
    pub const ZERO: Bit = Bit(0);
    pub const ONE: Bit = Bit(1);

    pub fn of(node: u32) -> Bit {
        Bit(node << 1)
    }

    pub fn constant(value: bool) -> Bit {
        Bit(value.into())
    }

    pub fn node(self) -> u32 {
        self.0 >> 1
    }

    pub fn is_negated(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn is_constant(self) -> bool {
        self.node() == 0
    }

    pub fn positive(self) -> Bit {
        Bit(self.0 & !1)
    }

    pub fn flipped(self, flip: bool) -> Bit {
        Bit(self.0 ^ u32::from(flip))
    }
}

impl std::ops::Not for Bit {
    type Output = Bit;

    fn not(self) -> Bit {
        self.flipped(true)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Zero,
    /// A uniform bit, independent of all else. One that a cut made has its definition as its operand.
    Mask,
    /// A bit that is never averaged over: of a secret, of a public input, or of something with no known distribution.
    Given,
    /// A value about which nothing is known, and which may correlate with any mask.
    Poison,
    /// Two or more positive terms in order, none of them an XOR.
    Xor,
    And,
    /// An entry of this table. The first operand is the lowest bit of the index.
    Lookup(u32),
    /// The 96 bits that an operation without gates works on. It has no value of its own.
    Arguments,
    /// One bit of that operation's result.
    Apply(PureOp, u8),
    /// A name for a mask-free expression, which keeps sums short.
    Alias,
}

pub const NEVER: u32 = u32::MAX;

#[derive(Clone)]
pub struct Node {
    pub kind: Kind,
    pub(super) first: u32,
    pub(super) length: u32,
    /// The degree in the masks, or more. 0 for a mask-free node.
    pub degree: u8,
    /// How deeply its masked products nest.
    pub depth: u8,
    /// Whether it has a masked term that is not simply a mask.
    pub nonlinear: bool,
    /// Whether its examples are not real, so that it cannot be part of a counterexample.
    pub unknown: bool,
    pub poisoned: bool,
    /// The place in its word of the highest variable in it, which orders decision diagrams.
    pub position: u8,
    /// One bit for each secret input that occurs in it. The last bit stands for all further secrets too.
    pub secrets: u64,
    /// The latest cut that made one of its masks.
    pub born: u32,
    /// For a mask: the cut that replaced it.
    pub died: u32,
    /// If mask-free, its value for 64 example inputs. Otherwise its value under 32 maskings each of two of those.
    pub sample: u64,
}

impl Node {
    pub fn is_masked(&self) -> bool {
        self.degree > 0
    }

    /// Whether it holds a secret's shares that are not made of free bits. They are random, and depend on each other.
    pub fn has_tied_shares(&self) -> bool {
        self.unknown && self.secrets != 0
    }

    pub fn leaf(kind: Kind, position: u8, sample: u64) -> Node {
        Node {
            kind,
            first: 0,
            length: 0,
            degree: matches!(kind, Kind::Mask | Kind::Poison).into(),
            depth: 0,
            nonlinear: false,
            unknown: kind == Kind::Poison,
            poisoned: kind == Kind::Poison,
            position,
            secrets: 0,
            born: 0,
            died: NEVER,
            sample,
        }
    }
}

/// The two examples that signatures use. Both have random inputs.
const SIGNED_EXAMPLES: [u32; 2] = [4, 29];
const LOW_HALF: u64 = 0xFFFF_FFFF;

/// A stored hash as a table needs it, which reads both ends of a word.
pub(super) fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

pub struct Graph {
    nodes: Vec<Node>,
    operands: Vec<Bit>,
    index: HashTable<(u32, u32)>,
    pub(super) tables: IndexSet<Vec<bool>, FxBuildHasher>,
    pub(super) cofactor_sums: FxHashMap<(Bit, Bit), Bit>,
    /// How many of those sums are being worked out, one inside the other.
    pub(super) nesting: u32,
    pub(super) cones: Cones,
    /// How many cuts have been made.
    pub cuts: u32,
    /// The size of the graph before each attempt at a cut.
    pub(super) cut_starts: Vec<u32>,
    /// The steps of work so far, which is what budgets count.
    pub work: u64,
}

impl std::ops::Index<Bit> for Graph {
    type Output = Node;

    fn index(&self, bit: Bit) -> &Node {
        &self.nodes[bit.node() as usize]
    }
}

impl std::ops::IndexMut<Bit> for Graph {
    fn index_mut(&mut self, bit: Bit) -> &mut Node {
        &mut self.nodes[bit.node() as usize]
    }
}

impl Default for Graph {
    fn default() -> Self {
        Graph {
            nodes: vec![Node::leaf(Kind::Zero, 0, 0)],
            operands: Vec::new(),
            index: HashTable::new(),
            tables: IndexSet::default(),
            cofactor_sums: FxHashMap::default(),
            nesting: 0,
            cones: Cones::default(),
            cuts: 0,
            cut_starts: Vec::new(),
            work: 0,
        }
    }
}

impl Graph {
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    pub fn bytes(&self) -> usize {
        self.nodes.len() * 2 * size_of::<Node>() + self.operands.len() * size_of::<Bit>()
    }

    pub fn operands(&self, bit: Bit) -> &[Bit] {
        let node = &self[bit];
        &self.operands[node.first as usize..][..node.length as usize]
    }

    /// The terms whose XOR a positive bit is.
    pub fn terms<'a>(&'a self, bit: &'a Bit) -> &'a [Bit] {
        match self[*bit].kind {
            Kind::Zero => &[],
            Kind::Xor => self.operands(*bit),
            _ => std::slice::from_ref(bit),
        }
    }

    pub fn add(&mut self, node: Node, operands: &[Bit]) -> Bit {
        let (first, length) = (self.operands.len() as u32, operands.len() as u32);
        self.operands.extend_from_slice(operands);
        self.nodes.push(Node { first, length, ..node });
        Bit::of(self.nodes.len() as u32 - 1)
    }

    pub fn mask(&mut self, position: u8) -> Bit {
        self.add(Node::leaf(Kind::Mask, position, mix(self.nodes.len() as u64)), &[])
    }

    pub fn poison(&mut self) -> Bit {
        self.add(Node::leaf(Kind::Poison, 0, mix(self.nodes.len() as u64)), &[])
    }

    /// Its value for each of the 64 examples. It must be mask-free.
    pub fn examples(&self, bit: Bit) -> u64 {
        self[bit].sample ^ u64::from(bit.is_negated()).wrapping_neg()
    }

    fn signature(&self, bit: Bit) -> u64 {
        let sample = self.examples(bit);
        if self[bit].is_masked() {
            return sample;
        }
        let [low, high] = SIGNED_EXAMPLES.map(|example| (sample >> example & 1) * LOW_HALF);
        low | high << 32
    }

    /// Equal for bits that differ by something mask-free, and 0 for mask-free ones. It only ever suggests.
    pub fn masking(&self, bit: Bit) -> u64 {
        let signature = self.signature(bit);
        signature ^ ((signature & (1 | 1 << 32)) * LOW_HALF)
    }

    /// The node with exactly these operands.
    pub(super) fn intern(&mut self, kind: Kind, operands: &[Bit]) -> Bit {
        self.work += 8 + operands.len() as u64 / 2;
        let hash = FxBuildHasher.hash_one((kind, operands)) as u32;
        let same = |&(other, node): &(u32, u32)| {
            other == hash && self[Bit::of(node)].kind == kind && self.operands(Bit::of(node)) == operands
        };
        if let Some(&(_, node)) = self.index.find(spread(hash), same) {
            return Bit::of(node);
        }
        let bit = self.add(self.describe(kind, operands), operands);
        self.index.insert_unique(spread(hash), (hash, bit.node()), |&(hash, _)| spread(hash));
        bit
    }

    pub(super) fn describe(&self, kind: Kind, operands: &[Bit]) -> Node {
        let mut node = Node::leaf(kind, 0, 0);
        for operand in operands.iter().map(|&operand| &self[operand]) {
            node.degree = match kind {
                Kind::Xor => node.degree.max(operand.degree),
                _ => node.degree.saturating_add(operand.degree),
            };
            node.nonlinear |= if kind == Kind::Xor { operand.nonlinear } else { operand.is_masked() };
            node.depth = node
                .depth
                .max(operand.depth.saturating_add((kind != Kind::Xor && operand.is_masked()).into()));
            node.unknown |= operand.unknown;
            node.poisoned |= operand.poisoned;
            node.position = node.position.max(operand.position);
            node.secrets |= operand.secrets;
            node.born = node.born.max(operand.born);
        }
        let value = |&bit: &Bit| if node.is_masked() { self.signature(bit) } else { self.examples(bit) };
        let gather = |words: &[u64], lane: u32| {
            words.iter().rev().fold(0, |number, word| number << 1 | (word >> lane & 1) as u32)
        };
        let each =
            |bit: &dyn Fn(u32) -> bool| (0..64).fold(0, |all, lane| all | u64::from(bit(lane)) << lane);
        node.sample = match kind {
            Kind::Xor | Kind::Alias => operands.iter().map(value).fold(0, |sum, term| sum ^ term),
            Kind::And => value(&operands[0]) & value(&operands[1]),
            Kind::Lookup(table) => {
                let index: Vec<_> = operands.iter().map(value).collect();
                each(&|lane| self.tables[table as usize][gather(&index, lane) as usize])
            }
            Kind::Apply(op, place) if !node.is_masked() => {
                let words: Vec<_> = self.operands(operands[0]).iter().map(value).collect();
                let argument = |number: usize, lane| gather(&words[32 * number..][..32], lane);
                each(&|lane| {
                    op.apply_one(argument(0, lane), argument(1, lane), argument(2, lane)) >> place & 1 != 0
                })
            }
            _ => mix(self.nodes.len() as u64),
        };
        node
    }

    /// The XOR of distinct positive terms that are in order.
    pub fn sum(&mut self, terms: &[Bit]) -> Bit {
        match terms {
            [] => Bit::ZERO,
            [only] => *only,
            _ => self.intern(Kind::Xor, terms),
        }
    }

    /// The XOR of the terms of a bit that pass a test.
    pub fn part(&mut self, bit: Bit, keeps: impl Fn(&Node) -> bool) -> Bit {
        let terms: Vec<_> =
            self.terms(&bit.positive()).iter().copied().filter(|&t| keeps(&self[t])).collect();
        self.sum(&terms)
    }

    pub fn and(&mut self, a: Bit, b: Bit) -> Bit {
        match (a.min(b), a.max(b)) {
            (Bit::ONE, other) => other,
            (low, high) if low == high => low,
            (low, high) if low == Bit::ZERO || low == !high => Bit::ZERO,
            (low, high) => self.intern(Kind::And, &[low, high]),
        }
    }

    pub fn or(&mut self, a: Bit, b: Bit) -> Bit {
        let factors = |bit: Bit| match self[bit].kind {
            Kind::And if !bit.is_negated() => [self.operands(bit)[0], self.operands(bit)[1]],
            _ => [bit; 2],
        };
        let exclusive = factors(a).iter().any(|&factor| factors(b).contains(&!factor));
        if exclusive { self.xor(a, b) } else { !self.and(!a, !b) }
    }

    /// Written with XOR, so that a mask which both choices share stays in view.
    pub fn select(&mut self, choice: Bit, one: Bit, zero: Bit) -> Bit {
        if choice.is_constant() {
            return if choice == Bit::ONE { one } else { zero };
        }
        let difference = self.xor(one, zero);
        let change = self.and(choice, difference);
        self.xor(zero, change)
    }

    pub fn alias(&mut self, bit: Bit, position: u8) -> Bit {
        if matches!(self[bit].kind, Kind::Zero | Kind::Given | Kind::Alias) {
            return bit;
        }
        let named = self.intern(Kind::Alias, &[bit.positive()]);
        self[named].position = position;
        named.flipped(bit.is_negated())
    }

    pub fn apply(&mut self, op: PureOp, place: u8, arguments: Bit) -> Bit {
        let bits = self.operands(arguments);
        if bits.iter().any(|bit| !bit.is_constant()) {
            self.work += if self[arguments].is_masked() { 0 } else { 512 };
            return self.intern(Kind::Apply(op, place), &[arguments]);
        }
        let word = |number: usize| {
            bits[32 * number..][..32]
                .iter()
                .rev()
                .fold(0, |word, bit| word << 1 | u32::from(*bit == Bit::ONE))
        };
        Bit::constant(op.apply_one(word(0), word(1), word(2)) >> place & 1 != 0)
    }

    /// A node of the same kind, with other operands.
    pub fn rebuild(&mut self, like: Bit, operands: &[Bit]) -> Bit {
        match self[like].kind {
            _ if operands == self.operands(like) => like.positive(),
            Kind::Xor => self.xor_all(operands),
            Kind::And => self.and(operands[0], operands[1]),
            Kind::Lookup(table) => self.lookup(self.tables[table as usize].clone(), operands),
            Kind::Arguments => self.intern(Kind::Arguments, operands),
            Kind::Apply(op, place) => self.apply(op, place, operands[0]),
            Kind::Alias | Kind::Mask => operands[0],
            Kind::Zero | Kind::Given | Kind::Poison => unreachable!("these have no operands"),
        }
    }
}
