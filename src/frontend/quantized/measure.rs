//! Runs an integer graph on calibration samples, and compares its outputs with the real graph's.

use super::calibration::{Calibration, evaluate, port_values};
use crate::Result;
use crate::fidelity::Errors;
use crate::frontend::onnx::{NodeExt, Onnx};
use crate::frontend::{Model, Steps};
use crate::graph::{Graph, NodeId, Op};
use crate::tensor::Arrays;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// The [`work`] that one measurement may take, unless [`FEWEST_SAMPLES`] take more.
const WORK: f64 = 1e9;
const FEWEST_SAMPLES: usize = 4;
const MOST_SAMPLES: usize = 512;

/// By the name of each output of the chip.
pub type Findings = BTreeMap<String, Errors>;

/// Some of the calibration's samples, with the results that they should give.
pub struct TestBench {
    /// What enters the chip; or for a stream, the model's inputs, of which only the first state counts.
    samples: Vec<Arrays>,
    is_stream: bool,
    expected: Vec<Arrays>,
}

impl TestBench {
    /// Takes samples from all over the file, or a stream's last steps, where its state has grown most.
    pub fn new(model: &Model, calibration: &Calibration) -> Result<Self> {
        let real = &model.graph;
        let all = calibration.given();
        let affordable = ((WORK / work(real)) as usize).clamp(FEWEST_SAMPLES, MOST_SAMPLES);
        let count = affordable.min(all.len());
        let is_stream = calibration.stream().is_some();
        let places =
            Vec::from_iter((0..count).map(|nth| {
                if is_stream { all.len() - count + nth } else { nth * all.len() / count }
            }));
        let judged = judged_ports(model)?;
        let expected = |&place: &usize| {
            let mut ports = port_values(real, &evaluate(real, &all[place])?);
            ports.retain(|name, _| judged.contains(&name));
            Ok(ports)
        };
        let source = calibration.stream().unwrap_or(all);
        Ok(Self {
            samples: places.iter().map(|&place| source[place].clone()).collect(),
            is_stream,
            expected: places.iter().map(expected).collect::<Result<_>>()?,
        })
    }

    /// A stream goes on from the integer graph's own state, so that errors build up as on the chip.
    pub fn measure(&self, model: &Model, integer: &Graph) -> Result<Findings> {
        let mut findings = Findings::new();
        let mut steps = Steps::new(model);
        for (sample, expected) in self.samples.iter().zip(&self.expected) {
            let found = if self.is_stream {
                let known = model.prepared(&steps.inputs(sample))?;
                let ports = port_values(integer, &evaluate(integer, &known)?);
                steps.advance(model.finished(known, ports.clone())?);
                ports
            } else {
                port_values(integer, &evaluate(integer, sample)?)
            };
            for (name, expected) in expected {
                findings.entry(name.clone()).or_default().add(&found[name], expected);
            }
        }
        Ok(findings)
    }

    /// That of one measurement.
    pub fn work(&self, graph: &Graph) -> f64 {
        self.samples.len() as f64 * work(graph)
    }
}

/// The chip's outputs from which results are made. A state matters only through those, if any.
fn judged_ports(model: &Model) -> Result<Vec<&String>> {
    let results = || model.outputs.iter().filter(|name| !model.is_state_output(name));
    let mut needed = FxHashSet::from_iter(results().cloned());
    if let Some(part) = &model.host_after {
        for node in Onnx::from_bytes(part.onnx.clone().into())?.nodes.iter().rev() {
            if node.writes().any(|name| needed.contains(name)) {
                needed.extend(node.reads().map(String::from));
            }
        }
    }
    let ports = || model.graph.outputs.iter().map(|port| &port.view.name);
    let judged = Vec::from_iter(ports().filter(|name| needed.contains(*name)));
    Ok(if judged.is_empty() { ports().collect() } else { judged })
}

/// Roughly the nanoseconds that one evaluation takes. Counting them, and not timing them, keeps the
/// result the same on every machine.
fn work(graph: &Graph) -> f64 {
    let of_node = |id: NodeId| {
        let passes = if let Op::Map(expr) = &graph[id].op { 4 + 2 * expr.steps.len() } else { 1 };
        let elements = graph[id].shape.elements() * passes;
        2000.0 + 5.0 * elements as f64 + 3.0 * weights(graph, id) + multiply_adds(graph, id) / 8.0
    };
    graph.order().into_iter().map(of_node).sum()
}

pub fn weights(graph: &Graph, id: NodeId) -> f64 {
    let has_weights = matches!(graph[id].op, Op::Linear(_));
    if has_weights { multiply_adds(graph, id) / graph[id].shape.positions() as f64 } else { 0.0 }
}

pub fn multiply_adds(graph: &Graph, id: NodeId) -> f64 {
    let depth = || graph[graph.operands(id)[0]].shape.c;
    let terms = match &graph[id].op {
        Op::Linear(layer) => layer.window.taps() * depth() / layer.groups,
        Op::Product => depth(),
        _ => 0,
    };
    terms as f64 * graph[id].shape.elements() as f64
}
