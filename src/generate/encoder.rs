//! The phase that runs once for each input: an encoder, with the keys and values of cross-attention.

use super::calibration;
use super::phase::{ENCODER, Job, Phase};
use super::source::Source;
use crate::compile::on_enough_chips;
use crate::frontend::{EncoderFile, LoadOptions, Model, StepFile};
use crate::options::Options;
use crate::tokens::is_text;
use pimc_base::Result;
use pimc_base::tensor::Arrays;
use pimc_sim::{Draw, Run};

pub struct EncoderPhase {
    pub phase: Phase,
    pub model: Model,
    inputs: Arrays,
    /// Those of its results.
    pub positions: usize,
}

impl EncoderPhase {
    pub fn new(job: &Job, file: &EncoderFile, step: &StepFile, source: &Source) -> Result<Self> {
        job.activity("loading", ENCODER);
        let first_step = job.checkpoint.first_step()?;
        let (joined, positions) =
            file.joined(&source.array, &first_step, &step.context(), &job.loading)?;
        let inputs = Arrays::from([(file.source.name.clone(), source.array.clone())]);

        // The others are of the decoder's inputs.
        let mut loading = LoadOptions {
            dims: Default::default(),
            input_values: Vec::new(),
            state: Vec::new(),
            auto_state: false,
            last_scores: false,
            ..job.loading.clone()
        };
        if let Some(text) = job.loading.calibration.as_deref().filter(|path| is_text(path)) {
            let rows = calibration::rows_of_text(job, text, &source.array.shape)?;
            calibration::use_samples(&mut loading, [(file.source.name.clone(), rows)].into());
        }
        let mut model = EncoderFile::load(&joined, &loading)?;
        if calibration::is_needed(job, &model) {
            calibration::use_samples(&mut loading, inputs.clone());
            model = EncoderFile::load(&joined, &loading)?;
        }
        let options = Options { mapping: None, ..job.options(ENCODER) };
        let (compiled, _) = on_enough_chips(&model, &[], job.chip, &options)?;
        let mut phase = job.finish(ENCODER, &compiled, None, &model)?;
        let path = job.keep(EncoderFile::JOINED, &joined)?;
        phase.model.extend(path.map(|path| path.display().to_string()));
        Ok(Self { phase, model, inputs, positions })
    }

    /// What the float model makes of one of the samples that it was calibrated on.
    pub fn typical_results(&self) -> Result<Arrays> {
        let sample = self.model.samples.measured.iter().flatten().next();
        self.model.reference(sample.unwrap_or(&self.inputs), &[])
    }

    /// Gives the inputs that are the same in each of the decoder's steps.
    pub fn run(&self, job: &Job) -> Result<Arrays> {
        job.activity("running", ENCODER);
        let (runner, arithmetic) = job.open(&self.phase)?;
        // Its chip is another than the decoder's, and has faults of its own.
        let draw = Draw { seed: job.request.seed, trial: 1, segment: 0 };
        let run = Run { arithmetic: arithmetic.as_ref(), draw, ..Run::default() };
        Ok(runner.run(std::slice::from_ref(&self.inputs), run)?.remove(0).outputs)
    }
}
