//! Executes a bundle as a whole model: the host's part before the chip, the chip's programs on the
//! functional simulator, and the host's part after. It reads only the bundle's files.
//!
//! | File | Job |
//! |---|---|
//! | `samples` | Splits a user's arrays into samples |
//! | `input_ranges` | Checks that samples suit the ranges of an `int8` bundle's inputs |
//! | `refusals` | Refuses results and accuracies that would not be the chip's |
//! | `segments` | Runs a bundle that is cut into segments, one at a time |
//! | `steps` | Runs samples as consecutive steps of a model with state |
//! | `state`, `padding` | The state between steps, and how it is read from a prefill's outputs |
//! | `decoder` | Greedy generation of tokens |
//! | `infer_decoding` | Finds the inputs' roles for a bundle whose manifest lacks them |
//! | `accuracy` | Accuracy against labels, signal-to-noise ratio and perplexity |

mod accuracy;
mod decoder;
mod infer_decoding;
mod input_ranges;
mod padding;
mod refusals;
mod samples;
mod segments;
mod state;
mod steps;

pub use accuracy::{Accuracy, Metric, Scorer};
pub use decoder::Decoder;
pub use state::{Padding, SequenceState};

use pimc_base::tensor::{Arrays, Input};
use pimc_base::{Monitor, Result};
use pimc_bundle::{Context, DebugInfo, HostParts, Manifest, Pair, Port, Readout, Segments};
use pimc_onnx::HostModel;
use pimc_sim::{Arithmetic, Device, Observed, Results, Run, Sample, Simulator, nothing_makes};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A bundle that has been read, and is ready to execute.
pub struct Runner {
    dir: PathBuf,
    host_before: Option<HostModel>,
    chip: OnChip,
    host_after: Option<HostModel>,
    /// Whether the host's part before the chip reads state, and so must wait for the step before.
    host_reads_state: bool,
    monitor: Monitor,
}

enum OnChip {
    Whole(Box<Simulator>),
    /// Each is opened only for its turn.
    InSegments(Box<Segments>),
}

/// Samples that can be executed many times over. Each also holds what the host makes of it for the
/// chip, unless that depends on the state.
pub struct PreparedSamples(Vec<Arrays>);

/// What became of one sample.
pub struct SampleResult {
    /// The model's outputs, less those that become its state.
    pub outputs: Arrays,
    /// Only for the last sample: the state that it leaves, by the names of the inputs.
    pub state: Arrays,
    /// The chip's outputs, before the host's part has finished them.
    pub ports: BTreeMap<String, Observed>,
    /// The probed tensors.
    pub tensors: BTreeMap<String, Observed>,
}

impl Runner {
    /// `monitor` hears of the progress of every execution, and can cancel it.
    pub fn open(dir: &Path, monitor: &Monitor) -> Result<Self> {
        monitor.check()?;
        let chip = match Segments::read(dir)? {
            Some(segments) => OnChip::InSegments(segments.into()),
            None => {
                let chip = Simulator::open(dir)?;
                // Steps are counted here, over many executions.
                let has_state = chip.manifest().pairs().next().is_some();
                let monitor = if has_state { monitor.silenced() } else { monitor.clone() };
                OnChip::Whole(chip.with_monitor(monitor).into())
            }
        };
        let host = HostParts::read(dir, &chip.manifest().host)?;
        let host_before = host.before.as_deref().map(HostModel::parse).transpose()?;
        let host_after = host.after.as_deref().map(HostModel::parse).transpose()?;
        let is_state = |input: &Input| chip.pairs().iter().any(|pair| pair.input == input.name);
        let host_reads_state = host_before.iter().flat_map(HostModel::inputs).any(is_state);
        let dir = dir.to_owned();
        Ok(Self { dir, host_before, chip, host_after, host_reads_state, monitor: monitor.clone() })
    }

    /// One that can still be cancelled, but tells of no steps.
    pub fn silenced(self) -> Self {
        Self { monitor: self.monitor.silenced(), ..self }
    }

    pub fn manifest(&self) -> &Manifest {
        self.chip.manifest()
    }

    /// Empty for a bundle without `debug.json`. Layers count on from segment to segment.
    pub fn debug_info(&self) -> Result<DebugInfo> {
        match &self.chip {
            OnChip::Whole(chip) => chip.debug_info(),
            OnChip::InSegments(bundle) => segments::debug_info(bundle),
        }
    }

    /// The cells and converters of the chip, as `device` overrides them. `None` if they are exact.
    pub fn arithmetic(
        &self,
        device: Option<&Device>,
        notices: &mut Vec<String>,
    ) -> Result<Option<Arithmetic>> {
        match &self.chip {
            OnChip::Whole(chip) => chip.arithmetic(device, notices),
            OnChip::InSegments(bundle) => segments::arithmetic(bundle, device, notices),
        }
    }

    /// Whether the chip has real cells and converters.
    pub fn is_physical(&self) -> Result<bool> {
        match &self.chip {
            OnChip::Whole(chip) => Ok(chip.is_physical()),
            OnChip::InSegments(bundle) => Ok(segments::open(bundle, 0)?.is_physical()),
        }
    }

    /// Fits a physical chip's converters to samples that each hold all that the chip takes. It
    /// holds for later runs, and changes no file.
    pub fn fit_converters(&mut self, samples: &[Arrays]) -> Result<()> {
        let mut samples = Vec::from_iter(samples.iter().map(Sample::new));
        match &mut self.chip {
            OnChip::Whole(chip) => chip.calibrate(&mut samples).map(|own| chip.set_readouts(own)),
            OnChip::InSegments(bundle) => {
                segments::fit_converters(bundle, &mut samples, &self.monitor)
            }
        }
    }

