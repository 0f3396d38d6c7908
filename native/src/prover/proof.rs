//! Everything that the prover has decided about a scenario.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::inputs::Secrets;
use super::verdict::{Doubt, Leak, Status};
use crate::random::derive;

/// One sample of a trace, as the statistics name it.
#[derive(Clone, Copy)]
pub struct Point {
    pub step: u64,
    pub address: u32,
    pub event: u32,
    pub source: u32,
}

/// A probe, with all its sources and on all paths.
pub struct Judged {
    pub point: Point,
    pub status: Status,
    /// Whether the path to it depends on public inputs.
    pub follows_fork: bool,
}

pub struct Counterexample {
    pub points: Vec<Point>,
    pub leak: Leak,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub proved: u64,
    pub leaking: u64,
    pub undecided: u64,
}

impl Tally {
    pub fn count(&mut self, status: Status, number: u64) {
        let count = match status {
            Status::Proved(_) => &mut self.proved,
            Status::Leaks => &mut self.leaking,
            Status::Undecided(_) => &mut self.undecided,
        };
        *count = count.saturating_add(number);
    }
}

#[derive(Default)]
pub struct Proof {
    /// By step and event, in the order of time.
    pub probes: IndexMap<(u64, u32), Judged, FxBuildHasher>,
    /// For the same code: the first leak, and the strongest. Both list the secrets of them all.
    pub leaks: IndexMap<u64, [Counterexample; 2], FxBuildHasher>,
    /// Leaks between inputs that give the same released outputs.
    pub unreleased: Vec<Counterexample>,
    /// The code of each probe or combination that leaks on some path or from some source.
    leaking: FxHashSet<(u64, u64)>,
    /// The secrets in each one that is undecided on some path or from some source.
    suspects: FxHashMap<u64, Secrets>,
    /// The combinations of orders 2 and 3.
    pub higher: [Tally; 2],
    /// The combinations that were judged and not proved.
    pub(super) open: FxHashMap<u64, Status>,
    /// For orders 2 and 3, the probes of which every combination within the span that ends there was judged.
    pub(super) combined: [FxHashSet<(u64, u32)>; 2],
    /// Why combinations are undecided, with how many and the address of the first.
    pub doubts: IndexMap<Doubt, (u64, u32), FxBuildHasher>,
    /// Why it did not get to the end of every path, and where.
    pub stop: Option<(Doubt, u32)>,
    pub paths: usize,
    pub cuts: u32,
    pub work: u64,
}

/// The same for any order of the points.
pub fn combination_key(points: &[(u64, u32)]) -> u64 {
    points.iter().fold(0, |key, &(step, event)| key.wrapping_add(derive(step, event.into())))
}

fn key_of(points: &[Point]) -> u64 {
    combination_key(&points.iter().map(|point| (point.step, point.event)).collect::<Vec<_>>())
}

/// The same for every visit to the same code.
pub fn code_key(points: &[Point]) -> u64 {
    let of = |key, p: &Point| {
        derive(derive(key, p.source.into()), u64::from(p.address) << 32 | u64::from(p.event))
    };
    points.iter().fold(0, of)
}

impl Proof {
    pub(super) fn note(&mut self, point: Point, status: Status, follows_fork: bool) {
        let judged =
            self.probes.entry((point.step, point.event)).or_insert(Judged { point, status, follows_fork });
        judged.status = judged.status.max(status);
    }

    pub(super) fn attributed(&self, points: &[Point]) -> Secrets {
        self.leaks.get(&code_key(points)).map(|[first, _]| first.leak.secrets.clone()).unwrap_or_default()
    }

    /// A leak hides that the same probe is undecided elsewhere, and so has to answer for these secrets too.
    pub(super) fn suspect(&mut self, points: &[Point], secrets: Secrets) {
        self.suspects.entry(key_of(points)).or_default().extend(secrets);
    }

    pub(super) fn keep(&mut self, points: &[Point], leak: &Leak) {
        let new = || Counterexample { points: points.to_vec(), leak: leak.clone() };
        let [first, strongest] = self.leaks.entry(code_key(points)).or_insert_with(|| [new(), new()]);
        if leak.difference > strongest.leak.difference {
            *strongest = new();
        }
        first.leak.secrets.extend(&leak.secrets);
        self.leaking.insert((key_of(points), code_key(points)));
    }

    /// Once a path is left unfinished, nothing is proved that it might have come to.
    pub(super) fn give_up(&mut self, doubt: Doubt, address: u32) {
        self.stop.get_or_insert((doubt, address));
    }

    pub(super) fn conclude(&mut self) {
        for (key, code) in &self.leaking {
            self.leaks[code][0].leak.secrets.extend(self.suspects.get(key).into_iter().flatten());
        }
        for [first, strongest] in self.leaks.values_mut() {
            strongest.leak.secrets = first.leak.secrets.clone();
        }
        for Counterexample { points, leak } in &mut self.unreleased {
            leak.secrets = self.leaks[&code_key(points)][0].leak.secrets.clone();
        }
        let Some((doubt, _)) = self.stop else { return };
        let mut demoted = false;
        for judged in self.probes.values_mut().filter(|judged| judged.follows_fork) {
            judged.status = judged.status.max(Status::Undecided(doubt));
            demoted = true;
        }
        for tally in self.higher.iter_mut().filter(|_| demoted) {
            tally.undecided = tally.undecided.saturating_add(std::mem::take(&mut tally.proved));
        }
    }

    /// Whether the statistic of these points, which are in the order of time and within the span, is proved.
    pub fn proves(&self, points: &[(u64, u32)]) -> bool {
        let is_proved =
            |point| self.probes.get(point).is_some_and(|judged| matches!(judged.status, Status::Proved(_)));
        let is_combined = |last| self.paths == 1 && self.combined[points.len() - 2].contains(last);
        let is_open = |points: &[(u64, u32)]| self.open.contains_key(&combination_key(points));
        match points {
            _ if !points.iter().all(is_proved) => false,
            [_, last] => is_combined(last) && !is_open(points),
            &[a, b, ref last] => {
                is_combined(last)
                    && !is_open(points)
                    && ![[a, b], [a, *last], [b, *last]].iter().any(|p| is_open(p))
            }
            _ => points.len() == 1,
        }
    }
}
