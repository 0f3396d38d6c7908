//! The loop that most time goes into: the sums of the Hamming distances between rows.

use super::row::{BLOCK, Mask, Row, spread};
use super::simd::Simd;

/// The bits of one word that differ are those of the XOR of these three.
pub type Change<'a> = (&'a Row, &'a Row, u32);

/// The sum, and the sum of squares.
pub type Totals = (u32, u32);

/// `sample` gets a block's index and the lane's place in it.
#[inline(always)]
pub fn totals(mask: &Mask, sample: impl Fn(usize, usize) -> u32) -> Totals {
    let (mut sums, mut squares) = ([0u32; BLOCK], [0u32; BLOCK]);
    for (block, bits) in mask.blocks() {
        for lane in 0..BLOCK {
            // Samples are small, and saying so lets the compiler multiply in 16 bits.
            let sample = sample(block, lane) & spread(bits, lane) & 0xFFF;
            sums[lane] += sample;
            squares[lane] += sample * sample;
        }
    }
    (sums.iter().sum(), squares.iter().sum())
}

#[inline(always)]
pub fn changed(&(new, old, word): &Change, block: usize, lane: usize) -> u32 {
    new.0[block][lane] ^ old.0[block][lane] ^ word
}

#[inline(always)]
pub fn distances<const WORDS: usize>(simd: Simd, words: &[Change; WORDS], mask: &Mask) -> Totals {
    #[cfg(target_arch = "x86_64")]
    if simd.is_avx2() {
        // SAFETY: a `Simd` exists only for an instruction set that the processor has.
        return unsafe { avx2::distances(words, mask) };
    }
    simd.run(
        #[inline(always)]
        || {
            totals(
                mask,
                #[inline(always)]
                |block, lane| {
                    let mut distance = 0;
                    for word in words {
                        distance += changed(word, block, lane).count_ones();
                    }
                    distance
                },
            )
        },
    )
}

/// AVX2 counts bits by bytes. The compiler widens each count at once, which takes half as long again.
#[cfg(target_arch = "x86_64")]
pub(super) mod avx2 {
    use std::arch::x86_64::*;

    use super::{BLOCK, Change, Mask, Totals};
    use crate::lanes::LANES;

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn distances<const WORDS: usize>(words: &[Change; WORDS], mask: &Mask) -> Totals {
        if mask.count() as usize != LANES || words.iter().any(|&(.., word)| word != 0) {
            return of_some(words, mask);
        }
        // SAFETY: this function has AVX2.
        let of = |block| unsafe { weights::<WORDS, false>(words, block) };
        if WORDS > 1 {
            return sum::<WORDS>((0..LANES / BLOCK).map(of));
        }
        // Written out, which is a tenth faster than a loop.
        let all: [_; LANES / BLOCK] = [of(0), of(1), of(2), of(3), of(4), of(5), of(6), of(7)];
        sum::<WORDS>(all.into_iter())
    }

    /// The usual case spares the work of masking lanes, and of an XOR with each scalar word.
    #[inline(never)]
    #[target_feature(enable = "avx2")]
    fn of_some<const WORDS: usize>(words: &[Change; WORDS], mask: &Mask) -> Totals {
        // SAFETY: this function has AVX2.
        let of = |block| unsafe { weights::<WORDS, true>(words, block) };
        if mask.count() as usize == LANES {
            return sum::<WORDS>((0..LANES / BLOCK).map(of));
        }
        sum::<WORDS>(mask.blocks().map(|(block, bits)| _mm256_and_si256(of(block), chosen(bits))))
    }

