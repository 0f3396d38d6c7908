//! Notes a region: every way from a fork to where its lanes meet again, loops included.
//!
//! Each leg is noted once, by sending all lanes down it. A place that holds different values as lanes arrive at a
//! fork gets a row of its own, into which each leg carries its value. The legs are noted again until that settles.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::noting::Walk;
use super::places::Changes;
use super::shape::Leg;
use super::stretch::Catalogue;
use super::{Fork, Region, Work};
use crate::lanes::Machine;
use crate::lanes::blocks::EXIT;
use crate::lanes::pool::Value;
use crate::lanes::row::Mask;
use crate::path::{Piece, Transfer, pieces_counted, pieces_of_loop, transfer};

/// Of all legs and attempts together.
const MOST_STEPS: usize = 1 << 13;

#[derive(Clone, PartialEq)]
struct Spot {
    /// Where each call returns to that was made inside the region.
    resumes: Vec<u32>,
    address: u32,
}

/// A fork, or the end of the region.
struct Junction {
    spot: Spot,
    /// What each changed place holds for any lane that comes here.
    state: Vec<Value>,
}

struct Explorer<'w, 'a, 'r> {
    walk: &'w mut Walk<'a, 'r>,
    /// The number of the first instruction, and the address of the end.
    first: u32,
    meeting: u32,
    gate: Mask,
    changes: Changes,
    /// Of each changed place, the row of its own.
    carriers: Vec<Option<Value>>,
    forks: Vec<Junction>,
    end: Option<Junction>,
    /// The instructions outside calls, each with where it went, and whether it is the first of the region.
    outermost: FxHashSet<(u32, u32, bool)>,
    steps: usize,
    is_settled: bool,
}

/// Leaves the walk at the region's end, and returns that address too. The error is the fork to blame.
pub fn explore(walk: &mut Walk, number: u32, condition: Value, meeting: u32) -> Result<(Region, u32), u32> {
    let (program, context) = (walk.job.program, walk.aligner.context());
    let mut changes = Changes::since_now(walk.machine);
    changes.hold(walk.machine, condition);
    let spot = Spot { resumes: Vec::new(), address: program[number].address };
    let (forks, gate) = (vec![Junction { spot, state: Vec::new() }], walk.machine.gate);
    let (carriers, end, outermost, steps, is_settled) = Default::default();
    let mut explorer = Explorer {
        walk,
        first: number,
        meeting,
        gate,
        changes,
        carriers,
        forks,
        end,
        outermost,
        steps,
        is_settled,
    };
    let legs = explorer.settle().ok_or(number)?;
    let Explorer { changes, end: Some(end), outermost, .. } = explorer else { return Err(number) };

    // Unless the region is a loop, all lanes count its first instruction alike.
    let is_loop = legs.iter().any(|leg| leg.next.is_some_and(|fork| fork.legs == 0));
    if !is_loop {
        walk.drift.pass(context, (&program[number], program[number].following()), program)?;
    }
    let counted = || outermost.iter().flat_map(|&(step, next, _)| pieces_counted(&program[step], next));
    walk.drift.check(context, counted())?;
    for &(step, next, is_first) in &outermost {
        let (instruction, is_alike) = (&program[step], is_first && !is_loop);
        let pieces = pieces_counted(instruction, next).filter(|p| !(is_alike && matches!(p, Piece::Code(_))));
        let restarted = pieces_of_loop(program, instruction).filter(|_| !is_alike);
        walk.drift.add(context, pieces.chain(restarted), number);
    }
    let counts = walk.aligner.counts(program, counted());
    walk.aligner.walk(program, &shortest_way(&legs).ok_or(number)?, end.spot.address);
    changes.end_in(walk.machine, &end.state);
    let (shape, rows) = walk.shapes.add(number, legs);
    Ok((Region { instruction: number, condition, shape, rows, position: 0, counts }, end.spot.address))
}

fn shortest_way(legs: &[Leg]) -> Option<Vec<u32>> {
    let (mut waiting, mut reached) = (VecDeque::from([(0, Vec::new())]), FxHashSet::default());
    while let Some((first, steps)) = waiting.pop_front() {
        for leg in &legs[first..first + 2] {
            let steps = [&steps[..], &leg.stretch.steps].concat();
            match leg.next {
                None => return Some(steps),
                Some(fork) if reached.insert(fork.legs) => waiting.push_back((fork.legs, steps)),
                Some(_) => {}
            }
        }
    }
    None
}

