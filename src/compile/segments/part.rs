//! Compiling segments side by side, and keeping of each only what is small.

use crate::compile::data::DataChunk;
use crate::compile::mapper::Subject;
use crate::compile::write::SharedProgress;
use crate::compile::{Placed, whole};
use crate::frontend::Model;
use crate::options::{Objective, Options};
use crate::pim::{Context, Program};
use crate::report::data::HostWork;
use crate::spatial;
use crate::spatial::segment;
use crate::spatial::segment::{Segment, Segmentation};
use crate::spatial::spec::MappingSpec;
use crate::spatial::state::Keeping;
use pimc_base::error::Shortage;
use pimc_base::{Error, Monitor, Result};
use pimc_bundle::{Host, Manifest};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

/// From this batch on, a segment's interval counts for more than its latency.
const LONG_BATCH: usize = 4;

/// All that one segment's program depends on, besides what every segment has in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Order {
    ops: Range<usize>,
    overlaps_samples: bool,
    /// No other segment uses its scratchpads, so they can keep state.
    is_alone: bool,
}

pub struct Part {
    pub placed: Placed,
    options: Options,
    pub fingerprints: BTreeMap<u64, String>,
}

/// Cuts that are tried one after another often have segments in common.
pub struct SegmentCache<'a> {
    model: &'a Model,
    segmentation: &'a Segmentation,
    options: &'a Options,
    spec: &'a MappingSpec,
    made: FxHashMap<Order, Part>,
}

impl Order {
    pub fn new(own: &Segment, cuts: &[Segment], options: &Options) -> Self {
        let is_alone = segment::turns_on(cuts, own.chip) == 1;
        let overlaps_samples = (is_alone && options.objective == Objective::Throughput)
            || (segment::reprograms(cuts) && options.batch >= LONG_BATCH);
        Self { ops: own.ops.clone(), overlaps_samples, is_alone }
    }

    /// Those of the segment, from those of the model.
    pub fn options(&self, given: &Options) -> Options {
        let objective =
            if self.overlaps_samples { Objective::Throughput } else { Objective::Latency };
        Options { objective, monitor: given.monitor.silenced(), ..given.clone() }
    }

    /// Does some `work` on the segment as a graph of its own. A refusal then says which it was.
    pub fn with_subject<T>(
        &self,
        model: &Model,
        Segmentation { fused, target, .. }: &Segmentation,
        spec: &MappingSpec,
        work: impl FnOnce(Subject) -> Result<T>,
    ) -> Result<T> {
        let reserved =
            Vec::from_iter(model.inputs.keys().chain(&model.outputs).map(String::as_str));
        let graph = &fused.extract(&self.ops, &reserved)?;
        let mut pairs = model.state.clone();
        pairs.retain(|pair| !fused.is_read_outside(&self.ops, &pair.input));
        let keeping =
            Keeping { pairs: &pairs, cores: if self.is_alone { target.core_count() } else { 0 } };
        let pins = &segment::layer_pins(spec, fused, self.ops.start, || {
            let core = target.plain_core();
            spatial::network(graph, core.cells().weight_bits(), core.addressable_bytes(), keeping)
        })?;
        let mut outcome = work(Subject { graph, keeping, pins, is_segment: true });
        if let Err(Error::DoesNotFit(Shortage { cause, .. })) = &mut outcome {
            *cause = format!("in the segment from `{}`: {cause}", fused.name(self.ops.start));
        }
        outcome
    }
}

/// As many at once as there are threads. A thread that waits would otherwise start one more.
pub fn side_by_side<T: Sync, U: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let some = items.chunks(rayon::current_num_threads());
    some.flat_map(|some| some.par_iter().map(&work).collect::<Vec<_>>()).collect()
}

impl<'a> SegmentCache<'a> {
    pub fn new(
        model: &'a Model,
        segmentation: &'a Segmentation,
        options: &'a Options,
        spec: &'a MappingSpec,
    ) -> Self {
        Self { model, segmentation, options, spec, made: FxHashMap::default() }
    }

