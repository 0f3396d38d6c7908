//! A set of lanes that, unlike a `Mask`, does not count them at each change. Spans and kernels change many.

use super::row::{BLOCK, LANES, Mask};

#[derive(Clone, Copy, Default)]
pub struct LaneSet([u64; LANES / 64]);

impl LaneSet {
    #[inline(always)]
    pub fn of(mask: &Mask) -> Self {
        LaneSet(mask.words())
    }

    #[inline(always)]
    pub fn within(self, other: Self) -> Self {
        LaneSet(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }

    #[inline(always)]
    pub fn with(self, other: Self) -> Self {
        LaneSet(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    #[inline(always)]
    pub fn without(self, other: Self) -> Self {
        LaneSet(std::array::from_fn(|word| self.0[word] & !other.0[word]))
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0.iter().fold(0, |all, word| all | word) == 0
    }

    #[inline(always)]
    pub fn equals(self, other: Self) -> bool {
        LaneSet(std::array::from_fn(|word| self.0[word] ^ other.0[word])).is_empty()
    }

    #[inline(always)]
    pub fn count(self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    #[inline(always)]
    pub fn block(&self, block: usize) -> u32 {
        (self.0[block / 2] >> (block % 2 * BLOCK)) as u32
    }
}
