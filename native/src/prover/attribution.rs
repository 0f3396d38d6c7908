//! Names the secrets of a leak: those that change it while the others are held.
//!
//! A waiver accepts a leak by its secrets, so one that occurs is left out only if that is proved right.

use super::diagram::Depth;
use super::graph::Bit;
use super::inputs::Secrets;
use super::judge::{Judge, Terms};
use super::statistics::Probe;

/// The steps for each attempt to rule secrets out.
const RULING_OUT: u64 = 1 << 20;

impl Judge {
    pub(super) fn secrets_in(&mut self, bits: impl IntoIterator<Item = Bit>) -> Secrets {
        self.variables.secrets_in(&mut self.graph, &bits.into_iter().collect::<Vec<_>>())
    }

    /// All that may matter to these probes.
    pub(super) fn secrets_behind(&mut self, probes: &[&Probe]) -> Secrets {
        let bits = probes.iter().flat_map(|probe| probe.bits.iter().copied().chain([probe.when]));
        if bits.clone().any(|bit| self.graph[bit].poisoned) {
            return (0..self.variables.secrets).collect();
        }
        self.secrets_in(bits)
    }

    /// Adds to the secrets that examples have `shown` to matter. It may skip those that are `attributed` already.
    pub(super) fn attribute(&mut self, open: &Terms, occurring: &Secrets, shown: Secrets) -> Secrets {
        if occurring.len() == 1 {
            return occurring.clone();
        }
        let mut suspects = &(occurring - &shown) - &self.attributed;
        // Only the first two are exact. The others can still rule a secret out where the inputs are too far away.
        for depth in [Depth::ToInputs, Depth::LowFirst, Depth::ToCuts, Depth::Closed] {
            if suspects.is_empty() {
                break;
            }
            let terms = self.where_assumed(open);
            if let Ok(edges) = self.edges(depth, &terms, self.share(8).min(self.within(RULING_OUT))) {
                let diagrams = &mut self.diagrams[depth as usize];
                suspects.retain(|&secret| {
                    diagrams.changes_with(&mut self.graph, &edges, &self.variables, secret)
                });
                if depth.reaches_inputs() {
                    break;
                }
            }
        }
        &shown | &suspects
    }
}