    /// A byte for each lane of a block.
    ///
    /// # Safety
    /// It needs AVX2. With that as an attribute it could not be forced inline.
    #[inline(always)]
    unsafe fn weights<const WORDS: usize, const HAS_SCALARS: bool>(
        words: &[Change; WORDS],
        block: usize,
    ) -> __m256i {
        // SAFETY: the caller has AVX2.
        unsafe {
            let table =
                _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
            let (zero, nibble, ones) = (_mm256_setzero_si256(), _mm256_set1_epi8(15), _mm256_set1_epi8(1));
            let mut all = [zero; 4];
            for &(new, old, word) in words {
                let word = if HAS_SCALARS { _mm256_set1_epi32(word as i32) } else { zero };
                for (eighth, bytes) in all.iter_mut().enumerate() {
                    let (new, old) = (load(&new.0[block], eighth), load(&old.0[block], eighth));
                    let changed = _mm256_xor_si256(_mm256_xor_si256(new, word), old);
                    let low = _mm256_shuffle_epi8(table, _mm256_and_si256(changed, nibble));
                    let high =
                        _mm256_shuffle_epi8(table, _mm256_and_si256(_mm256_srli_epi16(changed, 4), nibble));
                    *bytes = _mm256_add_epi8(*bytes, _mm256_add_epi8(low, high));
                }
            }
            let fold =
                |a, b| _mm256_packus_epi16(_mm256_maddubs_epi16(a, ones), _mm256_maddubs_epi16(b, ones));
            fold(fold(all[0], all[1]), fold(all[2], all[3]))
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn sum<const WORDS: usize>(blocks: impl Iterator<Item = __m256i>) -> Totals {
        let zero = _mm256_setzero_si256();
        let (mut sums, mut squares) = (zero, zero);
        for weights in blocks {
            sums = _mm256_add_epi32(sums, _mm256_sad_epu8(weights, zero));
            squares = if WORDS == 1 {
                // The squares of a whole row of single words fit in 16 bits.
                _mm256_add_epi16(squares, _mm256_maddubs_epi16(weights, weights))
            } else {
                let (low, high) = (_mm256_unpacklo_epi8(weights, zero), _mm256_unpackhi_epi8(weights, zero));
                let both = _mm256_add_epi32(_mm256_madd_epi16(low, low), _mm256_madd_epi16(high, high));
                _mm256_add_epi32(squares, both)
            };
        }
        if WORDS == 1 {
            squares = _mm256_madd_epi16(squares, _mm256_set1_epi16(1));
        }
        let squares = _mm256_add_epi32(squares, _mm256_slli_epi64(squares, 32));
        let both = _mm256_blend_epi32(sums, squares, 0b1010_1010);
        let both = _mm_add_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
        let both = _mm_cvtsi128_si64(_mm_add_epi32(both, _mm_unpackhi_epi64(both, both)));
        (both as u32, (both >> 32) as u32)
    }

    /// All ones for the lanes of a block that take part, in the order that packing leaves them in.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn chosen(bits: u32) -> __m256i {
        let eighths = _mm256_broadcastsi128_si256(_mm_setr_epi32(0, 0x0101_0101, 0x0202_0202, 0x0303_0303));
        let places = _mm256_setr_m128i(_mm_set1_epi32(0x0804_0201), _mm_set1_epi32(0x8040_2010_u32 as i32));
        let bytes = _mm256_shuffle_epi8(_mm256_set1_epi32(bits as i32), eighths);
        _mm256_cmpeq_epi8(_mm256_and_si256(bytes, places), places)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn load(block: &[u32; 32], eighth: usize) -> __m256i {
        let at = |lane: usize| block[8 * eighth + lane] as i32;
        _mm256_setr_epi32(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random;

    #[test]
    fn every_instruction_set_sums_the_distances_of_the_chosen_lanes() {
        let mut rows = [Row::ZERO, Row::ZERO];
        (0..512).for_each(|n| rows[n / 256].lanes_mut()[n % 256] = random::word(1, n as u64));
        let words = [
            (&rows[0], &rows[1], 0),
            (&rows[0], &Row::ZERO, 77),
            (&rows[1], &rows[1], !0),
            (&rows[1], &rows[0], 1),
        ];
        let some = Mask::first_lanes(200).filter(|block, lane| block == 1 || block > 2 && lane % 3 != 0);
        for mask in [some, Mask::first_lanes(256)] {
            check(&words, &mask);
            check(&[words[0], words[0]], &mask);
            check(&[words[2]; 4], &mask);
            words.iter().for_each(|&word| check(&[word], &mask));
        }
    }

    fn check<const WORDS: usize>(words: &[Change; WORDS], mask: &Mask) {
        let distance = |lane: usize| -> u32 {
            words
                .iter()
                .map(|(new, old, word)| (new.lanes()[lane] ^ old.lanes()[lane] ^ word).count_ones())
                .sum()
        };
        let expected =
            (mask.lanes().map(distance).sum(), mask.lanes().map(|lane| distance(lane).pow(2)).sum());
        for (name, simd) in Simd::available() {
            assert_eq!(distances(simd, words, mask), expected, "{name}");
        }
    }
}
