//! Finds each tensor's range, by running the real graph on the samples.
//!
//! A range runs from the least to the greatest value seen. An attention mask would stretch it to
//! −10000 or beyond, so two are kept, with and without masked values, and [`super::fills`] decides
//! whether the narrow one will do.

use super::bench::TestBench;
use super::fills::{self, computed_nodes};
use super::language::{self, Moments};
use super::samples::CalibrationSamples;
use crate::graph::quantize::{Precision, RangeKey, Ranges, masks, ranges};
use crate::graph::{self, Evaluator, Graph, NodeId, Op, StatePair, Values};
use pimc_base::error::Context;
use pimc_base::{Error, Monitor, Result};
use rayon::prelude::*;

/// How many samples must show that the fills may saturate.
const COMPARED: usize = 8;
/// A late layer has too few windows for all threads, but each sample holds every tensor in memory.
const SIDE_BY_SIDE: usize = 2;

/// By node, the least and the greatest value of each channel. Empty for one with masked values.
pub type ChannelRanges = Vec<Vec<[f32; 2]>>;

/// What the samples show of each node's channels.
pub struct ChannelStatistics {
    pub ranges: ChannelRanges,
    /// Only a language model's [`language::feature_tensors`] have any.
    pub moments: Vec<Moments>,
}

/// What the samples so far show of a graph's nodes.
pub struct Survey<'a> {
    graph: &'a Graph,
    state: &'a [StatePair],
    precision: Precision,
    whole: Ranges,
    /// Without the values that a mask has pushed far out.
    unmasked: Ranges,
    /// By node, [`ranges::usual_magnitude`] in each sample. Only under mixed precision.
    usual_magnitudes: Vec<Vec<f64>>,
    channels: ChannelStatistics,
    /// By node, whether its moments are wanted.
    has_moments: Vec<bool>,
    /// By node, whether it is a cache on its way in or out.
    is_cache: Vec<bool>,
    /// The error for the first infinity, which stands unless that turns out to be a fill.
    infinity: Option<Error>,
}

impl<'a> Survey<'a> {
    pub fn new(graph: &'a Graph, state: &'a [StatePair], precision: Precision) -> Self {
        let nodes = graph.id_bound();
        let mut is_cache = vec![false; nodes];
        let caches = state.iter().filter(|pair| pair.grows.is_some());
        for ports in caches.filter_map(|pair| graph.state_ports(pair)) {
            is_cache[ports.input.node.index()] = true;
            is_cache[ports.output.node.index()] = true;
        }
        Self {
            graph,
            state,
            precision,
            whole: Ranges::default(),
            unmasked: Ranges::default(),
            usual_magnitudes: vec![Vec::new(); nodes],
            channels: ChannelStatistics {
                ranges: vec![Vec::new(); nodes],
                moments: vec![Moments::default(); nodes],
            },
            has_moments: vec![false; nodes],
            is_cache,
            infinity: None,
        }
    }

    /// Also finds the moments that a language model is refined by.
    pub fn with_moments(self) -> Self {
        Self { has_moments: language::feature_tensors(self.graph), ..self }
    }

    /// Adds a step of a text. Caches are large, and a sequence's last step still has all their entries,
    /// so only that looks at them.
    pub fn add_token(
        &mut self,
        values: &Values,
        is_last: bool,
        label: impl Fn() -> String,
    ) -> Result<()> {
        let mut nodes = computed_nodes(self.graph);
        nodes.retain(|id| is_last || !self.is_cache[id.index()]);
        self.add_nodes(&nodes, values, label)?;
        // A first token's entries are not usual ones, so it is left to the samples to show those.
        for id in nodes.into_iter().filter(|id| self.is_cache[id.index()]) {
            self.usual_magnitudes[id.index()].pop();
        }
        Ok(())
    }

    /// The ranges to quantize by, once it has seen `samples` too. On the way, any `bench` is shown the
    /// results of each.
    pub fn ranges(
        mut self,
        samples: &CalibrationSamples,
        mut bench: Option<&mut TestBench>,
        monitor: &Monitor,
    ) -> Result<(Ranges, ChannelStatistics)> {
        let Self { graph, state, .. } = self;
        let nodes = computed_nodes(graph);
        let evaluator = Evaluator::new(graph);
        let evaluated = samples.all.chunks(SIDE_BY_SIDE).flat_map(|some| {
            some.par_iter().map(|sample| evaluator.run(sample)).collect::<Vec<_>>()
        });
        let mut masked_samples = Vec::new();
        for (index, values) in evaluated.enumerate() {
            let label = || samples.label(index);
            let values = values.at(label)?;
            if self.add_nodes(&nodes, &values, label)? {
                masked_samples.push(index);
            }
            if let Some(bench) = &mut bench {
                bench.expect(index, graph, &values);
            }
            monitor.progress("calibration samples", index + 1, samples.all.len())?;
        }
        let (mut ranges, mut channels) = self.finish(samples, masked_samples, monitor)?;
        widen_state(graph, state, &mut ranges, &mut channels.ranges);
        Ok((ranges, channels))
    }

