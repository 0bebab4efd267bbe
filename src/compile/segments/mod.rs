//! Compiles a model in segments, which take turns on one chip or form a pipeline of several.
//!
//! `spatial::segment` proposes a few ways to cut the model. For each, every segment is compiled as
//! if it were a model of its own, and the segments are timed as a chain, with the reprogramming and
//! the transfers between them. The quickest way is kept. Ways often have segments in common, and
//! `cache` compiles those once.

mod cache;
mod report;
mod write;

use super::single_chip::HostFiles;
use super::{Compiled, Form, manifest, state, weight_bits};
use crate::frontend::Model;
use crate::options::{Objective, Options};
use crate::report::Report;
use crate::spatial::segment;
use crate::spatial::segment::{Segment, Segmentation};
use crate::spatial::spec::{self, MappedSegment, MappingSpec, SegmentStart};
use cache::{CompiledSegment, SegmentCache};
pub use cache::{SegmentKey, in_parallel};
use pimc_base::error::Resource;
use pimc_base::limits::{MAX_BATCH, MAX_SEGMENTS};
use pimc_base::text::counted;
use pimc_base::{Error, Result};
use pimc_bundle as bundle;
use pimc_bundle::{Manifest, SegmentEntry};
use pimc_sim::timing::chain::Chain;
use pimc_sim::timing::{Figures, Steps, chain};
use pimc_target::{Chip, Target};

pub struct InSegments {
    pub parts: Vec<CompiledSegment>,
    pub manifest: Manifest,
    /// Where each starts.
    pub starts: Vec<SegmentStart>,
    host: HostFiles,
    /// The text of the file that pins the cuts and all that lies between them.
    mapping: String,
    pub report: Report,
}

/// Cuts whose segments have been compiled, and timed as a chain.
struct TimedCuts<'a> {
    cuts: &'a [Segment],
    keys: Vec<SegmentKey>,
    entries: Vec<SegmentEntry>,
    figures: Figures,
    chain: Chain,
}

