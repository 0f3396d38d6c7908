//! `PureOp::Shuffle` by the processor's own instruction, which no compiler finds. NEON code is full of it.

use std::arch::x86_64::*;

use super::row::{Block, Row};
use super::weights::avx2::load;

/// Each operand is the XOR of a row and a word.
#[inline]
#[target_feature(enable = "avx2")]
pub fn shuffle(out: &mut Row, operands: [(&Row, u32); 3], blocks: impl Iterator<Item = usize>) {
    let starts = _mm256_broadcastsi128_si256(_mm_setr_epi32(0, 0x0404_0404, 0x0808_0808, 0x0C0C_0C0C));
    // An index with its top bit gives zero, and picks from 4 on get that.
    let pick = |word, picks| {
        let outside = _mm256_cmpeq_epi8(_mm256_max_epu8(picks, _mm256_set1_epi8(4)), picks);
        _mm256_shuffle_epi8(word, _mm256_or_si256(_mm256_or_si256(picks, starts), outside))
    };
    for block in blocks {
        let mut results = [starts; 4];
        for (eighth, result) in results.iter_mut().enumerate() {
            let read = |(row, word): (&Row, u32)| {
                _mm256_xor_si256(load(&row.0[block], eighth), _mm256_set1_epi32(word as i32))
            };
            let (low, high, picks) = (read(operands[0]), read(operands[1]), read(operands[2]));
            let high_picks = _mm256_xor_si256(picks, _mm256_set1_epi8(4));
            *result = _mm256_or_si256(pick(low, picks), pick(high, high_picks));
        }
        // SAFETY: both are 128 bytes in which any bits are valid.
        out.0[block] = unsafe { std::mem::transmute::<[__m256i; 4], Block>(results) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::PureOp;
    use crate::random;

    #[test]
    fn it_agrees_with_the_definition_for_every_pick() {
        if !is_x86_feature_detected!("avx2") {
            return;
        }
        let (mut rows, mut out) = ([Row::ZERO, Row::ZERO, Row::ZERO], Row::ZERO);
        (0..512).for_each(|n| rows[n / 256].lanes_mut()[n % 256] = random::word(1, n as u64));
        for place in 0..4 {
            for (lane, picks) in rows[2].lanes_mut().iter_mut().enumerate() {
                *picks = (random::word(2, lane as u64) & 0x0707_0700 | lane as u32).rotate_left(8 * place);
            }
            // SAFETY: the processor has AVX2.
            unsafe { shuffle(&mut out, [(&rows[0], 0), (&rows[1], 77), (&rows[2], 0)], 0..8) };
            for (lane, &result) in out.lanes().iter().enumerate() {
                let [a, b, c] = rows.each_ref().map(|row| row.lanes()[lane]);
                assert_eq!(result, PureOp::Shuffle.apply_one(a, b ^ 77, c));
            }
        }
    }
}
