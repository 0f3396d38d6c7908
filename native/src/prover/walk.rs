//! Follows one path: runs it on expressions, judges each sample, makes cuts, and notes where other paths leave it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::combinations::Member;
use super::cone::Visit;
use super::cuts::Cutter;
use super::graph::{Bit, Graph};
use super::inputs::{Values, Variables};
use super::judge::Judge;
use super::liveness::Liveness;
use super::machine::{Machine, Sample};
use super::proof::{Counterexample, Point, Proof, code_key};
use super::schedule::Schedule;
use super::verdict::{Doubt, Leak, Status, Verdict};
use super::words::Word;
use super::{Branch, Task};
use crate::lanes::NOBODY;
use crate::layout::Layout;
use crate::path::Path;
use crate::program::{Instruction, Measure, Program};

const LARGEST_GRAPH: usize = 3 << 30;
/// The steps that one statistic may take, at the least and at the most.
const EFFORT: (u64, u64) = (1 << 16, 1 << 26);
const BRANCH_EFFORT: u64 = 1 << 23;
/// No instruction takes fewer steps than this.
const CHEAPEST_STEP: u64 = 64;
/// A path of no more steps gets its whole budget even in a hurry.
const LONGEST_GADGET: usize = 512;
/// The share of the budget that may be gone before the pace counts.
const HEAD_START: f64 = 1.0 / 16.0;
/// How many leaks of a path are compared with the released outputs.
const MOST_COMPARED: usize = 1 << 14;

/// A path, and a real trace that takes it.
pub struct Route<'a> {
    pub layout: Arc<Layout>,
    pub program: &'a Program,
    pub path: &'a Path,
    pub row: &'a [u32],
}

pub struct Walk<'a> {
    pub(super) task: &'a Task,
    pub(super) proof: &'a mut Proof,
    pub(super) judge: Judge,
    cancel: &'a AtomicBool,
    /// How often each piece of code, and how often any, was too hard. Each failure shortens later attempts.
    failures: (FxHashMap<u64, u32>, u64),
    cutter: Cutter,
    /// Other paths, which public inputs can choose.
    pub branches: Vec<Branch>,
    has_forked: bool,
    /// Leaks that wait for the released outputs.
    pub(super) comparable: Vec<Counterexample>,
}

impl<'a> Walk<'a> {
    pub fn new(task: &'a Task, proof: &'a mut Proof, publics: &Values, cancel: &'a AtomicBool) -> Self {
        let mut graph = Graph::default();
        graph.work = proof.work;
        let variables = Variables::new(&mut graph, &task.inputs, task.input_words, publics);
        let mut judge = Judge::new(graph, variables, task.negligible);
        judge.keeps_sums = !task.released.is_empty();
        Walk {
            task,
            proof,
            judge,
            cancel,
            failures: Default::default(),
            cutter: Cutter::default(),
            branches: Vec::new(),
            has_forked: false,
            comparable: Vec::new(),
        }
    }

    pub(super) fn is_spent(&self) -> bool {
        let graph = &self.judge.graph;
        graph.work >= self.task.budget || graph.bytes() > LARGEST_GRAPH || self.cancel.load(Ordering::Relaxed)
    }

    /// Whether it has fallen behind the pace at which the budget would do.
    fn is_hopeless(&self, index: usize, steps: usize) -> bool {
        let spent = self.judge.graph.work as f64 / self.task.budget as f64;
        self.task.hurried && steps > LONGEST_GADGET && spent > HEAD_START + index as f64 / steps as f64
    }

