//! Notes which words meet in the samples that are asked for.

use std::mem::{replace, take};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Term;
use super::ensemble::Ensemble;
use super::forgetting::Renumbering;
use super::machine::{Machine, Word};
use super::names::Snapshots;
use super::roots::Suspects;
use crate::lanes::NOBODY;
use crate::ops::PureOp;
use crate::program::{Instruction, Measure};

/// For so many steps after a branch on a secret, a leak that nothing else explains is put down to it.
const BRANCH_REACH: u32 = 512;
const MOST_SNAPSHOT_WORDS: u32 = 1 << 15;

/// An instruction's address, and the number of its event.
type Code = (u32, u32);

pub struct Snapshot {
    pub address: u32,
    pub registers: Vec<usize>,
    /// Each as a base register, if any, and an offset.
    pub cells: Vec<(Option<usize>, u32)>,
}

pub struct Watch {
    /// Samples are kept at these steps.
    pub steps: FxHashSet<u64>,
    /// If there are any, only these are kept, and some of their other visits too. True where the value itself leaks.
    pub codes: FxHashMap<Code, bool>,
    /// The path is followed at least so far.
    pub fewest_steps: usize,
    /// After so many, most nodes are forgotten.
    pub most_new_nodes: usize,
    pub snapshots: Vec<Snapshot>,
}

pub struct Occurrence {
    pub key: u64,
    pub code: Code,
    pub source: u32,
    pub step: u32,
    /// Whether the real trace has this sample.
    pub is_present: bool,
    /// Of the XOR of its words.
    pub is_exposed: bool,
    pub new: Vec<Term>,
    pub old: Vec<Term>,
    /// The condition of a recent branch on a secret.
    pub branch: Option<u32>,
}

#[derive(Default)]
struct Visits {
    all: u32,
    is_ever_exposed: bool,
    /// Whether one has been kept in which masks cancel, and one in which a word was unmasked already.
    has_kept: [bool; 2],
    /// The first node of each visit, the end of its nodes, and the words that it samples.
    made: Vec<(u32, u32, Vec<u32>)>,
}

pub struct Watcher<'a> {
    watch: &'a Watch,
    visits: FxHashMap<Code, Visits>,
    occurrences: Vec<Occurrence>,
    suspects: Suspects,
    /// Its step and its condition.
    branch: Option<(u32, u32)>,
    snapshots: Snapshots,
    snapshot_words: u32,
    first_node: u32,
}

impl<'a> Watcher<'a> {
    pub fn new(watch: &'a Watch) -> Self {
        let (visits, occurrences, suspects, snapshots) = Default::default();
        Watcher {
            watch,
            visits,
            occurrences,
            suspects,
            branch: None,
            snapshots,
            snapshot_words: 0,
            first_node: 0,
        }
    }

    /// Before an instruction runs.
    pub fn read_snapshots(&mut self, machine: &mut Machine, address: u32) {
        let here = self.watch.snapshots.iter().enumerate().filter(|(_, s)| s.address == address);
        for (number, snapshot) in here {
            if !machine.gate || self.snapshot_words > MOST_SNAPSHOT_WORDS {
                break;
            }
            let mut words: Vec<_> =
                snapshot.registers.iter().map(|&r| machine.slots[r].values.clone()).collect();
            for &(base, offset) in &snapshot.cells {
                let at = base.map_or(0, |base| machine.slots[base].real()).wrapping_add(offset);
                words.push(machine.content(&Word::constant(at), 4).values);
            }
            self.snapshot_words += words.len() as u32;
            self.snapshots.add(number, &words);
        }
        self.first_node = machine.nodes.len() as u32;
    }

