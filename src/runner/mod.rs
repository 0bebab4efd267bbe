//! Running a whole bundle: the host's part before the chip, the chip, and the host's part after.

mod accuracy;
mod fixed_inputs;
mod generate;
mod inputs;
mod padding;
mod segments;
mod state_file;
mod steps;
mod unrecorded;

pub use accuracy::{Accuracy, IDLE_TRIALS, Labels, TestSet};
pub use generate::Decoder;
pub use segments::fit_converters;
pub use state_file::StateFile;

use pimc_base::npy::{Samples, Wanted};
use pimc_base::tensor::{Arrays, require_type};
use pimc_base::{Result, npy};
use pimc_bundle::{DebugInfo, HostParts, Manifest, Pair, Probe, Segments};
use pimc_onnx::HostModel;
use pimc_sim::{
    Arithmetic, Device, Draw, Observed, Results, Run, Sample, Simulator, nothing_makes,
};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub struct Runner {
    dir: PathBuf,
    host: HostParts,
    chip: OnChip,
}

enum OnChip {
    Whole(Box<Simulator>),
    /// Each is opened only for its turn.
    InSegments(Box<Segments>),
}

/// What became of one sample.
pub struct Outcome {
    /// The model's outputs, less those that become its state.
    pub outputs: Arrays,
    /// Only for the last sample: the state that it leaves, by the names of the inputs.
    pub state: Arrays,
    /// The chip's outputs, which the host may still have finished.
    pub ports: BTreeMap<String, Observed>,
    /// The probed tensors.
    pub tensors: BTreeMap<String, Observed>,
}

impl Runner {
    pub fn open(dir: &Path) -> Result<Self> {
        let chip = match Segments::read(dir)? {
            Some(segments) => OnChip::InSegments(segments.into()),
            None => OnChip::Whole(Simulator::open(dir)?.into()),
        };
        Ok(Self { dir: dir.to_owned(), host: HostParts::read(dir, &chip.manifest().host)?, chip })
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

    /// See [`Simulator::arithmetic`].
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

    /// All of its state, in whichever segment.
    pub fn pairs(&self) -> Vec<&Pair> {
        match &self.chip {
            OnChip::Whole(chip) => chip.manifest().pairs().collect(),
            OnChip::InSegments(bundle) => bundle.pairs().collect(),
        }
    }

    /// Reads a file of the model's inputs, less its state.
    pub fn read_samples(&self, path: &Path) -> Result<Samples> {
        let manifest = self.manifest();
        let mut unread: BTreeSet<_> = manifest.model_inputs.keys().cloned().collect();
        let mut types = BTreeMap::new();
        for part in [&self.host.before, &self.host.after].into_iter().flatten() {
            let part = HostModel::parse(part)?;
            types.extend(part.inputs().iter().map(|input| (input.name.clone(), input.kind)));
        }
        unread.retain(|name| !types.contains_key(name));
        let ports =
            self.chip.parts().into_iter().flat_map(|part| &part.inputs).map(|port| &port.name);
        ports.chain(&manifest.model_outputs).for_each(|name| _ = unread.remove(name));
        self.require_fixed_values(path)?;
        let shapes = self.step_inputs();
        let mut samples = npy::read_samples(path, &Wanted { shapes: &shapes, unread })?;
        for (name, array) in samples.samples.iter().flatten() {
            types.get(name).map_or(Ok(()), |&kind| require_type(name, array, kind))?;
        }
        samples.notices.extend(self.ignored_state(path)?);
        Ok(samples)
    }

    /// With state, the samples are consecutive steps, and the first may bring the state to start from.
    pub fn run(&self, samples: &[Arrays], run: Run) -> Result<Vec<Outcome>> {
        if self.pairs().is_empty() { self.at_once(samples, run) } else { self.steps(samples, run) }
    }

    fn at_once(&self, samples: &[Arrays], run: Run) -> Result<Vec<Outcome>> {
        let prepared = samples.iter().map(|inputs| self.prepare(inputs));
        let prepared = prepared.collect::<Result<Vec<_>>>()?;
        let mut on_chip = Vec::from_iter(prepared.iter().map(Sample::new));
        match &self.chip {
            OnChip::Whole(chip) => chip.execute(&mut on_chip, run)?,
            OnChip::InSegments(bundle) => segments::execute(bundle, &mut on_chip, run)?,
        }
        let results = Vec::from_iter(on_chip.into_iter().map(|sample| sample.made));
        let finish = |(known, Results { ports, tensors, state })| {
            let state = state.into_iter().map(|(name, held)| (name, held.real())).collect();
            Ok(Outcome { outputs: self.finish(known, &ports)?, state, ports, tensors })
        };
        prepared.into_iter().zip(results).map(finish).collect()
    }

    /// Runs on one chip of this arithmetic, or else on exact crossbars.
    pub fn trial(
        &self,
        samples: &[Arrays],
        probes: &[Probe],
        arithmetic: Option<&Arithmetic>,
        draw: Draw,
    ) -> Result<Vec<Outcome>> {
        self.run(samples, Run { probes, arithmetic, draw, earlier: 0 })
    }

    fn prepare(&self, inputs: &Arrays) -> Result<Arrays> {
        let mut known = inputs.clone();
        if let Some(onnx) = &self.host.before {
            known.extend(HostModel::parse(onnx)?.run(inputs)?);
        }
        Ok(known)
    }

    fn finish(&self, mut known: Arrays, ports: &BTreeMap<String, Observed>) -> Result<Arrays> {
        known.extend(ports.iter().map(|(name, port)| (name.clone(), port.real())));
        let mut last_made: Vec<_> = ports.keys().cloned().collect();
        if let Some(onnx) = &self.host.after {
            let finished = HostModel::parse(onnx)?.run(&known)?;
            last_made = finished.keys().cloned().collect();
            known.extend(finished);
        }
        let listed = &self.manifest().model_outputs;
        let names = if listed.is_empty() { &last_made } else { listed };
        let output = |name: &String| match known.get(name) {
            Some(array) => Ok((name.clone(), array.clone())),
            None => Err(nothing_makes(&self.dir, name)),
        };
        let kept = Vec::from_iter(self.chip.parts().into_iter().flat_map(|part| &part.state));
        names
            .iter()
            .filter(|&name| kept.iter().all(|state| state.pair.output != *name))
            .map(output)
            .collect()
    }
}

impl OnChip {
    fn manifest(&self) -> &Manifest {
        match self {
            Self::Whole(chip) => chip.manifest(),
            Self::InSegments(bundle) => &bundle.manifest,
        }
    }

    /// The manifests that have ports.
    fn parts(&self) -> Vec<&Manifest> {
        match self {
            Self::Whole(chip) => vec![chip.manifest()],
            Self::InSegments(bundle) => bundle.parts.iter().map(|part| &part.manifest).collect(),
        }
    }
}
