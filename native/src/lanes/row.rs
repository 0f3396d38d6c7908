//! One word, or one flag, per lane.

use std::ops::{BitAnd, BitOr};

use super::simd::Simd;

pub const LANES: usize = 256;
/// Work is done in blocks of so many lanes, and a block in which no lane takes part is skipped.
pub const BLOCK: usize = 32;
const BLOCKS: usize = LANES / BLOCK;

pub type Block = [u32; BLOCK];

#[derive(Clone)]
#[repr(C, align(64))]
pub struct Row(pub [Block; BLOCKS]);

impl Row {
    pub const ZERO: Row = Row([[0; BLOCK]; BLOCKS]);

    #[inline(always)]
    pub fn lanes(&self) -> &[u32] {
        self.0.as_flattened()
    }

    #[inline(always)]
    pub fn lanes_mut(&mut self) -> &mut [u32] {
        self.0.as_flattened_mut()
    }

    /// The lanes of the mask take the XOR of another row and a word.
    #[inline(always)]
    pub fn blend(&mut self, new: &Row, word: u32, mask: &Mask, simd: Simd) {
        simd.run(
            #[inline(always)]
            || {
                for (block, bits) in mask.blocks() {
                    let (kept, taken, chosen) = (self.0[block], new.0[block], spread_out(bits));
                    self.0[block] =
                        filled(|lane| kept[lane] ^ (kept[lane] ^ taken[lane] ^ word) & chosen[lane]);
                }
            },
        );
    }
}

/// Built apart from where it goes, so that the compiler need not fear an overlap and can vectorise.
#[inline(always)]
pub fn filled<T: Copy + Default>(word: impl Fn(usize) -> T) -> [T; BLOCK] {
    let mut block = [T::default(); BLOCK];
    for (lane, place) in block.iter_mut().enumerate() {
        *place = word(lane);
    }
    block
}

/// All ones if this lane of a block takes part.
#[inline(always)]
pub fn spread(bits: u32, lane: usize) -> u32 {
    u32::from(bits & 1 << lane != 0).wrapping_neg()
}

/// As `spread`, for a block that changes in place. With `spread` the compiler would use masked stores, which are
/// slow on AMD's cores.
#[inline(always)]
pub fn spread_out(bits: u32) -> Block {
    static BYTES: [[u32; 8]; 256] = {
        let (mut table, mut index) = ([[0; 8]; 256], 0);
        while index < 8 * 256 {
            table[index / 8][index % 8] = ((index / 8) as u32 >> (index % 8) & 1).wrapping_neg();
            index += 1;
        }
        table
    };
    let mut block = [0; BLOCK];
    for (lanes, byte) in block.as_chunks_mut().0.iter_mut().zip(bits.to_le_bytes()) {
        *lanes = BYTES[usize::from(byte)];
    }
    block
}

/// A set of lanes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Mask {
    bits: [u32; BLOCKS],
    count: u32,
}

impl Mask {
    pub const EMPTY: Mask = Mask { bits: [0; BLOCKS], count: 0 };

    #[inline(always)]
    pub fn from_blocks(bits: impl Fn(usize) -> u32) -> Mask {
        let bits: [u32; BLOCKS] = std::array::from_fn(bits);
        let pair = |n: usize| (u64::from(bits[2 * n + 1]) << BLOCK | u64::from(bits[2 * n])).count_ones();
        Mask { bits, count: (0..BLOCKS / 2).map(pair).sum() }
    }

    #[inline]
    pub fn first_lanes(count: usize) -> Mask {
        Mask::from_blocks(|block| !u32::MAX.unbounded_shl(count.saturating_sub(block * BLOCK) as u32))
    }

    /// Those of its lanes for which something holds, from the block's index and the lane's place in it.
    #[inline(always)]
    pub fn filter(&self, holds: impl Fn(usize, usize) -> bool) -> Mask {
        let mut kept = Mask::EMPTY;
        for (block, within) in self.blocks() {
            let mut bits = 0;
            for lane in 0..BLOCK {
                bits |= u32::from(holds(block, lane)) << lane;
            }
            kept.bits[block] = bits & within;
            kept.count += (bits & within).count_ones();
        }
        kept
    }

    #[inline(always)]
    pub fn without(&self, other: &Mask) -> Mask {
        if other.is_empty() { *self } else { Mask::from_blocks(|i| self.bits[i] & !other.bits[i]) }
    }

    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.count
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline(always)]
    pub fn meets(&self, other: &Mask) -> bool {
        (0..BLOCKS).fold(0, |seen, block| seen | self.bits[block] & other.bits[block]) != 0
    }

    #[inline(always)]
    pub fn has(&self, lane: usize) -> bool {
        self.bits[lane / BLOCK] >> (lane % BLOCK) & 1 != 0
    }

    #[inline(always)]
    pub fn put(&mut self, lane: usize, is_in: bool) {
        self.count = self.count + u32::from(is_in) - u32::from(self.has(lane));
        let bits = &mut self.bits[lane / BLOCK];
        *bits = *bits & !(1 << (lane % BLOCK)) | u32::from(is_in) << (lane % BLOCK);
    }

    /// The index and the bits of each block that has a lane.
    #[inline(always)]
    pub fn blocks(&self) -> impl Iterator<Item = (usize, u32)> {
        // Testing each block in turn would be a branch that no processor can predict.
        let mut occupied = (0..BLOCKS).fold(0, |all, block| all | u32::from(self.bits[block] != 0) << block);
        std::iter::from_fn(move || {
            let block = (occupied != 0).then(|| occupied.trailing_zeros() as usize % BLOCKS)?;
            occupied &= occupied - 1;
            Some((block, self.bits[block]))
        })
    }

    #[inline(always)]
    pub fn words(&self) -> [u64; BLOCKS / 2] {
        std::array::from_fn(|n| u64::from(self.bits[2 * n + 1]) << BLOCK | u64::from(self.bits[2 * n]))
    }

    #[inline(always)]
    pub fn lanes(&self) -> impl Iterator<Item = usize> + use<> {
        let words = self.words();
        let (mut bits, mut word) = (words[0], 0);
        std::iter::from_fn(move || {
            while bits == 0 {
                word += 1;
                bits = *words.get(word)?;
            }
            let lane = bits.trailing_zeros() as usize;
            bits &= bits - 1;
            Some((word * 2 * BLOCK + lane) % LANES)
        })
    }

    #[inline(always)]
    pub fn first(&self) -> Option<usize> {
        self.lanes().next()
    }
}

impl BitAnd for Mask {
    type Output = Mask;

    #[inline(always)]
    fn bitand(self, other: Mask) -> Mask {
        if self.bits == other.bits {
            return self;
        }
        Mask::from_blocks(|block| self.bits[block] & other.bits[block])
    }
}

impl BitOr for Mask {
    type Output = Mask;

    #[inline(always)]
    fn bitor(self, other: Mask) -> Mask {
        Mask::from_blocks(|block| self.bits[block] | other.bits[block])
    }
}
