//! Running a bundle's programs, from its input ports to its output ports.

use crate::analog::{AdcCalibration, Arithmetic, Crossbars, Device, Draw, Mvmul};
use crate::functional;
use crate::functional::{Inputs, Products, Results, Values};
use pimc_base::tensor::{Array, Arrays};
use pimc_base::{Error, Monitor, Result};
use pimc_bundle::{
    Context, DebugInfo, Manifest, MappedBundle, Numerics, Port, Probe, Readout, State,
};
use std::borrow::Cow;
use std::path::{Path, PathBuf};

const IDEAL_NOTICE: &str = "under ideal numerics the results are exact, whatever the chip's cells \
    and converters; to see their effect, compile with --calibrate SAMPLES in place of --numerics ideal";

/// The programs of one folder, ready to execute.
pub struct Simulator {
    monitor: Monitor,
    dir: PathBuf,
    bundle: MappedBundle,
}

/// What a run does beyond computing the outputs.
#[derive(Default, Clone, Copy)]
pub struct Run<'a> {
    /// Tensors to collect from the scratchpads.
    pub probes: &'a [Probe],
    /// Without it, the crossbars are exact.
    pub arithmetic: Option<&'a Arithmetic>,
    pub draw: Draw,
    /// The samples that came before these, which had other noise.
    pub earlier: usize,
}

/// A sample on its way through the segments of a bundle, or through its only programs.
pub struct Sample<'a> {
    pub from_host: &'a Arrays,
    pub made: Results,
}

impl<'a> Sample<'a> {
    pub fn new(from_host: &'a Arrays) -> Self {
        Self { from_host, made: Results::default() }
    }
}