    /// Those of each segment, or of the whole.
    pub fn readouts(&self) -> impl Iterator<Item = &[Readout]> {
        self.chip.parts().into_iter().map(|part| &part.readouts[..])
    }

    /// All of its state, in whichever segment.
    pub fn pairs(&self) -> Vec<&Pair> {
        self.chip.pairs()
    }

    pub fn has_state(&self) -> bool {
        !self.pairs().is_empty()
    }

    /// Prepares and executes samples that are needed only once.
    pub fn run(&self, samples: &[Arrays], run: Run) -> Result<Vec<SampleResult>> {
        self.execute(&self.prepare(samples.to_vec())?, run)
    }

    /// Does the host's part before the chip, if it can be done ahead.
    pub fn prepare(&self, mut samples: Vec<Arrays>) -> Result<PreparedSamples> {
        if !self.host_reads_state {
            samples.iter_mut().try_for_each(|sample| self.run_host_before(sample))?;
        }
        Ok(PreparedSamples(samples))
    }

    /// With state, the samples are consecutive steps, and the first may bring the state to start from.
    pub fn execute(&self, samples: &PreparedSamples, run: Run) -> Result<Vec<SampleResult>> {
        if self.has_state() {
            self.execute_steps(&samples.0, run)
        } else {
            self.execute_together(&samples.0, run, &self.monitor)
        }
    }

    /// Each sample holds all that the chip takes. They overlap on it.
    fn execute_together(
        &self,
        samples: &[Arrays],
        run: Run,
        monitor: &Monitor,
    ) -> Result<Vec<SampleResult>> {
        monitor.check()?;
        let mut on_chip = Vec::from_iter(samples.iter().map(Sample::new));
        match &self.chip {
            OnChip::Whole(chip) => chip.execute(&mut on_chip, run)?,
            OnChip::InSegments(bundle) => segments::execute(bundle, &mut on_chip, run, monitor)?,
        }
        let finish = |sample: Sample| {
            monitor.check()?;
            let Results { ports, tensors, state } = sample.made;
            let outputs = self.model_outputs(sample.from_host.clone(), &ports)?;
            let state = state.into_iter().map(|(name, held)| (name, held.real())).collect();
            Ok(SampleResult { outputs, state, ports, tensors })
        };
        on_chip.into_iter().map(finish).collect()
    }

    /// How a host part declares the array of this name, if one takes it.
    fn host_input(&self, name: &str) -> Option<&Input> {
        let parts = [&self.host_after, &self.host_before].into_iter().flatten();
        parts.flat_map(HostModel::inputs).find(|input| input.name == name)
    }

    /// Adds the results of the host's part before the chip to its inputs.
    fn run_host_before(&self, sample: &mut Arrays) -> Result<()> {
        self.monitor.check()?;
        if let Some(part) = &self.host_before {
            sample.extend(part.run(sample)?);
        }
        Ok(())
    }

    /// Does the host's part after the chip. `known` is all that the host had before it.
    fn model_outputs(
        &self,
        mut known: Arrays,
        ports: &BTreeMap<String, Observed>,
    ) -> Result<Arrays> {
        known.extend(ports.iter().map(|(name, port)| (name.clone(), port.real())));
        let mut last_made: Vec<_> = ports.keys().cloned().collect();
        if let Some(part) = &self.host_after {
            let finished = part.run(&known)?;
            last_made = finished.keys().cloned().collect();
            known.extend(finished);
        }
        // A manifest need not list the outputs.
        let listed = &self.manifest().model_outputs;
        let names = if listed.is_empty() { &last_made } else { listed };
        let resident = Vec::from_iter(self.chip.parts().into_iter().flat_map(|part| &part.state));
        let leaves_chip = |name: &&String| resident.iter().all(|state| state.pair.output != **name);
        let output = |name: &String| match known.get(name) {
            Some(array) => Ok((name.clone(), array.clone())),
            None => Err(nothing_makes(&self.dir, name)),
        };
        names.iter().filter(leaves_chip).map(output).collect()
    }
}

impl PreparedSamples {
    /// Makes the first step start from this state, and not from zeros.
    pub fn start_from(&mut self, state: &Arrays) {
        if let Some(first) = self.0.first_mut() {
            first.extend(state.clone());
        }
    }
}

impl OnChip {
    fn manifest(&self) -> &Manifest {
        match self {
            Self::Whole(chip) => chip.manifest(),
            Self::InSegments(bundle) => &bundle.manifest,
        }
    }

    fn pairs(&self) -> Vec<&Pair> {
        match self {
            Self::Whole(chip) => chip.manifest().pairs().collect(),
            Self::InSegments(bundle) => bundle.pairs().collect(),
        }
    }

    /// The manifests that have ports.
    fn parts(&self) -> Vec<&Manifest> {
        match self {
            Self::Whole(chip) => vec![chip.manifest()],
            Self::InSegments(bundle) => bundle.parts.iter().map(|part| &part.manifest).collect(),
        }
    }

    /// With the context, which the host rounds as it does for a port. That has no address.
    fn input_ports(&self) -> Vec<Port> {
        let as_port = |context: &Context| {
            let Context { input, shape, strides, quantization, .. } = context.clone();
            Port { name: input, shape, address: 0, strides, quantization }
        };
        let parts = self.parts().into_iter();
        parts
            .flat_map(|part| part.inputs.iter().cloned().chain(part.context.iter().map(as_port)))
            .collect()
    }
}
