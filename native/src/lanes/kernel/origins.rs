//! The writers of a place in a running kernel, where those differ between lanes.

use crate::lanes::{LaneSet, Mask};

/// Unlike `Labels` it neither simplifies itself nor counts lanes, since a kernel sets it often.
#[derive(Clone, Default)]
pub struct Origins(Vec<(u32, LaneSet)>);

impl Origins {
    #[inline(always)]
    pub fn set_all(&mut self, writer: u32, everyone: &Mask) {
        self.0.clear();
        self.0.push((writer, LaneSet::of(everyone)));
    }

    #[inline(always)]
    pub fn set(&mut self, writer: u32, mask: &Mask) {
        let (written, mut is_new) = (LaneSet::of(mask), true);
        for (other, lanes) in &mut self.0 {
            *lanes = if *other == writer { lanes.with(written) } else { lanes.without(written) };
            is_new &= *other != writer;
        }
        if is_new {
            self.0.push((writer, written));
        }
    }

    #[inline(always)]
    pub fn lanes_of(&self, writer: u32) -> Mask {
        let found = self.0.iter().find(|(other, _)| *other == writer);
        found.map_or(Mask::EMPTY, |(_, lanes)| Mask::from_blocks(|block| lanes.block(block)))
    }
}
