//! A model in segments: each is compiled as a whole bundle, and the best cuts are kept.

mod part;
mod report;
mod write;

use super::{Compiled, Form, state, weight_bits};
use crate::frontend::Model;
use crate::options::{Objective, Options};
use crate::report::Report;
use crate::spatial::segment;
use crate::spatial::segment::{Segment, Segmentation};
use crate::spatial::spec::{self, MappedSegment, MappingSpec};
pub use part::Order;
use part::{Part, SegmentCache};
use pimc_base::error::Resource;
use pimc_base::limits::{MAX_BATCH, MAX_SEGMENTS};
use pimc_base::text::counted;
use pimc_base::{Error, Result};
use pimc_bundle as bundle;
use pimc_bundle::{Manifest, SegmentEntry};
use pimc_sim::timing::chain::Chain;
use pimc_sim::timing::{Figures, chain};
use pimc_target::{Chip, Target};

pub struct InSegments {
    parts: Vec<Part>,
    manifest: Manifest,
    host: [Option<Vec<u8>>; 2],
    /// The text of the file that pins the cuts and all that lies between them.
    mapping: String,
    pub report: Report,
}

/// Cuts whose segments have been compiled, and timed as a chain.
struct Trial<'a> {
    cuts: &'a [Segment],
    orders: Vec<Order>,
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
    let mut workshop = SegmentCache::new(model, &segmentation, &options, spec);
    let trial = best_trial(&mut workshop, &segmentation, &options)?;
    let mut parts = workshop.into_parts(&trial.orders);
    let target = with_enough_global_memory(&segmentation.target, &trial.chain)?;

    let mut notices =
        with_idle_requests(target.chip().notices(), target.chip(), &options, trial.cuts);
    for part in &mut parts {
        part.placed.target = target.clone();
        let new = Vec::from_iter(
            part.placed.notices.iter().filter(|one| !notices.contains(one)).cloned(),
        );
        notices.extend(new);
    }
    notices.extend(cut_notice(trial.cuts, spec));
    let segments = InSegments::new(model, &segmentation, options.objective, trial, parts)?;
    Ok(Compiled { form: Form::InSegments(segments.into()), notices })
}

/// The estimator only proposes cuts. The simulator decides, so the greedy ones are never better.
fn best_trial<'a>(
    workshop: &mut SegmentCache,
    segmentation: &'a Segmentation,
    options: &Options,
) -> Result<Trial<'a>> {
    let score = |trial: &Trial| match options.objective {
        Objective::Latency => trial.figures.latency_ns,
        Objective::Throughput => trial.figures.interval_ns,
    };
    let mut best = Err(Error::Internal("no cuts were proposed".into()));
    for cuts in &segmentation.candidates {
        match Trial::new(workshop, cuts, &segmentation.target, options) {
            Ok(trial) if best.as_ref().is_ok_and(|best| score(best) <= score(&trial)) => {}
            Ok(trial) => best = Ok(trial),
            Err(refusal) if refusal.does_not_fit() => best = best.or(Err(refusal)),
            Err(error) => return Err(error),
        }
    }
    best
}

impl<'a> Trial<'a> {
    fn new(
        workshop: &mut SegmentCache,
        cuts: &'a [Segment],
        target: &Target,
        options: &Options,
    ) -> Result<Self> {
        let orders = Vec::from_iter(cuts.iter().map(|one| Order::new(one, cuts, options)));
        let compiled = workshop.make(&orders)?;
        let entry = |(index, (segment, part)): (usize, (&Segment, &&Part))| SegmentEntry {
            folder: bundle::segment_folder(index),
            chip: segment.chip,
            fingerprints: part.fingerprints.clone(),
        };
        let entries = Vec::from_iter(cuts.iter().zip(&compiled).enumerate().map(entry));
        let timed = entries.iter().zip(compiled).map(|(entry, Part { placed, .. })| chain::Part {
            entry,
            manifest: &placed.manifest,
            figures: &placed.figures,
        });
        let batch = if segment::reprograms(cuts) { options.batch } else { 1 };
        let (figures, chain) = chain::play(target, batch, &Vec::from_iter(timed))?;
        with_enough_global_memory(target, &chain)?;
        Ok(Self { cuts, orders, entries, figures, chain })
    }
}

impl InSegments {
    fn new(
        model: &Model,
        segmentation: &Segmentation,
        objective: Objective,
        trial: Trial,
        parts: Vec<Part>,
    ) -> Result<Self> {
        let Trial { cuts, entries, figures, chain, .. } = trial;
        let file = |name: &str, is_there: bool| is_there.then(|| name.to_owned());
        let [before, after] = super::describe::HOST_FILES;
        let first = &parts[0].placed.manifest;
        let own = Vec::from_iter(parts.iter().map(|part| &part.placed.manifest));
        let manifest = Manifest {
            format_version: bundle::FORMAT_VERSION,
            numerics: first.numerics,
            bits: first.bits,
            pinned_bits: model.pinned_bits.clone(),
            columns_per_weight: first.columns_per_weight,
            global_bytes: chain.pipeline.global_bytes,
            model_inputs: model.inputs.clone(),
            fixed_inputs: model.fixed_inputs().clone(),
            model_outputs: model.outputs.clone(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            constants: Vec::new(),
            groups: Vec::new(),
            host: bundle::Host {
                before: file(before, model.host_before.is_some()),
                after: file(after, model.host_after.is_some()),
            },
            range_checks: Vec::new(),
            calibration: model.calibrated.ranges.clone(),
            refinements: model.calibrated.refinements.clone(),
            calibration_snr_db: model.calibrated.snr_db.clone(),
            input_limits: model.calibrated.input_limits.clone(),
            readouts: Vec::new(),
            segments: entries,
            batch: Some(chain.pipeline.batch),
            state: Vec::new(),
            resident: Vec::new(),
            carried: state::carried(model, &own),
            decoding: model.decoding(),
        };
        let mapped = cuts.iter().zip(&parts).map(|(segment, Part { placed, .. })| MappedSegment {
            from: segmentation.fused.name(segment.ops.start),
            chip: segment.chip,
            network: &placed.network,
            mapping: &placed.mapping,
        });
        let mapping =
            spec::mapping_file_in_segments(&Vec::from_iter(mapped), model.pinned_bits.as_ref());
        let mut report =
            report::report(model, &segmentation.fused.graph, objective, &parts, figures, chain)?;
        state::add_to_report(&mut report, model, &own);
        Ok(Self { manifest, host: super::host_files(model), mapping, report, parts })
    }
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
