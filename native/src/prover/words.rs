//! The micro-operations, bit by bit.

use std::array::from_fn;
use std::rc::Rc;

use super::graph::{Bit, Graph, Kind};
use super::tables::{spelled, variables};
use crate::ops::PureOp;

pub type Bits = [Bit; 32];

/// A product of two variables with more pairs of bits than this gets no gates: they could not be counted anyway.
const LARGEST_PRODUCT: usize = 128;
/// The same for a variable and a constant's ones, as in a congruential generator.
const LARGEST_MULTIPLE: usize = 384;
/// An operation without gates becomes a table if it has at most so many variables.
const TABULATED: usize = 8;

pub struct Symbolic {
    pub bits: Bits,
    /// A constant and a word that add up to it. That is how an address is known to lie in a table.
    sum: Option<(u32, Word)>,
}

#[derive(Clone)]
pub enum Word {
    Known(u32),
    Symbolic(Rc<Symbolic>),
}

impl Word {
    pub fn new(bits: Bits) -> Word {
        Word::with_sum(bits, None)
    }

    fn with_sum(bits: Bits, sum: Option<(u32, Word)>) -> Word {
        if bits.iter().all(|bit| bit.is_constant()) {
            return Word::Known(
                bits.iter().rev().fold(0, |word, &bit| word << 1 | u32::from(bit == Bit::ONE)),
            );
        }
        Word::Symbolic(Rc::new(Symbolic { bits, sum }))
    }

    /// Zero-extends.
    pub fn of(low: &[Bit]) -> Word {
        Word::new(from_fn(|place| low.get(place).copied().unwrap_or(Bit::ZERO)))
    }

    pub fn bits(&self) -> Bits {
        match self {
            Word::Known(word) => from_fn(|place| Bit::constant(word >> place & 1 != 0)),
            Word::Symbolic(word) => word.bits,
        }
    }

    pub fn known(&self) -> Option<u32> {
        match self {
            Word::Known(word) => Some(*word),
            Word::Symbolic(_) => None,
        }
    }

    /// A constant and a word that add up to it.
    pub fn split(&self) -> (u32, Word) {
        match self {
            Word::Known(word) => (*word, Word::Known(0)),
            Word::Symbolic(word) => word.sum.clone().unwrap_or_else(|| (0, self.clone())),
        }
    }
}

fn negated(bits: &[Bit]) -> Vec<Bit> {
    bits.iter().map(|&bit| !bit).collect()
}

fn extended(bits: &[Bit], length: usize, signed: bool) -> Vec<Bit> {
    let fill = if signed { bits[bits.len() - 1] } else { Bit::ZERO };
    (0..length).map(|place| bits.get(place).copied().unwrap_or(fill)).collect()
}

fn count_variable(bits: &[Bit]) -> usize {
    bits.iter().filter(|bit| !bit.is_constant()).count()
}

impl Graph {
    pub fn operate(&mut self, op: PureOp, [a, b, c]: [&Word; 3]) -> Word {
        self.work += 1;
        match (op, a.known(), b.known(), c.known()) {
            (_, Some(a), Some(b), Some(c)) => return Word::Known(op.apply_one(a, b, c)),
            (PureOp::Move, ..) | (PureOp::Add | PureOp::Sub, _, Some(0), _) => return a.clone(),
            (PureOp::Select, Some(choice), ..) => return if choice != 0 { b.clone() } else { c.clone() },
            _ => self.work += 16,
        }
        let arguments = [a.bits(), b.bits(), c.bits()];
        let bits =
            self.gates(op, &arguments, [b.known(), c.known()]).unwrap_or_else(|| self.whole(op, &arguments));
        let sum = match (op, a.split(), b.split()) {
            (PureOp::Add, (x, index), (y, Word::Known(0)))
            | (PureOp::Add, (x, Word::Known(0)), (y, index)) => Some((x.wrapping_add(y), index)),
            (PureOp::Sub, (x, index), (y, Word::Known(0))) => Some((x.wrapping_sub(y), index)),
            _ => None,
        };
        Word::with_sum(from_fn(|place| bits.get(place).copied().unwrap_or(Bit::ZERO)), sum)
    }

