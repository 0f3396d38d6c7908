//! The values of all lanes. Registers, latches and memory share rows, so moving a value copies nothing.

use std::cell::{Cell, RefCell};

use super::kernel::Work;
use super::row::{LANES, Mask, Row, filled};
use super::simd::Simd;
use super::weights::Change;
use crate::ops::PureOp;
use crate::random;

/// In each lane, the XOR of a word and a row. One of the two is zero.
///
/// Counters, pointers and public data are the same in all lanes, and then cost no more than in one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Value {
    pub(super) row: u32,
    pub word: u32,
}

impl Value {
    pub const ZERO: Value = Value::same(0);

    #[inline(always)]
    pub const fn same(word: u32) -> Value {
        Value { row: 0, word }
    }

    #[inline(always)]
    pub fn is_scalar(self) -> bool {
        self.row == 0
    }
}

struct Entry {
    row: Box<Row>,
    /// Random, except that an XOR has the XOR of those of its operands. It is how equal values are known.
    fingerprint: u64,
    holders: u32,
}

/// A value that it hands out stays valid until the last place that it was `put` in gets another.
pub struct Pool {
    pub simd: Simd,
    /// The first is the row of zeros.
    entries: Vec<Entry>,
    free: Vec<u32>,
    /// Where the next row is computed.
    spare: Box<Row>,
    made: u64,
    /// Whether all that was done with rows since `start_noting` is in the notes.
    is_noting: Cell<bool>,
    notes: RefCell<Vec<Work>>,
}

impl Pool {
    pub fn new(simd: Simd) -> Self {
        let zeros = Entry { row: Box::new(Row::ZERO), fingerprint: 0, holders: 0 };
        let (free, made, is_noting, notes) = Default::default();
        Pool { simd, entries: vec![zeros], free, spare: Box::new(Row::ZERO), made, is_noting, notes }
    }

    pub fn size(&self) -> usize {
        self.entries.len()
    }

    pub fn start_noting(&mut self) {
        self.is_noting.set(true);
    }

    #[inline(always)]
    pub fn is_noting(&self) -> bool {
        self.is_noting.get()
    }

    #[inline(always)]
    pub fn note(&self, work: impl FnOnce() -> Work) {
        if self.is_noting() {
            self.add_note(work());
        }
    }

    #[cold]
    fn add_note(&self, work: Work) {
        self.notes.borrow_mut().push(work);
    }

    #[inline(always)]
    pub fn spoil_notes(&self) {
        self.is_noting.set(false);
    }

    pub fn noted(&self) -> usize {
        self.notes.borrow().len()
    }

    /// All but so many first ones.
    pub fn take_notes(&mut self, kept: usize) -> Vec<Work> {
        if kept == 0 { self.notes.take() } else { self.notes.get_mut().split_off(kept) }
    }

    pub fn stop_noting(&mut self) {
        self.spoil_notes();
        self.notes.take();
    }

    /// At least so many rows, for a kernel to fill.
    pub fn make_room(&mut self, rows: usize) {
        (self.entries.len()..rows).for_each(|_| _ = self.grow());
    }

    /// Whoever holds the row. The machine needs a reset after a change to it.
    #[inline(always)]
    pub fn content(&mut self, row: u32) -> &mut Box<Row> {
        &mut self.entries[row as usize].row
    }

