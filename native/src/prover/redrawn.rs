//! Gives part of a graph other example inputs for a while.

use super::cone::Visit;
use super::graph::{Bit, Graph, Kind};
use super::inputs::by_group;
use crate::random::derive;

pub struct Redrawn {
    /// Mask-free nodes, each after its operands and with its usual examples.
    nodes: Vec<(Bit, u64)>,
    graph_size: usize,
}

fn update(graph: &mut Graph, bit: Bit) {
    let (kind, operands) = (graph[bit].kind, graph.operands(bit));
    let steps = if matches!(kind, Kind::Lookup(_) | Kind::Apply(..)) { 64 } else { 2 + operands.len() / 2 };
    graph[bit].sample = graph.describe(kind, operands).sample;
    graph.work += steps as u64;
}

impl Redrawn {
    /// Until `restore`, only these bits and what they are made of have meaningful examples.
    pub fn new(graph: &mut Graph, roots: &[Bit]) -> Self {
        let visit =
            |graph: &Graph, bit| if graph[bit].kind == Kind::Mask { Visit::Skip } else { Visit::Descend };
        let free = graph.cone(roots, visit).into_iter().filter(|&bit| !graph[bit].is_masked());
        Redrawn { nodes: free.map(|bit| (bit, graph[bit].sample)).collect(), graph_size: graph.size() }
    }

    /// An input bit flips in whole groups, so that the examples of a group differ just as they did.
    pub fn draw(&self, graph: &mut Graph, number: u64) {
        for &(bit, usual) in &self.nodes {
            if graph[bit].kind == Kind::Given {
                let flips = derive(number, bit.node().into());
                graph[bit].sample = usual ^ by_group(|group| flips >> group & 1 != 0);
            } else {
                update(graph, bit);
            }
        }
    }

    pub fn restore(self, graph: &mut Graph) {
        self.nodes.iter().for_each(|&(bit, usual)| graph[bit].sample = usual);
        (self.graph_size..graph.size()).for_each(|newer| update(graph, Bit::of(newer as u32)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prover::graph::Node;

    /// A wrong example of a node that is used again would give a counterexample that is not real.
    #[test]
    fn nodes_made_meanwhile_get_their_usual_examples() {
        let (mut graph, usual) = (Graph::default(), [derive(1, 1), derive(2, 2)]);
        let [x, y] = usual.map(|sample| graph.add(Node::leaf(Kind::Given, 0, sample), &[]));
        let older = graph.xor(x, y);
        let examples = Redrawn::new(&mut graph, &[older]);
        examples.draw(&mut graph, 0);
        let newer = graph.and(older, x);
        let expected = [usual[0] ^ usual[1], usual[0] & !usual[1]];
        assert_ne!(graph.examples(newer), expected[1]);
        examples.restore(&mut graph);
        assert_eq!([older, newer].map(|bit| graph.examples(bit)), expected);
    }
}
