//! Finds each tensor's range by running the real graph on samples.

use super::fills;
use crate::frontend::Model;
use crate::graph::quantize::{Precision, Ranges, masks, ranges};
use crate::graph::{self, Element, Evaluator, Graph, NodeId, Op, Port, StatePair, View};
use pimc_base::error::{Context, Tried};
use pimc_base::tensor::{Array, ArrayData, Arrays, require_type};
use pimc_base::{Error, Monitor, Result, usage};
use pimc_onnx::HostModel;
use std::path::Path;

/// Samples on which a second graph is compared with the first.
const COMPARED: usize = 8;
/// Samples that are executed when a bundle for a physical chip is written.
const KEPT: usize = 32;

/// Each node's elements.
pub type Values = Vec<Vec<f64>>;
/// By node, the least and the greatest value of each channel. Empty where a mask blurs them.
pub type ChannelRanges = Vec<Vec<[f32; 2]>>;

pub struct Calibration<'a> {
    path: &'a Path,
    precision: Precision,
    monitor: &'a Monitor,
    /// What enters the chip, for each sample.
    samples: Vec<Arrays>,
    /// How many of them come first, and are the file's own samples or steps.
    given: usize,
    /// The model's inputs in each of those, if they are consecutive steps.
    stream: Option<Vec<Arrays>>,
}

/// What all samples show of a graph's nodes.
#[derive(Default)]
struct Survey {
    whole: Ranges,
    /// Without the values that a mask has pushed far out.
    real: Ranges,
    /// By node, the usual magnitude of those.
    magnitudes: Vec<f64>,
    channels: ChannelRanges,
    /// The samples that have masked values.
    masked: Vec<usize>,
    /// The first node that is infinite somewhere, and the sample.
    infinite: Option<Error>,
}

impl<'a> Calibration<'a> {
    pub fn read(
        model: &Model,
        path: &'a Path,
        precision: Precision,
        monitor: &'a Monitor,
    ) -> Result<Self> {
        let mut given = model.read_whole_samples(path, monitor)?;
        for (name, array) in given.iter().flatten() {
            let kind = model.input_types().get(name);
            kind.map_or(Ok(()), |&kind| {
                require_type(name, array, kind).at(|| path.display().to_string())
            })?;
        }
        let mut is_stream = !model.state.is_empty();
        let count = given.len();
        if is_stream && model.has_state_arrays(path)? {
            // A file's states are often just zeros, and the chip's will be what the stream makes
            // of them. A cache must match its mask and position, and so is taken as it is.
            is_stream = model.state.iter().all(|pair| pair.grows.is_none());
            if is_stream {
                given = [model.as_stream(&given, monitor)?, given].concat();
            }
        }
        let prepared = |(index, sample): (usize, &Arrays)| {
            monitor.check()?;
            model.prepared(sample).at(|| place(path, index))
        };
        let mut samples = given.iter().enumerate().map(prepared).collect::<Result<Vec<_>>>()?;
        if precision == Precision::Mixed
            && let Some(padded) = with_padding(&given)
        {
            samples.extend(model.prepared(&padded).ok_unless_fatal()?);
        }
        given.truncate(count);
        Ok(Self {
            path,
            precision,
            monitor,
            samples,
            given: count,
            stream: is_stream.then_some(given),
        })
    }

    pub fn given(&self) -> &[Arrays] {
        &self.samples[..self.given]
    }

    pub fn stream(&self) -> Option<&[Arrays]> {
        self.stream.as_deref()
    }

    /// Some samples from all over the file.
    pub fn kept(&self) -> Vec<Arrays> {
        let all = self.samples.len();
        let kept = self.samples.len().min(KEPT);
        (0..kept).map(|index| self.samples[index * all / kept].clone()).collect()
    }