    /// Says whether the sample has masked values.
    fn add_nodes(
        &mut self,
        nodes: &[NodeId],
        values: &Values,
        label: impl Fn() -> String,
    ) -> Result<bool> {
        let has_masked = fills::masked_nodes(self.graph, values);
        for &id in nodes {
            let own = &values[id.index()];
            let width = self.graph[id].shape.c;
            self.note_infinities(&label, id, own)?;
            let channels = channel_ranges(own, width);
            if has_masked[id.index()] {
                self.add_values(RangeKey::Tensor(id), own, true);
            } else {
                self.add_values(RangeKey::Tensor(id), channels.as_flattened(), false);
            }
            let channels = channels.into_iter().map(|range| range.map(|end| end as f32));
            widen_channels(&mut self.channels.ranges[id.index()], channels);
            if self.has_moments[id.index()] {
                own.chunks(width).for_each(|token| self.channels.moments[id.index()].add(token));
            }
            self.add_steps(id, values)?;
            if self.precision == Precision::Mixed {
                self.usual_magnitudes[id.index()].push(ranges::usual_magnitude(own));
            }
        }
        Ok(has_masked.contains(&true))
    }

    fn note_infinities(
        &mut self,
        label: impl Fn() -> String,
        id: NodeId,
        values: &[f64],
    ) -> Result<()> {
        if !values.iter().all(|&value| (value as f32).is_finite()) {
            let sample = label();
            let name = &self.graph[id].name;
            let error = Error::Invalid(format!(
                "{sample}: it makes {name:?} infinite or NaN; leave it out"
            ));
            if values.iter().any(|value| value.is_nan()) {
                return Err(error);
            }
            self.infinity.get_or_insert(error);
        }
        Ok(())
    }

    fn add_values(&mut self, key: RangeKey, values: &[f64], has_masked: bool) {
        self.whole.widen(key, values.iter().copied());
        let unmasked = values.iter().copied().filter(|&x| !(has_masked && masks::is_masked(x)));
        self.unmasked.widen(key, unmasked);
    }

    fn add_steps(&mut self, node: NodeId, values: &Values) -> Result<()> {
        let Op::Map(expr) = &self.graph[node].op else { return Ok(()) };
        if !expr.steps.iter().any(ranges::needs_range) {
            return Ok(());
        }
        for (step, range) in graph::step_ranges(self.graph, node, values)?.into_iter().enumerate() {
            if ranges::needs_range(&expr.steps[step]) {
                let range = range.map(|end| end.clamp(f32::MIN.into(), f32::MAX.into()));
                self.add_values(RangeKey::Step { node, step }, &range, false);
            }
        }
        Ok(())
    }

    /// Chooses between the ranges with and without masked values.
    fn finish(
        self,
        samples: &CalibrationSamples,
        masked_samples: Vec<usize>,
        monitor: &Monitor,
    ) -> Result<(Ranges, ChannelStatistics)> {
        let Self { graph, precision, whole, unmasked, mut channels, .. } = self;
        let mut masked = computed_nodes(graph);
        masked.retain(|&id| whole.of_tensor(id) != unmasked.of_tensor(id));
        let mut compared = masked_samples;
        if compared.is_empty() {
            compared.extend(0..samples.all.len());
        }
        let compared = compared.iter().take(COMPARED).map(|&index| &samples.all[index]);
        let mut ranges =
            match fills::saturating(graph, compared, &masked, unmasked, precision, monitor)? {
                Some(ranges) => {
                    masked.iter().for_each(|id| channels.ranges[id.index()].clear());
                    ranges
                }
                None => self.infinity.map_or(Ok(whole), Err)?,
            };
        if precision == Precision::Mixed {
            for id in computed_nodes(graph) {
                let usual = &self.usual_magnitudes[id.index()];
                let count = usual.len() as f64;
                ranges.note_outliers(id, usual.iter().map(|own| own / count).sum());
            }
        }
        Ok((ranges, channels))
    }
}

/// A state's input must hold whatever its output can be.
fn widen_state(
    graph: &Graph,
    state: &[StatePair],
    ranges: &mut Ranges,
    channels: &mut ChannelRanges,
) {
    for ports in state.iter().filter_map(|pair| graph.state_ports(pair)) {
        let input = ports.input.node;
        let output = ports.output.node;
        if let Some(ends) = ranges.of_tensor(output) {
            ranges.widen(RangeKey::Tensor(input), ends.into_iter().map(f64::from));
        }
        let made = channels[output.index()].clone();
        if made.len() == channels[input.index()].len() {
            widen_channels(&mut channels[input.index()], made.into_iter());
        }
    }
}

/// The least and the greatest of each channel. No value is NaN, which `min` and `max` would allow for.
fn channel_ranges(values: &[f64], channels: usize) -> Vec<[f64; 2]> {
    let mut least = values[..channels].to_vec();
    let mut greatest = least.clone();
    for position in values.chunks(channels) {
        for ((min, max), &value) in least.iter_mut().zip(&mut greatest).zip(position) {
            *min = if value < *min { value } else { *min };
            *max = if value > *max { value } else { *max };
        }
    }
    least.into_iter().zip(greatest).map(Into::into).collect()
}

fn widen_channels(ranges: &mut Vec<[f32; 2]>, others: impl Iterator<Item = [f32; 2]>) {
    if ranges.is_empty() {
        return ranges.extend(others);
    }
    for (own, [min, max]) in ranges.iter_mut().zip(others) {
        *own = [own[0].min(min), own[1].max(max)];
    }
}
