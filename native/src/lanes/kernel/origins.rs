//! The writers of a place in a running kernel, where those differ between lanes.

use crate::lanes::row::{Bits, Mask};

/// Unlike `Labels` it neither simplifies itself nor counts lanes, since a kernel sets it often.
#[derive(Clone, Default)]
pub struct Origins(Vec<(u32, Bits)>);

impl Origins {
    #[inline(always)]
    pub fn set_all(&mut self, writer: u32, everyone: &Mask) {
        self.0.clear();
        self.0.push((writer, everyone.bits()));
    }

    #[inline(always)]
    pub fn set(&mut self, writer: u32, mask: &Mask) {
        let (mask, mut is_new) = (mask.bits(), true);
        for (other, bits) in &mut self.0 {
            let gained = u32::from(*other == writer).wrapping_neg();
            *bits = std::array::from_fn(|block| bits[block] & !mask[block] | mask[block] & gained);
            is_new &= *other != writer;
        }
        if is_new {
            self.0.push((writer, mask));
        }
    }

    #[inline(always)]
    pub fn lanes_of(&self, writer: u32) -> Mask {
        let found = self.0.iter().find(|(other, _)| *other == writer);
        found.map_or(Mask::EMPTY, |(_, bits)| Mask::from_blocks(|block| bits[block]))
    }
}
