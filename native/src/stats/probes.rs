//! Gives each probe a number, and keeps its sums. A probe is an event of an aligned step, with its source.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::{IndexMap, IndexSet};
use itertools::izip;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::sums::{Moments, Sums};
use crate::lanes::{Mask, NOBODY, Step};
use crate::random::derive;

// Markers in place of a source; instructions lie at even addresses.
const UNUSED: u32 = 5;
/// Counts the traces that came to a decision. Each of its outcomes is a probe of its own.
const DECISIONS: u32 = 7;

/// Set in the number of a probe that did not get its event's place, which goes to the first source seen.
const EXTRA: u32 = 1 << 31;
/// So many nodes are searched first.
const NEAR: usize = 64;

#[derive(Clone, Copy)]
struct Node {
    address: u32,
    first_place: u32,
    /// The node that last followed it, other than the next.
    jumped_to: u32,
}

/// What a probe is, in terms that hold for any engine and any order of traces.
pub struct Point {
    pub step: u64,
    pub address: u32,
    pub event: u32,
    /// How many the step has.
    pub events: u32,
    pub source: u32,
}

impl Point {
    pub fn key(&self) -> u64 {
        probe_key(self.step, self.event, self.source)
    }
}

pub fn probe_key(step: u64, event: u32, source: u32) -> u64 {
    derive(step, u64::from(event) << 32 | u64::from(source))
}

/// The probes of a decision that some of these lanes have, each as its source and the number of those lanes.
#[inline(always)]
pub fn outcomes(target: u32, taken: &Mask, open: &Mask) -> impl Iterator<Item = (u32, u32)> {
    let all = [(DECISIONS, open.count()), (target, taken.count()), (NOBODY, open.count() - taken.count())];
    all.into_iter().filter(|&(_, count)| count > 0)
}

fn lengthen<T: Clone>(list: &mut Vec<T>, count: usize, item: T) {
    if list.capacity() - list.len() < count {
        // Doubling would waste hundreds of megabytes of address space on a long trace.
        list.reserve_exact(count + 1024 + list.len() / 4);
    }
    list.resize(list.len() + count, item);
}

#[derive(Default)]
pub struct Probes {
    keys: IndexSet<u64, FxBuildHasher>,
    nodes: Vec<Node>,
    /// By place: the source, and the sums of each group. They lie apart since most passes need just one.
    sources: Vec<u32>,
    sums: [Vec<Sums>; 2],
    extras: IndexMap<(u32, u32), [Sums; 2], FxBuildHasher>,
    /// The node of the current step.
    cursor: usize,
    first_place: u32,
    last_extra: usize,
    /// How many steps and extras the first traces had.
    usual_size: usize,
    /// The node of the last point.
    last_asked: AtomicUsize,
    /// The last set of keys that was looked in, and for each place its source and the answer. All classes ask alike.
    asked: Option<Arc<FxHashSet<u64>>>,
    answers: Vec<(u32, bool)>,
}

impl Probes {
    #[inline(always)]
    pub fn enter(&mut self, Step { key, instruction, .. }: Step) {
        self.enter_at(key, instruction.address, || {
            instruction.events.len() + usize::from(instruction.decides())
        });
    }

    #[inline(always)]
    pub fn enter_at(&mut self, key: u64, address: u32, events: impl FnOnce() -> usize) {
        // Most traces meet the steps in the order of the first.
        self.cursor += 1;
        if self.keys.get_index(self.cursor) != Some(&key) {
            self.jump(key, address, events());
        }
        self.first_place = self.nodes[self.cursor].first_place;
    }

    /// As `find`, for a probe that another tally met.
    pub fn adopt(&mut self, point: &Point) -> u32 {
        if self.keys.get_index(self.cursor) != Some(&point.step) {
            self.seek(point.step, point.address, point.events as usize);
        }
        self.first_place = self.nodes[self.cursor].first_place;
        self.find(point.event as usize, point.source)
    }

    fn jump(&mut self, key: u64, address: u32, count: usize) {
        let from = self.cursor - 1;
        match self.nodes.get(from).map(|node| node.jumped_to as usize) {
            Some(to) if self.keys[to] == key => self.cursor = to,
            known => {
                self.seek(key, address, count);
                if known.is_some() {
                    self.nodes[from].jumped_to = self.cursor as u32;
                }
            }
        }
    }

    fn seek(&mut self, key: u64, address: u32, count: usize) {
        let is_new;
        (self.cursor, is_new) = self.keys.insert_full(key);
        if is_new {
            self.nodes.push(Node { address, first_place: self.sources.len() as u32, jumped_to: 0 });
            lengthen(&mut self.sources, count, UNUSED);
            self.sums.iter_mut().for_each(|sums| lengthen(sums, count, Sums::default()));
        }
    }

    /// The number of a probe of the current step.
    #[inline(always)]
    pub fn find(&mut self, event: usize, source: u32) -> u32 {
        let number = self.first_place + event as u32;
        let first = &mut self.sources[number as usize];
        if *first == source || *first == UNUSED {
            *first = source;
            return number;
        }
        // These too come mostly in the order in which they were first met.
        self.last_extra += 1;
        if self.extras.get_index(self.last_extra).is_none_or(|(key, _)| *key != (number, source)) {
            let entry = self.extras.entry((number, source));
            self.last_extra = entry.index();
            entry.or_default();
        }
        self.last_extra as u32 | EXTRA
    }

