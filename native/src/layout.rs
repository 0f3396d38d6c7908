//! The address space, as every trace finds it.

use crate::random;

#[derive(Clone)]
pub struct Region {
    pub address: u32,
    pub bytes: Vec<u8>,
    pub writable: bool,
    pub executable: bool,
}

#[derive(Clone, Copy)]
pub struct Generator {
    /// The first of the two input words that key the stream.
    pub key: usize,
    /// The register that counts draws.
    pub counter: usize,
}

impl Generator {
    #[inline(always)]
    pub fn key_in(self, input: &[u32]) -> u64 {
        u64::from(input[self.key + 1]) << 32 | u64::from(input[self.key])
    }
}

#[derive(Clone, Copy)]
pub struct Device {
    pub address: u32,
    pub value: u32,
    pub generator: Option<Generator>,
}

impl Device {
    /// Reads `size` bytes. `draw` advances the given counter register and returns its earlier value.
    pub fn read(&self, address: u32, size: u32, input: &[u32], draw: impl FnOnce(usize) -> u32) -> u32 {
        let drawn =
            |generator: Generator| random::word(generator.key_in(input), draw(generator.counter).into());
        let word = self.generator.map_or(self.value, drawn);
        word >> (8 * (address & 3)) & size_mask(size)
    }
}

#[derive(Clone)]
pub struct Layout {
    pub regions: Vec<Region>,
    pub devices: Vec<Device>,
    /// Whether a misaligned access faults.
    pub strict_alignment: bool,
}

impl Layout {
    /// The region that holds an address, and the offset in it.
    #[inline(always)]
    pub fn locate(&self, address: u32) -> Option<(usize, usize)> {
        self.regions.iter().enumerate().find_map(|(index, region)| {
            let offset = address.wrapping_sub(region.address) as usize;
            (offset < region.bytes.len()).then_some((index, offset))
        })
    }

    pub fn device(&self, address: u32) -> Option<&Device> {
        self.devices.iter().find(|device| device.address == address & !3)
    }

    pub fn allows(&self, address: u32, size: u32, store: bool) -> bool {
        let usable = |byte| match self.locate(byte) {
            Some((region, _)) => !store || self.regions[region].writable,
            None => self.device(byte).is_some(),
        };
        (!self.strict_alignment || address.is_multiple_of(size))
            && usable(address)
            && usable(address.wrapping_add(size - 1))
    }
}

#[inline(always)]
pub fn size_mask(size: u32) -> u32 {
    u32::MAX >> (32 - 8 * size)
}
