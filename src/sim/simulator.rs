//! Running a bundle's programs, from its input ports to its output ports.

use super::analog::{Arithmetic, Device, Survey};
use super::functional::{self, Feed, Products, Results};
use crate::bundle::{Bundle, DebugInfo, Manifest, Numerics, Probe, Readout};
use crate::tensor::Arrays;
use crate::{Error, Result};
use std::path::{Path, PathBuf};

const IDEAL_NOTICE: &str = "under ideal numerics the results are exact, whatever the chip's cells \
    and converters; compile with --calibrate SAMPLES to see their effect";

pub struct Simulator {
    dir: PathBuf,
    bundle: Bundle,
}

/// What a run does beyond computing the outputs.
#[derive(Default, Clone, Copy)]
pub struct Run<'a> {
    /// Tensors to collect from the scratchpads.
    pub probes: &'a [Probe],
    pub products: Products<'a>,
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

    /// That of a physical chip or of a device file, or `None` if the crossbars are exact. What
    /// was assumed is added to `notices`.
    pub fn arithmetic(
        &self,
        device: Option<&Device>,
        notices: &mut Vec<String>,
    ) -> Result<Option<Arithmetic>> {
        let is_physical = self.bundle.programs.chip.device().is_some();
        match (self.manifest().numerics, device) {
            (_, None) if !is_physical => Ok(None),
            (Numerics::Int8, _) => {
                Arithmetic::new(&self.bundle, &device.copied().unwrap_or_default(), notices)
                    .map(Some)
            }
            (Numerics::Ideal, None) => {
                notices.push(IDEAL_NOTICE.into());
                Ok(None)
            }
            (Numerics::Ideal, Some(_)) => Err(Error::Usage(format!(
                "analog faults need integer weights, but {} has ideal numerics; compile with \
                 --numerics int8",
                self.dir.display()
            ))),
        }
    }

    /// Samples overlap: no core waits for the others before it starts the next one.
    pub fn execute(&self, samples: &[Arrays], run: Run) -> Result<Vec<Results>> {
        let feeds = samples.iter().map(|known| self.feed(known)).collect::<Result<Vec<_>>>()?;
        functional::execute(&self.bundle, &feeds, run.probes, run.products).map_err(|fault| {
            fault.into_error(&self.bundle.programs, self.debug_info().ok().as_ref())
        })
    }

    /// The readouts of a physical chip, with converters fitted to these samples.
    pub fn calibrate(&self, samples: &[Arrays]) -> Result<Vec<Readout>> {
        let survey = Survey::new(&self.bundle, samples.len());
        self.execute(samples, Run { products: Products::Surveyed(&survey), ..Run::default() })?;
        Ok(survey.finish())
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