/// What `on_one_chip` gives, or `None` if the model is to be cut: because that is asked for, or because
/// it is refused whole, and segments can help.
pub fn unless_cut<T>(
    model: &Model,
    chip: &Chip,
    options: &Options,
    spec: &MappingSpec,
    on_one_chip: impl FnOnce() -> Result<T>,
) -> Result<Option<T>> {
    if are_asked_for(model, options, spec)? {
        return Ok(None);
    }
    match on_one_chip() {
        Err(error) if error.does_not_fit() && can_help(model, chip, options)? => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Whether the options cut the model even if it fits.
fn are_asked_for(model: &Model, options: &Options, spec: &MappingSpec) -> Result<bool> {
    for (flag, value, most) in
        [("chips", options.chips, MAX_SEGMENTS), ("batch", options.batch, MAX_BATCH)]
    {
        if !(1..=most).contains(&value) {
            return Err(Error::Usage(format!("--{flag} must be from 1 to {most}, not {value}")));
        }
    }
    Ok((options.chips > 1 || spec.has_cuts()) && !model.graph.outputs.is_empty())
}

/// For a model that was refused whole.
fn can_help(model: &Model, chip: &Chip, options: &Options) -> Result<bool> {
    let Some(cores) = chip.cores().filter(|_| chip.can_be_reprogrammed()) else { return Ok(false) };
    let target = chip.resolve(weight_bits(model, options), cores);
    let settings = options.settings_on(chip);
    match target.and_then(|target| segment::is_too_large(&model.graph, &target, &settings)) {
        // Some layer fits no core at all, and so no segment.
        Err(error) if error.does_not_fit() => Ok(false),
        outcome => outcome,
    }
}

/// `notices`, and one for each flag or key that these cuts make no use of.
pub fn with_idle_requests(
    notices: &[String],
    chip: &Chip,
    options: &Options,
    cuts: &[Segment],
) -> Vec<String> {
    let reprograms = segment::reprograms(cuts);
    let chips = segment::chips(cuts);
    let mut notices = [notices, &chip.idle_between_segments(reprograms, chips)].concat();
    if options.batch > 1 && !reprograms {
        notices.push("--batch has no effect: no crossbar is reprogrammed".into());
    }
    if chips < options.chips {
        notices
            .push(format!("the model's segments take only {chips} of the {} chips", options.chips));
    }
    notices
}

/// The cuts worth compiling, and the options that each segment starts from.
pub fn cut(
    model: &Model,
    chip: &Chip,
    given: &Options,
    spec: &MappingSpec,
) -> Result<(Segmentation, Options)> {
    // A segment's chip always has a core count, which would change the default policy.
    let options = Options { policy: Some(given.policy_on(chip)), ..given.clone() };
    let bits = weight_bits(model, given);
    Ok((Segmentation::new(&model.graph, chip, bits, &given.settings_on(chip), spec)?, options))
}

pub fn compile(
    model: &Model,
    chip: &Chip,
    given: &Options,
    spec: &MappingSpec,
) -> Result<Compiled> {
    let (segmentation, options) = cut(model, chip, given, spec)?;
    let mut cache = SegmentCache::new(model, &segmentation, &options, spec);
    let timed_cuts = best_cuts(&mut cache, &segmentation, &options)?;
    let mut parts = cache.into_parts(&timed_cuts.keys);
    let target = with_enough_global_memory(&segmentation.target, &timed_cuts.chain)?;

    let mut notices =
        with_idle_requests(target.chip().notices(), target.chip(), &options, timed_cuts.cuts);
    for part in &mut parts {
        part.artifacts.target = target.clone();
        for notice in &part.artifacts.notices {
            if !notices.contains(notice) {
                notices.push(notice.clone());
            }
        }
    }
    notices.extend(cut_notice(timed_cuts.cuts, spec));
    let segments =
        InSegments::new(model, &segmentation, spec, options.objective, timed_cuts, parts)?;
    Ok(Compiled { form: Form::InSegments(segments.into()), notices })
}

/// The simulator decides among the estimator's proposals. The greedy cuts are one of them, so the
/// result is never worse than those.
fn best_cuts<'a>(
    cache: &mut SegmentCache,
    segmentation: &'a Segmentation,
    options: &Options,
) -> Result<TimedCuts<'a>> {
    let score = |TimedCuts { figures, .. }: &TimedCuts| {
        options.objective.figure(figures.latency_ns, figures.interval_ns, figures.energy_pj)
    };
    segmentation.best(score, |cuts| TimedCuts::new(cache, cuts, &segmentation.target, options))
}

impl<'a> TimedCuts<'a> {
    fn new(
        cache: &mut SegmentCache,
        cuts: &'a [Segment],
        target: &Target,
        options: &Options,
    ) -> Result<Self> {
        let keys = Vec::from_iter(cuts.iter().map(|one| SegmentKey::new(one, cuts, options)));
        let compiled = cache.get(&keys)?;
        let entry =
            |(index, (segment, part)): (usize, (&Segment, &&CompiledSegment))| SegmentEntry {
                folder: bundle::segment_folder(index),
                chip: segment.chip,
                fingerprints: part.fingerprints.clone(),
            };
        let entries = Vec::from_iter(cuts.iter().zip(&compiled).enumerate().map(entry));
        let batch = if segment::reprograms(cuts) { options.batch } else { 1 };
        let (figures, chain) = chained(target, batch, &entries, &compiled)?;
        with_enough_global_memory(target, &chain)?;
        Ok(Self { cuts, keys, entries, figures, chain })
    }
}

