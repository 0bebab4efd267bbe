//! Finds each tensor's range by running the real graph on samples, and what rounding then loses.

use crate::channels::ChannelErrors;
use crate::frontend::{Arrays, Context, Model, run_host};
use crate::graph::quantize::{Ranges, masks};
use crate::graph::{self, Element, Graph, NodeId, Op, Port, View};
use crate::tensor::Array;
use crate::{Error, Result, npy};
use std::path::Path;

/// Samples on which a second graph is compared with the first.
const COMPARED: usize = 8;
/// Samples that are executed when a bundle for a physical chip is written.
const KEPT: usize = 32;

/// Each node's elements.
type Values = Vec<Vec<f64>>;

pub struct Calibration<'a> {
    path: &'a Path,
    /// What enters the chip, for each sample.
    samples: Vec<Arrays>,
}

/// The ranges of a graph's nodes over all samples.
#[derive(Default)]
struct Survey {
    whole: Ranges,
    /// Without the values that a mask has pushed far out.
    real: Ranges,
    /// The first node that is infinite somewhere, and the sample.
    infinite: Option<Error>,
}

impl<'a> Calibration<'a> {
    pub fn read(model: &Model, path: &'a Path) -> Result<Self> {
        let given = npy::read_samples(path, &model.wanted_inputs())?.samples;
        let prepared =
            |(index, sample): (usize, Arrays)| model.prepared(&sample).at(|| place(path, index));
        Ok(Self {
            path,
            samples: given.into_iter().enumerate().map(prepared).collect::<Result<_>>()?,
        })
    }

    /// Some samples from all over the file.
    pub fn kept(&self) -> Vec<Arrays> {
        let (all, kept) = (self.samples.len(), self.samples.len().min(KEPT));
        (0..kept).map(|index| self.samples[index * all / kept].clone()).collect()
    }

    pub fn ranges(&self, graph: &Graph) -> Result<Ranges> {
        let Survey { whole, real, infinite } = self.survey(graph)?;
        match self.without_masks(graph, &whole, real)? {
            Some(ranges) => Ok(ranges),
            None => infinite.map_or(Ok(whole), Err),
        }
    }

    fn survey(&self, graph: &Graph) -> Result<Survey> {
        let (mut survey, nodes) = (Survey::default(), computed(graph));
        for (index, sample) in self.samples.iter().enumerate() {
            let values = evaluate(graph, sample).at(|| place(self.path, index))?;
            for &id in &nodes {
                let (name, values) = (&graph[id].name, &values[id.index()]);
                if !values.iter().all(|&value| (value as f32).is_finite()) {
                    let place = place(self.path, index);
                    let fault = format!("{place}: it makes {name:?} infinite or NaN; leave it out");
                    if values.iter().any(|value| value.is_nan()) {
                        return Err(Error::Invalid(fault));
                    }
                    survey.infinite.get_or_insert(Error::Invalid(fault));
                }
                widen(&mut survey.whole, name, values.iter().copied());
                widen(
                    &mut survey.real,
                    name,
                    values.iter().copied().filter(|&x| !masks::is_masked(x)),
                );
            }
        }
        Ok(survey)
    }

    /// Ranges under which fills saturate, if there are any and that changes no real value.
    fn without_masks(
        &self,
        graph: &Graph,
        whole: &Ranges,
        mut ranges: Ranges,
    ) -> Result<Option<Ranges>> {
        let has_masked = |id: NodeId| whole.get(&graph[id].name) != ranges.get(&graph[id].name);
        let masked = Vec::from_iter(computed(graph).into_iter().filter(|&id| has_masked(id)));
        let holders =
            Vec::from_iter(graph.order().into_iter().filter(|&id| masks::holds_fill(graph, id)));
        let mut floors = Ranges::new();
        for Port { node, view } in graph.inputs.iter().filter(|port| masked.contains(&port.node)) {
            let magnitude = masks::fill_magnitude(graph, *node, &ranges);
            floors.insert(view.name.clone(), [-magnitude, magnitude]);
        }
        if holders.is_empty() && floors.is_empty() {
            return Ok(None);
        }
        holders.into_iter().for_each(|id| masks::bound_fills(graph, id, &mut ranges));
        let mut saturated = graph.clone();
        masks::saturate_fills(&mut saturated, &ranges);

        // Arithmetic, and the host's Softmax, need a masked value to be well below the real ones.
        let needs_margin = |id: &&NodeId| {
            graph.is_output(**id)
                || graph
                    .consumers(**id)
                    .iter()
                    .any(|&reader| matches!(graph[reader].op, Op::Map(_)))
        };
        let real = ranges.clone();
        for sample in self.samples.iter().take(COMPARED) {
            let Ok(after) = evaluate(&saturated, &clamped(sample, &floors)) else {
                return Ok(None);
            };
            if !has_same_effect(graph, &real, &evaluate(graph, sample)?, &after) {
                return Ok(None);
            }
            for id in masked.iter().filter(needs_margin) {
                widen(&mut ranges, &graph[*id].name, after[id.index()].iter().copied());
            }
        }
        Ok(Some(ranges))
    }

