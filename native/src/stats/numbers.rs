//! A set of statistics, by their numbers.

#[derive(Default)]
pub struct Numbers {
    bits: Vec<u64>,
}

/// Numbers count up from 0 and from 2^31, so turning them interleaves the two ranges.
#[inline(always)]
fn place(number: u32) -> (usize, u64) {
    let index = number.rotate_left(1);
    (index as usize / 64, 1 << (index % 64))
}

impl Numbers {
    #[inline(always)]
    pub fn has(&self, number: u32) -> bool {
        let (word, bit) = place(number);
        self.bits.get(word).is_some_and(|bits| bits & bit != 0)
    }

    #[inline(always)]
    pub fn put(&mut self, number: u32, is_in: bool) {
        let (word, bit) = place(number);
        if word >= self.bits.len() {
            self.bits.resize(word + 1, 0);
        }
        self.bits[word] = self.bits[word] & !bit | (bit * u64::from(is_in));
    }
}
