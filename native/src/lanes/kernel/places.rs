//! The state of the machine as places that each hold a value, so that it can be compared and put back.
//!
//! A writer is a value too: the address of an instruction, or once lanes have come different ways, the row that
//! stands for theirs in `Machine::sources`.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Work;
use crate::lanes::labels::{NOBODY, Writer};
use crate::lanes::machine::Machine;
use crate::lanes::pool::{Pool, Value};
use crate::program::ZERO;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Slot(usize),
    SlotWriter(usize),
    /// By the cell of memory, and the byte in it.
    Word(usize),
    ByteWriter(usize, usize),
}

/// The row that a writer's label stands for. Instructions lie at even addresses.
pub fn sources_behind(label: u32) -> Option<Value> {
    (label & 1 == 1 && label != NOBODY).then_some(Value { row: label / 2, word: 0 })
}

fn label_of(sources: Value) -> u32 {
    if sources.is_scalar() { sources.word } else { 2 * sources.row + 1 }
}

fn value_of(writer: &Writer) -> Value {
    let label = writer.shared().expect("the lanes keep together while a kernel is noted");
    sources_behind(label).unwrap_or(Value::same(label))
}

/// The places whose writers have differed between lanes.
#[derive(Default)]
pub struct Sources {
    rows: FxHashMap<Place, Value>,
    /// By row: the writers that a lane may have now.
    candidates: FxHashMap<u32, Vec<u32>>,
}

impl Sources {
    /// The row that stands for the writers of a place, which start from this one.
    pub fn part(&mut self, place: Place, writer: Value, pool: &mut Pool) -> Value {
        let sources = self.rows.entry(place).or_insert(Value::ZERO);
        if sources.is_scalar() {
            let row = pool.blank();
            pool.put(sources, row);
        }
        if writer.is_scalar() {
            pool.note(|| Work::Label { out: sources.row, source: writer.word });
            self.candidates.insert(sources.row, vec![writer.word]);
        }
        *sources
    }

    /// Returns whether it was one already.
    pub fn add_candidate(&mut self, sources: Value, writer: u32) -> bool {
        let candidates = self.candidates.entry(sources.row).or_default();
        let is_known = candidates.contains(&writer);
        candidates.extend((!is_known).then_some(writer));
        is_known
    }

    pub fn candidates(&self, sources: Value) -> &[u32] {
        &self.candidates[&sources.row]
    }
}

/// The places that have changed since the start of a region, each with what it held there.
pub struct Changes {
    slots: Vec<[Value; 2]>,
    places: IndexMap<Place, Value, FxBuildHasher>,
    held: Vec<Value>,
}

impl Changes {
    pub fn since_now(machine: &mut Machine) -> Self {
        let slots = (0..ZERO).map(|slot| [machine.slots[slot], value_of(&machine.writers[slot])]).collect();
        let mut changes = Changes { slots, places: IndexMap::default(), held: Vec::new() };
        (0..ZERO).for_each(|slot| changes.hold(machine, machine.slots[slot]));
        machine.memory.journal = Some(Vec::new());
        changes
    }

    /// Keeps a value's row from any other use until the end of the region.
    pub fn hold(&mut self, machine: &mut Machine, value: Value) {
        if !value.is_scalar() {
            let mut place = Value::ZERO;
            machine.pool.put(&mut place, value);
            self.held.push(place);
        }
    }

    /// What a place held at the start, by its index.
    pub fn at_start(&self, index: usize) -> Value {
        self.places[index]
    }

    /// None if the place of this index holds data.
    pub fn writer(&self, index: usize) -> Option<Place> {
        let (&place, _) = self.places.get_index(index)?;
        matches!(place, Place::SlotWriter(_) | Place::ByteWriter(..)).then_some(place)
    }

    /// What each place holds that has ever changed. Indices stay, and new places come last.
    pub fn state(&mut self, machine: &mut Machine) -> Vec<Value> {
        for (slot, &[value, writer]) in self.slots.iter().enumerate() {
            if machine.slots[slot] != value {
                self.places.entry(Place::Slot(slot)).or_insert(value);
            }
            if value_of(&machine.writers[slot]) != writer {
                self.places.entry(Place::SlotWriter(slot)).or_insert(writer);
            }
        }
        for (cell, content, writers) in machine.memory.journal.iter_mut().flat_map(|all| all.drain(..)) {
            self.held.push(content);
            self.places.entry(Place::Word(cell)).or_insert(content);
            for (byte, writer) in writers.iter().enumerate() {
                self.places.entry(Place::ByteWriter(cell, byte)).or_insert(value_of(writer));
            }
        }
        let value = |place: &Place| match *place {
            Place::Slot(slot) => machine.slots[slot],
            Place::SlotWriter(slot) => value_of(&machine.writers[slot]),
            Place::Word(cell) => *machine.memory.word(cell).0,
            Place::ByteWriter(cell, byte) => value_of(&machine.memory.word(cell).1[byte]),
        };
        self.places.keys().map(value).collect()
    }

    /// The places beyond the end of the state get what they held at the start.
    pub fn restore(&self, machine: &mut Machine, state: &[Value]) {
        for (index, (&place, at_start)) in self.places.iter().enumerate() {
            let value = *state.get(index).unwrap_or(at_start);
            match place {
                Place::Slot(slot) => machine.pool.put(&mut machine.slots[slot], value),
                Place::SlotWriter(slot) => machine.writers[slot].set_all(label_of(value)),
                Place::Word(cell) => machine.pool.put(machine.memory.word(cell).0, value),
                Place::ByteWriter(cell, byte) => machine.memory.word(cell).1[byte].set_all(label_of(value)),
            }
        }
    }

    pub fn end_in(mut self, machine: &mut Machine, state: &[Value]) {
        self.restore(machine, state);
        self.held.iter_mut().for_each(|place| machine.pool.put(place, Value::ZERO));
        machine.memory.journal = None;
    }
}