    #[inline(always)]
    pub fn sums(&mut self, number: u32, group: usize) -> &mut Sums {
        match number & EXTRA {
            0 => &mut self.sums[group][number as usize],
            _ => &mut self.extras[(number & !EXTRA) as usize][group],
        }
    }

    /// Calls `visit` with each probe's number and moments, and whether it is the outcome of a decision.
    #[inline(always)]
    pub fn each(&self, mut visit: impl FnMut(u32, [Moments; 2], bool)) {
        for (number, &source, &first, &second) in izip!(0.., &self.sources, &self.sums[0], &self.sums[1]) {
            if !matches!(source, UNUSED | DECISIONS) {
                visit(number, [first.into(), second.into()], false);
            }
        }
        for number in (0..self.extras.len() as u32).map(|index| index | EXTRA) {
            // A kernel's probes get their numbers before any trace is known to take its path.
            if self.entry(number).2.iter().any(|sums| sums.count > 0) {
                visit(number, self.moments(number), self.is_decision(number));
            }
        }
    }

    /// Every sum of a group as it is kept, with the counts of decisions before their outcomes.
    pub fn raw(&self, group: usize) -> impl Iterator<Item = (u32, Sums)> {
        let numbers =
            (0..self.sources.len() as u32).chain((0..self.extras.len() as u32).map(|index| index | EXTRA));
        numbers.map(move |number| (number, self.entry(number).2[group])).filter(|(_, sums)| sums.count > 0)
    }

    /// The place of a probe's event, its source and its sums.
    #[inline(always)]
    fn entry(&self, number: u32) -> (u32, u32, [Sums; 2]) {
        if number & EXTRA == 0 {
            let place = number as usize;
            return (number, self.sources[place], [self.sums[0][place], self.sums[1][place]]);
        }
        let (&(place, source), &sums) =
            self.extras.get_index((number & !EXTRA) as usize).expect("a known probe");
        (place, source, sums)
    }

    #[inline(always)]
    fn is_decision(&self, number: u32) -> bool {
        self.sources[self.entry(number).0 as usize] == DECISIONS
    }

    /// Calls `visit` with each probe's number, and whether it has one of these keys.
    pub fn look_up(&mut self, set: &Arc<FxHashSet<u64>>, mut visit: impl FnMut(u32, bool)) {
        if !self.asked.as_ref().is_some_and(|asked| Arc::ptr_eq(asked, set)) {
            (self.asked, self.answers) = (Some(set.clone()), Vec::new());
        }
        self.answers.resize(self.sources.len(), (UNUSED, false));
        for number in 0..self.sources.len() {
            let source = self.sources[number];
            if !matches!(source, UNUSED | DECISIONS) {
                if self.answers[number].0 != source {
                    self.answers[number] = (source, set.contains(&self.point(number as u32).key()));
                }
                visit(number as u32, self.answers[number].1);
            }
        }
        for number in (0..self.extras.len() as u32).map(|index| index | EXTRA) {
            visit(number, set.contains(&self.point(number).key()));
        }
    }

    #[inline(always)]
    pub fn moments(&self, number: u32) -> [Moments; 2] {
        let (place, _, sums) = self.entry(number);
        let place = place as usize;
        let of = |group: usize| match self.sources[place] {
            // An outcome is a sample of 1 where it happened, and of 0 wherever another did.
            DECISIONS => {
                let happened = sums[group].count;
                Moments {
                    count: self.sums[group][place].count,
                    sum: happened.into(),
                    squares: happened.into(),
                }
            }
            _ => sums[group].into(),
        };
        [of(0), of(1)]
    }

    pub fn point(&self, number: u32) -> Point {
        let (place, source, _) = self.entry(number);
        // Probes are mostly asked for in order.
        let (last, is_before) = (self.last_asked.load(Relaxed), |node: &Node| node.first_place <= place);
        let index = match self.nodes.get(last..last + NEAR) {
            Some(near) if is_before(&near[0]) && !is_before(&near[2]) => {
                last + 1 + usize::from(is_before(&near[1]))
            }
            Some(near) if is_before(&near[0]) && !is_before(&near[NEAR - 1]) => {
                last + near.partition_point(is_before)
            }
            _ => self.nodes.partition_point(is_before),
        } - 1;
        self.last_asked.store(index, Relaxed);
        let node = self.nodes[index];
        let end = self.nodes.get(index + 1).map_or(self.sources.len() as u32, |next| next.first_place);
        let (event, events) = (place - node.first_place, end - node.first_place);
        Point { step: self.keys[index], address: node.address, event, events, source }
    }

    pub fn clear(&mut self, group: usize) {
        self.sums[group].fill(Sums::default());
        self.extras.values_mut().for_each(|sums| sums[group] = Sums::default());
    }

    /// Forgets every sum. The next traces mostly have the same probes, so those keep their numbers until they
    /// pile up. Returns whether they do.
    pub fn reset(&mut self) -> bool {
        let size = self.keys.len() + self.extras.len();
        if self.usual_size == 0 {
            self.usual_size = size;
        }
        if size <= self.usual_size + self.usual_size / 2 {
            (0..2).for_each(|group| self.clear(group));
            return true;
        }
        self.usual_size = 0;
        self.extras.clear();
        self.keys.clear();
        self.nodes.clear();
        self.sources.clear();
        self.sums.iter_mut().for_each(Vec::clear);
        self.answers.clear();
        false
    }
}
