//! Which ways each conditional instruction has gone, so that a kernel knows where to expect lanes to part.

const FAILED: u8 = 1;
const HELD: u8 = 2;
const PARTED: u8 = 4;
const NARROWED: u8 = 8;
const REFUSED: u8 = 16;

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
            self.0.iter_mut().for_each(|ways| *ways &= !(NARROWED | REFUSED));
        }
    }

    /// A region that started here has failed. The second time, none starts here any more, though a kernel still
    /// serves the batches whose lanes agree.
    pub fn refuse(&mut self, number: u32) {
        let ways = &mut self.0[number as usize];
        *ways |= if *ways & NARROWED == 0 { NARROWED } else { REFUSED };
    }

    /// Whether an instruction that has gone both ways is a fork in the region that `first` starts.
    ///
    /// A count of tries never parts the lanes that run together, and needs a fork. An outer loop's count looks the
    /// same, since flags share their word with older ones, and must have none. So the second attempt leaves both out.
    pub fn is_fork_after(&self, first: u32, number: u32) -> bool {
        self.0[first as usize] & NARROWED == 0 || self.0[number as usize] & PARTED != 0
    }

    pub fn has_gone(&self, number: u32, holds: bool) -> bool {
        self.0[number as usize] & if holds { HELD } else { FAILED } != 0
    }

    pub fn parts_lanes(&self, number: u32) -> bool {
        self.0[number as usize] & (PARTED | REFUSED) == PARTED
    }
}
