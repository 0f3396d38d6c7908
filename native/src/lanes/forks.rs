//! Which ways each conditional instruction has gone, so that a kernel knows where to expect lanes to part.

const FAILED: u8 = 1;
const HELD: u8 = 2;
const PARTED: u8 = 4;
const REFUSED: u8 = 8;

/// By the number of the instruction.
#[derive(Clone, Default)]
pub struct Forks(Vec<u8>);

impl Forks {
    pub fn make_room(&mut self, instructions: u32) {
        self.0.resize(instructions as usize, 0);
    }

    /// Of so many lanes, the condition held for `running`.
    #[inline(always)]
    pub fn learn(&mut self, number: u32, running: u32, lanes: u32) {
        let (failed, held) = (u8::from(running < lanes), u8::from(running > 0));
        let ways = (FAILED * failed) | (HELD * held) | (PARTED * failed * held);
        if ways & !self.0[number as usize] != 0 {
            self.0[number as usize] |= ways;
            // A region may have failed for want of this way.
            self.0.iter_mut().for_each(|ways| *ways &= !REFUSED);
        }
    }

    /// No region can start here. A kernel still serves the batches whose lanes agree.
    pub fn refuse(&mut self, number: u32) {
        self.0[number as usize] |= REFUSED;
    }

    pub fn has_gone(&self, number: u32, holds: bool) -> bool {
        self.0[number as usize] & if holds { HELD } else { FAILED } != 0
    }

    pub fn parts_lanes(&self, number: u32) -> bool {
        self.0[number as usize] & (PARTED | REFUSED) == PARTED
    }
}
