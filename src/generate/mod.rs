//! From a language model's folder to its text, and to what each token costs.
//!
//! A generation has up to three *phases*, each a bundle of its own. An encoder runs once. A prefill
//! takes the prompt in chunks. The decode step then runs once for each token. The last two share one
//! placement of the weights and one cache.
//!
//! | File | Job |
//! |---|---|
//! | `checkpoint` | Finds the files of a folder, and its special tokens |
//! | `request` | What a caller asks for |
//! | `source`, `chat`, `audio` | From a text, token ids or a sound to the model's first input |
//! | `plan` | The lengths of the cache and of a chunk |
//! | `encoder`, `decoder` | Load and compile the phases, with what `phase` has for all |
//! | `placement` | The decoder's chips, and the blocks that stand for the others |
//! | `calibration` | Samples for a model that is to have integers, and was given none |
//! | `sequences`, `sampling` | The loop over tokens, and the choice of each |
//! | `result` | Adds the phases' costs up, and words them |

mod audio;
mod calibration;
mod chat;
mod checkpoint;
mod decoder;
mod encoder;
mod phase;
mod placement;
mod plan;
mod request;
mod result;
mod sampling;
mod sequences;
mod source;

pub use request::{GenerationRequest, PromptSource};
pub use result::{Generated, PhaseCosts, Sequence};
pub use sampling::Sampling;

use crate::frontend::StepFile;
use checkpoint::Checkpoint;
use decoder::DecoderPhases;
use encoder::EncoderPhase;
use phase::Job;
use pimc_base::tensor::Arrays;
use pimc_base::{Event, Monitor, Result};
use pimc_target::Chip;
use plan::Plan;
use source::Source;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Mutex;

/// Compiles the language model at `path` for `chip`, and generates tokens with its programs.
///
/// `path` is a folder as Optimum exports it, or the decoder's file in one.
pub fn generate(
    path: impl AsRef<Path>,
    chip: &Chip,
    request: &GenerationRequest,
) -> Result<Generated> {
    request.check()?;
    let request =
        &GenerationRequest { monitor: without_repeats(&request.monitor), ..request.clone() };
    let checkpoint = &Checkpoint::find(path.as_ref())?;
    let job = &Job::new(checkpoint, chip, request)?;
    let step = &StepFile::read(&checkpoint.step, &job.loading)?;
    let encoder_file = job.encoder_file(step)?;
    let source = &Source::read(job, encoder_file.as_ref())?;
    let plan = &Plan::new(job, step, source)?;

    let encoder =
        encoder_file.map(|file| EncoderPhase::new(job, &file, step, source)).transpose()?;
    let phases = DecoderPhases::new(job, step, source, plan, encoder.as_ref())?;
    let mut sequences = Vec::new();
    if job.executes() {
        let context = encoder.as_ref().map_or(Ok(Arrays::new()), |own| own.run(job))?;
        for tokens in phases.run(job, source, plan, context)? {
            let text = job.tokenizer.as_ref().map(|own| own.decode(&tokens)).transpose()?;
            sequences.push(Sequence { tokens, text });
        }
    }
    job.keep_tokenizer()?;
    Ok(Generated::new(plan, encoder.map(|own| own.phase), phases, sequences))
}

/// The phases have much in common, and so have their notices.
fn without_repeats(monitor: &Monitor) -> Monitor {
    let heard = Mutex::new(HashSet::new());
    monitor.filtered(move |event| match event {
        Event::Notice(text) => heard.lock().is_ok_and(|mut heard| heard.insert(text.to_owned())),
        _ => true,
    })
}