    /// The steps before `from` have been judged on an earlier path.
    pub fn follow(&mut self, route: &Route, from: usize) {
        let Route { program, path, .. } = *route;
        let mut machine = Machine::symbolic(route.layout.clone(), program, self.judge.variables.row.clone());
        let mut liveness = Liveness::default();
        if path.steps.len() >= self.task.cut_from {
            let steps = &path.steps[..path.steps.len().min((self.task.budget / CHEAPEST_STEP / 8) as usize)];
            liveness = Liveness::new(&mut self.judge.graph, route.layout.clone(), program, steps, route.row);
        }
        let (mut schedule, mut members, mut time) = (Schedule::new(liveness), Vec::new(), 0);
        for (index, (&number, &step)) in path.steps.iter().zip(&path.keys).enumerate() {
            let instruction = &program[number];
            schedule.before(&mut self.judge.graph, &mut machine, instruction.address);
            let computed = if self.is_spent() || self.is_hopeless(index, path.steps.len()) {
                Err(Doubt::Budget)
            } else {
                machine.compute(&mut self.judge.graph, instruction)
            };
            if let Err(doubt) = computed {
                self.proof.give_up(doubt, instruction.address);
                break;
            }
            let mut samples = machine.observe(&mut self.judge.graph, instruction);
            let is_recorded = machine.gate && instruction.is_firmware;
            let varies = instruction.target.is_some_and(|target| !self.is_public(&machine.read(target)));
            if is_recorded && instruction.decides() && !varies {
                samples.push(decision(&machine, instruction));
            }
            for sample in samples.iter().filter(|_| index >= from || self.task.order > 1) {
                let point = Point {
                    step,
                    address: instruction.address,
                    event: sample.event as u32,
                    source: sample.source,
                };
                let status = self.judge_sample(point, sample);
                if self.task.order > 1 {
                    let (probe, assumed) = (self.judge.probe(sample), self.judge.assumed);
                    let mut shown = probe.bits.iter().chain(self.task.probing.then_some(&probe.when));
                    if shown.any(|&bit| !self.judge.is_public(bit)) {
                        let is_repeated = index < from;
                        members.push(Member { point, time, status, is_repeated, assumed, probe });
                    }
                }
            }
            time += usize::from(is_recorded);
            if let Err(doubt) =
                self.branch(&mut machine, instruction, path.address_after(program, index), index, from)
            {
                self.proof.give_up(doubt, instruction.address);
                break;
            }
            machine.commit(&mut self.judge.graph, instruction);
            schedule.after(&mut self.judge.graph, &mut machine, instruction.address, index);
        }
        let whole_path = self.judge.assumed;
        self.combine(&members);
        self.judge.assumed = whole_path;
        self.compare_with_releases(&machine.outputs);
        self.proof.cuts += self.judge.graph.cuts;
        self.proof.work = self.judge.graph.work;
    }

    fn judge_sample(&mut self, point: Point, sample: &Sample) -> Status {
        let glanced = if self.task.probing { None } else { self.judge.glance(sample) };
        let verdict = glanced.map(Verdict::Proved).unwrap_or_else(|| {
            self.attempt(&[point], |judge, probing| {
                let probe = judge.probe(sample);
                judge.statistic(&[&probe], probing)
            })
        });
        match &verdict {
            Verdict::Leaks(leak) => self.keep(&[point], leak),
            Verdict::Undecided(_) if self.has_forked || sample.when != Bit::ONE => {
                let probe = self.judge.probe(sample);
                self.proof.suspect(&[point], self.judge.secrets_behind(&[&probe]));
            }
            _ => {}
        }
        self.proof.note(point, verdict.status(), self.has_forked);
        verdict.status()
    }

    pub(super) fn keep(&mut self, points: &[Point], leak: &Leak) {
        self.proof.keep(points, leak);
        if !leak.sum.is_empty() && self.comparable.len() < MOST_COMPARED {
            self.comparable.push(Counterexample { points: points.to_vec(), leak: leak.clone() });
        }
    }

    /// Gives one statistic its share of the steps, so that a few hard ones cannot starve the rest.
    pub(super) fn attempt(
        &mut self,
        points: &[Point],
        decide: impl FnOnce(&mut Judge, bool) -> Verdict,
    ) -> Verdict {
        let (by_code, in_all) = &mut self.failures;
        let code = code_key(points);
        let first = (self.task.budget / 8).min(EFFORT.1) / (1 + *in_all / 2);
        let effort = first.unbounded_shr(2 * by_code.get(&code).copied().unwrap_or(0)).max(EFFORT.0);
        self.judge.deadline = self.judge.graph.work + effort;
        self.judge.attributed = self.proof.attributed(points);
        let verdict = decide(&mut self.judge, self.task.probing);
        if matches!(verdict, Verdict::Undecided(_))
            && self.judge.graph.work + effort / 2 > self.judge.deadline
        {
            *by_code.entry(code).or_default() += 1;
            *in_all += 1;
        }
        verdict
    }

