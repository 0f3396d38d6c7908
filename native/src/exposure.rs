//! Finds the bits of a word that no mask moves.

/// In each group: a column of them fills one key.
pub const TRACES: usize = 64;

/// For each bit, how it follows the secrets in the random group: one bit for each trace. 0 if masks move it too.
pub fn unmasked_columns(fixed: &[u32], random: &[u32]) -> [u64; 32] {
    let masked = fixed.iter().fold(0, |moved, word| moved | word ^ fixed[0]);
    // Rows n and n + 32 share a key, so that both halves are transposed at once.
    let change = |trace: usize| u64::from((random[trace] ^ fixed[0]) & !masked);
    let mut keys: [u64; 32] = std::array::from_fn(|trace| change(trace + 32) << 32 | change(trace));
    let mut low = 0x0000_FFFF_0000_FFFF_u64;
    for width in [16, 8, 4, 2, 1] {
        for row in (0..32).filter(|row| row & width == 0) {
            let swapped = (keys[row] >> width ^ keys[row + width]) & low;
            keys[row] ^= swapped << width;
            keys[row + width] ^= swapped;
        }
        low ^= low << (width / 2);
    }
    // A bit that is rarely set could be constant by chance.
    keys.map(|key| if key.count_ones() as usize >= TRACES / 4 { key } else { 0 })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_column_has_its_bit_of_each_trace_unless_the_fixed_group_varies_there() {
        let fixed: Vec<u32> = (0..64).map(|trace| 0xF0 | trace & 1).collect();
        let random: Vec<u32> = (0..64).map(|trace| crate::random::word(1, trace) & !2).collect();
        let column = |bit| (0..64).map(|trace| u64::from((random[trace] ^ 0xF0) >> bit & 1) << trace).sum();
        let expected: [u64; 32] = std::array::from_fn(|bit| if bit < 2 { 0 } else { column(bit) });
        assert_eq!(super::unmasked_columns(&fixed, &random), expected);
    }
}
