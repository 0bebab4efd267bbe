//! One step of an RNN, a GRU or an LSTM.

use super::Call;
use super::activations::Activation;
use crate::frontend::builder::{Builder, Value};
use pimc_base::Result;
use pimc_onnx::NodeExt;
use std::ops::Range;

/// The order in which ONNX stores an LSTM's gates, and its peepholes.
const INPUT: usize = 0;
const OUTPUT: usize = 1;
const FORGET: usize = 2;
const CELL: usize = 3;
/// The same for a GRU.
const UPDATE: usize = 0;
const RESET: usize = 1;
const NEW: usize = 2;

/// Each is `[samples, units]`. Only an LSTM uses its memory.
pub struct State {
    pub hidden: Value,
    pub memory: Value,
}

/// The weights and the activations of one direction.
pub struct Cell<'a> {
    pub call: &'a Call<'a>,
    pub units: usize,
    /// Those that multiply the hidden state: `[units, gates × units]`.
    pub weights: Value,
    /// Those of the input's products, and then those of the hidden state's.
    pub biases: Vec<f64>,
    pub peepholes: Value,
    /// Of the gates, of the new value, and of an LSTM's result.
    pub activations: Vec<Activation>,
}

impl Cell<'_> {
    /// The biases that can be added to the input's products.
    pub fn input_bias(&self) -> Value {
        let (input, state) = self.biases.split_at(self.biases.len() / 2);
        let joined = if self.resets_product() { NEW * self.units } else { state.len() };
        let bias = |at: usize| input[at] + if at < joined { state[at] } else { 0.0 };
        Value::floats(vec![input.len()], (0..input.len()).map(bias))
    }

    /// The next state. `inputs` holds the input's share of each gate at this step.
    pub fn step(&self, builder: &mut Builder, inputs: &Value, state: &State) -> Result<State> {
        let hidden = match &*self.call.op_type {
            "LSTM" => return self.lstm_step(builder, inputs, state),
            "GRU" => self.gru_step(builder, inputs, &state.hidden)?,
            _ => {
                let sums = self.sums(builder, inputs, &state.hidden, 0..1)?;
                self.activated(builder, &sums, &self.activations[0])?
            }
        };
        Ok(State { hidden, memory: state.memory.clone() })
    }

    fn lstm_step(&self, builder: &mut Builder, inputs: &Value, state: &State) -> Result<State> {
        let sums = self.sums(builder, inputs, &state.hidden, INPUT..CELL + 1)?;
        let gate = |builder: &mut Builder, gate: usize, memory: &Value| {
            let mut sum = self.part(builder, &sums, gate..gate + 1)?;
            let peephole = self.part(builder, &self.peepholes, gate..gate + 1)?;
            if !peephole.is_everywhere(0.0) {
                let seen = builder.product(memory, &peephole)?;
                sum = builder.sum(&sum, &seen)?;
            }
            self.activated(builder, &sum, &self.activations[0])
        };
        let input = gate(builder, INPUT, &state.memory)?;
        let new = self.part(builder, &sums, CELL..CELL + 1)?;
        let new = self.activated(builder, &new, &self.activations[1])?;
        let mut memory = builder.product(&input, &new)?;
        if !state.memory.is_everywhere(0.0) {
            let forget = if self.call.flag("input_forget") {
                builder.difference(&Value::scalar(1.0), &input)?
            } else {
                gate(builder, FORGET, &state.memory)?
            };
            let kept = builder.product(&forget, &state.memory)?;
            memory = builder.sum(&memory, &kept)?;
        }
        let output = gate(builder, OUTPUT, &memory)?;
        let shown = self.activations[2].apply(builder, self.call, &memory)?;
        Ok(State { hidden: builder.product(&output, &shown)?, memory })
    }

    fn gru_step(&self, builder: &mut Builder, inputs: &Value, hidden: &Value) -> Result<Value> {
        let last = if self.resets_product() { NEW } else { RESET };
        let products = self.products(builder, hidden, UPDATE..last + 1)?;
        let mut gate = |gate: usize| {
            let own = self.part(builder, inputs, gate..gate + 1)?;
            let carried = self.part(builder, &products, gate..gate + 1)?;
            let sum = builder.sum(&own, &carried)?;
            self.activated(builder, &sum, &self.activations[0])
        };
        let update = gate(UPDATE)?;
        let reset = gate(RESET)?;
        let sum = if self.resets_product() {
            let bias = self.biases[self.biases.len() - self.units..].iter().copied();
            let carried = self.part(builder, &products, NEW..NEW + 1)?;
            let carried = builder.sum(&carried, &Value::floats(vec![self.units], bias))?;
            let carried = builder.product(&reset, &carried)?;
            let own = self.part(builder, inputs, NEW..NEW + 1)?;
            builder.sum(&own, &carried)?
        } else {
            let is_empty = hidden.is_everywhere(0.0);
            let kept = if is_empty { hidden.clone() } else { builder.product(&reset, hidden)? };
            self.sums(builder, inputs, &kept, NEW..NEW + 1)?
        };
        let new = self.activated(builder, &sum, &self.activations[1])?;
        builder.map([&update, &new, hidden], |code, [update, new, hidden]| {
            let change = code.sub(hidden, new);
            let kept = code.mul(update, change);
            code.add(new, kept)
        })
    }

    /// Whether a GRU's reset gate acts after the state's product, as in PyTorch and Keras.
    fn resets_product(&self) -> bool {
        self.call.flag("linear_before_reset")
    }

    /// What some gates take, from the input and the state together.
    fn sums(
        &self,
        builder: &mut Builder,
        inputs: &Value,
        hidden: &Value,
        gates: Range<usize>,
    ) -> Result<Value> {
        let own = self.part(builder, inputs, gates.clone())?;
        let carried = self.products(builder, hidden, gates)?;
        builder.sum(&own, &carried)
    }

    /// The hidden state's share of some gates. A state of zeros needs no crossbar.
    fn products(
        &self,
        builder: &mut Builder,
        hidden: &Value,
        gates: Range<usize>,
    ) -> Result<Value> {
        let weights = self.part(builder, &self.weights, gates)?;
        if hidden.is_everywhere(0.0) {
            return builder.broadcast(&Value::scalar(0.0), &[1, weights.shape()[1]]);
        }
        builder.matmul(hidden, &weights)
    }

    /// Some gates' share of the last axis.
    fn part(&self, builder: &mut Builder, all: &Value, gates: Range<usize>) -> Result<Value> {
        builder.slice(all, all.rank() - 1, gates.start * self.units..gates.end * self.units)
    }

    /// Clips a gate's sum, and applies its activation.
    fn activated(
        &self,
        builder: &mut Builder,
        sum: &Value,
        activation: &Activation,
    ) -> Result<Value> {
        let limit = self.call.float("clip").unwrap_or(f64::INFINITY);
        let clipped = builder.unary(sum, |code, x| {
            let raised = code.max(x, -limit);
            code.min(raised, limit)
        })?;
        activation.apply(builder, self.call, &clipped)
    }
}