    pub fn make(&mut self, orders: &[Order]) -> Result<Vec<&Part>> {
        let new = Vec::from_iter(orders.iter().filter(|order| !self.made.contains_key(order)));
        let progress = SharedProgress::new(&self.options.monitor, "segments", new.len());
        let parts = side_by_side(&new, |order| {
            self.options.monitor.check()?;
            let outcome = self.part(order);
            progress.advance().and(outcome)
        })?;
        self.made.extend(new.into_iter().cloned().zip(parts));
        Ok(orders.iter().map(|order| &self.made[order]).collect())
    }

    pub fn into_parts(mut self, orders: &[Order]) -> Vec<Part> {
        orders.iter().filter_map(|order| self.made.remove(order)).collect()
    }

    fn part(&self, order: &Order) -> Result<Part> {
        let Self { model, segmentation, spec, .. } = *self;
        let Segmentation { fused, target, .. } = segmentation;
        let options = order.options(self.options);
        let whole = order.with_subject(model, segmentation, spec, |subject| {
            whole(model, target.chip(), &options, subject)
        })?;
        let placed = without_host(whole.placed);
        let fingerprints = fingerprints(&placed, &fused.sharing_weights(&order.ops))?;
        placed.model.weights.release();
        Ok(Part { placed, options, fingerprints })
    }
}

impl Part {
    /// Schedules the chosen mapping again, which takes less than the memory to keep it would cost.
    pub fn program(&self, monitor: &Monitor) -> Result<Program> {
        monitor.check()?;
        let options = Options { monitor: monitor.clone(), ..self.options.clone() };
        let Placed { network, mapping, target, .. } = &self.placed;
        Program::new(Context::new(network, mapping, target, &options).draft()?)
    }
}

/// A segment is a model of its own, whose inputs and outputs are its ports.
fn without_host(mut placed: Placed) -> Placed {
    let Manifest { inputs, outputs, state, .. } = &placed.manifest;
    let kept = state.iter().map(|state| (state.pair.input.clone(), state.shape.clone()));
    placed.manifest = Manifest {
        model_inputs: inputs
            .iter()
            .map(|port| (port.name.clone(), port.shape.clone()))
            .chain(kept)
            .collect(),
        model_outputs: outputs.iter().map(|port| port.name.clone()).collect(),
        fixed_inputs: BTreeMap::new(),
        host: Host::default(),
        calibration: BTreeMap::new(),
        refinements: BTreeMap::new(),
        calibration_snr_db: BTreeMap::new(),
        input_limits: BTreeMap::new(),
        carried: Vec::new(),
        decoding: None,
        ..placed.manifest
    };
    placed.model.host = [None, None];
    placed.report.host = HostWork::default();
    placed.report.multiply_adds.host = 0;
    placed
}

/// Of the matrices of these layers, by their offset in `data.bin`.
fn fingerprints(placed: &Placed, layers: &BTreeSet<String>) -> Result<BTreeMap<u64, String>> {
    let Placed { network, mapping, target, data, .. } = placed;
    let matrices = data.stretches.iter().filter_map(|stretch| match stretch {
        DataChunk::Matrix(group) => Some((stretch, group)),
        DataChunk::Values(..) => None,
    });
    let offsets = BTreeSet::from_iter(data.groups.iter().flatten().map(|group| group.offset));
    let mut found = BTreeMap::new();
    for ((stretch, group), offset) in matrices.zip(offsets) {
        if layers.contains(&network[mapping.residents[group.resident].owner].name) {
            let mut hasher = DefaultHasher::new();
            (
                group.columns,
                group.weight_bits,
                stretch.encode(network, mapping, target.plain_core().cells())?,
            )
                .hash(&mut hasher);
            found.insert(offset, format!("{:016x}", hasher.finish()));
        }
    }
    Ok(found)
}