    #[inline(always)]
    pub fn change(&self, [new, old]: [Value; 2]) -> Change<'_> {
        (self.row(new), self.row(old), new.word ^ old.word)
    }

    /// Every row that was handed out becomes invalid.
    pub fn reset(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.holders = 0);
        self.entries[0].holders = u32::MAX / 2;
        self.free.clear();
        self.free.extend((1..self.entries.len() as u32).rev());
    }

    #[inline(always)]
    pub fn row(&self, value: Value) -> &Row {
        &self.entries[value.row as usize].row
    }

    #[inline(always)]
    pub fn lane(&self, value: Value, lane: usize) -> u32 {
        self.row(value).lanes()[lane] ^ value.word
    }

    #[inline(always)]
    pub fn fingerprint(&self, value: Value) -> u64 {
        self.entries[value.row as usize].fingerprint ^ u64::from(value.word)
    }

    #[inline(always)]
    pub fn put(&mut self, place: &mut Value, value: Value) {
        let old = std::mem::replace(place, value).row;
        self.entries[value.row as usize].holders += 1;
        let holders = &mut self.entries[old as usize].holders;
        *holders -= 1;
        if *holders == 0 {
            self.free.push(old);
        }
    }

    /// Takes the value in the lanes of `mask`. Lanes outside `everyone` no longer matter.
    #[inline(always)]
    pub fn put_where(&mut self, place: &mut Value, value: Value, mask: &Mask, everyone: &Mask) {
        if mask.count() == everyone.count() {
            self.put(place, value);
        } else if *place != value && !mask.is_empty() {
            self.blend(place, value, mask);
        }
    }

    fn blend(&mut self, place: &mut Value, value: Value, mask: &Mask) {
        self.own(place);
        let Ok([old, new]) = self.entries.get_disjoint_mut([place.row as usize, value.row as usize]) else {
            unreachable!("a row of one's own is not the value's");
        };
        old.row.blend(&new.row, value.word, mask, self.simd);
    }

    /// Gives a place a row that nothing else holds, to be changed.
    #[inline(always)]
    pub fn own(&mut self, place: &mut Value) -> &mut Row {
        self.spoil_notes();
        if self.entries[place.row as usize].holders > 1 {
            self.copy(place);
        }
        let fingerprint = self.new_fingerprint();
        let entry = &mut self.entries[place.row as usize];
        entry.fingerprint = fingerprint;
        &mut entry.row
    }

    /// Of a value that `own` has just given its place.
    #[inline(always)]
    pub fn word_of_own(&mut self, value: Value, lane: usize) -> &mut u32 {
        &mut self.entries[value.row as usize].row.lanes_mut()[lane]
    }

    fn copy(&mut self, place: &mut Value) {
        let (out, old, word) = (&mut self.spare.0, &self.entries[place.row as usize].row.0, place.word);
        self.simd.run(
            #[inline(always)]
            || out.iter_mut().zip(old).for_each(|(out, old)| *out = filled(|lane| old[lane] ^ word)),
        );
        let copy = self.keep_spare(0);
        self.put(place, copy);
    }

    /// A value with the content of this row, which is left with any other.
    #[inline(always)]
    pub fn keep(&mut self, row: &mut Box<Row>) -> Value {
        self.spoil_notes();
        self.keep_as(row, |_| unreachable!("nothing is noted"))
    }

    /// As `keep`, for content that a kernel can make again. `work` gets the number of the row.
    #[inline(always)]
    pub fn keep_as(&mut self, row: &mut Box<Row>, work: impl FnOnce(u32) -> Work) -> Value {
        std::mem::swap(row, &mut self.spare);
        let fingerprint = self.new_fingerprint();
        let value = self.keep_spare(fingerprint);
        self.note(|| work(value.row));
        value
    }

    #[inline(always)]
    fn keep_spare(&mut self, fingerprint: u64) -> Value {
        let row = self.free.pop().unwrap_or_else(|| self.grow());
        let entry = &mut self.entries[row as usize];
        std::mem::swap(&mut entry.row, &mut self.spare);
        entry.fingerprint = fingerprint;
        Value { row, word: 0 }
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.entries.push(Entry { row: Box::new(Row::ZERO), fingerprint: 0, holders: 0 });
        self.entries.len() as u32 - 1
    }

    #[inline(always)]
    fn new_fingerprint(&mut self) -> u64 {
        self.made += 1;
        random::mix(self.made)
    }

    /// The result holds for the lanes of `mask`.
    #[inline(always)]
    pub fn apply(&mut self, op: PureOp, operands: [Value; 3], mask: &Mask) -> Value {
        use PureOp::{Add, Move, Or, Ror, Select, Shl, Shr, Xor};
        let [a, b, c] = operands;
        match op {
            Move => a,
            _ if a.row | b.row | c.row == 0 => Value::same(scalar(op, a.word, b.word, c.word)),
            Add | Or | Xor | Shl | Shr | Ror if b == Value::ZERO => a,
            Select if a.is_scalar() => operands[1 + usize::from(a.word == 0)],
            _ => self.apply_anew(op, operands, mask),
        }
    }

    /// A row for its number alone.
    pub fn blank(&mut self) -> Value {
        self.keep_spare(0)
    }

    /// The same content in a row of its own, of which nothing is known.
    pub fn duplicate(&mut self, value: Value, mask: &Mask) -> Value {
        self.apply_anew(PureOp::Move, [value, Value::ZERO, Value::ZERO], mask)
    }

    #[inline(always)]
    fn apply_anew(&mut self, op: PureOp, operands: [Value; 3], mask: &Mask) -> Value {
        compute(self.simd, op, &mut self.spare, &self.entries, &operands, mask);
        let fingerprint = match op {
            PureOp::Xor => self.fingerprint(operands[0]) ^ self.fingerprint(operands[1]),
            _ => self.new_fingerprint(),
        };
        let value = self.keep_spare(fingerprint);
        self.note(|| Work::Apply { op, out: value.row, operands });
        value
    }

    /// Call it inside `Simd::run`.
    #[inline(always)]
    pub fn compute(
        &self,
        op: PureOp,
        operands: &[Value; 3],
        blocks: impl Iterator<Item = usize>,
        out: &mut Row,
    ) {
        compute_blocks(self.simd, op, out, &self.entries, operands, blocks);
    }

    /// As `compute`, for so many first lanes and one by one.
    #[inline(always)]
    pub fn compute_few(&self, op: PureOp, operands: &[Value; 3], lanes: usize, out: &mut Row) {
        compute_lanes(op, out, &self.entries, operands, 0..lanes);
    }

    /// The lanes of `mask` in which the value is not this word.
    #[inline(always)]
    pub fn differing(&self, value: Value, word: u32, mask: &Mask) -> Mask {
        if value.is_scalar() || mask.is_empty() {
            return if value.word == word { Mask::EMPTY } else { *mask };
        }
        let lanes = differing(self.simd, self.row(value), word, mask);
        if lanes.is_empty() || lanes.count() == mask.count() {
            self.note(|| Work::Expect { value, word, is_equal: lanes.is_empty() });
        } else {
            self.spoil_notes();
        }
        lanes
    }

    /// The word that all lanes of a mask share, if they do.
    #[inline(always)]
    pub fn uniform(&self, value: Value, mask: &Mask) -> Option<u32> {
        if value.is_scalar() {
            return Some(value.word);
        }
        let word = self.lane(value, mask.first()?);
        differing(self.simd, self.row(value), word, mask).is_empty().then(|| {
            self.note(|| Work::Expect { value, word, is_equal: true });
            word
        })
    }
}

