//! A row of centred samples, and the sums of its products with another.

use super::lane_set::LaneSet;
use super::sums::Moments;
use crate::lanes::{BLOCK, LANES, Mask, Row, filled, spread, spread_out};

/// Keeps the sum of 256 squared triple products inside 64 bits. No weight comes near it.
const LARGEST_CENTRED: i32 = 511;
/// With up to so many lanes to a block, taking them one by one is faster than taking the blocks.
const FEW_IN_A_BLOCK: u32 = 10;

#[derive(Default)]
#[repr(C, align(64))]
pub struct Factor {
    /// Zero outside `lanes`.
    values: [[i32; BLOCK]; LANES / BLOCK],
    lanes: LaneSet,
    /// A bit for each block that had any of them.
    blocks: u32,
    /// If it has few lanes: those, and the ones that it has forgotten.
    few: Vec<u8>,
}

const _: () = assert!(LANES <= 1 << u8::BITS);

impl Factor {
    /// `centre` is twice the mean.
    #[inline(always)]
    pub fn set(&mut self, row: &Row, centre: i32, lanes: &Mask) {
        let centred = |sample: u32| (2 * sample as i32 - centre).clamp(-LARGEST_CENTRED, LARGEST_CENTRED);
        if (lanes.count() as usize) < LANES {
            self.values = Default::default();
        }
        (self.lanes, self.blocks) = (LaneSet::of(lanes), 0);
        self.few.clear();
        for (block, bits) in lanes.blocks() {
            self.values[block] = filled(|lane| centred(row.0[block][lane]) & spread(bits, lane) as i32);
            self.blocks |= 1 << block;
        }
        if lanes.count() <= FEW_IN_A_BLOCK * self.blocks.count_ones() {
            lanes.lanes().for_each(|lane| self.few.push(lane as u8));
        }
    }

    #[inline(always)]
    pub fn set_to_product(&mut self, a: &Factor, b: &Factor) {
        for (block, values) in self.values.iter_mut().enumerate() {
            *values = filled(|lane| a.values[block][lane] * b.values[block][lane]);
        }
        (self.lanes, self.blocks) = (a.lanes.within(b.lanes), a.blocks & b.blocks);
        self.few.clear();
        self.few.extend_from_slice(a.fewest(b));
    }

    #[inline(always)]
    pub fn forget(&mut self, lanes: LaneSet) {
        self.lanes = self.lanes.without(lanes);
        for block in each(self.blocks) {
            let kept = spread_out(self.lanes.block(block));
            self.values[block] = filled(|lane| self.values[block][lane] & kept[lane] as i32);
        }
    }

    #[inline(always)]
    pub fn meets(&self, other: &Factor) -> bool {
        !self.lanes.within(other.lanes).is_empty()
    }

    /// The shorter list of the two, if either has one.
    #[inline(always)]
    fn fewest<'a>(&'a self, other: &'a Factor) -> &'a [u8] {
        // An empty list becomes the longest.
        let length = |factor: &Factor| factor.few.len().wrapping_sub(1);
        if length(self) <= length(other) { &self.few } else { &other.few }
    }

    #[inline(always)]
    pub fn products(&self, other: &Factor) -> Moments {
        let (lanes, few) = (self.lanes.within(other.lanes), self.fewest(other));
        let (sum, squares) = if few.is_empty() { self.by_block(other) } else { self.by_lane(other, few) };
        Moments { count: lanes.count(), sum, squares: squares.into() }
    }

    #[inline(always)]
    fn by_lane(&self, other: &Factor, lanes: &[u8]) -> (i64, u64) {
        let (a, b) = (self.values.as_flattened(), other.values.as_flattened());
        lanes.iter().fold((0, 0), |(sum, squares), &lane| {
            let product = i64::from(a[usize::from(lane)] * b[usize::from(lane)]);
            (sum + product, squares + (product * product) as u64)
        })
    }

    #[inline(always)]
    fn by_block(&self, other: &Factor) -> (i64, u64) {
        const WIDTH: usize = 8;
        let (mut sums, mut squares) = ([0i64; WIDTH], [0u64; WIDTH]);
        for block in each(self.blocks & other.blocks) {
            let (a, b) =
                (self.values[block].as_chunks::<WIDTH>().0, other.values[block].as_chunks::<WIDTH>().0);
            for (a, b) in a.iter().zip(b) {
                for lane in 0..WIDTH {
                    let product = i64::from(a[lane] * b[lane]);
                    sums[lane] += product;
                    squares[lane] += (product * product) as u64;
                }
            }
        }
        (sums.iter().sum(), squares.iter().sum())
    }
}

#[inline(always)]
fn each(mut blocks: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let block = (blocks != 0).then(|| blocks.trailing_zeros() as usize % (LANES / BLOCK))?;
        blocks &= blocks - 1;
        Some(block)
    })
}
