//! RNN, GRU and LSTM.

use super::activations::{activation, softplus, softsign};
use super::arrays::{reshaped, transposed};
use super::call::{KernelCall, require_rank, require_shape};
use super::kernel::{Kernel, kernel_many};
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::{Result, invalid};

pub const KERNELS: &[Kernel] =
    &[kernel_many("GRU", recurrent), kernel_many("LSTM", recurrent), kernel_many("RNN", recurrent)];

type Activation = Box<dyn Fn(f64) -> f64>;

/// One direction's weights.
struct Cell<'a> {
    call: &'a KernelCall<'a>,
    direction: usize,
    /// 1 for an RNN, 3 for a GRU and 4 for an LSTM.
    gates: usize,
    /// The hidden size.
    width: usize,
    /// ONNX's `f`, `g` and `h`.
    activations: &'a [Activation],
}

#[derive(Clone)]
struct State {
    hidden: Vec<f64>,
    /// An LSTM's cell.
    memory: Vec<f64>,
}

impl Cell<'_> {
    /// One gate's rows of a weight matrix times `vector`, plus their bias. `side` is 0 for the
    /// input's matrix, W, and 1 for the hidden state's, R.
    fn projected(&self, side: usize, gate: usize, vector: &[f64]) -> Result<Vec<f64>> {
        let weights = self.call.input(1 + side)?;
        let rows = self.gates * self.width;
        let unit = |row: usize| {
            let bias = self
                .call
                .optional(3)
                .map_or(0.0, |b| b.real((2 * self.direction + side) * rows + row));
            let start = (self.direction * rows + row) * vector.len();
            vector.iter().zip(start..).fold(bias, |sum, (x, at)| sum + x * weights.real(at))
        };
        Ok((gate * self.width..).take(self.width).map(unit).collect())
    }

    fn summed(&self, gate: usize, x: &[f64], hidden: &[f64]) -> Result<Vec<f64>> {
        Ok(zipped(&self.projected(0, gate, x)?, &self.projected(1, gate, hidden)?, |a, b| a + b))
    }

    fn activated(&self, sums: Vec<f64>, function: &Activation) -> Vec<f64> {
        let limit = self.call.float_or("clip", f64::INFINITY);
        sums.into_iter().map(|sum| function(sum.max(-limit).min(limit))).collect()
    }

    fn advance(&self, x: &[f64], state: &State) -> Result<State> {
        let hidden = match self.gates {
            1 => self.activated(self.summed(0, x, &state.hidden)?, &self.activations[0]),
            3 => self.gru_step(x, &state.hidden)?,
            _ => return self.lstm_step(x, state),
        };
        Ok(State { hidden, memory: Vec::new() })
    }

    /// ONNX orders a GRU's gates as update, reset and new.
    fn gru_step(&self, x: &[f64], hidden: &[f64]) -> Result<Vec<f64>> {
        let update = self.activated(self.summed(0, x, hidden)?, &self.activations[0]);
        let reset = self.activated(self.summed(1, x, hidden)?, &self.activations[0]);
        let carried = if self.call.flag("linear_before_reset") {
            zipped(&reset, &self.projected(1, 2, hidden)?, |a, b| a * b)
        } else {
            self.projected(1, 2, &zipped(&reset, hidden, |a, b| a * b))?
        };
        let new = self.activated(
            zipped(&self.projected(0, 2, x)?, &carried, |a, b| a + b),
            &self.activations[1],
        );
        Ok((0..self.width).map(|at| new[at] + update[at] * (hidden[at] - new[at])).collect())
    }

    /// ONNX orders an LSTM's gates as input, output, forget and cell.
    fn lstm_step(&self, x: &[f64], state: &State) -> Result<State> {
        let gate = |number: usize, memory: &[f64]| -> Result<_> {
            let start = (3 * self.direction + number) * self.width;
            let peephole = |at: usize| self.call.optional(7).map_or(0.0, |p| p.real(start + at));
            let sums = self.summed(number, x, &state.hidden)?.into_iter().enumerate();
            Ok(self.activated(
                sums.map(|(at, sum)| sum + peephole(at) * memory[at]).collect(),
                &self.activations[0],
            ))
        };
        let input = gate(0, &state.memory)?;
        let forget = if self.call.flag("input_forget") {
            input.iter().map(|share| 1.0 - share).collect()
        } else {
            gate(2, &state.memory)?
        };
        let new = self.activated(self.summed(3, x, &state.hidden)?, &self.activations[1]);
        let memory = Vec::from_iter(
            (0..self.width).map(|at| forget[at] * state.memory[at] + input[at] * new[at]),
        );
        Ok(State {
            hidden: zipped(&gate(1, &memory)?, &memory, |share, x| share * self.activations[2](x)),
            memory,
        })
    }
}

fn zipped(left: &[f64], right: &[f64], join: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    left.iter().zip(right).map(|(&a, &b)| join(a, b)).collect()
}

