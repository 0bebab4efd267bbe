//! Compiles segments in parallel, each only once. It keeps their mappings and drops their programs,
//! since those of a large model would not fit in memory together.

use crate::compile::data::DataChunk;
use crate::compile::mapper::Subject;
use crate::compile::progress::SharedProgress;
use crate::compile::single_chip::{self, Artifacts, HostFiles};
use crate::frontend::Model;
use crate::options::{Objective, Options};
use crate::pim::{Context, Program};
use crate::report::data::HostWork;
use crate::spatial::segment;
use crate::spatial::segment::{Segment, Segmentation};
use crate::spatial::spec::MappingSpec;
use crate::spatial::state::StateBudget;
use crate::spatial::{self, Mapping, Network};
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
pub struct SegmentKey {
    ops: Range<usize>,
    /// Whether it is compiled for throughput, and not for latency.
    overlaps_samples: bool,
    /// No other segment uses its scratchpads, so they can keep state.
    is_alone: bool,
}

pub struct CompiledSegment {
    pub artifacts: Artifacts,
    options: Options,
    /// See [`fingerprints`].
    pub fingerprints: BTreeMap<u64, String>,
}

/// Cuts that are tried one after another often have segments in common.
pub struct SegmentCache<'a> {
    model: &'a Model,
    segmentation: &'a Segmentation,
    options: &'a Options,
    spec: &'a MappingSpec,
    made: FxHashMap<SegmentKey, CompiledSegment>,
}

impl SegmentKey {
    pub fn new(own: &Segment, cuts: &[Segment], options: &Options) -> Self {
        let is_alone = segment::turns_on(cuts, own.chip) == 1;
        let has_long_batches = segment::reprograms(cuts) && options.batch >= LONG_BATCH;
        let overlaps_samples = match options.objective {
            Objective::Latency => has_long_batches,
            Objective::Throughput => has_long_batches || is_alone,
            Objective::Energy => false,
        };
        Self { ops: own.ops.clone(), overlaps_samples, is_alone }
    }

    /// Those of the segment, from those of the model.
    pub fn options(&self, given: &Options) -> Options {
        let objective = if self.overlaps_samples {
            Objective::Throughput
        } else {
            given.objective.of_one_sample()
        };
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
        let state_budget = StateBudget {
            pairs: &pairs,
            context: &model.context,
            is_step: !model.state.is_empty(),
            cores: if self.is_alone { target.core_count() } else { 0 },
        };
        let pins = &segment::layer_pins(spec, fused, self.ops.start, || {
            let core = target.plain_core();
            spatial::network(
                graph,
                core.cells().weight_bits(),
                core.addressable_bytes(),
                state_budget,
            )
        })?;
        let mut outcome =
            work(Subject { graph, state_budget, pins, is_segment: true, earlier: &[] });
        if let Err(Error::DoesNotFit(Shortage { cause, .. })) = &mut outcome {
            *cause = format!("in the segment from `{}`: {cause}", fused.name(self.ops.start));
        }
        outcome
    }
}

/// Works on no more items at once than there are threads, which bounds the memory in use. With
/// plain `par_iter`, a thread that waited inside one item would start on another.
pub fn in_parallel<T: Sync, U: Send>(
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

    /// Those that are not yet known are compiled.
    pub fn get(&mut self, keys: &[SegmentKey]) -> Result<Vec<&CompiledSegment>> {
        let new = Vec::from_iter(keys.iter().filter(|key| !self.made.contains_key(key)));
        let progress = SharedProgress::new(&self.options.monitor, "segments", new.len());
        let compile = |keys: &[&SegmentKey], earlier: &[(&Network, &Mapping)]| {
            in_parallel(keys, |key| {
                self.options.monitor.check()?;
                let outcome = self.compile(key, earlier);
                progress.advance().and(outcome)
            })
        };
        let (first, later) =
            new.split_at(self.spec.before_repeats().unwrap_or(usize::MAX).min(new.len()));
        let mut parts = compile(first, &[])?;
        let earlier = parts.iter().map(|part| (&part.artifacts.network, &part.artifacts.mapping));
        let mut repeats = compile(later, &Vec::from_iter(earlier))?;
        parts.append(&mut repeats);
        self.made.extend(new.into_iter().cloned().zip(parts));
        Ok(keys.iter().map(|key| &self.made[key]).collect())
    }

    pub fn into_parts(mut self, keys: &[SegmentKey]) -> Vec<CompiledSegment> {
        keys.iter().filter_map(|key| self.made.remove(key)).collect()
    }

    fn compile(
        &self,
        key: &SegmentKey,
        earlier: &[(&Network, &Mapping)],
    ) -> Result<CompiledSegment> {
        let Self { model, segmentation, spec, .. } = *self;
        let Segmentation { fused, target, .. } = segmentation;
        let options = key.options(self.options);
        let whole = key.with_subject(model, segmentation, spec, |subject| {
            single_chip::compile(model, target.chip(), &options, Subject { earlier, ..subject })
        })?;
        let artifacts = without_host(whole.artifacts);
        let fingerprints = fingerprints(&artifacts, &fused.sharing_weights(&key.ops))?;
        artifacts.model.weights.release();
        Ok(CompiledSegment { artifacts, options, fingerprints })
    }
}

impl CompiledSegment {
    /// Makes the program again, by scheduling the chosen mapping.
    pub fn program(&self, monitor: &Monitor) -> Result<Program> {
        monitor.check()?;
        let options = Options { monitor: monitor.clone(), ..self.options.clone() };
        let Artifacts { network, mapping, target, .. } = &self.artifacts;
        Program::new(Context::new(network, mapping, target, &options).schedule()?)
    }
}

/// A segment is a model of its own, whose inputs and outputs are its ports.
fn without_host(mut artifacts: Artifacts) -> Artifacts {
    let Manifest { inputs, outputs, .. } = &artifacts.manifest;
    let kept = artifacts.manifest.kept().map(|kept| (kept.input.into(), kept.shape.into()));
    artifacts.manifest = Manifest {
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
        ..artifacts.manifest
    };
    artifacts.model.host = HostFiles::default();
    artifacts.report.host = HostWork::default();
    artifacts.report.multiply_adds.host = 0;
    artifacts
}

/// A hash of each matrix of these layers, by its offset in `data.bin`. The layers share weights with
/// other segments, and a matrix that is already in the crossbars need not be programmed again.
fn fingerprints(artifacts: &Artifacts, layers: &BTreeSet<String>) -> Result<BTreeMap<u64, String>> {
    let Artifacts { network, mapping, target, data, .. } = artifacts;
    let matrices = data.chunks.iter().filter_map(|chunk| match chunk {
        DataChunk::Matrix(group) => Some((chunk, group)),
        DataChunk::Values(..) => None,
    });
    let offsets = BTreeSet::from_iter(data.groups.iter().flatten().map(|group| group.offset));
    let mut found = BTreeMap::new();
    for ((chunk, group), offset) in matrices.zip(offsets) {
        if layers.contains(&network[mapping.residents[group.resident].owner].name) {
            let mut hasher = DefaultHasher::new();
            let bytes = chunk.encode(network, mapping, target.plain_core().cells())?;
            (group.columns, group.weight_bits, bytes).hash(&mut hasher);
            found.insert(offset, format!("{:016x}", hasher.finish()));
        }
    }
    Ok(found)
}
