//! The basic blocks of the code that has run so far.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::program::{Flow, Program};

#[derive(Default)]
pub struct Blocks {
    /// Addresses that some trace started at or branched to.
    leaders: FxHashSet<u32>,
    by_address: FxHashMap<u32, u32>,
    blocks: Vec<Vec<u32>>,
    /// The numbers of leaders and instructions from which the blocks were made.
    made_from: (usize, u32),
}

impl Blocks {
    pub fn learn(&mut self, program: &Program, steps: &[u32]) {
        let mut is_leader = true;
        for &step in steps {
            if is_leader {
                self.leaders.insert(program[step].address);
            }
            is_leader = program[step].target.is_some();
        }
    }

    pub fn update(&mut self, program: &Program) {
        let made_from = (self.leaders.len(), program.count());
        if std::mem::replace(&mut self.made_from, made_from) == made_from {
            return;
        }
        self.by_address.clear();
        self.blocks.clear();
        for &leader in &self.leaders {
            let (mut block, mut address) = (Vec::new(), leader);
            while let Some(number) = program.find(address) {
                let instruction = &program[number];
                if instruction.is_opaque() || instruction.flow == Flow::Trap {
                    break;
                }
                block.push(number);
                address = instruction.following();
                if instruction.target.is_some() || self.leaders.contains(&address) {
                    break;
                }
            }
            if !block.is_empty() {
                self.by_address.insert(leader, self.blocks.len() as u32);
                self.blocks.push(block);
            }
        }
    }

    pub fn count(&self) -> usize {
        self.blocks.len()
    }

    /// The number of the block that starts at an address.
    pub fn find(&self, address: u32) -> Option<u32> {
        self.by_address.get(&address).copied()
    }

    pub fn instructions(&self, block: u32) -> &[u32] {
        &self.blocks[block as usize]
    }
}
