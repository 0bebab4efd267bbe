//! What can go wrong in a run, and how it is told.

use pimc_base::Error;
use pimc_bundle::{DebugInfo, Programs};

pub struct Site {
    pub core: usize,
    pub instruction: usize,
    pub sample: usize,
}

pub enum Fault {
    At(Site, String),
    /// Each core of the chain waits for the next.
    Deadlock {
        stuck: usize,
        chain: Vec<(Site, String)>,
    },
    /// Of no one instruction.
    Whole(String),
    /// This computer cannot hold the simulation.
    Resources(String),
    /// The caller has cancelled.
    Stopped(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Stopped(error)
    }
}

impl Fault {
    pub fn into_error(self, programs: &Programs, debug: Option<&DebugInfo>) -> Error {
        let place = |&Site { core, instruction, sample }: &Site| {
            let text = programs.cores[core].get(instruction).map(|found| format!(" `{found}`"));
            let layer =
                debug.and_then(|debug| debug.layers.get(debug.layer_at(core, instruction)?));
            let layer = layer.map(|name| format!(" of layer {name}")).unwrap_or_default();
            let text = text.unwrap_or_default();
            format!("core {core}, instruction {instruction}{text}{layer}, sample {sample}")
        };
        match self {
            Self::At(site, cause) => Error::Check(format!("{cause}\n  at {}", place(&site))),
            Self::Deadlock { stuck, chain } => {
                let lines = chain.iter().map(|(site, awaited)| {
                    format!("\n  core {} {awaited}\n    at {}", site.core, place(site))
                });
                let cores = programs.cores.len();
                Error::Check(format!(
                    "deadlock of {stuck} of {cores} cores{}",
                    String::from_iter(lines)
                ))
            }
            Self::Stopped(error) => error,
            Self::Whole(cause) => Error::Check(cause),
            Self::Resources(cause) => Error::past_limit(cause),
        }
    }
}
