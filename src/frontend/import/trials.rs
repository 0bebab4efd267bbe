//! Finds the types and shapes of a host node's results, by running it on made-up inputs.

use super::Importer;
use super::tensors::{Hosted, Side, Slot};
use crate::frontend::operators::Scope;
use pimc_base::error::Tried;
use pimc_base::{Error, Result};
use pimc_onnx::interpreter::Item;
use pimc_onnx::{NodeExt, NodeProto, Stored, interpreter};
use std::rc::Rc;

/// What each trial's inputs are filled with.
pub const FILLS: [f64; 2] = [0.0, 1.0];

/// Whether the values of the input at `place`, and not only its shape, decide a result's shape.
pub fn decides_shape(node: &NodeProto, place: usize) -> bool {
    match &*node.op_type {
        "NonMaxSuppression" | "NonZero" | "Unique" | "If" | "Loop" | "Scan" => true,
        "BlackmanWindow" | "HammingWindow" | "HannWindow" | "MelWeightMatrix" => true,
        "ConstantOfShape" | "Range" => true,
        "AffineGrid" | "CenterCropPad" | "Col2Im" | "Compress" | "DFT" | "Expand" | "Reshape"
        | "Resize" | "Slice" | "Split" | "Squeeze" | "STFT" | "Tile" | "TopK" | "Unsqueeze"
        | "Upsample" => place > 0,
        "Pad" => place % 2 == 1,
        "OneHot" => place == 1,
        "MaxUnpool" => place == 2,
        op => {
            op.contains("Sequence") && op != "ReverseSequence"
                || op.starts_with("Reduce") && place > 0
        }
    }
}

impl Importer<'_> {
    /// One for each of the node's leading results.
    pub(super) fn try_out(&self, node: &NodeProto, side: Side) -> Result<Vec<Hosted>> {
        let label = Rc::<str>::from(node.label());
        let sources = || node.reads().filter_map(|name| self.tensors.hosted(name));
        let is_open = |(place, name): (usize, &String)| {
            !name.is_empty() && self.tensors.constant(name).is_none() && decides_shape(node, place)
        };
        let varies = node.input.iter().enumerate().any(is_open) || node.subgraphs().count() > 0;
        let inherited = sources().find_map(|source| source.varies_from.clone());
        let varies_from = inherited.or(varies.then(|| label.clone()));
        let earlier = sources().find(|source| source.side == side);
        let first_node = earlier.map_or(label, |source| source.first_node.clone());

        // Two trials that agree are needed only for a shape that may yet reach the chip.
        let count = if side == Side::Before { FILLS.len() } else { 1 };
        let trials = (0..count).map(|trial| self.trial(node, trial));
        let (trials, results) = match trials.collect::<Result<Vec<_>>>() {
            Ok(trials) => {
                let results = trials[0].len();
                (trials, results)
            }
            Err(error @ Error::Unsupported(_)) if sources().all(|s| !s.trials.is_empty()) => {
                return Err(error);
            }
            Err(error) if !error.is_fatal() && varies_from.is_some() => {
                (Vec::new(), node.writes().count())
            }
            Err(error) => return Err(error),
        };
        let hosted = |place: usize| Hosted {
            side,
            trials: trials.iter().filter_map(|items| items.get(place).cloned()).collect(),
            varies_from: varies_from.clone(),
            first_node: first_node.clone(),
        };
        Ok((0..results).map(hosted).collect())
    }

    /// Made-up values may be bad indices or divisors, so plain zeros and ones are tried after them.
    fn trial(&self, node: &NodeProto, trial: usize) -> Result<Vec<Item>> {
        let carried = |name: &str| match self.tensors.hosted(name) {
            Some(hosted) => hosted.trials.get(trial).cloned(),
            None => self.made_up(name, FILLS[trial]),
        };
        let first_error = match self.run_on(node, carried) {
            Err(error) if !error.is_fatal() => error,
            outcome => return outcome,
        };
        for fill in FILLS {
            let outcome = self.run_on(node, |name| self.made_up(name, fill));
            if let Some(results) = outcome.ok_unless_fatal()? {
                return Ok(results);
            }
        }
        Err(first_error)
    }

    /// A constant's own value, or else a tensor that is filled with `fill`.
    pub(super) fn made_up(&self, name: &str, fill: f64) -> Option<Item> {
        Some(Item::Tensor(match self.tensors.slots.get(name)? {
            Slot::Value(value) if value.is_constant() => value.stored()?,
            _ => Stored::filled(self.tensors.kind(name)?, self.tensors.shape(name)?.into(), fill),
        }))
    }

    pub(super) fn run_on(
        &self,
        node: &NodeProto,
        value_of: impl Fn(&str) -> Option<Item>,
    ) -> Result<Vec<Item>> {
        let known = node.reads().filter_map(|name| Some((name, value_of(name)?)));
        interpreter::run_node(self.onnx, node, known)
    }
}
