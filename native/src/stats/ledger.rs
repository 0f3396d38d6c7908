//! Gives each combination of probes a number, and keeps its sums.
//!
//! One hash table of them all would miss the cache at each new combination, and varying paths keep bringing those.
//! So the combinations that differ only in their first probe share a short list.

use rustc_hash::FxHashMap;

use super::by_probe::ByProbe;
use super::sums::Moments;

/// A probe's place in the order in which they were met, which is mostly that of time.
pub type Rank = u32;
/// In place of the middle probe of a pair.
pub const NO_PROBE: Rank = Rank::MAX;

/// The first probes of a page, sorted, each with the number of that combination.
type List = Vec<(Rank, u32)>;

#[derive(Default)]
pub struct Ledger {
    rank_of: ByProbe<Option<Rank>>,
    /// By rank, with the pairs that end in each.
    probes: Vec<u32>,
    pairs: Vec<List>,
    /// By the last and the middle probe.
    triples: FxHashMap<[Rank; 2], List>,
    /// By number. The last probe first.
    ranks: Vec<[Rank; 3]>,
    /// By group and number. A group's traces touch only its own.
    sums: [Vec<Moments>; 2],
}

/// The combinations that end in the same probes.
pub struct Page<'a> {
    ending: [Rank; 2],
    list: &'a mut List,
    cursor: usize,
    ranks: &'a mut Vec<[Rank; 3]>,
    pub sums: &'a mut [Vec<Moments>; 2],
}

impl Page<'_> {
    #[inline(always)]
    pub fn number(&mut self, first: Rank) -> u32 {
        let is_before = |&(rank, _): &(Rank, u32)| rank < first;
        let has =
            |list: &[(Rank, u32)], place: usize| list.get(place).is_some_and(|&(rank, _)| rank == first);
        if !has(self.list, self.cursor) {
            let is_last = self.list.last().is_none_or(is_before);
            self.cursor = if is_last { self.list.len() } else { self.list.partition_point(is_before) };
            if !has(self.list, self.cursor) {
                self.list.insert(self.cursor, (first, self.ranks.len() as u32));
                self.ranks.push([self.ending[0], self.ending[1], first]);
                self.sums.iter_mut().for_each(|sums| sums.push(Moments::default()));
            }
        }
        self.cursor += 1;
        self.list[self.cursor - 1].1
    }
}

impl Ledger {
    /// It keeps its memory, since growing costs as much as many traces.
    pub fn reset(&mut self) {
        self.probes.clear();
        self.rank_of.clear();
        self.pairs.clear();
        self.triples.clear();
        self.ranks.clear();
        self.sums.iter_mut().for_each(Vec::clear);
    }

    pub fn rank(&mut self, probe: u32) -> Rank {
        *self.rank_of.at(probe).get_or_insert_with(|| {
            self.probes.push(probe);
            self.pairs.push(List::new());
            self.probes.len() as Rank - 1
        })
    }

    /// A new page has room for so many.
    #[inline(always)]
    pub fn page(&mut self, ending: [Rank; 2], room: usize) -> Page<'_> {
        let list = match ending {
            [last, NO_PROBE] => &mut self.pairs[last as usize],
            _ => self.triples.entry(ending).or_default(),
        };
        if list.is_empty() {
            list.reserve_exact(room);
        }
        Page { ending, list, cursor: 0, ranks: &mut self.ranks, sums: &mut self.sums }
    }

    pub fn count(&self) -> u32 {
        self.ranks.len() as u32
    }

    #[inline(always)]
    pub fn moments(&self, number: u32) -> [Moments; 2] {
        [self.sums[0][number as usize], self.sums[1][number as usize]]
    }

    /// In the order of time.
    pub fn probes(&self, number: u32) -> impl Iterator<Item = u32> {
        let ranks = self.ranks[number as usize].into_iter().rev();
        ranks.filter(|&rank| rank != NO_PROBE).map(|rank| self.probes[rank as usize])
    }

    #[inline(always)]
    pub fn last_probe(&self, number: u32) -> u32 {
        self.probes[self.ranks[number as usize][0] as usize]
    }

    pub fn clear(&mut self, group: usize) {
        self.sums[group].fill(Moments::default());
    }
}