    pub fn ranges(&self, graph: &Graph, state: &[StatePair]) -> Result<(Ranges, ChannelRanges)> {
        let Survey { whole, real, magnitudes, mut channels, masked, infinite } =
            self.survey(graph)?;
        let mut blurred = computed(graph);
        blurred.retain(|&id| whole.get(&graph[id].name) != real.get(&graph[id].name));
        let compared =
            if masked.is_empty() { Vec::from_iter(0..self.samples.len()) } else { masked };
        let compared = compared.iter().take(COMPARED).map(|&index| &self.samples[index]);
        let mut ranges =
            match fills::saturating(graph, compared, &whole, real, self.precision, self.monitor)? {
                Some(ranges) => {
                    blurred.iter().for_each(|id| channels[id.index()].clear());
                    ranges
                }
                None => infinite.map_or(Ok(whole), Err)?,
            };
        for id in computed(graph).into_iter().filter(|_| self.precision == Precision::Mixed) {
            ranges::note_outliers(&mut ranges, &graph[id].name, magnitudes[id.index()]);
        }
        widen_state(graph, state, &mut ranges, &mut channels);
        Ok((ranges, channels))
    }

    fn survey(&self, graph: &Graph) -> Result<Survey> {
        let mut survey = Survey {
            magnitudes: vec![0.0; graph.id_bound()],
            channels: vec![Vec::new(); graph.id_bound()],
            ..Survey::default()
        };
        let evaluator = Evaluator::new(graph);
        for (index, sample) in self.samples.iter().enumerate() {
            let values = evaluate(&evaluator, sample).at(|| place(self.path, index))?;
            let is_masked = fills::masked_nodes(graph, &values);
            survey.masked.extend(is_masked.contains(&true).then_some(index));
            for id in computed(graph) {
                let name = &graph[id].name;
                let own = &values[id.index()];
                survey.note_infinities(name, own, || place(self.path, index))?;
                survey.add(name, own, is_masked[id.index()]);
                for position in own.chunks(graph[id].shape.c) {
                    widen_channels(
                        &mut survey.channels[id.index()],
                        position.iter().map(|&x| [x as f32; 2]),
                    );
                }
                survey.add_steps(graph, id, &values)?;
                if self.precision == Precision::Mixed {
                    survey.magnitudes[id.index()] +=
                        ranges::usual_magnitude(own) / self.samples.len() as f64;
                }
            }
            self.monitor.progress("calibration samples", index + 1, self.samples.len())?;
        }
        Ok(survey)
    }

    /// A notice for each input of which the samples say nothing, as of a mask that masks nothing.
    pub fn blank_inputs(&self, graph: &Graph) -> Vec<String> {
        let is_blank = |name: &&String| {
            self.samples.iter().all(|sample| sample[*name].to_f32().iter().all(|&x| x == 0.0))
        };
        let names = graph.inputs.iter().map(|port| &port.view.name);
        let notice = |name| {
            format!(
                "{name:?} is zero in every sample, so other values may saturate; add a sample that \
                 has some"
            )
        };
        names.filter(is_blank).map(notice).collect()
    }
}

/// A state must hold whatever its output can be.
fn widen_state(
    graph: &Graph,
    state: &[StatePair],
    ranges: &mut Ranges,
    channels: &mut ChannelRanges,
) {
    for ports in state.iter().filter_map(|pair| graph.state_ports(pair)) {
        let [input, output] = [ports.input.node, ports.output.node];
        if let Some(ends) = ranges.get(&graph[output].name).copied() {
            widen(ranges, &graph[input].name, ends.into_iter().map(f64::from));
        }
        let made = channels[output.index()].clone();
        if made.len() == channels[input.index()].len() {
            widen_channels(&mut channels[input.index()], made.into_iter());
        }
    }
}

fn widen_channels(ranges: &mut Vec<[f32; 2]>, others: impl Iterator<Item = [f32; 2]>) {
    if ranges.is_empty() {
        return ranges.extend(others);
    }
    for (own, [min, max]) in ranges.iter_mut().zip(others) {
        *own = [own[0].min(min), own[1].max(max)];
    }
}

impl Survey {
    fn note_infinities(
        &mut self,
        name: &str,
        values: &[f64],
        place: impl Fn() -> String,
    ) -> Result<()> {
        if !values.iter().all(|&value| (value as f32).is_finite()) {
            let fault = format!("{}: it makes {name:?} infinite or NaN; leave it out", place());
            if values.iter().any(|value| value.is_nan()) {
                return Err(Error::Invalid(fault));
            }
            self.infinite.get_or_insert(Error::Invalid(fault));
        }
        Ok(())
    }

