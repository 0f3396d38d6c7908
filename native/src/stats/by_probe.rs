//! Something for each probe, by its number. Probes come mostly in order, which a hash table would not keep.

#[derive(Default)]
pub struct ByProbe<T> {
    /// Numbers count up from 0 and from 2^31.
    ranges: [Vec<T>; 2],
}

impl<T: Clone + Default> ByProbe<T> {
    #[inline(always)]
    pub fn at(&mut self, probe: u32) -> &mut T {
        let (range, index) = (&mut self.ranges[probe as usize >> 31], (probe & u32::MAX >> 1) as usize);
        if index >= range.len() {
            range.resize(index + 1, T::default());
        }
        &mut range[index]
    }

    pub fn clear(&mut self) {
        self.ranges.iter_mut().for_each(Vec::clear);
    }
}