    fn gates(&mut self, op: PureOp, [a, b, c]: &[Bits; 3], known: [Option<u32>; 2]) -> Option<Vec<Bit>> {
        use PureOp::*;
        let size = match op {
            Add8 | Sub8 | Mul8 | Eq8 | LtU8 | PolyLow8 | PolyHigh8 | Popcount8 => 8,
            Add16 | Sub16 | Mul16 | Eq16 | LtU16 => 16,
            _ => 32,
        };
        let mut result = Vec::with_capacity(32);
        for (a, b) in a.chunks(size).zip(b.chunks(size)) {
            let element = match op {
                Add | Add8 | Add16 => self.add_bits(a, b, Bit::ZERO).0,
                Sub | Sub8 | Sub16 => self.subtract(a, b),
                Mul | Mul8 | Mul16 => self.multiply(a, b)?,
                MulHighU | MulHighS => {
                    let [a, b] = [a, b].map(|bits| extended(bits, 64, op == MulHighS));
                    self.multiply(&a, &b)?.split_off(32)
                }
                And => self.each(a, b, Graph::and),
                Or => self.each(a, b, Graph::or),
                Xor => self.each(a, b, Graph::xor),
                AndNot => self.each(a, &negated(b), Graph::and),
                Shl | Shr | Sar | Ror => self.shift(op, a, b),
                Eq => vec![self.equal(a, b)],
                Eq8 | Eq16 => vec![self.equal(a, b); size],
                LtU | LtS => vec![self.less(a, b, op == LtS)],
                LtU8 | LtU16 => vec![self.less(a, b, false); size],
                MinU | MinS | MaxU | MaxS => {
                    let less = self.less(a, b, matches!(op, MinS | MaxS));
                    self.choose(less.flipped(matches!(op, MaxU | MaxS)), a, b)
                }
                Select => {
                    let choice = self.any(a);
                    self.choose(choice, b, c)
                }
                Blend => (0..32).map(|place| self.select(a[place], b[place], c[place])).collect(),
                ExtractU | ExtractS => {
                    let field =
                        a.get(known[0]? as usize..)?.get(..known[1].filter(|&width| width > 0)? as usize)?;
                    extended(field, 32, op == ExtractS)
                }
                Clz => a
                    .iter()
                    .zip((0..32).rev())
                    .fold(Word::Known(32).bits().to_vec(), |count, (&bit, zeros)| {
                        self.choose(bit, &Word::Known(zeros).bits()[..6], &count)
                    }),
                ReverseBits => a.iter().rev().copied().collect(),
                Shuffle => c.chunks(8).flat_map(|pick| self.pick_byte(&[a, b].concat(), pick)).collect(),
                FlagsAdd if count_variable(&c[1..]) == 0 && !c[1..].contains(&Bit::ONE) => {
                    self.flags(a, b, c[0])
                }
                FlagsNz => [&b[..30], &[!self.any(a), a[31]]].concat(),
                PolyLow8 | PolyHigh8 => self.carry_less(a, b, if op == PolyHigh8 { 8 } else { 0 }),
                Popcount | Popcount8 => a
                    .iter()
                    .fold(vec![Bit::ZERO; 6], |count, &bit| self.add_bits(&count, &[Bit::ZERO; 6], bit).0),
                _ => return None,
            };
            result.extend(extended(&element, size, false));
        }
        Some(result)
    }

    /// An operation as a table, or as a function of which only the arguments are known.
    fn whole(&mut self, op: PureOp, arguments: &[Bits; 3]) -> Vec<Bit> {
        let index = variables(arguments.as_flattened());
        if index.len() > TABULATED {
            let arguments = self.intern(Kind::Arguments, arguments.as_flattened());
            return (0..32).map(|place| self.apply(op, place, arguments)).collect();
        }
        let [a, b, c] = arguments.map(|bits| spelled(&bits, &index));
        let results: Vec<_> = (0..a.len()).map(|n| op.apply_one(a[n], b[n], c[n])).collect();
        (0..32)
            .map(|place| self.lookup(results.iter().map(|r| r >> place & 1 != 0).collect(), &index))
            .collect()
    }

    pub fn each(&mut self, a: &[Bit], b: &[Bit], gate: fn(&mut Graph, Bit, Bit) -> Bit) -> Vec<Bit> {
        a.iter().zip(b).map(|(&a, &b)| gate(self, a, b)).collect()
    }

    fn choose(&mut self, choice: Bit, one: &[Bit], zero: &[Bit]) -> Vec<Bit> {
        one.iter().zip(zero).map(|(&one, &zero)| self.select(choice, one, zero)).collect()
    }

    pub fn any(&mut self, bits: &[Bit]) -> Bit {
        !bits.iter().fold(Bit::ONE, |none, &bit| self.and(none, !bit))
    }

    pub fn equal(&mut self, a: &[Bit], b: &[Bit]) -> Bit {
        let differing = self.each(a, b, Graph::xor);
        !self.any(&differing)
    }

