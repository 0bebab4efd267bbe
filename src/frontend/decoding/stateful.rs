//! A model together with its state pairs, which the interpreter can run step by step.

use super::attention;
use crate::frontend::state_names::StateNames;
use crate::graph::StatePair;
use crate::tokens::{CacheMode, Signature, StateInput, StepProbe, StepResult, StepTrial};
use pimc_base::error::Tried;
use pimc_base::tensor::{Arrays, Growth, Input};
use pimc_base::{Monitor, Result};
use pimc_bundle::{Role, Roles};
use pimc_onnx::interpreter::Request;
use pimc_onnx::{NodeExt, NodeProto, Onnx, interpreter};

pub struct StatefulModel {
    pub onnx: Onnx,
    pairs: Vec<StatePair>,
    pub signature: Signature,
}

impl StatefulModel {
    pub fn new(onnx: Onnx, pairs: &[StatePair], counter: Option<String>) -> Self {
        let mut signature = Signature { inputs: Vec::new(), states: Vec::new(), counter };
        for input in onnx.inputs.iter().cloned() {
            match pairs.iter().find(|pair| pair.input == input.name) {
                Some(pair) => signature.states.push(StateInput { input, grows: pair.grows }),
                None => signature.inputs.push(input),
            }
        }
        Self { onnx, pairs: pairs.into(), signature }
    }

    /// A language model may drop its oldest entries itself, once its cache has the length compiled
    /// for. Output and input then have one shape, yet the cache still starts empty and grows. This
    /// is the model with such states marked as caches, if it has any.
    pub fn with_trimmed_caches(&self, monitor: &Monitor) -> Result<Option<Self>> {
        let Some(pairs) = self.pairs_as_caches() else { return Ok(None) };
        let marked = Self::new(self.onnx.clone(), &pairs, None);
        let slides = marked.grows_and_slides(monitor).ok_unless_fatal()?;
        Ok((slides == Some(true)).then_some(marked))
    }

    /// The pairs, if more of them can be taken for caches: those with a size that the tokens lack.
    fn pairs_as_caches(&self) -> Option<Vec<StatePair>> {
        let roles = self.signature.guess_roles();
        let ids = self.signature.inputs.iter().find(|input| roles[&input.name] == Role::Token)?;
        let by = ids.shape.last().copied().unwrap_or(1);
        let mut pairs = self.pairs.clone();
        for pair in pairs.iter_mut().filter(|pair| pair.grows.is_none()) {
            let input = self.onnx.inputs.iter().find(|input| input.name == pair.input)?;
            let is_length =
                |symbol: &Option<String>| symbol.is_some() && !ids.symbols.contains(symbol);
            pair.grows = input.symbols.iter().rposition(is_length).map(|axis| Growth { axis, by });
        }
        (pairs != self.pairs).then_some(pairs)
    }

    /// Whether each cache grows from empty by a step's entries, and has its newest ones at the end.
    fn grows_and_slides(&self, monitor: &Monitor) -> Result<bool> {
        let part = self.leading_part(&[])?;
        let roles = self.signature.guess_roles();
        let probe = part.probe(monitor);
        let first = probe
            .run(StepTrial { mode: CacheMode::Growing, ..StepTrial::new(&roles, &[0]) })?
            .remove(0);
        let has_grown = |StateInput { input, grows }: &StateInput| {
            grows.is_none_or(|Growth { axis, by }| {
                first.state.get(&input.name).is_some_and(|made| made.shape.get(axis) == Some(&by))
            })
        };
        if !part.signature.states.iter().all(has_grown) {
            return Ok(false);
        }
        // A buffer that the model fills from its start may pass that test, but no mask suits it.
        let has_masks = roles.values().any(|role| role.mask().is_some());
        Ok(!has_masks || probe.find_masks(&roles, &probe.tokens(&roles)?)?.is_some())
    }

    /// The same model, rewritten to keep one more state.
    pub fn with_counter(&self, onnx: Onnx, StateNames { input, output }: StateNames) -> Self {
        let counter = StatePair { input: input.clone(), output, grows: None, is_aligned: false };
        Self::new(onnx, &[&self.pairs[..], &[counter]].concat(), Some(input))
    }

    /// The names of the results of its attention over caches, or over any state if it has no
    /// caches.
    pub fn attention(&self) -> Vec<String> {
        let has_caches = self.signature.caches().next().is_some();
        let states = self.pairs.iter().filter(|pair| pair.grows.is_some() || !has_caches);
        attention::results(&self.onnx, states.map(|pair| &*pair.input))
    }

    /// As much of it as is cheap to evaluate, with the results of its attention among the outputs.
    pub fn leading_part(&self, masks: &[String]) -> Result<Self> {
        let part = attention::leading_part(&self.onnx, &self.pairs, &self.attention(), masks)?;
        Ok(Self::new(part, &self.pairs, self.signature.counter.clone()))
    }

    /// The part of it that has the outputs of `other`.
    pub fn part_like(&self, other: &Self) -> Result<Self> {
        let part = attention::with_outputs(&self.onnx, &self.pairs, other.onnx.outputs.clone())?;
        Ok(Self::new(part, &self.pairs, self.signature.counter.clone()))
    }

    /// How many tokens a step takes, over all the sequences of a batch.
    pub fn tokens_per_step(&self, roles: &Roles) -> usize {
        let signature = &self.signature;
        let ids = signature.inputs.iter().find(|input| roles[&input.name] == Role::Token);
        let batch = || self.recurrent_batch().or(signature.batch()).unwrap_or(1);
        ids.map_or_else(|| batch() * signature.entries_per_step(), Input::elements)
    }

    /// The batch size of a recurrent layer that starts from a state.
    fn recurrent_batch(&self) -> Option<usize> {
        let is_recurrent = |node: &&NodeProto| ["RNN", "GRU", "LSTM"].iter().any(|op| node.is(op));
        self.onnx.nodes.iter().filter(is_recurrent).find_map(|node| {
            let mut states = self.signature.states.iter().map(|state| &state.input);
            let state = states.find(|input| node.input.contains(&input.name))?;
            state.shape.get(if node.flag("layout") { 0 } else { 1 }).copied()
        })
    }

    /// The monitor can cancel it before each step.
    pub fn probe(&self, monitor: &Monitor) -> StepProbe<'_> {
        let monitor = monitor.clone();
        StepProbe::new(&self.signature, move |inputs| {
            monitor.check()?;
            self.step(inputs)
        })
    }

    fn step(&self, inputs: &Arrays) -> Result<StepResult> {
        let request = Request { inputs, extra: &[], replaced: None };
        let mut outputs = interpreter::run(&self.onnx, request)?;
        let next = |pair: &StatePair| Some((pair.input.clone(), outputs.remove(&pair.output)?));
        let state = self.pairs.iter().filter_map(next).collect();
        Ok(StepResult { outputs, state })
    }
}
