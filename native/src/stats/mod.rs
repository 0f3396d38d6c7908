//! Streaming statistics. All sums are integers, so they do not depend on the order in which traces arrive.

mod by_probe;
mod combinations;
mod factors;
mod ledger;
mod numbering;
mod numbers;
mod probes;
mod rare;
mod span;
mod sums;
mod tally;
mod transfer;

pub use combinations::Plan;
pub use probes::{Point, outcomes, probe_key};
pub use sums::{Comparison, Moments};
pub use tally::{Summary, Tally};
