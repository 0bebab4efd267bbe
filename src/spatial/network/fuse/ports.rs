//! How the graph's inputs enter and its outputs leave: through global memory, or as a state.

use super::{Builder, bare_layer};
use crate::graph::{Graph, IndexRule, NodeId, Port, View};
use crate::spatial::network::state::Lodging;
use crate::spatial::network::{self, Head, Layer, Part, Source, State};
use crate::spatial::{Axes, Gather, LayerId, Point};

#[derive(Clone, Copy)]
pub(super) struct Exit<'a> {
    pub port: &'a Port,
    /// What must be computed for it. For a cache, that is only the new entries.
    pub node: NodeId,
    pub route: Route<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Route<'a> {
    Store,
    /// Into the tensor of global memory that this input is the start of.
    Append(&'a Port),
    Keep(Lodging<'a>),
}

pub(super) fn exits<'a>(graph: &'a Graph, lodgings: &[Lodging<'a>]) -> Vec<Exit<'a>> {
    let exit = |port: &'a Port| {
        let own = lodgings.iter().find(|one| one.ports.output.view.name == port.view.name);
        let route = match own {
            Some(own) if own.is_kept => Route::Keep(*own),
            Some(own) if own.appended.is_some() => Route::Append(own.ports.input),
            _ => Route::Store,
        };
        Exit { port, node: own.and_then(|own| own.appended).unwrap_or(port.node), route }
    };
    graph.outputs.iter().map(exit).collect()
}

impl Exit<'_> {
    /// The input whose place it shares.
    pub fn input(&self) -> Option<&Port> {
        match self.route {
            Route::Store => None,
            Route::Append(input) => Some(input),
            Route::Keep(own) => Some(own.ports.input),
        }
    }

    /// The nodes that must become layers for it.
    pub fn needs(&self) -> impl Iterator<Item = NodeId> {
        let state = self.input().filter(|_| matches!(self.route, Route::Keep(_)));
        state.map(|input| input.node).into_iter().chain([self.node])
    }
}

impl Builder<'_> {
    pub(super) fn enter(&mut self, port: &Port, exits: &[Exit]) {
        let exit =
            exits.iter().find(|exit| exit.input().is_some_and(|input| input.node == port.node));
        let head = match exit {
            Some(Exit { route: Route::Keep(_), .. }) => {
                let state = State { view: port.view.clone(), recall: LayerId::new(0) };
                Head::ReadState(self.network.states.push(state))
            }
            _ => {
                // A cache is the start of its own output.
                let whole = exit.map_or(port, |exit| exit.port);
                let global = self.global(whole.node, None);
                self.stored.extend(exit.map(|_| (whole.node, global)));
                let view = View { strides: whole.view.strides.clone(), ..port.view.clone() };
                self.network.inputs.push(network::Port { view, global });
                Head::Load(global)
            }
        };
        self.inputs.insert(port.node, head);
    }

    /// Ports that hold the same node share one store.
    pub(super) fn store(&mut self, &Exit { port, node, route }: &Exit) {
        let global = match (route, self.stored.get(&port.node)) {
            (Route::Append(_), Some(&cache)) => cache,
            (Route::Store, None) => self.global(node, None),
            (Route::Keep(_), _) => return self.detach(node),
            _ => return,
        };
        self.stored.insert(port.node, global);
        self.leave(port, node, Head::Store(global), vec![self.sources[&node].clone()]);
    }

    /// A view of a state would change when that is overwritten, so what is kept of it is copied first.
    fn detach(&mut self, id: NodeId) {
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
        self.detached.insert(id, next);
    }

    /// Lists an output among the ports, or else adds the layer that keeps it.
    pub(super) fn finish(&mut self, &Exit { port, node, route }: &Exit) {
        let Route::Keep(Lodging { ports, appended, .. }) = route else {
            return self
                .network
                .outputs
                .push(network::Port { view: port.view.clone(), global: self.stored[&port.node] });
        };
        let (past, Head::ReadState(state)) =
            (ports.input.node, self.inputs[&ports.input.node].clone())
        else {
            unreachable!("a kept input is recalled");
        };
        let [kept, whole] = [past, port.node].map(|id| Axes::from(self.graph[id].shape));
        let dropped = Point::from_fn(|dim| (whole[dim] - kept[dim]) as isize);
        let old = appended.map(|_| self.sources[&past].clone());
        let sources = old.into_iter().chain([self.detached[&node].clone()]).collect();
        self.leave(port, past, Head::WriteState { state, dropped }, sources);
    }

    /// Adds the layer by which `port` leaves, which has the shape of the node `like`.
    fn leave(&mut self, port: &Port, like: NodeId, head: Head, sources: Vec<Source>) {
        let layer = bare_layer(&self.graph[like], head, sources);
        self.push(Layer {
            name: format!("{}.store", port.view.name),
            origins: vec![],
            value: None,
            ..layer
        });
    }
}
