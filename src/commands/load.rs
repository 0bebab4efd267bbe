//! Loading a command's model, which is also a command for a caller that can keep the result.

use super::flags::ModelFlags;
use super::{Answer, Caller};
use crate::{Error, LoadOptions, Model, Result};
use std::path::PathBuf;
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Args {
    /// The ONNX file
    model: PathBuf,
    #[command(flatten)]
    loading: ModelFlags,
}

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    let model = model(&args.loading, caller, |options| Model::load(&args.model, options))?;
    caller.audience.receive(Answer::Loaded(model), false)
}

/// The caller's model, or else what `load` makes of the flags.
pub fn model(
    flags: &ModelFlags,
    caller: &Caller,
    load: impl FnOnce(&LoadOptions) -> Result<Model>,
) -> Result<Arc<Model>> {
    match &caller.model {
        Some(model) if *flags == ModelFlags::default() => Ok(model.clone()),
        Some(_) => Err(Error::Usage(
            "the model is loaded already; give --calibrate, --dim and the like when it is loaded"
                .into(),
        )),
        None => {
            let monitor = caller.monitor.activity("loading");
            load(&LoadOptions { monitor, ..flags.load_options(caller) }).map(Arc::new)
        }
    }
}
