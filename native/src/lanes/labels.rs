//! A label for each lane, where nearly always all lanes have the same one.

use super::row::Mask;

// Instructions lie at even addresses, which leaves the odd ones for markers.
pub const NOBODY: u32 = 1;

/// Which instruction left the content of a register, latch or byte.
pub type Writer = Labels<u32>;

impl Writer {
    pub const NONE: Writer = Labels { usual: NOBODY, others: Vec::new() };
}

#[derive(Clone, Default)]
pub struct Labels<T> {
    usual: T,
    /// Each label stands once, and no two share a lane.
    others: Vec<(T, Mask)>,
}

impl<T: Copy + PartialEq> Labels<T> {
    #[inline(always)]
    pub fn shared(&self) -> Option<T> {
        self.others.is_empty().then_some(self.usual)
    }

    #[inline(always)]
    pub fn of(&self, lane: usize) -> T {
        self.others.iter().find(|(_, lanes)| lanes.has(lane)).map_or(self.usual, |&(label, _)| label)
    }

    /// The labels of these lanes, each with the lanes that have it.
    pub fn groups(&self, mask: Mask) -> impl Iterator<Item = (T, Mask)> {
        let (mut rest, mut others) = (mask, self.others.iter());
        std::iter::from_fn(move || {
            let found = others.find(|(_, lanes)| lanes.meets(&rest));
            let (label, lanes) = found.map_or((self.usual, rest), |&(label, lanes)| (label, lanes & rest));
            rest = rest.without(&lanes);
            (!lanes.is_empty()).then_some((label, lanes))
        })
    }

    #[inline(always)]
    pub fn set_all(&mut self, label: T) {
        self.usual = label;
        self.others.clear();
    }

    /// `everyone` are the lanes whose labels still matter, and `mask` lies within them.
    #[inline(always)]
    pub fn set(&mut self, label: T, mask: &Mask, everyone: &Mask) {
        if mask.count() == everyone.count() {
            self.set_all(label);
        } else if self.shared() != Some(label) && !mask.is_empty() {
            self.set_some(label, mask, everyone);
        }
    }

    fn set_some(&mut self, label: T, mask: &Mask, everyone: &Mask) {
        let mut lanes = *mask;
        self.others.retain_mut(|(other, theirs)| {
            if *other == label {
                lanes = lanes | *theirs;
            } else if theirs.meets(mask) {
                *theirs = theirs.without(mask);
            }
            *other != label && !theirs.is_empty()
        });
        if lanes.count() >= everyone.count() && everyone.without(&lanes).is_empty() {
            self.set_all(label);
        } else if label != self.usual {
            self.others.push((label, lanes));
        }
    }

    /// Returns the label that the lane had.
    #[inline(always)]
    pub fn replace(&mut self, label: T, lane: usize) -> T {
        // An unrolled loop leaves many labels, so only the two that change are written to.
        let (mut from, mut to) = (usize::MAX, usize::MAX);
        for (index, (other, lanes)) in self.others.iter().enumerate() {
            from = if lanes.has(lane) { index } else { from };
            to = if *other == label { index } else { to };
        }
        let mut old = self.usual;
        if let Some((other, lanes)) = self.others.get_mut(from) {
            old = *other;
            lanes.put(lane, false);
        }
        match self.others.get_mut(to) {
            Some((_, lanes)) => lanes.put(lane, true),
            None if label != self.usual => self.add(label, lane),
            None => {}
        }
        old
    }

    #[cold]
    fn add(&mut self, label: T, lane: usize) {
        let mut lanes = Mask::EMPTY;
        lanes.put(lane, true);
        self.others.retain(|(_, lanes)| !lanes.is_empty());
        self.others.push((label, lanes));
    }

    #[inline(always)]
    pub fn copy(&mut self, other: &Self) {
        self.set_all(other.usual);
        if !other.others.is_empty() {
            self.others.extend_from_slice(&other.others);
        }
    }
}
