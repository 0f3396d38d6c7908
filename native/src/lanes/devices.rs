//! Loads from memory-mapped registers.

use super::memory::Memory;
use super::row::{Mask, Row};
use crate::layout::{Device, size_mask};
use crate::random;

/// All lanes of the mask read the same address.
#[inline(always)]
pub fn read_device<'a, const N: usize>(
    device: &Device,
    (address, size): (u32, u32),
    registers: &mut [Row<N>],
    mask: &Mask<N>,
    inputs: impl Fn(usize) -> &'a [u32],
    out: &mut Row<N>,
) {
    match device.generator {
        None => out.set(|_| device.value),
        Some(generator) => {
            let mut keys = [0; N];
            mask.lanes().for_each(|lane| keys[lane] = generator.key_in(inputs(lane)));
            let counters = &mut registers[generator.counter];
            out.set(|lane| random::word(keys[lane], counters.0[lane].into()));
            counters.update(|lane, drawn| drawn.wrapping_add(mask.row.0[lane] & 1));
        }
    }
    out.update(|_, word| word >> (8 * (address & 3)) & size_mask(size));
}

/// Loads from memory or from a device; None when the load faults.
pub fn load_lane<const N: usize>(
    memory: &Memory<N>,
    registers: &mut [Row<N>],
    input: &[u32],
    address: u32,
    size: u32,
    lane: usize,
) -> Option<u32> {
    memory.load_lane(address, size, lane).or_else(|| {
        let draw = |counter: usize| {
            let drawn = registers[counter].0[lane];
            std::mem::replace(&mut registers[counter].0[lane], drawn.wrapping_add(1))
        };
        Some(memory.layout.device(address)?.read(address, size, input, draw))
    })
}