#[inline(never)]
fn scalar(op: PureOp, a: u32, b: u32, c: u32) -> u32 {
    op.apply_one(a, b, c)
}

fn differing(simd: Simd, row: &Row, word: u32, mask: &Mask) -> Mask {
    simd.run(
        #[inline(always)]
        || mask.filter(|block, lane| row.0[block][lane] != word),
    )
}

fn compute(simd: Simd, op: PureOp, out: &mut Row, entries: &[Entry], operands: &[Value; 3], mask: &Mask) {
    // Random words take 64-bit products, which vectors hardly speed up, and few lanes draw again after a rejection.
    if op == PureOp::Random && mask.count() as usize <= LANES / 4 {
        return compute_lanes(PureOp::Random, out, entries, operands, mask.lanes());
    }
    simd.run(
        #[inline(always)]
        || compute_blocks(simd, op, out, entries, operands, mask.blocks().map(|(block, _)| block)),
    );
}

#[inline(always)]
fn compute_lanes(
    op: PureOp,
    out: &mut Row,
    entries: &[Entry],
    operands: &[Value; 3],
    lanes: impl Iterator<Item = usize>,
) {
    let rows = operands.map(|value| (entries[value.row as usize].row.lanes(), value.word));
    for lane in lanes {
        let [a, b, c] = rows.map(|(row, word)| row[lane] ^ word);
        out.lanes_mut()[lane] = op.apply_one(a, b, c);
    }
}

#[inline(always)]
fn compute_blocks(
    #[allow(unused_variables)] simd: Simd,
    op: PureOp,
    out: &mut Row,
    entries: &[Entry],
    &[a, b, c]: &[Value; 3],
    blocks: impl Iterator<Item = usize>,
) {
    let row = |value: Value| &*entries[value.row as usize].row;
    let (first, second, third) = (&row(a).0, &row(b).0, &row(c).0);
    #[cfg(target_arch = "x86_64")]
    if op == PureOp::Shuffle && simd.has_avx2() {
        // SAFETY: a `Simd` exists only for an instruction set that the processor has.
        return unsafe {
            super::shuffle::shuffle(out, [(row(a), a.word), (row(b), b.word), (row(c), c.word)], blocks)
        };
    }
    // The two usual cases get loops of their own, in which what follows from the scalars is worked out once.
    match (a.is_scalar(), b.is_scalar(), c.is_scalar()) {
        (false, true, true) => {
            op.apply_blocks(&mut out.0, blocks, |at, lane| [first[at][lane], b.word, c.word])
        }
        (false, false, true) => {
            op.apply_blocks(&mut out.0, blocks, |at, lane| [first[at][lane], second[at][lane], c.word]);
        }
        _ => op.apply_blocks(&mut out.0, blocks, |at, lane| {
            [first[at][lane] ^ a.word, second[at][lane] ^ b.word, third[at][lane] ^ c.word]
        }),
    }
}
