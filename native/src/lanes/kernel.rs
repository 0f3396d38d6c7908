//! The work on rows that one path takes, as a flat list.
//!
//! Where all lanes keep together, every batch has the same pointers, counters, latches and probes, and only the
//! content of its rows is new. A kernel is noted from one batch and repeats that part alone. Whatever the noted
//! batch decided by a row's content is checked again, and a batch that fails a check is left to the machine.

use rustc_hash::FxHashMap;

use super::machine::Machine;
use super::pool::Value;
use super::row::{BLOCK, Mask};
use super::weights::{Totals, distances};
use crate::engine::Rows;
use crate::ops::PureOp;
use crate::program::{Measure, WIDEST};

/// The samples numbered below this are the same in all lanes, and equal to their number.
pub const CONSTANTS: u32 = 32 * WIDEST as u32 + 1;

/// `out` is the number of a row in the pool.
#[derive(Clone, Copy)]
pub enum Work {
    Apply {
        op: PureOp,
        out: u32,
        operands: [Value; 3],
    },
    Input {
        out: u32,
        word: usize,
    },
    /// From a region that cannot be written.
    LookUp {
        out: u32,
        region: usize,
        size: u32,
        addresses: Value,
    },
    Output {
        word: usize,
        value: Value,
    },
    /// The value is this word in every lane, or else in none.
    Expect {
        value: Value,
        word: u32,
        is_equal: bool,
    },
    /// The first lane must have the next word that Unicorn wrote.
    Compare(Value),
    Distance {
        sample: u32,
        pair: [Value; 2],
    },
    /// `formula` is an index into `Kernel::formulas`.
    Measure {
        sample: u32,
        formula: usize,
    },
}

pub struct Formula {
    pub measure: Measure,
    pub words: usize,
    pub pairs: [[Value; 2]; WIDEST],
}

/// Numbers the distinct samples of a batch that is being noted.
#[derive(Default)]
pub struct Catalogue {
    pub(super) by_fingerprint: FxHashMap<u64, u32>,
    pub(super) formulas: Vec<Formula>,
    pub(super) varying: u32,
}

pub struct Kernel {
    work: Vec<Work>,
    formulas: Vec<Formula>,
    pub samples: u32,
    rows: usize,
    /// The instructions of the path.
    pub steps: Vec<u32>,
}

impl Kernel {
    /// The indices of the work that the chosen samples need. With `compares` that is every value that Unicorn has.
    #[inline(never)]
    pub fn slice(&self, is_chosen: &[bool], with_outputs: bool, compares: bool) -> Vec<u32> {
        let (mut is_needed, mut kept) = (vec![false; self.rows], vec![0; self.work.len()]);
        let mut first = kept.len();
        for (index, work) in self.work.iter().enumerate().rev() {
            let stays = match *work {
                Work::Apply { out, .. } | Work::Input { out, .. } => {
                    std::mem::take(&mut is_needed[out as usize])
                }
                // A look-up can fault, so it counts even where nothing needs its result.
                Work::LookUp { out, .. } => {
                    is_needed[out as usize] = false;
                    true
                }
                Work::Output { .. } => with_outputs,
                Work::Expect { .. } => true,
                Work::Compare(_) => compares,
                Work::Distance { sample, .. } | Work::Measure { sample, .. } => is_chosen[sample as usize],
            };
            // Without a branch, which would follow the chance of what is chosen.
            kept[first - 1] = index as u32;
            first -= usize::from(stays);
            match work {
                Work::Apply { operands, .. } => {
                    operands.iter().for_each(|v| is_needed[v.row as usize] |= stays)
                }
                Work::Distance { pair, .. } => pair.iter().for_each(|v| is_needed[v.row as usize] |= stays),
                _ => self.operands(work).iter().for_each(|v| is_needed[v.row as usize] |= stays),
            }
        }
        kept.split_off(first)
    }

    #[inline(always)]
    fn operands<'a>(&'a self, work: &'a Work) -> &'a [Value] {
        match work {
            Work::Apply { operands, .. } => operands,
            Work::Input { .. } => &[],
            Work::LookUp { addresses: value, .. }
            | Work::Output { value, .. }
            | Work::Expect { value, .. }
            | Work::Compare(value) => std::slice::from_ref(value),
            Work::Distance { pair, .. } => pair,
            Work::Measure { formula, .. } => self.formulas[*formula].pairs.as_flattened(),
        }
    }
}

impl Machine {
    pub fn start_noting(&mut self) {
        self.pool.start_noting();
    }

    /// None if the lanes parted, or did what no kernel can.
    pub fn noted_kernel(&mut self, catalogue: Catalogue, steps: &[u32]) -> Option<Kernel> {
        let (work, samples) = (self.pool.take_notes()?, CONSTANTS + catalogue.varying);
        Some(Kernel {
            work,
            formulas: catalogue.formulas,
            samples,
            rows: self.pool.size(),
            steps: steps.to_vec(),
        })
    }

    /// Runs so many traces from row `first` on. `tape` has what Unicorn wrote in the first of them. Returns whether
    /// they all took the kernel's path; only then do the outputs hold, and the totals of the slice's samples.
    pub fn repeat(
        &mut self,
        (kernel, slice): (&Kernel, &[u32]),
        (first, lanes): (usize, usize),
        tape: &[u32],
        data: &mut Rows,
        totals: &mut Vec<Totals>,
    ) -> bool {
        let (mask, blocks, simd) = (Mask::first_lanes(lanes), lanes.div_ceil(BLOCK), self.pool.simd);
        let (pool, out, mut tape) = (&mut self.pool, &mut self.scratch, tape.iter());
        totals.clear();
        totals.extend((0..CONSTANTS).map(|weight| (weight * mask.count(), weight * weight * mask.count())));
        simd.run(
            #[inline(always)]
            || {
                for &index in slice {
                    match kernel.work[index as usize] {
                        Work::Apply { op, out: row, ref operands } => {
                            pool.compute(op, operands, 0..blocks, out);
                            pool.exchange(row, out);
                        }
                        Work::Input { out: row, word } => {
                            let rows = data.inputs[first * data.input_words..].chunks_exact(data.input_words);
                            out.lanes_mut()[..lanes]
                                .iter_mut()
                                .zip(rows)
                                .for_each(|(place, row)| *place = row[word]);
                            pool.exchange(row, out);
                        }
                        Work::LookUp { out: row, region, size, addresses } => {
                            if !self.memory.gather(region, pool, addresses, size, &mask, out) {
                                return false;
                            }
                            pool.exchange(row, out);
                        }
                        Work::Output { word, value } => {
                            (0..lanes)
                                .for_each(|lane| data.output(first + lane)[word] = pool.lane(value, lane));
                        }
                        Work::Expect { value, word, is_equal } => {
                            let differing = pool.differing(value, word, &mask).count();
                            if differing != if is_equal { 0 } else { mask.count() } {
                                return false;
                            }
                        }
                        Work::Compare(value) => {
                            if tape.next() != Some(&pool.lane(value, 0)) {
                                return false;
                            }
                        }
                        Work::Distance { pair, .. } => {
                            totals.push(distances(simd, &[pool.change(pair)], &mask))
                        }
                        Work::Measure { formula, .. } => {
                            totals.push(kernel.formulas[formula].totals(pool, &mask, out));
                        }
                    }
                }
                true
            },
        )
    }
}
