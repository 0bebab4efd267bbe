//! How the graph's inputs enter and its outputs leave: through global memory, or as a state.

use super::{NetworkBuilder, bare_layer};
use crate::graph::{Graph, IndexRule, NodeId, Port, View};
use crate::spatial::network::state::StatePlacement;
use crate::spatial::network::{self, Head, Layer, Part, Source, State};
use crate::spatial::{Axes, Gather, LayerId, Point};

/// An output of the graph, and where it goes.
#[derive(Clone, Copy)]
pub(super) struct Output<'a> {
    pub port: &'a Port,
    /// What must be computed for it. For a cache, that is only the new entries.
    pub node: NodeId,
    pub destination: Destination<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Destination<'a> {
    /// A tensor of its own in global memory.
    Store,
    /// The end of a cache in global memory, whose start is this input.
    Append(&'a Port),
    /// The scratchpads, as a state.
    Scratchpad(StatePlacement<'a>),
}

pub(super) fn outputs<'a>(graph: &'a Graph, states: &[StatePlacement<'a>]) -> Vec<Output<'a>> {
    let output = |port: &'a Port| {
        let own = states.iter().find(|one| one.ports.output.view.name == port.view.name);
        let destination = match own {
            Some(own) if own.is_kept => Destination::Scratchpad(*own),
            Some(own) if own.appended.is_some() => Destination::Append(own.ports.input),
            _ => Destination::Store,
        };
        Output { port, node: own.and_then(|own| own.appended).unwrap_or(port.node), destination }
    };
    graph.outputs.iter().map(output).collect()
}

impl Output<'_> {
    /// The input whose place it shares.
    pub fn input(&self) -> Option<&Port> {
        match self.destination {
            Destination::Store => None,
            Destination::Append(input) => Some(input),
            Destination::Scratchpad(own) => Some(own.ports.input),
        }
    }

    /// The nodes that must become layers for it.
    pub fn needs(&self) -> Vec<NodeId> {
        let mut nodes = vec![self.node];
        if let Destination::Scratchpad(state) = self.destination {
            nodes.push(state.ports.input.node);
        }
        nodes
    }
}

impl NetworkBuilder<'_> {
    /// Decides how an input arrives. Its layer is added when its node is reached.
    pub(super) fn add_input(&mut self, port: &Port, outputs: &[Output], is_kept_context: bool) {
        let output = outputs
            .iter()
            .find(|output| output.input().is_some_and(|input| input.node == port.node));
        let is_updated =
            matches!(output, Some(Output { destination: Destination::Scratchpad(_), .. }));
        let head = if is_updated || is_kept_context {
            let state = State { view: port.view.clone(), read_layer: LayerId::new(0), is_updated };
            Head::ReadState(self.network.states.push(state))
        } else {
            // A cache is the start of its own output.
            let whole = output.map_or(port, |output| output.port);
            let global = self.global(whole.node, None);
            if output.is_some() {
                self.stored.insert(whole.node, global);
            }
            let view = View { strides: whole.view.strides.clone(), ..port.view.clone() };
            self.network.inputs.push(network::Port { view, global });
            Head::Load(global)
        };
        self.inputs.insert(port.node, head);
    }

    /// Adds the layer that stores an output. Ports that hold the same node share one.
    pub(super) fn store(&mut self, &Output { port, node, destination }: &Output) {
        let global = match (destination, self.stored.get(&port.node)) {
            (Destination::Append(_), Some(&cache)) => cache,
            (Destination::Store, None) => self.global(node, None),
            (Destination::Scratchpad(_), _) => return self.copy_if_view_of_state(node),
            _ => return,
        };
        self.stored.insert(port.node, global);
        self.add_output_layer(port, node, Head::Store(global), vec![self.sources[&node].clone()]);
    }

    /// Notes the next value of a state. If that is only a view of some state, it would change when
    /// that one is overwritten, so it is copied first.
    fn copy_if_view_of_state(&mut self, id: NodeId) {
        let source = &self.sources[&id];
        let node = &self.graph[id];
        let is_state = |part: &Part| matches!(self.network[part.layer].head, Head::ReadState(_));
        let mut next = source.clone();
        if source.parts.iter().any(is_state) {
            let copy = Gather::new(
                IndexRule::identity(node.shape.elements()),
                node.shape,
                [node.shape].into_iter(),
            );
            let layer = bare_layer(node, Head::Gather(copy.into()), vec![next]);
            next = self.push(Layer { name: format!("{}.copy", node.name), value: None, ..layer });
        }
        self.next_states.insert(id, next);
    }

    /// Lists an output among the ports, or else adds the layer that keeps it.
    pub(super) fn finish(&mut self, &Output { port, node, destination }: &Output) {
        let Destination::Scratchpad(StatePlacement { ports, appended, .. }) = destination else {
            return self
                .network
                .outputs
                .push(network::Port { view: port.view.clone(), global: self.stored[&port.node] });
        };
        let past = ports.input.node;
        let Head::ReadState(state) = self.inputs[&past] else {
            unreachable!("a kept input is a state");
        };
        let [kept, whole] = [past, port.node].map(|id| Axes::from(self.graph[id].shape));
        let dropped = Point::from_fn(|dim| (whole[dim] - kept[dim]) as isize);
        let old = appended.map(|_| self.sources[&past].clone());
        let sources = old.into_iter().chain([self.next_states[&node].clone()]).collect();
        self.add_output_layer(port, past, Head::WriteState { state, dropped }, sources);
    }

    /// Adds the layer by which `port` leaves, which has the shape of the node `like`.
    fn add_output_layer(&mut self, port: &Port, like: NodeId, head: Head, sources: Vec<Source>) {
        let layer = bare_layer(&self.graph[like], head, sources);
        self.push(Layer {
            name: format!("{}.store", port.view.name),
            origins: vec![],
            value: None,
            ..layer
        });
    }
}
