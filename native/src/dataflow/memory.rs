//! The machine's memory. A trace that was forced astray may use any address: it reads zeros there.

use super::ensemble::{Ensemble, TRACES};
use super::forgetting::Renumbering;
use super::machine::{Machine, Word};
use super::{Kind, Term};
use crate::lanes::NOBODY;
use crate::layout::size_mask;
use crate::ops::PureOp;

#[derive(Clone, Copy)]
struct Byte {
    /// In the real trace: a node, and which of its bytes this is.
    source: Option<(u32, u8)>,
    author: u32,
    /// Whether other traces have it from elsewhere.
    is_scattered: bool,
}

const INITIAL: Byte = Byte { source: None, author: NOBODY, is_scattered: false };

/// An aligned word that has been stored to.
pub struct Cell {
    values: Ensemble,
    bytes: [Byte; 4],
}

impl Cell {
    pub(super) fn nodes(&self) -> impl Iterator<Item = u32> {
        self.bytes.iter().filter_map(|byte| byte.source).map(|(node, _)| node)
    }

    pub(super) fn renumber(&mut self, renumbering: &Renumbering) {
        self.bytes.iter_mut().flat_map(|byte| &mut byte.source).for_each(|(node, _)| renumbering.node(node));
    }
}

impl Machine<'_> {
    fn initial(&self, aligned: u32) -> u32 {
        let Some((region, offset)) = self.layout.locate(aligned) else { return 0 };
        self.layout.regions[region].bytes[offset..].first_chunk().map_or(0, |&b| u32::from_le_bytes(b))
    }

    fn cell(&mut self, address: u32) -> &mut Cell {
        let values = Ensemble::Same(self.initial(address & !3));
        self.cells.entry(address & !3).or_insert(Cell { values, bytes: [INITIAL; 4] })
    }

    fn byte(&self, address: u32) -> Byte {
        self.cells.get(&(address & !3)).map_or(INITIAL, |cell| cell.bytes[address as usize & 3])
    }

    pub(super) fn author(&self, address: u32) -> u32 {
        self.byte(address).author
    }

    fn aligned(&self, address: u32) -> Ensemble {
        let cell = self.cells.get(&(address & !3));
        cell.map_or_else(|| Ensemble::Same(self.initial(address & !3)), |cell| cell.values.clone())
    }

    fn in_trace(&self, trace: usize, address: u32, size: u32) -> u32 {
        let high = if address % 4 + size > 4 { self.aligned(address.wrapping_add(4)).at(trace) } else { 0 };
        let both = u64::from(high) << 32 | u64::from(self.aligned(address).at(trace));
        (both >> (8 * (address % 4))) as u32 & size_mask(size)
    }

    /// The bytes at an address, as the nodes that were stored there.
    pub(super) fn content(&mut self, address: &Word, size: u32) -> Word {
        let at = address.real();
        let bytes: Vec<_> = (0..size).map(|n| self.byte(at.wrapping_add(n))).collect();
        let is_fixed = matches!(address.values, Ensemble::Same(_));
        let values = match (is_fixed, at % 4) {
            (true, 0) if size == 4 => self.aligned(at),
            (true, offset) if offset + size <= 4 => {
                let (lowest, width) = (Ensemble::Same(8 * offset), Ensemble::Same(8 * size));
                Ensemble::apply(PureOp::ExtractU, [&self.aligned(at), &lowest, &width])
            }
            _ => Ensemble::of(|trace| self.in_trace(trace, address.values.at(trace), size)),
        };
        let first =
            bytes.iter().find_map(|byte| byte.source).map_or(Term::ZERO, |(node, _)| Term::Node(node));
        if !is_fixed || bytes.iter().any(|byte| byte.is_scattered) || address.term.node().is_some() {
            return self.add(Kind::Lookup, [address.term, first, Term::ZERO], values);
        }
        let follows = |a: &Byte, b: &Byte| a.source.map(|(node, n)| (node, n + 1)) == b.source;
        let (mut whole, mut lowest) = (Word::ZERO, 0);
        for run in bytes.chunk_by(follows) {
            let width = 8 * run.len() as u32;
            let field = [lowest, width].map(Ensemble::Same);
            let piece = match run[0].source {
                None => Word::constant(values.at(0) >> lowest & size_mask(width / 8)),
                Some((node, _)) if width == 32 => return Word { term: Term::Node(node), values },
                Some((node, byte)) => {
                    let operands =
                        [Term::Node(node), Term::Constant(8 * u32::from(byte)), Term::Constant(width)];
                    let part = Ensemble::apply(PureOp::ExtractU, [&values, &field[0], &field[1]]);
                    self.add(Kind::Pure(PureOp::ExtractU), operands, part)
                }
            };
            whole = if lowest == 0 {
                piece
            } else {
                let moved = self.with_constants(PureOp::Shl, &piece, lowest, 0);
                self.operate(PureOp::Xor, [&whole, &moved, &Word::ZERO])
            };
            lowest += width;
        }
        whole
    }

    pub(super) fn load(&mut self, address: &Word, size: u32) -> Word {
        let Some(device) = self.layout.device(address.real()).copied() else {
            let content = self.content(address, size);
            return self.with_constants(PureOp::Move, &content, 0, 0);
        };
        let mut word = Word::constant(device.value);
        if let Some(generator) = device.generator {
            let drawn = self.slots[generator.counter].real();
            let [low, high] = [0, 1].map(|half| self.input(generator.key + half));
            word = self.operate(PureOp::Random, [&low, &high, &Word::constant(drawn)]);
            self.slots[generator.counter] =
                Word::constant(drawn.wrapping_add((self.runs.real() != 0).into()));
        }
        let lowest = 8 * (address.real() % 4);
        self.with_constants(PureOp::ExtractU, &word, lowest, (8 * size).min(32 - lowest))
    }

    /// Gives what it replaced.
    pub(super) fn store(&mut self, address: &Word, size: u32, data: &Word, origin: u32) -> Word {
        let at = address.real();
        if !self.layout.allows(at, size, true) || self.layout.device(at).is_some() {
            return Word::ZERO;
        }
        let (replaced, runs) = (self.content(address, size), self.runs.clone());
        let chosen = self.operate(PureOp::Select, [&runs, data, &replaced]);
        let data = self.with_constants(PureOp::Move, &chosen, 0, 0);
        let is_scattered = !matches!(address.values, Ensemble::Same(_));
        if is_scattered || at % 4 + size > 4 {
            (0..TRACES).for_each(|n| self.scatter(n, address.values.at(n), size, data.values.at(n)));
        } else if size == 4 {
            self.cell(at).values = data.values.clone();
        } else {
            let (cell, lowest) = (self.cell(at), 8 * (at % 4));
            let kept = !(size_mask(size) << lowest);
            cell.values = Ensemble::of(|n| cell.values.at(n) & kept | data.values.at(n) << lowest & !kept);
        }
        for (number, at) in (0..size).map(|number| (number as u8, at.wrapping_add(number))) {
            let byte = &mut self.cell(at).bytes[at as usize & 3];
            let author = if runs.real() != 0 { origin } else { byte.author };
            *byte = Byte { source: data.term.node().map(|node| (node, number)), author, is_scattered };
        }
        replaced
    }

    fn scatter(&mut self, trace: usize, address: u32, size: u32, data: u32) {
        for (byte, at) in data.to_le_bytes().into_iter().zip((0..size).map(|n| address.wrapping_add(n))) {
            if self.layout.allows(at, 1, true) {
                let (cell, lowest) = (self.cell(at), 8 * (at % 4));
                cell.values.set(trace, cell.values.at(trace) & !(0xFF << lowest) | u32::from(byte) << lowest);
                cell.bytes[at as usize & 3].is_scattered = true;
            }
        }
    }
}