    fn add(&mut self, name: &str, values: &[f64], has_masked: bool) {
        widen(&mut self.whole, name, values.iter().copied());
        let real = values.iter().copied().filter(|&x| !(has_masked && masks::is_masked(x)));
        widen(&mut self.real, name, real);
    }

    fn add_steps(&mut self, graph: &Graph, id: NodeId, values: &Values) -> Result<()> {
        let Op::Map(expr) = &graph[id].op else { return Ok(()) };
        if expr.steps.iter().any(ranges::needs_range) {
            let seen = expr.steps.iter().zip(graph::step_ranges(graph, id, values)?).enumerate();
            for (place, (_, range)) in seen.filter(|(_, (step, _))| ranges::needs_range(step)) {
                let range = range.map(|end| end.clamp(f32::MIN.into(), f32::MAX.into()));
                self.add(&ranges::step_key(&graph[id].name, place), &range, false);
            }
        }
        Ok(())
    }
}

/// Samples without padding show nothing of what an attention mask does. This is the first sample
/// with a 0 at the end of each integer input that is 1 throughout, if there is any.
fn with_padding(samples: &[Arrays]) -> Option<Arrays> {
    let mut padded = samples.first()?.clone();
    for (name, array) in &mut padded {
        let is_open = |sample: &Arrays| sample[name].to_f32().iter().all(|&x| x == 1.0);
        if let ArrayData::I64(values) = &mut array.data
            && let [_, .., last] = &mut values[..]
            && samples.iter().all(is_open)
        {
            *last = 0;
        }
    }
    (padded != samples[0]).then_some(padded)
}

fn place(path: &Path, sample: usize) -> String {
    format!("sample {sample} of {}", path.display())
}

pub fn computed(graph: &Graph) -> Vec<NodeId> {
    graph.order().into_iter().filter(|&id| !matches!(graph[id].op, Op::Constant(_))).collect()
}

pub fn widen(ranges: &mut Ranges, name: &str, values: impl Iterator<Item = f64>) {
    let [min, max] = ranges.entry(name.into()).or_default();
    values.for_each(|value| (*min, *max) = (min.min(value as f32), max.max(value as f32)));
}

/// The numbers that the values of a graph's outputs stand for.
pub fn port_values(graph: &Graph, values: &Values) -> Arrays {
    graph.outputs.iter().map(|port| (port.view.name.clone(), output(graph, port, values))).collect()
}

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
pub fn evaluate(evaluator: &Evaluator, known: &Arrays) -> Result<Values> {
    evaluator.run(|port: &View| {
        let Some(array) = known.get(&port.name).filter(|array| array.shape == port.shape) else {
            usage!("it does not give {:?} the shape {:?}", port.name, port.shape);
        };
        let held = |&value: &f32| match port.quantization {
            Some(quantization) => f64::from(quantization.quantize(value)),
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
            known.extend(HostModel::parse(&part.onnx)?.run(inputs)?);
        }
        Ok(known)
    }

    /// `evaluator` is one of this model's graph.
    pub(crate) fn evaluate(&self, evaluator: &Evaluator, inputs: &Arrays) -> Result<Values> {
        evaluate(evaluator, &self.prepared(inputs)?)
    }

    /// What the `values` of that evaluation stand for, and what the host makes before it and after it.
    pub(crate) fn outputs_of(&self, inputs: &Arrays, values: &Values) -> Result<Arrays> {
        self.finished(self.prepared(inputs)?, port_values(&self.graph, values))
    }

    /// What was `known` before the chip, its outputs, and what the host makes of both.
    pub(super) fn finished(&self, mut known: Arrays, ports: Arrays) -> Result<Arrays> {
        known.extend(ports);
        if let Some(part) = &self.host_after {
            known.extend(HostModel::parse(&part.onnx)?.run(&known)?);
        }
        Ok(known)
    }
}
