//! What the prover can say of a probe, or of several.

use super::inputs::{Secrets, Values};
use super::judge::Terms;

/// Why a statistic is independent of the secrets, from the simplest reason up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rule {
    NoSecret,
    Mask,
    Counting,
}

/// Why it is not decided. `leaksim/analyse/prover/reasons.py` puts each into words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Doubt {
    /// Counting took more steps than a probe may have.
    Hard,
    /// The run's steps were used up before it.
    Budget,
    /// It holds a result that the lifted form does not give.
    Opaque,
    /// It holds an input that is not made of free bits.
    Distribution,
    /// Whether it is sampled at all depends on a mask or a secret.
    Conditional,
    /// Its measure is a Python function, or is cut off at the largest sample.
    Measure,
    /// The path to it depends on a mask or a secret, or has too many alternatives.
    Path,
    /// Some public inputs lead to a fault.
    Fault,
    /// It follows an access whose address could be almost anything.
    Address,
    /// One of its points, or a pair of them, is undecided.
    Lower,
}

#[derive(Clone, Debug)]
pub struct Leak {
    /// They agree on the public inputs.
    pub inputs: [Values; 2],
    /// The statistic for the first, less that for the second. Always positive.
    pub difference: f64,
    /// Those that change the statistic, or are not proved not to.
    pub secrets: Secrets,
    /// For the probing property: the bits whose XOR is the statistic, as (point, bit).
    pub parity: Vec<(usize, usize)>,
    /// The part of the statistic that depends on secrets, if the judge `keeps_sums`.
    pub sum: Terms,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Proved(Rule),
    Leaks(Box<Leak>),
    Undecided(Doubt),
}

/// A verdict without its counterexample. Of several for one probe, the greatest stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Status {
    Proved(Rule),
    Undecided(Doubt),
    Leaks,
}

impl Verdict {
    pub fn status(&self) -> Status {
        match self {
            Verdict::Proved(rule) => Status::Proved(*rule),
            Verdict::Leaks(_) => Status::Leaks,
            Verdict::Undecided(doubt) => Status::Undecided(*doubt),
        }
    }
}
