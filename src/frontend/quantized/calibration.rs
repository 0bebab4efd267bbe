//! Finds each tensor's range by running the real graph on samples.

use crate::frontend::{Arrays, Context, Model, run_host};
use crate::graph::quantize::Ranges;
use crate::graph::{self, Op, View};
use crate::{Error, Result, npy};
use std::path::Path;

pub fn ranges(model: &Model, path: &Path) -> Result<Ranges> {
    let graph = &model.graph;
    let mut computed = graph.order();
    computed.retain(|&id| !matches!(graph[id].op, Op::Constant(_)));
    let mut ranges = Ranges::new();
    for (index, sample) in
        npy::read_samples(path, &model.wanted_inputs())?.samples.iter().enumerate()
    {
        let place = || format!("sample {index} of {}", path.display());
        let values = model.evaluate(sample).at(place)?;
        for &id in &computed {
            let (name, values) = (&graph[id].name, &values[id.index()]);
            if !values.iter().all(|&value| (value as f32).is_finite()) {
                invalid!("{}: it makes {name:?} infinite or NaN; leave it out", place());
            }
            let [min, max] = ranges.entry(name.clone()).or_default();
            for &value in values {
                (*min, *max) = (min.min(value as f32), max.max(value as f32));
            }
        }
    }
    Ok(ranges)
}

impl Model {
    /// Every node's elements, by a plain evaluation of the graph: under int8, its integers.
    pub(crate) fn evaluate(&self, inputs: &Arrays) -> Result<Vec<Vec<f64>>> {
        let prepared = match &self.host_before {
            Some(part) => run_host(&part.onnx, inputs)?,
            None => Arrays::new(),
        };
        graph::evaluate(&self.graph, |port: &View| {
            let array = prepared.get(&port.name).or(inputs.get(&port.name));
            let array =
                array.ok_or_else(|| Error::Internal(format!("nothing gives {}", port.name)))?;
            let held = |&value: &f32| match port.quantization {
                Some(quantization) => f64::from(quantization.quantize(value, 8)),
                None => f64::from(value),
            };
            Ok(array.to_f32().iter().map(held).collect())
        })
    }
}
