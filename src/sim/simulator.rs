//! Running a bundle's programs, from its input ports to its output ports.

use super::analog::{Crossbars, Device};
use super::functional::{self, Feed, Results};
use crate::bundle::{Bundle, DebugInfo, Manifest, Numerics, Probe};
use crate::tensor::Arrays;
use crate::{Error, Result};
use std::path::{Path, PathBuf};

pub struct Simulator {
    dir: PathBuf,
    bundle: Bundle,
}

/// What a run does beyond computing the outputs.
#[derive(Default, Clone, Copy)]
pub struct Run<'a> {
    /// Tensors to collect from the scratchpads.
    pub probes: &'a [Probe],
    /// Analog faults, in place of exact crossbars.
    pub crossbars: Option<&'a Crossbars>,
}

impl Simulator {
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self { dir: dir.to_owned(), bundle: Bundle::read(dir)? })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.bundle.manifest
    }

    pub fn bundle(&self) -> &Bundle {
        &self.bundle
    }

    /// Empty for a bundle without `debug.json`.
    pub fn debug_info(&self) -> Result<DebugInfo> {
        Ok(DebugInfo::read(&self.dir)?.unwrap_or_default())
    }

    /// One chip made of `device`. Each seed and trial gives another.
    pub fn program(&self, device: &Device, seed: u64, trial: usize) -> Result<Crossbars> {
        if self.manifest().numerics != Numerics::Int8 {
            return Err(Error::Usage(format!(
                "analog faults need integer weights, but {} has ideal numerics; compile with \
                 --numerics int8",
                self.dir.display()
            )));
        }
        Ok(Crossbars::program(&self.bundle, device, seed, trial))
    }

    /// Samples overlap: no core waits for the others before it starts the next one.
    pub fn execute(&self, samples: &[Arrays], run: Run) -> Result<Vec<Results>> {
        let feeds = samples.iter().map(|known| self.feed(known)).collect::<Result<Vec<_>>>()?;
        functional::execute(&self.bundle, &feeds, run.probes, run.crossbars).map_err(|fault| {
            fault.into_error(&self.bundle.programs, self.debug_info().ok().as_ref())
        })
    }

    fn feed<'a>(&self, known: &'a Arrays) -> Result<Feed<'a>> {
        let feed = self.manifest().inputs.iter().map(|port| {
            let array = known.get(&port.name).filter(|array| array.shape == port.shape);
            let values = array.ok_or_else(|| self.nothing_makes(&port.name))?.to_f32();
            if self.manifest().numerics == Numerics::Int8 && values.iter().any(|v| v.is_nan()) {
                let name = &port.name;
                return Err(Error::Invalid(format!("input {name} holds a NaN, which int8 cannot")));
            }
            Ok(values)
        });
        feed.collect()
    }

    pub fn nothing_makes(&self, name: &str) -> Error {
        let cause = format!("the bundle is damaged: nothing gives {name} as its manifest says");
        Error::io(&self.dir, cause)
    }
}
