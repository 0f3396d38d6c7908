//! Finds the independent ones among sums of masks. A diffusion layer makes them dense, so this works on bit vectors.

use fixedbitset::FixedBitSet;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::elimination::{Elimination, Row};
use super::graph::{Bit, Graph, Kind};

/// Shorter sums cost less than it does to compare leftovers with their new names.
const LONG: usize = 8;
const MOST_SUMS: usize = 4096;

fn masks(graph: &Graph, bit: Bit) -> Vec<Bit> {
    graph.terms(&bit).iter().copied().filter(|&term| graph[term].kind == Kind::Mask).collect()
}

/// The rows must be positive. Those that are a single mask already stay as they are.
pub fn eliminate_sums(graph: &mut Graph, rows: &[Bit]) -> Elimination {
    let mut elimination = Elimination::new(rows);
    elimination.peel(graph, &[]);
    elimination.uniform.retain(|(row, _)| masks(graph, row.bit).len() > 1);
    let (sums, singles): (Vec<_>, Vec<_>) =
        elimination.rows.iter().cloned().partition(|row| masks(graph, row.bit).len() > 1);
    let is_worthwhile = sums.len() <= MOST_SUMS && sums.iter().any(|row| masks(graph, row.bit).len() > LONG);
    if is_worthwhile && rows.iter().all(|&bit| !graph[bit].nonlinear) {
        let kept = singles.iter().flat_map(|row| masks(graph, row.bit)).collect();
        elimination.rows.clear();
        reduce(graph, &sums, &kept, &mut elimination);
    }
    elimination
}

/// Each vector has the masks of a sum, and then which of the sums were added to make it.
fn reduce(graph: &mut Graph, sums: &[Row], kept: &FxHashSet<Bit>, result: &mut Elimination) {
    let mut columns: IndexSet<Bit, FxBuildHasher> =
        sums.iter().flat_map(|row| masks(graph, row.bit)).filter(|mask| !kept.contains(mask)).collect();
    // The newest masks are used up first.
    columns.sort_unstable_by(|a, b| b.cmp(a));
    let (width, mut basis) = (columns.len(), Vec::<(usize, FixedBitSet)>::new());
    for (number, row) in sums.iter().enumerate() {
        let mut vector = FixedBitSet::with_capacity(width + sums.len());
        vector.extend(masks(graph, row.bit).iter().filter_map(|mask| columns.get_index_of(mask)));
        graph.work += (4 * graph.terms(&row.bit).len() + basis.len() * (1 + vector.len() / 4096) / 2) as u64;
        for (pivot, other) in &basis {
            if vector[*pivot] {
                vector ^= other;
            }
        }
        if let Some(pivot) = vector.minimum().filter(|&pivot| pivot < width) {
            vector.insert(width + number);
            basis.push((pivot, vector));
            result.uniform.push((row.clone(), columns[pivot]));
        } else {
            let added: Vec<_> = vector.ones().map(|place| &sums[place - width]).collect();
            let bits: Vec<_> = added.iter().map(|other| other.bit).chain([row.bit]).collect();
            let added = added.iter().map(|other| other.origin).collect();
            result.rows.push(Row { bit: graph.xor_plainly(&bits), origin: row.origin, added });
        }
    }
}
