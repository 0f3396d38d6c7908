//! The work on rows that a batch takes, as flat lists.
//!
//! Where all lanes keep together, every batch has the same pointers, counters, latches and probes, and only the
//! content of its rows is new. A kernel is noted from one batch and repeats that part alone. Whatever the noted
//! batch decided by a row's content is checked again, and a batch that fails a check is left to the machine.
//!
//! Where lanes part and soon meet again, the kernel has a region: a list for each way from one fork to the next.

mod crossing;
mod drift;
mod exploring;
mod noting;
mod origins;
mod places;
mod routes;
mod running;
mod shape;
mod slicing;
mod stretch;

pub use crossing::Chooser;
pub use origins::Origins;
pub use routes::Routes;
pub use running::{Batch, Harvest};
pub use stretch::{CONSTANTS, Formula, Sampled, Stretch};

use std::sync::{Arc, OnceLock};

use super::pool::Value;
use crate::ops::PureOp;
use crate::path::Counts;
use shape::Shape;

/// Of a kernel. With its probes that takes about 200 MB.
pub const MOST_WORK: usize = 3 << 20;

/// `out` is the number of a row in the pool, and `formula` an index into `Stretch::formulas`.
#[derive(Clone, Copy, PartialEq)]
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
    /// From a region of memory that cannot be written.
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
    Measure {
        sample: u32,
        formula: u32,
    },
    /// All lanes get this writer in `Machine::sources`.
    Label {
        out: u32,
        source: u32,
    },
    /// Of the lanes that have this writer there. The next sample is their count.
    Split {
        sample: u32,
        formula: u32,
        sources: Value,
        source: u32,
    },
    /// An index into `Kernel::regions`.
    Cross(usize),
}

impl Work {
    fn out(&self) -> Option<u32> {
        match *self {
            Work::Apply { out, .. } | Work::Input { out, .. } | Work::LookUp { out, .. } => Some(out),
            _ => None,
        }
    }
}

/// A conditional instruction at which lanes part.
#[derive(Clone, Copy, PartialEq)]
struct Fork {
    condition: Value,
    /// The index of the leg on which the condition fails. On the next one it holds.
    legs: usize,
}

struct Region {
    /// The number of the first fork's instruction.
    instruction: u32,
    condition: Value,
    /// An index into `Kernel::shapes`, and the rows that its odd ones stand for.
    shape: usize,
    rows: Vec<u32>,
    /// How many steps of the main stretch come before it.
    position: usize,
    counts: Counts,
}

pub struct Kernel {
    /// No two have the same, so that a tally knows the one whose probes it has numbered.
    pub serial: u64,
    /// What all lanes run.
    pub main: Stretch,
    /// Of its visits.
    pub keys: Vec<u64>,
    regions: Vec<Region>,
    shapes: Vec<Shape>,
    rows: usize,
    /// Its slices for all samples, with which each class starts.
    whole: [OnceLock<Arc<[u32]>>; 2],
}
