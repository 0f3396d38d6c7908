//! The micro-operations that reach outside the registers: memory, devices, and a trace's rows.

use super::kernel::Work;
use super::labels::NOBODY;
use super::machine::Machine;
use super::memory::Store;
use super::pool::Value;
use super::row::{LANES, Mask};
use super::{Clocks, Job};
use crate::engine::Rows;
use crate::layout::Device;
use crate::ops::PureOp;
use crate::timers::Timers;

/// With the index of a step, the clocks tell how many instructions each lane has run.
#[derive(Clone, Copy)]
pub struct Now<'a>(pub &'a Clocks, pub usize);

impl Now<'_> {
    fn of(self, lane: usize) -> u32 {
        self.0.of(lane, self.1) as u32
    }
}

/// Reads or writes a timer of one lane.
fn use_timer(timers: &mut Vec<Timers>, address: u32, stored: Option<u32>, now: Now, lane: usize) -> u32 {
    timers.resize(LANES, Timers::START);
    timers[lane].access(address, stored, now.of(lane))
}

impl Machine {
    #[inline(always)]
    pub(super) fn load(
        &mut self,
        address: Value,
        size: u32,
        mask: &Mask,
        now: Now,
        job: &Job,
        data: &Rows,
    ) -> Value {
        let shared = self.pool.uniform(address, mask);
        let loaded = shared.and_then(|at| self.memory.load_all(&mut self.pool, at, size, mask));
        loaded.unwrap_or_else(|| self.load_slowly((address, shared), size, mask, now, job, data))
    }

    fn load_slowly(
        &mut self,
        (address, shared): (Value, Option<u32>),
        size: u32,
        mask: &Mask,
        now: Now,
        job: &Job,
        data: &Rows,
    ) -> Value {
        if let Some((at, &device)) = shared.and_then(|at| Some((at, self.memory.layout.device(at)?))) {
            let word = self.read_device(device, mask, job, data);
            self.pool.put(&mut self.partial, word);
            let field = [word, Value::same(8 * (at & 3)), Value::same((8 * size).min(32 - 8 * (at & 3)))];
            return if at & 3 == 0 && size == 4 {
                word
            } else {
                self.pool.apply(PureOp::ExtractU, field, mask)
            };
        }
        if let Some(loaded) = shared.and_then(|at| self.memory.load_across(&mut self.pool, at, size, mask)) {
            return loaded;
        }
        if let Some(loaded) = self.look_up(address, size, mask) {
            return loaded;
        }
        for lane in mask.lanes() {
            match self.load_lane(self.pool.lane(address, lane), size, data.input(job.rows[lane]), now, lane) {
                Some(word) => self.scratch.lanes_mut()[lane] = word,
                None => self.strays.put(lane, true),
            }
        }
        self.pool.keep(&mut self.scratch)
    }

    /// From a table that lies in one region. None when that takes the path for single lanes.
    fn look_up(&mut self, addresses: Value, size: u32, mask: &Mask) -> Option<Value> {
        let Some(first) = mask.first() else { return Some(Value::ZERO) };
        let (region, _) = self.memory.layout.locate(self.pool.lane(addresses, first))?;
        if self.memory.layout.regions[region].writable {
            self.pool.spoil_notes();
        }
        let is_found = self.memory.gather(region, &self.pool, addresses, size, mask, &mut self.scratch);
        let work = |out| Work::LookUp { out, region, size, addresses };
        is_found.then(|| self.pool.keep_as(&mut self.scratch, work))
    }

    /// Loads from memory or from a device; None when the load faults.
    fn load_lane(&mut self, address: u32, size: u32, input: &[u32], now: Now, lane: usize) -> Option<u32> {
        if self.memory.layout.is_timer(address, size) {
            return Some(use_timer(&mut self.timers, address, None, now, lane));
        }
        self.memory.load_lane(&self.pool, address, size, lane).or_else(|| {
            let draw = |counter: usize| {
                let drawn = &mut self.pool.own(&mut self.slots[counter]).lanes_mut()[lane];
                std::mem::replace(drawn, drawn.wrapping_add(1))
            };
            let layout = &self.memory.layout;
            Some(match layout.bit_band(address, size) {
                Some((byte, bit)) => layout.device(byte)?.read(byte, 1, input, draw) >> bit & 1,
                None => layout.device(address)?.read(address, size, input, draw),
            })
        })
    }

