//! A row of centred samples, and the sums of its products with another.
//!
//! Where one of two has few lanes, both are packed to those first. The samples of a detour mostly have the same
//! lanes, so one packing serves many products.

use super::sums::Moments;
use crate::lanes::{BLOCK, LANES, LaneSet, Mask, Row, filled, spread, spread_out};

/// Keeps the sum of 256 squared triple products inside 64 bits. No weight comes near it.
const LARGEST_CENTRED: i32 = 511;
/// Packing pays with up to so many lanes to a block.
const FEW_IN_A_BLOCK: usize = 12;
const MOST_PACKED: usize = FEW_IN_A_BLOCK * BLOCKS;
const BLOCKS: usize = LANES / BLOCK;
/// Packed values come in chunks of so many.
const CHUNK: usize = 4;

type Values = [[i32; BLOCK]; BLOCKS];

/// The lanes that a factor started with, if they were few.
#[derive(Clone, Copy)]
struct Few {
    set: LaneSet,
    /// `usize::MAX` if they were many.
    count: usize,
    list: [u8; MOST_PACKED],
}

const _: () = assert!(LANES <= 1 << u8::BITS);

/// A factor's values in some lanes, and then zeros.
#[derive(Clone, Default)]
#[repr(C, align(32))]
struct Packed {
    /// Empty once the values have changed.
    lanes: LaneSet,
    values: [[i32; CHUNK]; MOST_PACKED / CHUNK],
}

impl Packed {
    #[inline(always)]
    fn of(&mut self, values: &Values, few: &Few) -> &[[i32; CHUNK]] {
        let chunks = few.count.div_ceil(CHUNK);
        if !self.lanes.equals(few.set) {
            (self.lanes, self.values[chunks - 1]) = (few.set, [0; CHUNK]);
            for (value, &lane) in self.values.as_flattened_mut().iter_mut().zip(&few.list[..few.count]) {
                *value = values.as_flattened()[usize::from(lane)];
            }
        }
        &self.values[..chunks]
    }
}

#[derive(Clone)]
#[repr(C, align(64))]
pub struct Factor {
    /// Zero outside `lanes`.
    values: Values,
    lanes: LaneSet,
    /// A bit for each block that had any of them.
    blocks: u32,
    few: Few,
    /// To its own few lanes, and to those of the last factor that had fewer.
    own: Packed,
    others: Packed,
}

impl Default for Factor {
    fn default() -> Self {
        let (values, lanes, blocks, own, others) = Default::default();
        Factor {
            values,
            lanes,
            blocks,
            few: Few { set: lanes, count: usize::MAX, list: [0; _] },
            own,
            others,
        }
    }
}

impl Factor {
    /// `centre` is twice the mean. There must be a lane.
    #[inline(always)]
    pub fn set(&mut self, row: &Row, centre: i32, lanes: &Mask) {
        let centred = |sample: u32| (2 * sample as i32 - centre).clamp(-LARGEST_CENTRED, LARGEST_CENTRED);
        let count = lanes.count() as usize;
        if count < LANES {
            self.values = Default::default();
        }
        (self.blocks, self.few.count) = (0, usize::MAX);
        self.change_to(LaneSet::of(lanes));
        for (block, bits) in lanes.blocks() {
            self.values[block] = filled(|lane| centred(row.0[block][lane]) & spread(bits, lane) as i32);
            self.blocks |= 1 << block;
        }
        if count <= FEW_IN_A_BLOCK * self.blocks.count_ones() as usize {
            (self.few.set, self.few.count) = (self.lanes, count);
            self.few.list.iter_mut().zip(lanes.lanes()).for_each(|(place, lane)| *place = lane as u8);
        }
    }

    #[inline(always)]
    pub fn set_to_product(&mut self, a: &Factor, b: &Factor) {
        for (block, values) in self.values.iter_mut().enumerate() {
            *values = filled(|lane| a.values[block][lane] * b.values[block][lane]);
        }
        (self.blocks, self.few) =
            (a.blocks & b.blocks, if a.few.count <= b.few.count { a.few } else { b.few });
        self.change_to(a.lanes.within(b.lanes));
    }

    #[inline(always)]
    pub fn narrow_to(&mut self, lanes: LaneSet) {
        if lanes.equals(self.lanes) {
            return;
        }
        self.change_to(lanes);
        for block in each(self.blocks) {
            let kept = spread_out(self.lanes.block(block));
            self.values[block] = filled(|lane| self.values[block][lane] & kept[lane] as i32);
        }
    }

    #[inline(always)]
    fn change_to(&mut self, lanes: LaneSet) {
        (self.lanes, self.own.lanes, self.others.lanes) = (lanes, LaneSet::default(), LaneSet::default());
    }

    #[inline(always)]
    pub fn meets(&self, lanes: LaneSet) -> bool {
        !self.lanes.within(lanes).is_empty()
    }

    #[inline(always)]
    pub fn products(&mut self, other: &mut Factor) -> Moments {
        let count = self.lanes.within(other.lanes).count();
        let (sum, squares) = if self.few.count.min(other.few.count) == usize::MAX {
            of_blocks(&self.values, &other.values, self.blocks & other.blocks)
        } else {
            let (host, guest) = if self.few.count <= other.few.count { (self, other) } else { (other, self) };
            of_chunks(host.own.of(&host.values, &host.few), guest.others.of(&guest.values, &host.few))
        };
        Moments { count, sum, squares: squares.into() }
    }
}

/// The sum of the products, and of their squares.
#[inline(always)]
fn of_blocks(a: &Values, b: &Values, blocks: u32) -> (i64, u64) {
    const WIDTH: usize = 8;
    let (mut sums, mut squares) = ([0i64; WIDTH], [0u64; WIDTH]);
    for block in each(blocks).map(|block| block % BLOCKS) {
        for (a, b) in a[block].as_chunks::<WIDTH>().0.iter().zip(b[block].as_chunks::<WIDTH>().0) {
            add_products((&mut sums, &mut squares), *a, *b);
        }
    }
    (sums.iter().sum(), squares.iter().sum())
}

/// Likewise, with less to do at the end.
#[inline(always)]
fn of_chunks(a: &[[i32; CHUNK]], b: &[[i32; CHUNK]]) -> (i64, u64) {
    let (mut sums, mut squares) = ([0i64; CHUNK], [0u64; CHUNK]);
    // The compiler would vectorise a counted loop across the chunks, and gather their lanes one by one.
    for chunk in each((1 << a.len()) - 1) {
        add_products((&mut sums, &mut squares), a[chunk], b[chunk]);
    }
    (sums.iter().sum(), squares.iter().sum())
}

#[inline(always)]
fn add_products<const N: usize>((sums, squares): (&mut [i64; N], &mut [u64; N]), a: [i32; N], b: [i32; N]) {
    for lane in 0..N {
        let product = i64::from(a[lane] * b[lane]);
        sums[lane] += product;
        squares[lane] += (product * product) as u64;
    }
}

#[inline(always)]
fn each(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(index)
    })
}
