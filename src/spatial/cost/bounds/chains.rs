//! Bounds from instructions that must follow one another.

use super::{Meter, fewest_taps, free_steps};
use crate::graph::{Axis, ChannelReduction, Operand, Window};
use crate::spatial::{ByLayer, HEAD, Head, Layer, Source};

/// An input's time on the global-memory port, and the least time from there to the end.
struct Load {
    port: f64,
    following: f64,
}

impl Meter<'_> {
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

    /// The input with the most to follow it is best loaded first.
    pub(super) fn after_loading(&self) -> f64 {
        let layers = self.network.layers.iter().zip(self.following());
        let mut loads: Vec<Load> = layers
            .filter(|(layer, _)| matches!(layer.head, Head::Load(_)))
            .map(|(layer, following)| Load {
                port: self.global_port(layer, self.network.result_bytes(layer)),
                following,
            })
            .collect();
        loads.sort_by(|a, b| b.following.total_cmp(&a.following));
        let ends = loads.iter().scan(0.0, |loaded, load| {
            *loaded += load.port;
            Some(*loaded + load.following)
        });
        ends.fold(0.0, f64::max)
    }

    /// For each layer, the time that must follow whichever of its elements is made last.
    fn following(&self) -> ByLayer<f64> {
        let network = self.network;
        let mut following: ByLayer<f64> = network.ids().map(|_| 0.0).collect();
        for id in network.ids().rev() {
            let layer = &network[id];
            let later = following[id];
            for (nth, source) in layer.sources.iter().enumerate() {
                let rest = match nth < layer.head_sources {
                    true if reads_every_element(layer) => self.head_step(layer) + later,
                    true => continue,
                    false => later,
                };
                for part in &source.parts {
                    if part.channels.len() == network[part.layer].shape.c {
                        following[part.layer] = following[part.layer].max(rest);
                    }
                }
            }
        }
        following
    }

    /// The one instruction that the last of a head's operands must still pass through.
    fn head_step(&self, layer: &Layer) -> f64 {
        let step = self.pass(1, 1, layer.head_element).total().ns();
        match (layer.convolution(), &layer.head) {
            (Some(conv), _) if layer.is_depthwise() => self.mvmul(conv, 1).total().ns().min(step),
            (Some(conv), _) => self.mvmul(conv, 1).total().ns(),
            (_, Head::Store(_)) => self.global_port(layer, 1),
            (_, Head::Product) => step,
            _ => 0.0,
        }
    }

    /// Through the head.
    fn one_element(&self, layer: &Layer) -> f64 {
        let step = |operands: usize| self.pass(operands, 1, layer.head_element).total().ns();
        let tree = |terms: usize| f64::from(terms.next_power_of_two().ilog2()) * step(2);
        match (layer.convolution(), &layer.head) {
            (Some(conv), _) => {
                let mvmul = self.mvmul(conv, 1).total().ns();
                let on_crossbars = mvmul
                    + tree(
                        self.target
                            .plain_core()
                            .cells()
                            .groups(fewest_taps(layer) * conv.group_inputs()),
                    );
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
    fn steps_after(&self, layer: &Layer, input: usize) -> f64 {
        let steps = &layer.tail.steps;
        let mut depends = Vec::<bool>::new();
        for step in steps {
            depends.push(step.operands().any(|operand| match *operand {
                Operand::Input(read) => read == input,
                Operand::Step(earlier) => depends[earlier],
                _ => false,
            }));
        }
        let paid =
            steps.iter().zip(depends).skip(free_steps(layer)).filter(|&(_, depends)| depends);
        paid.map(|(step, _)| self.pass(step.operands().count(), 1, layer.head_element).total().ns())
            .sum()
    }
}

/// Whether every element of the head's operands bears on the result.
fn reads_every_element(layer: &Layer) -> bool {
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
