//! Leaves out the work of a kernel that nothing needs.

use std::sync::Arc;

use super::shape::{Leg, Shape, Slice, inner, outer};
use super::{Kernel, Region, Stretch, Work};
use crate::lanes::pool::Value;

/// What a slice is to give.
struct Wanted<F> {
    /// By the number of the sample.
    is_chosen: F,
    outputs: bool,
    /// Every value that Unicorn has.
    compares: bool,
}

fn all_or_nothing(all: bool) -> Wanted<impl Fn(u32) -> bool> {
    Wanted { is_chosen: move |_| all, outputs: all, compares: all }
}

impl Kernel {
    /// The indices of the main work that the chosen samples need.
    pub fn slice(&self, is_chosen: &[bool], outputs: bool, compares: bool) -> Arc<[u32]> {
        let slice = || self.slice_anew(is_chosen, outputs, compares).into();
        match outputs && !is_chosen.contains(&false) {
            true => self.whole[usize::from(compares)].get_or_init(slice).clone(),
            false => slice(),
        }
    }

    #[inline(never)]
    fn slice_anew(&self, is_chosen: &[bool], outputs: bool, compares: bool) -> Vec<u32> {
        let wanted = Wanted { is_chosen: |sample| is_chosen[sample as usize], outputs, compares };
        self.main.slice(&wanted, &mut vec![false; self.rows], |index, is_needed| {
            let region = &self.regions[index];
            region.mark_needs(&self.shapes[region.shape], is_needed);
        })
    }

    /// Once, for what any region of the same shape needs.
    pub(super) fn slice_legs(&mut self) {
        self.shapes.iter_mut().for_each(Shape::slice);
        let mut has_grown = !self.shapes.is_empty();
        while std::mem::take(&mut has_grown) {
            self.main.slice(&all_or_nothing(true), &mut vec![false; self.rows], |index, is_needed| {
                let (region, shape) = (&self.regions[index], &mut self.shapes[self.regions[index].shape]);
                let mut is_stale = false;
                for row in shape.legs.iter().flat_map(Leg::changed_rows) {
                    is_stale |=
                        is_needed[region.rows[outer(row)] as usize] && newly(&mut shape.is_needed, row);
                }
                if is_stale {
                    shape.slice();
                    has_grown = true;
                }
                region.mark_needs(shape, is_needed);
            });
        }
        for Shape { legs, is_needed, .. } in &mut self.shapes {
            for leg in legs {
                leg.carries.retain(|&(row, _)| is_needed[row as usize]);
                leg.marks.retain(|&(row, _)| is_needed[row as usize]);
            }
        }
    }
}

/// Marks a row, and returns whether it was not yet.
fn newly(is_needed: &mut [bool], row: u32) -> bool {
    !std::mem::replace(&mut is_needed[row as usize], true)
}

impl Region {
    fn mark_needs(&self, shape: &Shape, is_needed: &mut [bool]) {
        is_needed[self.condition.row as usize] = true;
        for (index, &row) in self.rows.iter().enumerate() {
            is_needed[row as usize] |= shape.is_needed[inner(index)];
        }
    }
}

impl Shape {
    fn slice(&mut self) {
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            self.slices = self
                .legs
                .iter()
                .map(|leg| [false, true].map(|all| leg.slice(&self.is_needed, all)))
                .collect();
            for &row in self.slices.iter().flat_map(|[_, whole]| &whole.reads) {
                has_grown |= newly(&mut self.is_needed, row);
            }
        }
    }
}

impl Leg {
    fn changed_rows(&self) -> impl Iterator<Item = u32> {
        self.carries.iter().map(|&(row, _)| row).chain(self.marks.iter().map(|&(row, _)| row))
    }

    fn slice(&self, is_carried: &[bool], with_samples: bool) -> Slice {
        let carried =
            self.carries.iter().filter(|&&(row, _)| is_carried[row as usize]).map(|&(_, value)| value);
        let mut is_needed = vec![false; is_carried.len()];
        carried
            .chain(self.next.map(|fork| fork.condition))
            .for_each(|value| is_needed[value.row as usize] = true);
        let wanted = all_or_nothing(with_samples);
        let work = self.stretch.slice(&wanted, &mut is_needed, |_, _| unreachable!("regions do not nest"));
        Slice { work, reads: (1..is_needed.len() as u32).filter(|&row| is_needed[row as usize]).collect() }
    }
}

impl Stretch {
    /// Turns the rows that are needed after it into those that are needed before, as `cross` does for a region.
    #[inline(always)]
    fn slice(
        &self,
        wanted: &Wanted<impl Fn(u32) -> bool>,
        is_needed: &mut [bool],
        mut cross: impl FnMut(usize, &mut [bool]),
    ) -> Vec<u32> {
        let mut kept = vec![0; self.work.len()];
        let mut first = kept.len();
        for (index, work) in self.work.iter().enumerate().rev() {
            let stays = match *work {
                Work::Apply { out, .. } | Work::Input { out, .. } | Work::Label { out, .. } => {
                    std::mem::take(&mut is_needed[out as usize])
                }
                // A look-up can fault, so it counts even where nothing needs its result.
                Work::LookUp { out, .. } => {
                    is_needed[out as usize] = false;
                    true
                }
                Work::Output { .. } => wanted.outputs,
                Work::Expect { .. } => true,
                Work::Compare(_) => wanted.compares,
                Work::Distance { sample, .. } | Work::Measure { sample, .. } | Work::Split { sample, .. } => {
                    (wanted.is_chosen)(sample)
                }
                Work::Cross(region) => {
                    cross(region, is_needed);
                    true
                }
            };
            // Without a branch, which would follow the chance of what is chosen.
            kept[first - 1] = index as u32;
            first -= usize::from(stays);
            self.operands(work, |value| is_needed[value.row as usize] |= stays);
        }
        kept.split_off(first)
    }

    #[inline(always)]
    fn operands(&self, work: &Work, mut visit: impl FnMut(Value)) {
        let pairs = |formula: u32| self.formulas[formula as usize].pairs.as_flattened().iter().copied();
        match *work {
            Work::Apply { operands, .. } => operands.into_iter().for_each(visit),
            Work::Input { .. } | Work::Label { .. } | Work::Cross(_) => {}
            Work::LookUp { addresses: value, .. }
            | Work::Output { value, .. }
            | Work::Expect { value, .. }
            | Work::Compare(value) => visit(value),
            Work::Distance { pair, .. } => pair.into_iter().for_each(visit),
            Work::Measure { formula, .. } => pairs(formula).for_each(visit),
            Work::Split { formula, sources, .. } => pairs(formula).chain([sources]).for_each(visit),
        }
    }
}
