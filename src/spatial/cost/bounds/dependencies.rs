//! Bounds from instructions that must follow one another.
//!
//! With cores enough for every element to have its own, an element must still pass through each layer on
//! its way: one `mvmul`, a tree of additions, and each step of the tail. The longest such path is one
//! bound. The other starts from the global-memory port: the input's last element cannot start on its
//! path until all the others have been loaded.

use super::{Workload, fewest_taps, steps_on_crossbars};
use crate::graph::{Axis, ChannelReduction, Operand, Window};
use crate::spatial::{ByLayer, HEAD, Head, Layer, Source};

/// An input's time on the global-memory port, and the least time from there to the end.
struct Load {
    port: f64,
    time_after: f64,
}

impl Workload<'_> {
    /// The longest path of one element through the network.
    pub(super) fn longest_chain(&self) -> f64 {
        let mut finish = ByLayer::<f64>::new();
        for layer in &self.network.layers {
            let head = self.one_element(layer);
            let through = |(nth, source): (usize, &Source)| {
                let start = source.parts.iter().map(|part| finish[part.layer]).fold(0.0, f64::max);
                if nth < layer.head_sources {
                    start + head + self.steps_after(layer, HEAD)
                } else {
                    start + self.steps_after(layer, nth)
                }
            };
            finish.push(layer.sources.iter().enumerate().map(through).fold(head, f64::max));
        }
        finish.into_iter().fold(0.0, f64::max)
    }

    /// The inputs share one port, and it is best to load first the one with the most time after it.
    pub(super) fn after_loading(&self) -> f64 {
        let layers = self.network.layers.iter().zip(self.time_after());
        let mut loads: Vec<Load> = layers
            .filter(|(layer, _)| matches!(layer.head, Head::Load(_)))
            .map(|(layer, time_after)| Load {
                port: self.global_port(layer, self.network.result_bytes(layer)),
                time_after,
            })
            .collect();
        loads.sort_by(|a, b| b.time_after.total_cmp(&a.time_after));
        let ends = loads.iter().scan(0.0, |loaded, load| {
            *loaded += load.port;
            Some(*loaded + load.time_after)
        });
        ends.fold(0.0, f64::max)
    }

    /// For each layer, the time that must follow whichever of its elements is made last.
    fn time_after(&self) -> ByLayer<f64> {
        let network = self.network;
        let mut time_after: ByLayer<f64> = network.ids().map(|_| 0.0).collect();
        for id in network.ids().rev() {
            let layer = &network[id];
            let later = time_after[id];
            for (nth, source) in layer.sources.iter().enumerate() {
                let is_of_head = nth < layer.head_sources;
                if is_of_head && !reads_every_element(layer) {
                    // The last element may be one that the layer skips.
                    continue;
                }
                let rest = if is_of_head { self.head_step(layer) + later } else { later };
                for part in &source.parts {
                    if part.channels.len() == network[part.layer].shape.c {
                        time_after[part.layer] = time_after[part.layer].max(rest);
                    }
                }
            }
        }
        time_after
    }

    /// The one instruction that the last of a head's operands must still pass through.
    pub(super) fn head_step(&self, layer: &Layer) -> f64 {
        let step = self.elementwise(1, 1, layer.head_element).total().ns();
        match (layer.convolution(), &layer.head) {
            (Some(conv), _) if layer.is_depthwise() => self.quickest_mvmul_ns(conv).min(step),
            (Some(conv), _) => self.quickest_mvmul_ns(conv),
            (_, Head::Store(_)) => self.global_port(layer, 1),
            (_, Head::Product) => step,
            _ => 0.0,
        }
    }

    /// The least time from the operands of a head to one element of its result.
    pub(super) fn one_element(&self, layer: &Layer) -> f64 {
        let step = |operands: usize| self.elementwise(operands, 1, layer.head_element).total().ns();
        let tree = |terms: usize| f64::from(terms.next_power_of_two().ilog2()) * step(2);
        match (layer.convolution(), &layer.head) {
            (Some(conv), _) => {
                let mvmul = self.quickest_mvmul_ns(conv);
                let groups = self.cells().groups(fewest_taps(layer) * conv.group_inputs());
                let on_crossbars = mvmul + tree(groups);
                if layer.is_depthwise() { on_crossbars.min(step(2)) } else { on_crossbars }
            }
            (_, Head::Load(_) | Head::Store(_)) => self.global_port(layer, 1),
            (_, Head::Pool(..)) => tree(fewest_taps(layer)),
            (_, &Head::ReduceChannels { reduction: ChannelReduction::Max, span }) => tree(span),
            (_, Head::ReduceChannels { .. } | Head::Product) => step(1),
            _ => 0.0,
        }
    }

    /// The steps of the tail that depend on one of its inputs. One vector unit runs them in turn.
    pub(super) fn steps_after(&self, layer: &Layer, input: usize) -> f64 {
        let steps = &layer.tail.steps;
        let mut depends = Vec::<bool>::new();
        for step in steps {
            depends.push(step.operands().any(|operand| match *operand {
                Operand::Input(read) => read == input,
                Operand::Step(earlier) => depends[earlier],
                _ => false,
            }));
        }
        let paid = steps
            .iter()
            .zip(depends)
            .skip(steps_on_crossbars(layer))
            .filter(|&(_, depends)| depends);
        paid.map(|(step, _)| self.step(layer, step, 1).total().ns()).sum()
    }
}

/// Whether every element of the head's operands bears on the result.
pub(super) fn reads_every_element(layer: &Layer) -> bool {
    let covers = |axis: Axis, outputs: usize, inputs: usize| {
        axis.dilation == 1 && axis.taps >= axis.stride && axis.span(outputs) >= inputs + axis.pad
    };
    let Window { y, x } = layer.window();
    let shape = layer.shape;
    match layer.head {
        Head::Gather(_) | Head::WriteState { .. } => false,
        Head::Linear(..) | Head::Pool(..) => {
            let input = layer.sources[0].shape;
            covers(y, shape.h, input.h) && covers(x, shape.w, input.w)
        }
        _ => true,
    }
}
