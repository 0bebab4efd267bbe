//! The parts of a model that the host runs, before and after the chip.

use crate::interpreter::{self, Request};
use crate::{NodeExt, Onnx};
use pimc_base::Result;
use pimc_base::error::Context;
use pimc_base::tensor::{Arrays, Input};
use rustc_hash::FxHashSet;

/// A bundle's `host_before.onnx` or `host_after.onnx`, ready to run on any number of samples.
#[derive(Clone)]
pub struct HostModel(Onnx);

impl HostModel {
    /// From the bytes of a whole ONNX file.
    pub fn parse(onnx: &[u8]) -> Result<Self> {
        Onnx::from_bytes(onnx.to_vec().into()).map(Self).at(place)
    }

    /// The arrays that it takes.
    pub fn inputs(&self) -> &[Input] {
        &self.0.inputs
    }

    /// Its outputs. Arrays that it does not take are ignored.
    pub fn run(&self, known: &Arrays) -> Result<Arrays> {
        interpreter::run(&self.0, Request { inputs: known, extra: &[], replaced: None }).at(place)
    }

    /// `names`, and every tensor from which it computes one of them.
    pub fn with_sources(&self, mut names: FxHashSet<String>) -> FxHashSet<String> {
        for node in self.0.nodes.iter().rev() {
            if node.writes().any(|name| names.contains(name)) {
                names.extend(node.reads().map(String::from));
            }
        }
        names
    }
}

fn place() -> String {
    "host part".into()
}