impl Simulator {
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self {
            monitor: Monitor::default(),
            dir: dir.to_owned(),
            bundle: MappedBundle::read(dir)?,
        })
    }

    /// Runs report their finished samples to `monitor`, and stop when it cancels.
    #[must_use]
    pub fn with_monitor(self, monitor: Monitor) -> Self {
        Self { monitor, ..self }
    }

    /// Drives and reads the matrices in this way, in place of the manifest's.
    pub fn set_readouts(&mut self, readouts: Vec<Readout>) {
        self.bundle.manifest.readouts = readouts;
    }

    /// Whether its crossbars have real cells and converters.
    pub fn is_physical(&self) -> bool {
        self.bundle.programs.target.cores().any(|(_, core)| core.device().is_some())
    }

    pub fn manifest(&self) -> &Manifest {
        &self.bundle.manifest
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
        match (self.manifest().numerics, device) {
            (_, None) if !self.is_physical() => Ok(None),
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
                 --numerics int8 --calibrate SAMPLES",
                self.dir.display()
            ))),
        }
    }

    /// Samples overlap: no core waits for the others before it starts the next one.
    pub fn execute(&self, samples: &mut [Sample], run: Run) -> Result<()> {
        let program = |chosen| Crossbars::program(&self.bundle, chosen, run.draw, &self.monitor);
        let crossbars = run.arithmetic.map(program).transpose()?;
        self.advance(samples, run, crossbars.as_ref().map_or(Products::Exact, Products::Analog))
    }

    /// The readouts of a physical chip, with converters fitted to an exact run of these samples.
    pub fn calibrate(&self, samples: &mut [Sample]) -> Result<Vec<Readout>> {
        let calibration = AdcCalibration::new(&self.bundle, samples.len());
        let watch =
            |mvmul, inputs: &[i64], buffers: &mut _| calibration.watch(mvmul, inputs, buffers);
        self.advance(samples, Run::default(), Products::Watched(&watch))?;
        Ok(calibration.finish(&self.bundle))
    }

    /// An exact run of an integer program, in which `watch` sees the inputs of every `mvmul`.
    pub fn watch(
        &self,
        samples: &mut [Sample],
        watch: impl Fn(Mvmul, &[i64]) + Sync,
    ) -> Result<()> {
        let watch = |mvmul, inputs: &[i64], _: &mut _| watch(mvmul, inputs);
        self.advance(samples, Run::default(), Products::Watched(&watch))
    }

    /// The first sample may bring a state to start from. Whenever a sample brings another context,
    /// the host loads that, and the state goes on.
    fn advance(&self, samples: &mut [Sample], mut run: Run, products: Products) -> Result<()> {
        let manifest = self.manifest();
        let has_same_context = |one: &Sample, next: &Sample| {
            let mut inputs = manifest.context.iter().map(|context| &context.input);
            inputs.all(|input| one.from_host.get(input) == next.from_host.get(input))
        };
        let mut left = Arrays::new();
        let mut groups = samples.chunk_by_mut(has_same_context).peekable();
        while let Some(group) = groups.next() {
            self.advance_together(group, &left, run, products)?;
            run.earlier += group.len();
            if let Some(last) = group.last_mut().filter(|_| groups.peek().is_some()) {
                let own = |State { pair, .. }: &State| last.made.state.remove_entry(&pair.input);
                left = manifest
                    .state
                    .iter()
                    .filter_map(own)
                    .map(|(name, held)| (name, held.real()))
                    .collect();
            }
        }
        Ok(())
    }

    /// For samples of one context. `left` is the state that any earlier ones have left.
    fn advance_together(
        &self,
        samples: &mut [Sample],
        left: &Arrays,
        run: Run,
        products: Products,
    ) -> Result<()> {
        let first = |name: &str| samples.first()?.from_host.get(name);
        let feed =
            |sample| self.manifest().inputs.iter().map(|port| self.values(port, sample)).collect();
        let given = |State { pair, shape, .. }: &State| {
            let array = left.get(&pair.input).or_else(|| first(&pair.input));
            array.map(|array| self.checked(&pair.input, shape, array)).transpose()
        };
        let loaded = |Context { input, shape, .. }: &Context| {
            let array = first(input).ok_or_else(|| nothing_makes(&self.dir, input))?;
            self.checked(input, shape, array).map(Some)
        };
        let Manifest { state, context, .. } = self.manifest();
        let inputs = Inputs {
            samples: samples.iter().map(feed).collect::<Result<_>>()?,
            start: state
                .iter()
                .map(given)
                .chain(context.iter().map(loaded))
                .collect::<Result<_>>()?,
            earlier: run.earlier,
        };
        let results =
            functional::execute(&self.bundle, &inputs, run.probes, products, &self.monitor)
                .map_err(|fault| {
                    fault.into_error(&self.bundle.programs, self.debug_info().ok().as_ref())
                })?;
        for (Sample { made, .. }, Results { ports, tensors, state }) in
            samples.iter_mut().zip(results)
        {
            made.ports.extend(ports);
            made.tensors.extend(tensors);
            made.state.extend(state);
        }
        Ok(())
    }

    fn values<'a>(
        &self,
        Port { name, shape, .. }: &Port,
        sample: &'a Sample,
    ) -> Result<Values<'a>> {
        if let Some(held) = sample.made.ports.get(name).filter(|held| held.shape == *shape)
            && !sample.from_host.contains_key(name)
        {
            return Ok(Values::Held(&held.values));
        }
        let array = sample.from_host.get(name).ok_or_else(|| nothing_makes(&self.dir, name))?;
        self.checked(name, shape, array).map(Values::Real)
    }

    fn checked<'a>(&self, name: &str, shape: &[usize], array: &'a Array) -> Result<Cow<'a, [f32]>> {
        let values = array.to_f32();
        if array.shape != shape {
            Err(Error::Check(format!(
                "these inputs give {name} the shape {:?}, but the chip takes {shape:?}",
                array.shape
            )))
        } else if self.manifest().numerics == Numerics::Int8 && values.iter().any(|v| v.is_nan()) {
            Err(Error::Invalid(format!("input {name} holds a NaN, which int8 cannot")))
        } else {
            Ok(values)
        }
    }
}

pub fn nothing_makes(dir: &Path, name: &str) -> Error {
    Error::io(dir, format!("the bundle is damaged: nothing gives {name} as its manifest says"))
}