    /// A notice for each of the chip's outputs that has channels of which rounding leaves nothing.
    pub fn losses(&self, real: &Graph, integer: &Graph) -> Result<Vec<String>> {
        let mut errors = vec![ChannelErrors::default(); real.outputs.len()];
        for sample in self.samples.iter().take(COMPARED) {
            let (expected, found) = (evaluate(real, sample)?, evaluate(integer, sample)?);
            for (errors, (exact, rounded)) in
                errors.iter_mut().zip(real.outputs.iter().zip(&integer.outputs))
            {
                errors.add(&output(integer, rounded, &found), &output(real, exact, &expected));
            }
        }
        let notice =
            |(port, errors): (&Port, ChannelErrors)| {
                let (worst, count) = (errors.worst()?, errors.lost());
                (count > 0).then(|| format!(
                "{count} channel(s) of {:?} are lost in 8 bits, since they are tiny beside the \
                 others ({worst}); make them an output of their own, or scale them up",
                port.view.name
            ))
            };
        Ok(real.outputs.iter().zip(errors).filter_map(notice).collect())
    }
}

fn place(path: &Path, sample: usize) -> String {
    format!("sample {sample} of {}", path.display())
}

fn computed(graph: &Graph) -> Vec<NodeId> {
    graph.order().into_iter().filter(|&id| !matches!(graph[id].op, Op::Constant(_))).collect()
}

fn widen(ranges: &mut Ranges, name: &str, values: impl Iterator<Item = f64>) {
    let [min, max] = ranges.entry(name.into()).or_default();
    values.for_each(|value| (*min, *max) = (min.min(value as f32), max.max(value as f32)));
}

/// The sample with its masked values within the bounds of their ports.
fn clamped(sample: &Arrays, bounds: &Ranges) -> Arrays {
    let mut sample = sample.clone();
    for (name, &[min, max]) in bounds {
        let array = &sample[name];
        let values = array.to_f32().iter().map(|x| x.max(min).min(max)).collect();
        sample.insert(name.clone(), Array::floats(array.shape.clone(), values));
    }
    sample
}

/// Whether every real value is as it was, every masked one is still beyond them all, and no output
/// is masked throughout. Otherwise the large constants were meant as numbers.
fn has_same_effect(graph: &Graph, real: &Ranges, before: &Values, after: &Values) -> bool {
    computed(graph).into_iter().all(|id| {
        let ([min, max], before) = (real[&graph[id].name].map(f64::from), &before[id.index()]);
        let holds = |(&old, &new): (&f64, &f64)| match masks::is_masked(old) {
            true => !masks::is_masked(new) && (if old < 0.0 { new < min } else { new > max }),
            false => (old - new).abs() <= 1e-3 * (max - min),
        };
        let is_blank = graph.is_output(id) && before.iter().all(|&old| masks::is_masked(old));
        !is_blank && before.iter().zip(&after[id.index()]).all(holds)
    })
}

/// The numbers that a port's values stand for.
fn output(graph: &Graph, port: &Port, values: &Values) -> Array {
    let real = |at: usize| match (
        values[port.node.index()][at],
        graph[port.node].element,
        port.view.quantization,
    ) {
        (integer, Element::Int(_), Some(quantization)) => quantization.dequantize(integer as i32),
        (value, ..) => value as f32,
    };
    Array::floats(port.view.shape.clone(), port.view.offsets().map(real).collect())
}

/// By a plain evaluation of the graph: under int8, its integers.
fn evaluate(graph: &Graph, known: &Arrays) -> Result<Values> {
    graph::evaluate(graph, |port: &View| {
        let Some(array) = known.get(&port.name).filter(|array| array.shape == port.shape) else {
            usage!("it does not give {:?} the shape {:?}", port.name, port.shape);
        };
        let held = |&value: &f32| match port.quantization {
            Some(quantization) => f64::from(quantization.quantize(value, 8)),
            None => f64::from(value),
        };
        Ok(array.to_f32().iter().map(held).collect())
    })
}

impl Model {
    /// The inputs, and what the host makes of them.
    pub(crate) fn prepared(&self, inputs: &Arrays) -> Result<Arrays> {
        let mut known = inputs.clone();
        if let Some(part) = &self.host_before {
            known.extend(run_host(&part.onnx, inputs)?);
        }
        Ok(known)
    }

    pub(crate) fn evaluate(&self, inputs: &Arrays) -> Result<Values> {
        evaluate(&self.graph, &self.prepared(inputs)?)
    }
}