impl Explorer<'_, '_, '_> {
    fn settle(&mut self) -> Option<Vec<Leg>> {
        let mut legs = Vec::new();
        while !std::mem::replace(&mut self.is_settled, true) {
            legs.clear();
            while legs.len() < 2 * self.forks.len() {
                legs.push(self.leg(legs.len() / 2, legs.len() % 2 == 1)?);
            }
        }
        Some(legs)
    }

    fn leg(&mut self, fork: usize, holds: bool) -> Option<Leg> {
        self.changes.restore(self.walk.machine, &self.forks[fork].state);
        let (mut catalogue, before) = (Catalogue::default(), self.walk.machine.pool.noted());
        let (spot, condition) = self.follow(fork, holds, &mut catalogue)?;
        let (machine, mut stretch) = (&mut *self.walk.machine, catalogue.stretch);
        for work in machine.pool.take_notes(before) {
            match work {
                Work::Output { .. } => return None,
                // The machine reads an input once, so that has to be done for all lanes, before the region.
                Work::Input { .. } => {
                    machine.pool.note(|| work);
                    self.is_settled = false;
                }
                _ => stretch.work.push(work),
            }
        }
        if machine.gate != self.gate {
            return None;
        }
        let (made, state) =
            (stretch.work.iter().filter_map(Work::out).collect(), self.changes.state(machine));
        let next = condition.map(|condition| {
            let known = self.forks.iter().position(|fork| fork.spot == spot);
            Fork { condition, legs: 2 * known.unwrap_or(self.forks.len()) }
        });
        let mut leg = Leg { stretch, carries: Vec::new(), marks: Vec::new(), next };
        self.arrive(&mut leg, spot, &state, &made)?;
        // A carrier may change before another has taken its value.
        let (before, machine) = (self.walk.machine.pool.noted(), &mut *self.walk.machine);
        for (_, value) in leg.carries.iter_mut().filter(|(_, v)| !v.is_scalar() && !made.contains(&v.row)) {
            *value = machine.pool.duplicate(*value, &machine.alive);
            self.changes.hold(machine, *value);
        }
        leg.stretch.work.extend(machine.pool.take_notes(before));
        Some(leg)
    }

    /// Returns where the leg ends, and the condition if that is a fork.
    fn follow(
        &mut self,
        fork: usize,
        holds: bool,
        catalogue: &mut Catalogue,
    ) -> Option<(Spot, Option<Value>)> {
        let (program, mut spot, mut holds) =
            (self.walk.job.program, self.forks[fork].spot.clone(), Some(holds));
        loop {
            let number = program.find(spot.address).filter(|_| self.steps < MOST_STEPS)?;
            let instruction = &program[number];
            let is_first = fork == 0 && holds.is_some();
            if holds.is_none()
                && let Some(condition) = self.walk.varying_condition(instruction)
            {
                let Machine { forks, pool, .. } = &*self.walk.machine;
                let [has_failed, has_held] = [false, true].map(|holds| forks.has_gone(number, holds));
                if has_failed != has_held {
                    // Most of these lanes would not be here, so what they would decide means nothing.
                    pool.note(|| Work::Expect { value: condition, word: 0, is_equal: has_failed });
                    holds = Some(has_held);
                } else if has_held && forks.is_fork_after(self.first, number) {
                    return Some((spot, Some(condition)));
                }
            }
            self.steps += 1;
            spot.address = self.walk.step(number, holds, catalogue)?;
            if spot.resumes.is_empty() {
                self.outermost.insert((number, spot.address, is_first));
            }
            holds = None;
            let (depth, resumes) = (spot.resumes.len(), spot.resumes.iter().rev().copied());
            match transfer(instruction, spot.address, resumes.chain(self.walk.aligner.resumes())) {
                Transfer::Call => spot.resumes.push(instruction.following()),
                Transfer::Leave(calls) if calls <= depth => spot.resumes.truncate(depth - calls),
                Transfer::Leave(calls) if calls == depth + 1 && self.meeting == EXIT => {
                    return Some((Spot { resumes: Vec::new(), ..spot }, None));
                }
                Transfer::Leave(_) => return None,
            }
            if spot.resumes.is_empty() && spot.address == self.meeting {
                return Some((spot, None));
            }
        }
    }

    /// Lanes come to the end of a leg in this state. Adds what they have to carry.
    fn arrive(&mut self, leg: &mut Leg, spot: Spot, state: &[Value], made: &FxHashSet<u32>) -> Option<()> {
        let (fork, first) =
            (leg.next.map(|fork| fork.legs / 2), || Junction { spot: spot.clone(), state: state.to_vec() });
        if fork == Some(self.forks.len()) {
            self.forks.push(first());
        }
        let junction = match fork {
            Some(index) => &mut self.forks[index],
            None => self.end.get_or_insert_with(first),
        };
        if junction.spot != spot {
            return None;
        }
        junction.state.extend((junction.state.len()..state.len()).map(|index| self.changes.at_start(index)));
        self.carriers.resize(state.len(), None);
        let Walk { machine, sources, .. } = self.walk;
        for (index, (known, &value)) in junction.state.iter_mut().zip(state).enumerate() {
            let stays = !made.contains(&value.row) && !self.carriers.contains(&Some(value));
            if *known == value && (stays || self.carriers[index] == Some(value)) {
                continue;
            }
            let (writer, at_start) = (self.changes.writer(index), self.changes.at_start(index));
            let carrier = *self.carriers[index].get_or_insert_with(|| match writer {
                Some(place) => sources.part(place, at_start, &mut machine.pool),
                None => {
                    let carrier = machine.pool.duplicate(at_start, &machine.alive);
                    self.changes.hold(machine, carrier);
                    carrier
                }
            });
            self.is_settled &= std::mem::replace(known, carrier) == carrier;
            if value != carrier && writer.is_some() {
                self.is_settled &= sources.add_candidate(carrier, value.word);
                leg.marks.push((carrier.row, value.word));
            } else if value != carrier {
                leg.carries.push((carrier.row, value));
            }
        }
        Some(())
    }
}
