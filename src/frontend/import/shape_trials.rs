//! Finds the types and shapes of a host node's results, by running it on made-up inputs.
//!
//! This gives shape inference for every operator that the interpreter has, with no rules of its
//! own. A node before the chip is run twice, on zeros and on ones, since some shapes depend on the
//! data.

use super::Importer;
use super::tensors::{Binding, HostTensor, Side};
use crate::frontend::operators::{Scope, decides_shape};
use pimc_base::error::Tried;
use pimc_base::{Error, Result};
use pimc_onnx::interpreter::Item;
use pimc_onnx::{NodeExt, NodeProto, Stored, interpreter};
use std::rc::Rc;

/// What each trial's inputs are filled with.
pub const FILLS: [f64; 2] = [0.0, 1.0];

impl Importer<'_> {
    /// What is known of each of the node's first results.
    pub(super) fn infer_results(&self, node: &NodeProto, side: Side) -> Result<Vec<HostTensor>> {
        let label = Rc::<str>::from(node.label());
        let sources = || node.reads().filter_map(|name| self.tensors.hosted(name));
        let is_shape_from_data = |(place, name): (usize, &String)| {
            !name.is_empty() && self.tensors.constant(name).is_none() && decides_shape(node, place)
        };
        let varies =
            node.input.iter().enumerate().any(is_shape_from_data) || node.subgraphs().count() > 0;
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
            // Made-up data may suit no node after a shape that varies. Its results then stay
            // unknown.
            Err(error) if !error.is_fatal() && varies_from.is_some() => {
                (Vec::new(), node.writes().count())
            }
            Err(error) => return Err(error),
        };
        let hosted = |place: usize| HostTensor {
            side,
            trials: trials.iter().filter_map(|items| items.get(place).cloned()).collect(),
            varies_from: varies_from.clone(),
            first_node: first_node.clone(),
        };
        Ok((0..results).map(hosted).collect())
    }

    /// Runs the node on what its sources gave in the same trial. Those values may be bad indices or
    /// divisors, so plain zeros and ones are tried next.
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
        Some(Item::Tensor(match self.tensors.bindings.get(name)? {
            Binding::Value(value) if value.is_constant() => value.stored()?,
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