impl InSegments {
    fn new(
        model: &Model,
        segmentation: &Segmentation,
        pinned: &MappingSpec,
        objective: Objective,
        timed_cuts: TimedCuts,
        parts: Vec<CompiledSegment>,
    ) -> Result<Self> {
        let TimedCuts { cuts, entries, figures, chain, .. } = timed_cuts;
        let first = &parts[0].artifacts;
        let of_segments = Vec::from_iter(parts.iter().map(|part| &part.artifacts.manifest));
        let manifest = Manifest {
            global_bytes: chain.pipeline.global_bytes,
            segments: entries,
            batch: Some(chain.pipeline.batch),
            carried: state::carried(model, &of_segments),
            ..manifest::of_model(model, &first.network, &first.target)
        };
        let mapped = cuts.iter().zip(&parts).map(|(segment, CompiledSegment { artifacts, .. })| {
            MappedSegment {
                from: segmentation.fused.name(segment.ops.start),
                chip: segment.chip,
                network: &artifacts.network,
                mapping: &artifacts.mapping,
            }
        });
        let mapping =
            spec::mapping_file_in_segments(&Vec::from_iter(mapped), model.pinned_bits.as_ref());
        let mut report =
            report::report(model, &segmentation.fused.graph, objective, &parts, &figures, chain)?;
        state::add_to_report(&mut report, model, &manifest, &of_segments, &first.target, &figures);
        report.experts = super::report::experts(model, &report);
        let fused = &segmentation.fused;
        let start = |Segment { ops, .. }: &Segment| {
            let mut starts = pinned.segments.iter().map(|pin| &pin.from);
            let own = starts.find(|start| fused.start_of(start) == Some(ops.start));
            own.cloned().unwrap_or_else(|| SegmentStart::Layer(fused.name(ops.start).into()))
        };
        let starts = cuts.iter().map(start).collect();
        Ok(Self { manifest, starts, host: HostFiles::of(model), mapping, report, parts })
    }

    /// Those of one step through the segments from `first` on.
    pub fn figures_from(&self, first: usize) -> Result<Figures> {
        let parts = Vec::from_iter(&self.parts[first..]);
        let target = &parts[0].artifacts.target;
        let (figures, _) = chained(target, 1, &self.manifest.segments[first..], &parts)?;
        let manifests = Vec::from_iter(parts.iter().map(|part| &part.artifacts.manifest));
        let steps = Steps::of(&self.manifest, &manifests, target);
        Ok(steps.map(|steps| steps.figures(&figures, &[])).unwrap_or(figures))
    }
}

fn chained(
    target: &Target,
    batch: usize,
    entries: &[SegmentEntry],
    parts: &[&CompiledSegment],
) -> Result<(Figures, Chain)> {
    let timed = entries.iter().zip(parts).map(|(entry, CompiledSegment { artifacts, .. })| {
        chain::TimedSegment {
            entry,
            manifest: &artifacts.manifest,
            figures: &artifacts.figures,
            layers: &artifacts.debug.layers,
        }
    });
    chain::simulate(target, batch, &Vec::from_iter(timed))
}

fn with_enough_global_memory(target: &Target, chain: &Chain) -> Result<Target> {
    let chain::Pipeline { global_bytes, batch, .. } = chain.pipeline;
    match target.global_limit() {
        Some(size) if size < global_bytes => {
            let cause = format!(
                "the segments' weights and the tensors of {} need {global_bytes} bytes of global \
                 memory, and the chip has {size}",
                counted(batch, "sample"),
            );
            Err(Resource::GlobalMemory.short_of(global_bytes, size, cause))
        }
        Some(_) => Ok(target.clone()),
        None => Ok(target.clone().with_global_bytes(global_bytes)),
    }
}

/// For a user who did not ask for the cuts.
fn cut_notice(cuts: &[Segment], spec: &MappingSpec) -> Option<String> {
    (segment::reprograms(cuts) && !spec.has_cuts()).then(|| {
        format!(
            "the model is larger than {}, so it runs in {} segments, with the crossbars \
             reprogrammed between them",
            if segment::chips(cuts) == 1 { "the chip" } else { "the chips" },
            cuts.len(),
        )
    })
}