/// The activations of all directions.
fn activations(call: &KernelCall, usual: &[&str]) -> Result<Vec<Activation>> {
    let list = |name| call.floats(name).unwrap_or_default().iter().map(|&value| f64::from(value));
    let mut alphas = list("activation_alpha");
    let mut betas = list("activation_beta");
    let mut activations = Vec::<Activation>::new();
    for name in call.texts("activations").unwrap_or_else(|| usual.repeat(2)) {
        let (op, alpha, beta) = match &*name.to_lowercase() {
            "relu" => ("Relu", None, None),
            "tanh" => ("Tanh", None, None),
            "sigmoid" => ("Sigmoid", None, None),
            "softplus" => ("Softplus", None, None),
            "softsign" => ("Softsign", None, None),
            "elu" => ("Elu", alphas.next(), None),
            "leakyrelu" => ("LeakyRelu", alphas.next(), None),
            "thresholdedrelu" => ("ThresholdedRelu", alphas.next(), None),
            "hardsigmoid" => ("HardSigmoid", alphas.next(), betas.next()),
            "affine" => ("Affine", alphas.next(), betas.next()),
            "scaledtanh" => ("ScaledTanh", alphas.next(), betas.next()),
            _ => (name, None, None),
        };
        let given =
            |key: &str, default| (if key == "alpha" { alpha } else { beta }).unwrap_or(default);
        activations.push(match (op, alpha.zip(beta), activation(op, given)) {
            ("Affine", Some((a, b)), _) => Box::new(move |x| a * x + b),
            ("ScaledTanh", Some((a, b)), _) => Box::new(move |x| a * (b * x).tanh()),
            ("Softplus", ..) => Box::new(softplus),
            ("Softsign", ..) => Box::new(softsign),
            (.., Some(function)) => Box::new(function),
            _ => invalid!("its activation {name:?} is unknown, or lacks its alpha or its beta"),
        });
    }
    Ok(activations)
}

/// Runs each sample through each direction in turn. The outputs are every hidden state, the last
/// one, and the last cell of an LSTM.
fn recurrent(call: &KernelCall) -> Result<Vec<Stored>> {
    let (gates, usual): (usize, &[&str]) = match &*call.op_type {
        "RNN" => (1, &["Tanh"]),
        "GRU" => (3, &["Sigmoid", "Tanh"]),
        _ => (4, &["Sigmoid", "Tanh", "Tanh"]),
    };
    let activations = activations(call, usual)?;
    let order = call.choice("direction", &["forward", "reverse", "bidirectional"])?;
    let swapped =
        |x: &Stored| if call.flag("layout") { transposed(x, &[1, 0, 2]) } else { x.clone() };
    require_rank::<3>(call.input(0)?, "input")?;
    let [directions, _, width] = require_rank(call.input(2)?, "R")?;
    let x = swapped(call.input(0)?);
    let [steps, samples, features] = [0, 1, 2].map(|axis| x.shape[axis]);
    if activations.len() < directions * usual.len() {
        invalid!(
            "it has {} activations, and needs {}",
            activations.len(),
            directions * usual.len()
        );
    }
    check_shapes(call, directions, gates, width, [samples, features])?;

    let shape = vec![steps, directions, samples, width];
    let values = Vec::from_iter(x.reals());
    let mut history = vec![0.0; checked_elements(&shape)?];
    let mut finals = Vec::new();
    let starts = [5, 6].map(|position| call.optional(position).map(swapped));
    for run in 0..directions * samples {
        let direction = run / samples;
        let sample = run % samples;
        let cell = Cell {
            call,
            direction,
            gates,
            width,
            activations: &activations[direction * usual.len()..],
        };
        let [hidden, memory] = starts.each_ref().map(|start| {
            Vec::from_iter(
                (0..width).map(|at| start.as_ref().map_or(0.0, |all| all.real(run * width + at))),
            )
        });
        let mut state = State { hidden, memory };
        let length =
            call.optional(4).map_or(steps, |lengths| (lengths.int(sample) as usize).min(steps));
        // ONNX leaves the last state of an empty sequence open, and ONNX Runtime gives zeros.
        if length == 0 {
            state = State { hidden: vec![0.0; width], memory: vec![0.0; width] };
        }
        for count in 0..length {
            let time =
                if order == "reverse" || cell.direction == 1 { length - 1 - count } else { count };
            state =
                cell.advance(&values[(time * samples + sample) * features..][..features], &state)?;
            history[(time * directions * samples + run) * width..][..width]
                .copy_from_slice(&state.hidden);
        }
        finals.push(state);
    }
    let history = Stored::from_reals(x.kind, shape.clone(), history);
    let mut results =
        vec![if call.flag("layout") { transposed(&history, &[2, 0, 1, 3]) } else { history }];
    let mut add = |values: Vec<f64>| {
        let list = Stored::from_reals(x.kind, vec![values.len()], values);
        reshaped(&list, shape[1..].into()).map(|state| results.push(swapped(&state)))
    };
    add(finals.iter().flat_map(|state| state.hidden.clone()).collect())?;
    if call.is("LSTM") {
        add(finals.into_iter().flat_map(|state| state.memory).collect())?;
    }
    Ok(results)
}

fn check_shapes(
    call: &KernelCall,
    directions: usize,
    gates: usize,
    width: usize,
    [samples, features]: [usize; 2],
) -> Result<()> {
    let state_shape = if call.flag("layout") {
        [samples, directions, width]
    } else {
        [directions, samples, width]
    };
    require_shape(call.optional(1), "W", &[directions, gates * width, features])?;
    require_shape(call.optional(2), "R", &[directions, gates * width, width])?;
    require_shape(call.optional(3), "B", &[directions, 2 * gates * width])?;
    require_shape(call.optional(4), "sequence_lens", &[samples])?;
    require_shape(call.optional(5), "initial_h", &state_shape)?;
    require_shape(call.optional(6), "initial_c", &state_shape)?;
    require_shape(call.optional(7), "P", &[directions, 3 * width])?;
    Ok(())
}