    fn read_device(&mut self, device: Device, mask: &Mask, job: &Job, data: &Rows) -> Value {
        let Some(generator) = device.generator else { return Value::same(device.value) };
        let key = [generator.key, generator.key + 1].map(|word| self.input(word, job, data));
        let drawn = self.slots[generator.counter];
        let word = self.pool.apply(PureOp::Random, [key[0], key[1], drawn], mask);
        let next = self.pool.apply(PureOp::Add, [drawn, Value::same(1), Value::ZERO], mask);
        self.pool.put(&mut self.partial, next);
        self.pool.put_where(&mut self.slots[generator.counter], next, mask, &self.everyone);
        word
    }

    /// The aligned word around an address, or 0 where there is no memory.
    pub(super) fn peek(&mut self, address: Value, mask: &Mask) -> Value {
        let address = self.pool.apply(PureOp::And, [address, Value::same(!3), Value::ZERO], mask);
        self.pool.put(&mut self.partial, address);
        let shared = self.pool.uniform(address, mask);
        if let Some(word) = shared.and_then(|at| self.memory.load_all(&mut self.pool, at, 4, mask)) {
            return word;
        }
        if let Some(words) = self.look_up(address, 4, mask) {
            return words;
        }
        for lane in mask.lanes() {
            let word = self.memory.load_lane(&self.pool, self.pool.lane(address, lane), 4, lane);
            self.scratch.lanes_mut()[lane] = word.unwrap_or(0);
        }
        self.pool.keep(&mut self.scratch)
    }

    /// What it replaces goes to the slot.
    #[inline(always)]
    pub(super) fn store(
        &mut self,
        [address, value]: [Value; 2],
        size: u32,
        mask: &Mask,
        now: Now,
        origin: u32,
        slot: usize,
    ) {
        let mut store = Store { origin, size, value, replaced_writer: &mut self.writers[slot] };
        let (pool, replaced, masks) = (&mut self.pool, &mut self.slots[slot], (mask, &self.everyone));
        if pool.uniform(address, mask).is_some_and(|at| {
            self.memory.store_all(pool, at, &mut store, replaced, masks)
                || self.memory.store_across(pool, at, &mut store, replaced, masks)
        }) {
            return;
        }
        if self.memory.scatter(pool, address, &mut store, mask, &mut self.scratch) {
            let words = pool.keep(&mut self.scratch);
            return pool.put(replaced, words);
        }
        let first = mask.first();
        for lane in mask.lanes() {
            let at = pool.lane(address, lane);
            let to_timer = || {
                let stored = Some(pool.lane(value, lane));
                (use_timer(&mut self.timers, at, stored, now, lane), NOBODY)
            };
            let timed = self.memory.layout.is_timer(at, size).then(to_timer);
            match timed.or_else(|| self.memory.store_lane(pool, at, &store, lane)) {
                Some((word, writer)) => {
                    self.scratch.lanes_mut()[lane] = word;
                    if first == Some(lane) {
                        store.replaced_writer.set_all(writer);
                    }
                    store.replaced_writer.replace(writer, lane);
                }
                None => self.strays.put(lane, true),
            }
        }
        let words = pool.keep(&mut self.scratch);
        pool.put(replaced, words);
    }

    pub(super) fn clock(&mut self, now: Now, mask: &Mask) -> Value {
        mask.lanes().for_each(|lane| self.scratch.lanes_mut()[lane] = now.of(lane));
        self.pool.keep(&mut self.scratch)
    }

    pub(super) fn input(&mut self, word: usize, job: &Job, data: &Rows) -> Value {
        if let Some(&value) = self.inputs.get(&word) {
            return value;
        }
        let words = &mut self.scratch.lanes_mut()[..job.rows.len()];
        words.iter_mut().zip(job.rows).for_each(|(out, &row)| *out = data.input(row)[word]);
        // A kernel is to serve other classes too, whose public inputs differ.
        let value = match !self.pool.is_noting() && words.iter().all(|&other| other == words[0]) {
            true => Value::same(words[0]),
            false => self.pool.keep_as(&mut self.scratch, |out| Work::Input { out, word }),
        };
        self.pool.put(self.inputs.entry(word).or_insert(Value::ZERO), value);
        value
    }

    pub(super) fn output(&self, word: usize, value: Value, mask: &Mask, job: &Job, data: &mut Rows) {
        self.pool.note(|| Work::Output { word, value });
        mask.lanes().for_each(|lane| data.output(job.rows[lane])[word] = self.pool.lane(value, lane));
    }
}
