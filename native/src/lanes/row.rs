//! One word, or one flag, per lane.

use crate::program::Operand;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Row<const N: usize>(pub [u32; N]);

impl<const N: usize> Row<N> {
    pub const ZERO: Self = Row([0; N]);

    #[inline(always)]
    pub fn set(&mut self, word: impl Fn(usize) -> u32) {
        for lane in 0..N {
            self.0[lane] = word(lane);
        }
    }

    #[inline(always)]
    pub fn update(&mut self, word: impl Fn(usize, u32) -> u32) {
        for lane in 0..N {
            self.0[lane] = word(lane, self.0[lane]);
        }
    }

    /// Takes `new` in the lanes of `mask`, or in all lanes.
    #[inline(always)]
    pub fn take(&mut self, new: &Row<N>, mask: Option<&Mask<N>>) {
        match mask {
            None => self.set(|lane| new.0[lane]),
            Some(mask) => self.update(|lane, old| old ^ ((old ^ new.0[lane]) & mask.row.0[lane])),
        }
    }

    /// The word that all lanes of a mask share, if they do.
    #[inline(always)]
    pub fn uniform(&self, mask: &Mask<N>) -> Option<u32> {
        let word = self.0[mask.lanes().next()?];
        (!mask.any(|lane| self.0[lane] ^ word)).then_some(word)
    }
}

/// The row of an operand; a constant is spread over `scratch`.
#[inline(always)]
pub fn fetch<'a, const N: usize>(
    slots: &'a [Row<N>],
    operand: Operand,
    scratch: &'a mut Row<N>,
) -> &'a Row<N> {
    match operand {
        Operand::Slot(slot) => &slots[slot as usize],
        Operand::Constant(word) => {
            scratch.set(|_| word);
            scratch
        }
    }
}

/// All ones in the lanes that take part.
#[derive(Clone, Copy)]
pub struct Mask<const N: usize> {
    pub row: Row<N>,
    pub count: u32,
}

impl<const N: usize> Mask<N> {
    pub const EMPTY: Self = Mask { row: Row::ZERO, count: 0 };

    #[inline(always)]
    pub fn set(&mut self, holds: impl Fn(usize) -> bool) {
        let mut count = 0;
        for lane in 0..N {
            let bit = u32::from(holds(lane));
            self.row.0[lane] = bit.wrapping_neg();
            count += bit;
        }
        self.count = count;
    }

    /// Becomes the lanes of `within` in which `row` is not zero.
    #[inline(always)]
    pub fn narrow(&mut self, within: &Mask<N>, row: &Row<N>) {
        self.set(|lane| within.row.0[lane] & row.0[lane] != 0);
    }

    /// Becomes the lanes of `within` whose word is that of its first lane, and returns that word.
    #[inline(always)]
    pub fn agreeing(&mut self, within: &Mask<N>, words: &[u32]) -> u32 {
        let (words, first) = (&words[..N], within.lanes().next().unwrap_or(0));
        self.set(|lane| within.has(lane) & (words[lane] == words[first]));
        words[first]
    }

    /// `part` must lie within this mask.
    #[inline(always)]
    pub fn without(&self, part: &Mask<N>) -> Mask<N> {
        let mut rest = Mask { row: self.row, count: self.count - part.count };
        rest.row.update(|lane, bits| bits & !part.row.0[lane]);
        rest
    }

    /// None when it has all the lanes that matter, so that a write need not spare any.
    #[inline(always)]
    pub fn unless_all(&self, everyone: u32) -> Option<&Mask<N>> {
        (self.count < everyone).then_some(self)
    }

    #[inline(always)]
    pub fn has(&self, lane: usize) -> bool {
        self.row.0[lane] != 0
    }

    pub fn remove(&mut self, lane: usize) {
        self.count -= u32::from(self.has(lane));
        self.row.0[lane] = 0;
    }

    #[inline(always)]
    pub fn any(&self, word: impl Fn(usize) -> u32) -> bool {
        let mut seen = 0;
        for lane in 0..N {
            seen |= word(lane) & self.row.0[lane];
        }
        seen != 0
    }

    #[inline(always)]
    pub fn lanes(&self) -> impl Iterator<Item = usize> {
        (0..N).filter(|&lane| self.has(lane))
    }
}
