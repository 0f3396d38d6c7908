//! Judges the combinations of a path's probes, at orders 2 and 3.

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::graph::Bit;
use super::inputs::Secrets;
use super::proof::{Point, combination_key};
use super::statistics::Probe;
use super::verdict::{Doubt, Status, Verdict};
use super::walk::Walk;

pub struct Member {
    pub point: Point,
    /// How many instructions of the window came before it.
    pub time: usize,
    pub status: Status,
    /// Whether an earlier path had it too.
    pub is_repeated: bool,
    /// What the public inputs meet on the way to it.
    pub assumed: Bit,
    pub probe: Probe,
}

/// By the kinds of the probes, and by the judge's `assumed` and `attributed`.
type Verdicts = FxHashMap<(Vec<usize>, Bit, Secrets), Verdict>;

impl Walk<'_> {
    pub(super) fn combine(&mut self, members: &[Member]) {
        // Many probes hold the same bits, and so share their verdicts.
        let mut distinct: IndexSet<&Probe, FxBuildHasher> = IndexSet::default();
        let kinds = members.iter().map(|member| distinct.insert_full(&member.probe).0).collect_vec();
        for order in 2..=self.task.order {
            let mut verdicts = Verdicts::default();
            for (last, member) in members.iter().enumerate().filter(|(_, member)| !member.is_repeated) {
                // The paths that leave this one later do not judge these combinations again.
                self.judge.assumed = member.assumed;
                let first =
                    members[..last].partition_point(|earlier| member.time - earlier.time >= self.task.span);
                let choices = (last - first + 1) as u64;
                let mut remaining =
                    if order == 2 { choices } else { choices.saturating_mul(choices + 1) / 2 };
                let mut earlier = (first..=last).combinations_with_replacement(order - 1);
                while !self.is_spent()
                    && let Some(mut numbers) = earlier.next()
                {
                    numbers.push(last);
                    let chosen = numbers.iter().map(|&number| &members[number]).collect_vec();
                    self.judge_combination(
                        &chosen,
                        numbers.iter().map(|&number| kinds[number]).collect(),
                        &mut verdicts,
                    );
                    remaining -= 1;
                }
                match remaining {
                    0 => _ = self.proof.combined[order - 2].insert((member.point.step, member.point.event)),
                    _ => self.count(order, Status::Undecided(Doubt::Budget), remaining, member.point.address),
                }
            }
        }
    }

    fn count(&mut self, order: usize, status: Status, number: u64, address: u32) {
        self.proof.higher[order - 2].count(status, number);
        if let Status::Undecided(doubt) = status {
            let count = &mut self.proof.doubts.entry(doubt).or_insert((0, address)).0;
            *count = count.saturating_add(number);
        }
    }

    fn judge_combination(&mut self, chosen: &[&Member], kinds: Vec<usize>, verdicts: &mut Verdicts) {
        self.judge.graph.work += 32;
        let points = chosen.iter().map(|member| member.point).collect_vec();
        let names = points.iter().map(|point| (point.step, point.event)).collect_vec();
        let pairs = names.iter().array_combinations().filter(|_| names.len() > 2);
        let pairs = pairs.filter_map(|[&a, &b]| self.proof.open.get(&combination_key(&[a, b])).copied());
        let lower = chosen.iter().map(|member| member.status).chain(pairs).max();
        let probes = chosen.iter().map(|member| &member.probe).collect_vec();
        let key = (kinds, self.judge.assumed, self.proof.attributed(&points));
        let verdict = match lower {
            // A combination that contains a leak is left out, as in the statistics.
            Some(Status::Leaks) => return,
            Some(Status::Undecided(_)) => &Verdict::Undecided(Doubt::Lower),
            _ => match verdicts.get(&key) {
                Some(known) => known,
                None => {
                    let verdict = self.attempt(&points, |judge, probing| judge.statistic(&probes, probing));
                    &*verdicts.entry(key).or_insert(verdict)
                }
            },
        };
        match verdict {
            Verdict::Leaks(leak) => self.keep(&points, leak),
            Verdict::Undecided(_) if self.judge.assumed != Bit::ONE => {
                self.proof.suspect(&points, self.judge.secrets_behind(&probes));
            }
            _ => {}
        }
        let status = verdict.status();
        if !matches!(status, Status::Proved(_)) {
            let known = self.proof.open.entry(combination_key(&names)).or_insert(status);
            *known = status.max(*known);
        }
        self.count(points.len(), status, 1, points[points.len() - 1].address);
    }
}
