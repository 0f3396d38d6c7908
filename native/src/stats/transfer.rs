//! Takes a group's sums out of a tally and adds them to another, for clusters and checkpoints.
//!
//! A row has three words for each point of a statistic, in the order of time, and then four of its sums.

use super::probes::Point;
use super::sums::Moments;
use super::tally::Tally;

const POINT_WORDS: usize = 3;
const SUM_WORDS: usize = 4;

fn pair(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn point_of(&[step, place, probe]: &[u64; POINT_WORDS]) -> Point {
    let high = |word: u64| (word >> 32) as u32;
    Point { step, address: high(place), events: place as u32, event: high(probe), source: probe as u32 }
}

impl Tally {
    pub fn row_words(&self) -> usize {
        POINT_WORDS * self.order() + SUM_WORDS
    }

    pub fn export(&self, group: usize) -> Vec<u64> {
        let statistics: Box<dyn Iterator<Item = (u32, Moments)>> = match &self.combinations {
            Some(all) => Box::new(
                (0..all.ledger.count()).map(move |number| (number, all.ledger.moments(number)[group])),
            ),
            None => Box::new(self.probes.raw(group).map(|(number, sums)| (number, sums.into()))),
        };
        let mut words = Vec::new();
        for (number, Moments { count, sum, squares }) in statistics.filter(|(_, moments)| moments.count > 0) {
            for point in self.points(number) {
                words.extend([
                    point.step,
                    pair(point.address, point.events),
                    pair(point.event, point.source),
                ]);
            }
            words.extend([count.into(), sum as u64, squares as u64, (squares >> 64) as u64]);
        }
        words
    }

    /// Puts what `export` gave in place of a group's sums, those of retired statistics included.
    pub fn restore(&mut self, group: usize, words: &[u64]) {
        let retired = std::mem::take(&mut self.retired);
        self.clear(group);
        self.absorb(group, words);
        self.retired = retired;
    }

    /// Adds the sums of more traces, except to retired statistics.
    pub fn absorb(&mut self, group: usize, words: &[u64]) {
        for row in words.chunks_exact(self.row_words()) {
            let Some((points, &[count, sum, low, high])) = row.split_last_chunk() else { continue };
            let points = points.as_chunks().0.iter().map(point_of);
            let Some(combinations) = &mut self.combinations else {
                for point in points {
                    let number = self.probes.adopt(&point);
                    if self.retired.has(number) {
                        continue;
                    }
                    let sums = self.probes.sums(number, group);
                    (sums.count, sums.sum, sums.squares) =
                        (sums.count + count as u32, sums.sum + sum, sums.squares + low);
                }
                continue;
            };
            let mut probes = [0; 3];
            for (probe, point) in probes.iter_mut().zip(points) {
                *probe = self.probes.adopt(&point);
            }
            let squares = u128::from(high) << 64 | u128::from(low);
            combinations.absorb(
                &probes[..combinations.plan.order],
                group,
                Moments { count: count as u32, sum: sum as i64, squares },
                &self.retired,
            );
        }
    }
}
