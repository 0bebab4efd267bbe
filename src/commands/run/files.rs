//! The files that `pimc run` writes.

use super::{Args, StateFlags};
use crate::commands::{Caller, deliver};
use crate::files::{Input, Kind, Output};
use crate::{Arrays, Error, Metric, Result};
use pimc_base::npy;
use std::path::Path;

const SAVE_STATE: &str = "--save-state";

/// Before any time is spent. Only a state may be saved over the one that was read.
pub fn check_outputs(args: &Args, caller: &Caller) -> Result<()> {
    let StateFlags { state, save_state, .. } = &args.steps;
    let save_state = caller.on_disk(save_state.as_deref());
    if args.metric == Some(Metric::Perplexity) && args.output.is_some() {
        return Err(Error::Usage("perplexity keeps no outputs; leave out -o".into()));
    }
    args.output.as_deref().map(Format::of).transpose()?;
    let output = Output::if_asked("-o", args.output.as_deref(), Kind::Arrays);
    if let Some(path) = save_state {
        let is_shared = output.as_ref().is_some_and(|output| output.is_at(path));
        if is_shared || !matches!(Format::of(path), Ok(Format::Npz)) {
            return Err(Error::Usage("--save-state needs an .npz file of its own".into()));
        }
    }
    let next_state = Output::if_asked(SAVE_STATE, save_state, Kind::Arrays);
    let read = [&args.input, &args.labels, &args.device].into_iter().flatten().map(Input::plain);
    let state = state.as_ref().map(|path| Input::plain(path).updated_by(SAVE_STATE));
    deliver::prepare(&Vec::from_iter(read.chain(state)), output.iter().chain(&next_state), caller)
}

#[derive(PartialEq)]
enum Format {
    Npy,
    Npz,
}

impl Format {
    /// A name with no ending, such as /dev/stdout, gets the format that holds any outputs.
    fn of(path: &Path) -> Result<Self> {
        match path.extension() {
            Some(ending) if ending.eq_ignore_ascii_case("npy") => Ok(Self::Npy),
            Some(ending) if !ending.eq_ignore_ascii_case("npz") => Err(Error::Usage(format!(
                "pimc cannot write {}; give -o a name that ends in .npz or .npy",
                path.display()
            ))),
            _ => Ok(Self::Npz),
        }
    }
}

/// If there are both a place and something to save.
pub fn save(path: Option<&Path>, arrays: Option<&Arrays>) -> Result<()> {
    let Some((path, arrays)) = path.zip(arrays) else { return Ok(()) };
    let bytes = match Vec::from_iter(arrays.values())[..] {
        _ if Format::of(path)? == Format::Npz => npy::encode_npz(arrays),
        [array] => npy::encode_npy(array),
        _ => {
            let cause = format!("an .npy file cannot hold {} arrays", arrays.len());
            return Err(Error::Usage(format!("{cause}; give -o an .npz file")));
        }
    };
    Output::new("pimc run", path, Kind::Arrays).save(bytes.map_err(|cause| Error::io(path, cause))?)
}
