//! The decode step, and the prefill that shares its weights and its cache.

use super::calibration;
use super::encoder::EncoderPhase;
use super::phase::{DECODE, ENCODER, Job, PREFILL, Phase};
use super::placement::Placement;
use super::plan::Plan;
use super::sequences;
use super::source::Source;
use crate::compile::{Compiled, model_for};
use crate::frontend::{LoadOptions, Model, StepFile, StepSizes};
use crate::runner::{Decoder, SequenceState};
use pimc_base::tensor::Arrays;
use pimc_base::{Error, Result};
use pimc_bundle::Numerics;
use pimc_sim::{Draw, Run};

pub struct DecoderPhases {
    pub decode: Phase,
    /// Without one, the prompt goes through the decode step.
    pub prefill: Option<Phase>,
    /// If only some of the blocks were compiled: how many, and of how many.
    pub sampled_blocks: Option<[usize; 2]>,
}

impl DecoderPhases {
    pub fn new(
        job: &Job,
        step: &StepFile,
        source: &Source,
        plan: &Plan,
        encoder: Option<&EncoderPhase>,
    ) -> Result<Self> {
        job.activity("loading", DECODE);
        let sizes = StepSizes {
            sequences: plan.sequences,
            tokens: 1,
            cached: plan.cached,
            source: encoder.map_or(0, |own| own.positions),
        };
        let mut loading = job.loading.clone();
        if encoder.is_some() {
            // Those samples were the encoder's.
            loading.calibration = None;
        }
        let placement = Placement::new(job, step, sizes)?;
        let step = &placement.step;
        let mut model = step.load(sizes, &loading)?;
        let follows_encoder = encoder.is_some_and(|own| own.model.numerics == Numerics::Int8);
        if calibration::is_needed(job, &model)
            || follows_encoder && model.numerics == Numerics::Ideal
        {
            let context = encoder.map(EncoderPhase::typical_results).transpose()?;
            let samples =
                calibration::own_steps(job, &model, source, plan, context.unwrap_or_default())?;
            calibration::use_samples(&mut loading, samples);
            if job.loading.calibration.is_none() {
                job.request.monitor.notice(calibration::NOTICE);
            }
            job.activity("calibrating", DECODE);
            model = step.load(sizes, &loading)?;
        }
        let (compiled, repeats) = placement.compile(job, &model)?;
        let mut decode = job.finish(DECODE, &compiled, repeats, &model)?;
        job.remove_earlier(PREFILL)?;
        if encoder.is_none() {
            job.remove_earlier(ENCODER)?;
        }
        decode.model = step.command(sizes, &loading)?;

        // With the same ranges, the weights and the cache get the same integers.
        let loading = LoadOptions {
            skips_trials: !job.writes_bundles() && model.counter().is_none(),
            last_scores: step.can_keep_last_scores(),
            calibration: None,
            has_other_shapes: true,
            calibrated: model_for(&model, job.chip, &job.request.options)?.calibrated.clone(),
            ..loading
        };
        drop(model);
        let sizes = StepSizes { tokens: plan.chunk, ..sizes };
        let prefill = |loading: &LoadOptions| {
            let (model, compiled) = prefill_of(job, step, sizes, loading, &compiled)?;
            Ok((model, compiled, step.command(sizes, loading)?))
        };
        // The scoring layer may be rounded in another way behind the choice of the last position.
        let or_with_all_scores = |error: Error| {
            if error.is_fatal() || !loading.last_scores {
                return Err(error);
            }
            prefill(&LoadOptions { last_scores: false, ..loading.clone() })
        };
        let prefill = match (plan.chunk > 1).then(|| prefill(&loading).or_else(or_with_all_scores))
        {
            Some(Ok((model, compiled, command))) => {
                Some(Phase { model: command, ..job.finish(PREFILL, &compiled, repeats, &model)? })
            }
            Some(Err(error)) if error.is_fatal() => return Err(error),
            Some(Err(error)) => {
                job.request.monitor.notice(&format!(
                    "the prompt is taken token by token, since no prefill of {} tokens goes with \
                     the decode step: {error}",
                    plan.chunk
                ));
                None
            }
            None => None,
        };
        Ok(Self { decode, prefill, sampled_blocks: placement.sampled_blocks() })
    }

    /// The new tokens of each sequence. `context` is what an encoder has made.
    pub fn run(
        &self,
        job: &Job,
        source: &Source,
        plan: &Plan,
        context: Arrays,
    ) -> Result<Vec<Vec<i64>>> {
        let phases = [Some(&self.decode), self.prefill.as_ref()].into_iter().flatten();
        let opened = phases.map(|phase| job.open(phase)).collect::<Result<Vec<_>>>()?;
        let decodings = opened.iter().map(|(runner, _)| runner.decoding());
        let decodings = decodings.collect::<Result<Vec<_>>>()?;
        SequenceState::default()
            .require_room(&decodings[0], plan.prompt + plan.tokens - 1)
            .map_err(too_long)?;
        let mut decoders = Vec::new();
        for ((runner, arithmetic), decoding) in opened.iter().zip(&decodings) {
            let draw = Draw { seed: job.request.seed, ..Draw::default() };
            let run = Run { arithmetic: arithmetic.as_ref(), draw, ..Run::default() };
            let start = SequenceState::default();
            decoders.push(Decoder::new(runner, decoding, run, start, &mut context.clone())?);
        }
        let chunk = if self.prefill.is_some() { plan.chunk } else { 1 };
        let mut state = SequenceState::default();
        sequences::complete(job, source, plan, chunk, &mut |tokens| {
            let decoder = &mut decoders[usize::from(tokens.len() > plan.sequences)];
            decoder.state = std::mem::take(&mut state);
            decoder.feed_all(tokens)?;
            state = std::mem::take(&mut decoder.state);
            Ok(state.take_scores().expect("a step has scores"))
        })
    }
}

fn prefill_of(
    job: &Job,
    step: &StepFile,
    sizes: StepSizes,
    loading: &LoadOptions,
    decode: &Compiled,
) -> Result<(Model, Compiled)> {
    job.activity("loading", PREFILL);
    let model = step.load(sizes, loading)?;
    let compiled = decode.companion(&model, job.chip, &job.options(PREFILL))?;
    if job.executes() {
        decode.require_same_values(&compiled)?;
    }
    Ok((model, compiled))
}

fn too_long(_: Error) -> Error {
    Error::Usage(
        "the model's file fixes the length of its cache, which is too short for the prompt and the \
         new tokens; lower --tokens"
            .into(),
    )
}
