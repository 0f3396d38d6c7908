//! The input row as expressions: masks, and values that are never averaged over.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::cone::Visit;
use super::graph::{Bit, Graph, Kind, Node};
use super::words::Word;
use crate::random::derive;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Secret,
    Public,
    Random,
}

pub struct Input {
    pub role: Role,
    pub bytes: usize,
    pub shares: usize,
    pub additive: bool,
    /// Shares combine in words of so many bits.
    pub word: usize,
    /// Words are below this.
    pub modulus: u128,
    /// Whether a Python function turns the shares into what is stored.
    pub encoded: bool,
    /// Where that function has few arguments: the words of the row for each value of the input.
    pub encodings: Vec<Vec<u32>>,
    pub pinned: Option<Vec<u8>>,
    /// Its first word in the row.
    pub column: usize,
    /// For each bit from there on, the bit of the shares that it holds.
    pub map: Vec<Option<usize>>,
}

/// The bytes of each input, unshared.
pub type Values = Vec<Vec<u8>>;

/// Numbers that count the secret inputs.
pub type Secrets = BTreeSet<u32>;

/// A secret's bit in `Node::secrets`.
fn flag(secret: u32) -> u64 {
    1 << secret.min(u64::BITS - 1)
}

/// Every node carries its value for 64 example inputs, in groups that agree on the public inputs.
pub const GROUP: u32 = 8;
/// From this group on, each example differs from its group's first in a single secret.
pub const FIRST_SINGLE_GROUP: u32 = 4;

/// The one secret in which an example differs from the first of its group.
pub fn varied_secret(example: u32, secrets: u32) -> u32 {
    ((example / GROUP - FIRST_SINGLE_GROUP) * (GROUP - 1) + example % GROUP - 1) % secrets
}

/// A word whose bit n is `value` of the group that example n is in.
pub fn by_group(value: impl Fn(u32) -> bool) -> u64 {
    (0..64 / GROUP).filter(|&group| value(group)).map(|group| 0xFF << (GROUP * group)).sum()
}

fn secret_examples(random: u64, number: u32, secrets: u32, place: usize) -> u64 {
    let is_odd_word = (number as usize + place / 32) % 2 == 1;
    let example = |example: u32| match (example / GROUP < FIRST_SINGLE_GROUP, example % GROUP) {
        (true, member @ 0..4) => [false, true, is_odd_word, !is_odd_word][member as usize],
        (true, _) => random >> example & 1 != 0,
        (false, member) => {
            let first = random >> (example - member) & 1 != 0;
            let varies = member > 0 && varied_secret(example, secrets) == number;
            // The complement shows most leaks, and a random value shows those that it hides.
            first ^ (varies && (member <= secrets || random >> example & 1 != 0))
        }
    };
    (0..64).map(|n| u64::from(example(n)) << n).sum()
}

/// Which share of which word a bit belongs to, for shares that are not made of free bits.
#[derive(Clone, Copy)]
struct Share {
    word: (usize, usize),
    share: usize,
    shares: usize,
}

pub struct Variables {
    pub row: Vec<Word>,
    /// The bits of each input, unshared.
    values: Vec<Vec<Bit>>,
    shares: FxHashMap<Bit, Share>,
    pub secrets: u32,
    /// Which inputs are the secrets.
    secret_inputs: Vec<usize>,
    /// The first node of each secret. Its variables come before those of the next.
    first_nodes: Vec<u32>,
}

fn bit_of(bytes: &[u8], place: usize) -> bool {
    bytes[place / 8] >> (place % 8) & 1 != 0
}