    /// Proves that every trace goes where this one went, or that public inputs alone decide it.
    fn branch(
        &mut self,
        machine: &mut Machine,
        instruction: &Instruction,
        next: u32,
        index: usize,
        from: usize,
    ) -> Result<(), Doubt> {
        let following = instruction.following();
        let target = match instruction.target.filter(|_| machine.runs != Bit::ZERO) {
            Some(target) => machine.read(target),
            None => Word::Known(following),
        };
        let Some(target) = target.known().map(|target| target & !1) else {
            if machine.runs != Bit::ONE || !self.is_public(&target) {
                return Err(Doubt::Path);
            }
            // The lowest bit may choose the instruction set, and so is held as the first example has it.
            let lowest = self.judge.graph.examples(target.bits()[0]) as u32 & 1;
            let stays = self.judge.graph.equal(&target.bits(), &Word::Known(next | lowest).bits());
            return self.require(machine, stays, index, from);
        };
        if target == following || machine.runs == Bit::ONE {
            return if next == target { Ok(()) } else { Err(Doubt::Opaque) };
        }
        let (graph, is_taken) = (&mut self.judge.graph, next == target);
        let condition = self.cutter.without_masks(graph, machine.runs).unwrap_or(machine.runs);
        machine.runs = Bit::constant(is_taken);
        self.require(machine, condition.flipped(!is_taken), index, from)
    }

    fn is_public(&self, word: &Word) -> bool {
        word.known().is_some() || word.bits().into_iter().all(|bit| self.judge.is_public(bit))
    }

    /// Goes on with the inputs for which `stays` holds. Any others must differ in public inputs, and get a path.
    fn require(&mut self, machine: &mut Machine, stays: Bit, index: usize, from: usize) -> Result<(), Doubt> {
        let (graph, assumed) = (&mut self.judge.graph, self.judge.assumed);
        let leaves = graph.and(assumed, !stays);
        self.judge.deadline = graph.work + (self.task.budget / 16).min(BRANCH_EFFORT);
        let Some(ones) = self.judge.satisfy(leaves)? else { return Ok(()) };
        if !self.judge.is_public(stays) {
            return Err(Doubt::Path);
        }
        if index >= from {
            let publics = self.judge.variables.values(&self.judge.graph, |bit| ones.contains(&bit));
            self.branches.push(Branch { publics, from: index + 1 });
        }
        (self.judge.assumed, self.has_forked) = (self.judge.graph.and(assumed, stays), true);
        self.settle(machine, stays);
        Ok(())
    }

    /// Makes constants of the bits in registers that a condition has fixed, so that a checked index is a narrow one.
    fn settle(&mut self, machine: &mut Machine, condition: Bit) {
        let (judge, mut fixed) = (&mut self.judge, FxHashMap::default());
        let compared = judge.graph.cone(&[condition], |_, _| Visit::Descend);
        for bit in machine.register_bits().filter(|bit| compared.binary_search(bit).is_ok()).unique() {
            // The first example has the public inputs of this path.
            let value = judge.graph.examples(bit) & 1 != 0;
            let differs = judge.graph.and(judge.assumed, bit.flipped(value));
            if judge.satisfy(differs) == Ok(None) {
                fixed.insert(bit, Bit::constant(value));
            }
        }
        if !fixed.is_empty() {
            machine.rewrite(&mut judge.graph, &fixed);
        }
    }
}

/// Whether the instruction runs.
fn decision<'a>(machine: &Machine, instruction: &Instruction) -> Sample<'a> {
    let words = vec![[Word::of(&[machine.runs]), Word::Known(0)]];
    Sample {
        event: instruction.events.len(),
        source: NOBODY,
        when: Bit::ONE,
        measure: &Measure::Weight,
        words,
    }
}