    /// The sum, and the carry out.
    pub fn add_bits(&mut self, a: &[Bit], b: &[Bit], mut carry: Bit) -> (Vec<Bit>, Bit) {
        let mut sum = Vec::with_capacity(a.len());
        for (&a, &b) in a.iter().zip(b) {
            let differs = self.xor(a, b);
            sum.push(self.xor(differs, carry));
            carry = match (a.min(b), a.max(b)) {
                (Bit::ZERO, other) => self.and(other, carry),
                (Bit::ONE, other) => !self.and(!other, !carry),
                _ => {
                    let (generated, passed) = (self.and(a, b), self.and(differs, carry));
                    self.xor(generated, passed)
                }
            };
        }
        (sum, carry)
    }

    pub fn subtract(&mut self, a: &[Bit], b: &[Bit]) -> Vec<Bit> {
        self.add_bits(a, &negated(b), Bit::ONE).0
    }

    fn less(&mut self, a: &[Bit], b: &[Bit], signed: bool) -> Bit {
        let (mut a, mut b) = (a.to_vec(), negated(b));
        for bits in [&mut a, &mut b] {
            bits.last_mut().into_iter().for_each(|top| *top = top.flipped(signed));
        }
        !self.add_bits(&a, &b, Bit::ONE).1
    }

    fn flags(&mut self, a: &[Bit], b: &[Bit], carry: Bit) -> Vec<Bit> {
        let (sum, carry) = self.add_bits(a, b, carry);
        let (from_a, from_b) = (self.xor(a[31], sum[31]), self.xor(b[31], sum[31]));
        [&[Bit::ZERO; 28][..], &[self.and(from_a, from_b), carry, !self.any(&sum), sum[31]]].concat()
    }

    fn multiply(&mut self, a: &[Bit], b: &[Bit]) -> Option<Vec<Bit>> {
        let rows = |bits: &[Bit]| bits.iter().filter(|&&bit| bit != Bit::ZERO).count();
        let (left, right) = (count_variable(a), count_variable(b));
        if left * right > LARGEST_PRODUCT || (left * rows(b)).max(right * rows(a)) > LARGEST_MULTIPLE {
            return None;
        }
        let (a, b) = if rows(a) < rows(b) { (b, a) } else { (a, b) };
        let mut product = vec![Bit::ZERO; a.len()];
        for (place, &factor) in b.iter().enumerate().filter(|&(_, &bit)| bit != Bit::ZERO) {
            let row: Vec<_> = a[..a.len() - place].iter().map(|&bit| self.and(bit, factor)).collect();
            let sum = self.add_bits(&product[place..], &row, Bit::ZERO).0;
            product[place..].copy_from_slice(&sum);
        }
        Some(product)
    }

    fn carry_less(&mut self, a: &[Bit], b: &[Bit], lowest: usize) -> Vec<Bit> {
        let coefficient = |place: usize| {
            let pairs = (place.saturating_sub(7)..8.min(place + 1)).map(|n| (a[n], b[place - n]));
            let products: Vec<_> = pairs.map(|(a, b)| self.and(a, b)).collect();
            self.xor_plainly(&products)
        };
        (lowest..lowest + 8).map(coefficient).collect()
    }

    fn shift(&mut self, op: PureOp, bits: &[Bit], amount: &[Bit]) -> Vec<Bit> {
        let fill = if op == PureOp::Sar { bits[31] } else { Bit::ZERO };
        let mut bits = bits.to_vec();
        for (stage, &chosen) in amount[..5].iter().enumerate().filter(|&(_, &bit)| bit != Bit::ZERO) {
            let source = |place: usize| match op {
                PureOp::Shl => place.wrapping_sub(1 << stage),
                PureOp::Ror => (place + (1 << stage)) % 32,
                _ => place + (1 << stage),
            };
            let moved: Bits = from_fn(|place| bits.get(source(place)).copied().unwrap_or(fill));
            bits = self.choose(chosen, &moved, &bits);
        }
        let too_far = if op == PureOp::Ror { Bit::ZERO } else { self.any(&amount[5..]) };
        self.choose(too_far, &[fill; 32], &bits)
    }

    fn pick_byte(&mut self, bytes: &[Bit], pick: &[Bit]) -> [Bit; 8] {
        let inside = !self.any(&pick[3..]);
        from_fn(|place| {
            let entry = self.table(&from_fn::<_, 8, _>(|byte| bytes[8 * byte + place]), &pick[..3]);
            self.and(inside, entry)
        })
    }
}