impl Variables {
    /// The first group of examples has the public inputs of `publics`. Each stream's key is its column.
    pub fn new(graph: &mut Graph, inputs: &[Input], words: usize, publics: &Values) -> Self {
        let secret_inputs: Vec<_> = inputs.iter().positions(|input| input.role == Role::Secret).collect();
        let secrets = secret_inputs.len() as u32;
        let row = (0..words as u32).map(Word::Known).collect();
        let mut variables = Variables {
            row,
            values: vec![Vec::new(); inputs.len()],
            shares: FxHashMap::default(),
            secrets,
            secret_inputs,
            first_nodes: Vec::new(),
        };
        // Cuts prefer to use up the newest masks, and fresh randomness is there to be used up.
        let mut order: Vec<_> = (0..inputs.len()).collect();
        order.sort_by_key(|&index| inputs[index].role == Role::Random);
        for index in order {
            let input = &inputs[index];
            if !input.encodings.is_empty() {
                variables.tabulate(graph, input, index);
                continue;
            }
            let number = variables.first_nodes.len() as u32;
            variables.first_nodes.extend((input.role == Role::Secret).then_some(graph.size() as u32));
            let stored = variables.share(graph, input, (index, number), &publics[index]);
            for (word, map) in variables.row[input.column..].iter_mut().zip(input.map.chunks(32)) {
                *word = Word::of(
                    &map.iter().map(|place| place.map_or(Bit::ZERO, |p| stored[p])).collect::<Vec<_>>(),
                );
            }
        }
        variables
    }

    /// A random input whose every encoding is known.
    fn tabulate(&mut self, graph: &mut Graph, input: &Input, index: usize) {
        self.values[index] = vec![Bit::ZERO; 8 * input.bytes];
        let masks: Vec<_> = (0..input.encodings.len().ilog2()).map(|place| graph.mask(place as u8)).collect();
        for column in 0..input.encodings[0].len() {
            let entries = |place| input.encodings.iter().map(|row| row[column] >> place & 1 != 0).collect();
            self.row[input.column + column] =
                Word::new(std::array::from_fn(|n| graph.lookup(entries(n), &masks)));
        }
    }

    /// The bits of an input's shares, one share after the other.
    fn share(
        &mut self,
        graph: &mut Graph,
        input: &Input,
        (index, number): (usize, u32),
        public: &[u8],
    ) -> Vec<Bit> {
        let bits = 8 * input.bytes;
        let stored = input.map.iter().flatten().map(|place| place + 1).fold(bits * input.shares, usize::max);
        let mut positions = vec![0; stored];
        for (at, place) in input.map.iter().enumerate() {
            place.inspect(|&place| positions[place] = (at % 32) as u8);
        }
        let is_secret = input.role == Role::Secret && input.pinned.is_none();
        let given = |graph: &mut Graph, place: usize, sample: u64, unknown: bool| {
            let secrets = if is_secret { flag(number) } else { 0 };
            graph.add(Node { secrets, unknown, ..Node::leaf(Kind::Given, positions[place], sample) }, &[])
        };
        let random = |place: usize| derive(index as u64, place as u64);
        let is_used = |place: usize| (input.modulus - 1) >> (place % input.word) != 0;
        self.values[index] =
            (0..bits).map(|p| Bit::constant(input.pinned.as_ref().is_some_and(|v| bit_of(v, p)))).collect();
        if input.encoded {
            return (0..stored).map(|place| given(graph, place, random(place), true)).collect();
        }
        if !input.modulus.is_power_of_two() && (input.shares > 1 || input.pinned.is_none()) {
            let mut share = |place: usize| {
                let bit = given(graph, place, random(place), true);
                let word = (index, place % bits / input.word);
                self.shares.insert(bit, Share { word, share: place / bits, shares: input.shares });
                bit
            };
            return (0..stored).map(|place| if is_used(place) { share(place) } else { Bit::ZERO }).collect();
        }
        for place in (0..bits).filter(|&place| input.pinned.is_none() && is_used(place)) {
            let of_group = |group: u32| match group {
                0 => bit_of(public, place),
                1 | 2 => group == 2,
                _ => random(place) >> group & 1 != 0,
            };
            self.values[index][place] = match input.role {
                Role::Secret => {
                    given(graph, place, secret_examples(random(place), number, self.secrets, place), false)
                }
                Role::Public => given(graph, place, by_group(of_group), false),
                Role::Random => graph.mask(positions[place]),
            };
        }
        let mut all = self.values[index].clone();
        all.extend(
            (bits..stored).map(|place| if is_used(place) { graph.mask(positions[place]) } else { Bit::ZERO }),
        );
        let (carrier, masks) = all.split_at_mut(bits);
        let used = input.modulus.ilog2() as usize;
        for mask in masks.chunks(bits) {
            for (word, mask) in carrier.chunks_mut(input.word).zip(mask.chunks(input.word)) {
                let (word, mask) = (&mut word[..used], &mask[..used]);
                let rest = if input.additive {
                    graph.subtract(word, mask)
                } else {
                    graph.each(word, mask, Graph::xor)
                };
                word.copy_from_slice(&rest);
            }
        }
        all
    }

