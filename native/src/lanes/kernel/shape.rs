//! The legs of a region, on rows of their own. All regions that are alike share them, so that they stay in the cache.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Fork, Stretch, Work};
use crate::lanes::pool::Value;

/// So many of a fork's latest shapes are searched for an equal one.
const RECENT: usize = 8;

/// The way from a fork, that included, to the next one or to the end of the region.
#[derive(PartialEq)]
pub struct Leg {
    pub stretch: Stretch,
    /// Rows that take a value in the lanes that came this way. That value is a scalar or made by the leg.
    pub carries: Vec<(u32, Value)>,
    /// Likewise for writers.
    pub marks: Vec<(u32, u32)>,
    pub next: Option<Fork>,
}

/// The indices of some of a leg's work, and the rows from before the leg that it needs.
#[derive(Default)]
pub struct Slice {
    pub work: Vec<u32>,
    pub reads: Vec<u32>,
}

/// Its odd rows stand for those of a region, and the legs make the even ones.
pub struct Shape {
    pub legs: Vec<Leg>,
    /// Of each leg: with no sample or comparison, and with all.
    pub slices: Vec<[Slice; 2]>,
    /// By row: whether a leg needs it, or it carries something that is needed later.
    pub is_needed: Vec<bool>,
}

/// The index, among a region's rows, of the one that an odd row stands for.
#[inline(always)]
pub fn outer(row: u32) -> usize {
    row as usize / 2
}

pub fn inner(index: usize) -> usize {
    2 * index + 1
}

#[derive(Default)]
pub struct Shapes {
    pub all: Vec<Shape>,
    by_fork: FxHashMap<u32, Vec<usize>>,
    /// Of all legs.
    pub work: usize,
}

impl Shapes {
    /// Takes the legs of a region that starts at this instruction. Returns their shape, and the region's rows.
    pub fn add(&mut self, fork: u32, mut legs: Vec<Leg>) -> (usize, Vec<u32>) {
        let mut rows = IndexSet::default();
        let made = legs.iter_mut().map(|leg| leg.renumber(&mut rows)).max().unwrap_or(0);
        let known = self.by_fork.entry(fork).or_default();
        let equal = known.iter().rev().take(RECENT).copied().find(|&shape| self.all[shape].legs == legs);
        let shape = equal.unwrap_or_else(|| {
            known.push(self.all.len());
            self.work += legs.iter().map(|leg| leg.stretch.work.len()).sum::<usize>();
            let is_needed = vec![false; inner(rows.len().max(made))];
            self.all.push(Shape { legs, slices: Vec::new(), is_needed });
            self.all.len() - 1
        });
        (shape, rows.into_iter().collect())
    }
}

impl Leg {
    /// Adds to the region's rows, and returns how many it makes itself.
    fn renumber(&mut self, rows: &mut IndexSet<u32, FxBuildHasher>) -> usize {
        let (mut made, mut count) = (FxHashMap::default(), 0);
        let mut read = |row: &mut u32, made: &FxHashMap<u32, u32>| {
            if *row != 0 {
                *row = made.get(row).copied().unwrap_or_else(|| inner(rows.insert_full(*row).0) as u32);
            }
        };
        let Stretch { work, formulas, .. } = &mut self.stretch;
        for work in work {
            let (values, formula, out): (&mut [Value], _, _) = match work {
                Work::Apply { operands, out, .. } => (operands, None, Some(out)),
                Work::LookUp { addresses, out, .. } => (std::slice::from_mut(addresses), None, Some(out)),
                Work::Expect { value, .. } | Work::Compare(value) => {
                    (std::slice::from_mut(value), None, None)
                }
                Work::Distance { pair, .. } => (pair, None, None),
                Work::Measure { formula, .. } => (&mut [], Some(*formula), None),
                Work::Split { formula, sources, .. } => (std::slice::from_mut(sources), Some(*formula), None),
                Work::Input { .. } | Work::Output { .. } | Work::Label { .. } | Work::Cross(_) => {
                    unreachable!("not in a leg")
                }
            };
            let pairs = formula.map(|formula| formulas[formula as usize].pairs.as_flattened_mut());
            values
                .iter_mut()
                .chain(pairs.into_iter().flatten())
                .for_each(|value| read(&mut value.row, &made));
            if let Some(out) = out {
                count += 1;
                made.insert(std::mem::replace(out, 2 * count), 2 * count);
            }
        }
        let carried = self.carries.iter_mut().flat_map(|(row, value)| [row, &mut value.row]);
        let carried = carried.chain(self.marks.iter_mut().map(|(row, _)| row));
        carried
            .chain(self.next.as_mut().map(|fork| &mut fork.condition.row))
            .for_each(|row| read(row, &made));
        count as usize
    }
}
