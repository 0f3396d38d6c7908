//! Which instruction left the content of a register, latch or byte.

use super::row::Mask;

// Instructions lie at even addresses, which leaves the odd ones for markers.
pub const NOBODY: u32 = 1;
const MIXED: u32 = 3;

/// Nearly always the same in all lanes, so lanes are kept apart only when they must be.
#[derive(Clone)]
pub struct Writer {
    shared: u32,
    by_lane: Vec<u32>,
}

impl Writer {
    pub const NONE: Writer = Writer { shared: NOBODY, by_lane: Vec::new() };

    #[inline(always)]
    pub fn shared(&self) -> Option<u32> {
        (self.shared != MIXED).then_some(self.shared)
    }

    #[inline(always)]
    pub fn of(&self, lane: usize) -> u32 {
        self.shared().unwrap_or_else(|| self.by_lane[lane])
    }

    /// Sets the lanes of `mask`, or all lanes.
    #[inline(always)]
    pub fn set<const N: usize>(&mut self, address: u32, mask: Option<&Mask<N>>) {
        match mask {
            None => self.shared = address,
            Some(mask) if self.shared != address => self.set_lanes(address, mask),
            Some(_) => {}
        }
    }

    #[inline(always)]
    fn set_lanes<const N: usize>(&mut self, address: u32, mask: &Mask<N>) {
        for (writer, &chosen) in self.spread::<N>().iter_mut().zip(&mask.row.0) {
            *writer ^= (*writer ^ address) & chosen;
        }
    }

    #[inline(always)]
    pub fn set_lane<const N: usize>(&mut self, address: u32, lane: usize) {
        if self.shared != address {
            self.spread::<N>()[lane] = address;
        }
    }

    #[inline(always)]
    fn spread<const N: usize>(&mut self) -> &mut [u32] {
        if self.shared != MIXED {
            self.by_lane.clear();
            self.by_lane.resize(N, self.shared);
            self.shared = MIXED;
        }
        &mut self.by_lane[..N]
    }

    /// Meaningful only where `shared` gives None.
    #[inline(always)]
    pub fn lanes<const N: usize>(&self) -> &[u32] {
        &self.by_lane[..N]
    }

    #[inline(always)]
    pub fn copy(&mut self, other: &Writer) {
        self.shared = other.shared;
        if other.shared == MIXED {
            self.by_lane.clone_from(&other.by_lane);
        }
    }
}