    /// Whether the only secrets in these bits are shares with a modulus, and one share of each word is missing.
    pub fn lack_a_share(&self, graph: &mut Graph, bits: &[Bit]) -> bool {
        if self.shares.is_empty() || bits.iter().any(|&bit| graph[bit].secrets != 0 && !graph[bit].unknown) {
            return false;
        }
        let cone =
            graph.cone(bits, |graph, bit| if graph[bit].secrets != 0 { Visit::Descend } else { Visit::Skip });
        let mut seen: FxHashMap<_, u64> = FxHashMap::default();
        cone.into_iter().filter(|&bit| graph[bit].kind == Kind::Given).all(|bit| {
            self.shares.get(&bit).is_some_and(|share| {
                let seen = seen.entry(share.word).or_default();
                *seen |= 1 << share.share;
                (seen.count_ones() as usize) < share.shares
            })
        })
    }

    /// Whether a secret occurs in a node. Past the 63rd, only an input bit is sure not to have it.
    pub fn may_hold(&self, graph: &Graph, bit: Bit, secret: u32) -> bool {
        graph[bit].secrets & flag(secret) != 0
            && (graph[bit].kind != Kind::Given || self.owner(bit) == secret)
    }

    fn owner(&self, variable: Bit) -> u32 {
        self.first_nodes.partition_point(|&first| first <= variable.node()) as u32 - 1
    }

    pub fn secrets_in(&self, graph: &mut Graph, bits: &[Bit]) -> Secrets {
        let flags = bits.iter().fold(0, |all, &bit| all | graph[bit].secrets);
        let shared = if self.secrets > u64::BITS { flag(u64::BITS) } else { 0 };
        let visit =
            |graph: &Graph, bit| if graph[bit].secrets & shared != 0 { Visit::Descend } else { Visit::Skip };
        let cone = if flags & shared != 0 { graph.cone(bits, visit) } else { Vec::new() };
        let later = cone.into_iter().filter(|&bit| graph[bit].kind == Kind::Given).map(|bit| self.owner(bit));
        (0..u64::BITS).filter(|&secret| flags & !shared & flag(secret) != 0).chain(later).collect()
    }

    /// Makes a counterexample plainer: its two inputs then differ in none but these secrets.
    pub fn equalise(&self, [first, second]: &mut [Values; 2], secrets: &Secrets) {
        for (number, &index) in (0..).zip(&self.secret_inputs) {
            if !secrets.contains(&number) {
                first[index] = second[index].clone();
            }
        }
    }

    /// The inputs for which `is_one` gives each variable's value. Random inputs are zero.
    pub fn values(&self, graph: &Graph, is_one: impl Fn(Bit) -> bool) -> Values {
        let value = |&bit: &Bit| bit == Bit::ONE || (graph[bit].kind == Kind::Given && is_one(bit));
        let byte = |bits: &[Bit]| bits.iter().rev().fold(0, |byte, bit| byte << 1 | u8::from(value(bit)));
        self.values.iter().map(|bits| bits.chunks(8).map(byte).collect()).collect()
    }
}