    /// The events: notes their samples, and fills the latches.
    pub fn observe(&mut self, machine: &mut Machine, instruction: &Instruction, key: u64) {
        let is_recorded = machine.gate && instruction.is_firmware;
        for (number, event) in (0..).zip(&instruction.events) {
            let when = machine.holds(event.when);
            if when.term == Term::ZERO {
                continue;
            }
            let code = (instruction.address, number);
            if is_recorded && !matches!(event.measure, Measure::Silent) && self.wants(code, key) {
                let words = [event.new, event.old]
                    .map(|side| side[..event.words].iter().map(|&word| machine.read(word)).collect());
                let source = event.source.map_or(NOBODY, |slot| machine.authors[slot]);
                self.note(machine, (key, code, source), when.real() != 0, words);
            }
            for (word, latch) in
                event.latch.into_iter().flat_map(|first| (first..).take(event.words).enumerate())
            {
                machine.write(latch, &machine.read(event.new[word]), &when, event.origin);
            }
        }
        if is_recorded && instruction.decides() {
            let target = instruction.target.map(|target| machine.read(target));
            let is_conditional = instruction.condition.is_some();
            let varying = target.filter(|target| !is_conditional || target.term.node().is_some());
            let decided = match varying {
                Some(target) => machine.with_constants(PureOp::And, &target, !1, 0),
                None => machine.condition.clone(),
            };
            if let Some(node) = decided.term.node().filter(|&node| machine.nodes[node as usize].is_exposed) {
                self.branch = instruction.target.map(|_| (machine.step, node)).or(self.branch);
            }
            let code = (instruction.address, instruction.events.len() as u32);
            if self.wants(code, key) {
                self.note(machine, (key, code, NOBODY), true, [vec![decided], vec![Word::ZERO]]);
            }
        }
    }

    fn wants(&self, code: Code, key: u64) -> bool {
        let Watch { codes, steps, .. } = self.watch;
        if codes.is_empty() { steps.contains(&key) } else { codes.contains_key(&code) }
    }

    fn note(&mut self, machine: &Machine, probe: (u64, Code, u32), is_present: bool, words: [Vec<Word>; 2]) {
        let ((key, code, source), [new, old]) = (probe, words);
        let change = |(new, old): (&Word, &Word)| {
            Ensemble::apply(PureOp::Xor, [&new.values, &old.values, &Ensemble::Same(0)])
        };
        let is_exposed = new.iter().zip(&old).any(|pair| change(pair).is_exposed());
        let nodes = || new.iter().chain(&old).filter_map(|word| word.term.node());
        let was_exposed = nodes().any(|node| machine.nodes[node as usize].is_exposed);
        let (visits, is_chosen) = (self.visits.entry(code).or_default(), self.watch.steps.contains(&key));
        visits.all += 1;
        visits.is_ever_exposed |= is_exposed;
        if self.watch.codes.get(&code) == Some(&true) {
            let visit = (self.first_node, machine.nodes.len() as u32, nodes().collect());
            if is_chosen {
                self.suspects.passing.push(visit.0..visit.1);
                self.suspects.certain.extend(nodes());
            } else if !visits.is_ever_exposed {
                visits.made.push(visit);
            }
        }
        let is_new_kind = is_exposed && !replace(&mut visits.has_kept[usize::from(was_exposed)], true);
        if is_chosen || is_new_kind || visits.all == 1 {
            let [new, old] = [&new, &old].map(|words| words.iter().map(|word| word.term).collect());
            let (step, recent) =
                (machine.step, self.branch.filter(|(at, _)| machine.step - at < BRANCH_REACH));
            let branch = recent.map(|(_, node)| node);
            self.occurrences.push(Occurrence {
                key,
                code,
                source,
                step,
                is_present,
                is_exposed,
                new,
                old,
                branch,
            });
        }
    }

    pub fn has_seen_all(&self) -> bool {
        self.visits.len() >= self.watch.codes.len()
    }

    /// Since the last call. Where a value leaks too faintly for an ensemble to show it, every visit is suspect.
    pub fn take_suspects(&mut self) -> Suspects {
        let mut suspects = take(&mut self.suspects);
        for visits in self.visits.values_mut() {
            for (first, end, words) in take(&mut visits.made).into_iter().filter(|_| !visits.is_ever_exposed)
            {
                suspects.passing.push(first..end);
                suspects.likely.extend(words.into_iter().filter(|&word| word >= first));
            }
        }
        suspects
    }

    pub fn sampled(&self) -> Vec<u32> {
        let words = self.occurrences.iter().flat_map(|o| o.new.iter().chain(&o.old)).filter_map(|t| t.node());
        let branches = self.occurrences.iter().filter_map(|o| o.branch);
        words.chain(branches).chain(self.branch.map(|(_, node)| node)).collect()
    }

    pub fn renumber(&mut self, renumbering: &Renumbering) {
        for occurrence in &mut self.occurrences {
            occurrence.new.iter_mut().chain(&mut occurrence.old).for_each(|term| renumbering.term(term));
            occurrence.branch.iter_mut().for_each(|node| renumbering.node(node));
        }
        self.branch.iter_mut().for_each(|(_, node)| renumbering.node(node));
    }

    pub fn finish(self) -> (Vec<Occurrence>, Snapshots) {
        (self.occurrences, self.snapshots)
    }
}
