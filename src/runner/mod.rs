//! Running a whole bundle: the host's part before the chip, the chip, and the host's part after.

mod accuracy;

pub use accuracy::{Accuracy, IDLE_TRIALS, Labels, TestSet};

use crate::bundle::{Port, Probe};
use crate::frontend::{host_inputs, run_host};
use crate::npy::{self, Samples, Wanted};
use crate::sim::{Arithmetic, Crossbars, Draw, Observed, Products, Results, Run, Simulator};
use crate::tensor::Arrays;
use crate::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub struct Runner {
    chip: Simulator,
}

/// What became of one sample.
pub struct Outcome {
    /// The model's outputs.
    pub outputs: Arrays,
    /// The chip's outputs, which the host may still have finished.
    pub ports: BTreeMap<String, Observed>,
    /// The probed tensors.
    pub tensors: BTreeMap<String, Observed>,
}

impl std::ops::Deref for Runner {
    type Target = Simulator;

    fn deref(&self) -> &Simulator {
        &self.chip
    }
}

impl Runner {
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self { chip: Simulator::open(dir)? })
    }

    /// Reads a file of the model's inputs.
    pub fn read_samples(&self, path: &Path) -> Result<Samples> {
        let (bundle, manifest) = (self.bundle(), self.manifest());
        let mut unread: BTreeSet<_> = manifest.model_inputs.keys().cloned().collect();
        for part in [&bundle.host_before, &bundle.host_after].into_iter().flatten() {
            host_inputs(part)?.iter().for_each(|name| _ = unread.remove(name));
        }
        let ports = manifest.inputs.iter().map(|port| &port.name);
        ports.chain(&manifest.model_outputs).for_each(|name| _ = unread.remove(name));
        npy::read_samples(path, &Wanted { shapes: &manifest.model_inputs, unread })
    }

    pub fn run(&self, samples: &[Arrays], run: Run) -> Result<Vec<Outcome>> {
        let prepared = samples.iter().map(|inputs| self.prepare(inputs));
        let prepared = prepared.collect::<Result<Vec<_>>>()?;
        let results = self.chip.execute(&prepared, run)?;
        let finish = |(known, Results { ports, tensors })| {
            Ok(Outcome { outputs: self.finish(known, &ports)?, ports, tensors })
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
        let crossbars = arithmetic.map(|chosen| Crossbars::program(self.bundle(), chosen, draw));
        let products = crossbars.as_ref().map_or(Products::Exact, Products::Analog);
        self.run(samples, Run { probes, products })
    }

    fn prepare(&self, inputs: &Arrays) -> Result<Arrays> {
        let mut known = inputs.clone();
        if let Some(onnx) = &self.bundle().host_before {
            known.extend(run_host(onnx, inputs)?);
        }
        for Port { name, shape, .. } in &self.manifest().inputs {
            if let Some(found) =
                known.get(name).map(|array| &array.shape).filter(|&own| own != shape)
            {
                return Err(Error::Check(format!(
                    "these inputs give {name} the shape {found:?}, but the chip takes {shape:?}"
                )));
            }
        }
        Ok(known)
    }

    fn finish(&self, mut known: Arrays, ports: &BTreeMap<String, Observed>) -> Result<Arrays> {
        known.extend(ports.iter().map(|(name, port)| (name.clone(), port.real())));
        let mut last_made: Vec<_> = ports.keys().cloned().collect();
        if let Some(onnx) = &self.bundle().host_after {
            let finished = run_host(onnx, &known)?;
            last_made = finished.keys().cloned().collect();
            known.extend(finished);
        }
        let listed = &self.manifest().model_outputs;
        let names = if listed.is_empty() { &last_made } else { listed };
        let output = |name: &String| match known.get(name) {
            Some(array) => Ok((name.clone(), array.clone())),
            None => Err(self.nothing_makes(name)),
        };
        names.iter().map(output).collect()
    }
}
