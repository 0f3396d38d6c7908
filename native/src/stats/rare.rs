//! Adds up the visits of an instruction that are each too rare to test.
//!
//! A trace may give several of those samples, so what this shows is only a reason for another test.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::probes::Point;
use super::sums::{Comparison, Moments};
use super::tally::{FEWEST_SAMPLES, Tally, fewest};

/// By address, event and source.
#[derive(Default)]
pub struct RareVisits(FxHashMap<(u32, u32, u32), [Moments; 2]>);

impl RareVisits {
    pub fn add(&mut self, point: &Point, moments: [Moments; 2]) {
        let sums = self.0.entry((point.address, point.event, point.source)).or_default();
        *sums = [sums[0] + moments[0], sums[1] + moments[1]];
    }

    /// The addresses at which |z| is above the bound, and no visit has `enough` samples.
    pub fn suspects(mut self, tally: &Tally, enough: u32, bound: f64) -> BTreeSet<u32> {
        self.0.retain(|_, sums| fewest(*sums) >= FEWEST_SAMPLES && Comparison::of(*sums).is_beyond(bound));
        if !self.0.is_empty() {
            tally.each(|number, moments, _| {
                if fewest(moments) >= enough {
                    let Point { address, event, source, .. } = tally.probes.point(number);
                    self.0.remove(&(address, event, source));
                }
            });
        }
        self.0.into_keys().map(|(address, ..)| address).collect()
    }
}
