//! RNN, GRU and LSTM.

use super::elementwise::{activation, softplus};
use super::layout::{reshaped, transposed};
use super::step::Step;
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::{Result, invalid};

type Curve = Box<dyn Fn(f64) -> f64>;

/// One direction's weights.
struct Cell<'a> {
    step: &'a Step<'a>,
    direction: usize,
    gates: usize,
    width: usize,
    /// ONNX's `f`, `g` and `h`.
    curves: &'a [Curve],
}

#[derive(Clone)]
struct State {
    hidden: Vec<f64>,
    /// An LSTM's cell.
    memory: Vec<f64>,
}

impl Cell<'_> {
    /// A gate's share of the input's (0) or the state's (1) weights times `vector`, with its bias.
    fn projected(&self, side: usize, gate: usize, vector: &[f64]) -> Result<Vec<f64>> {
        let weights = self.step.input(1 + side)?;
        let rows = self.gates * self.width;
        let unit = |row: usize| {
            let bias = self
                .step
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

    fn squashed(&self, sums: Vec<f64>, curve: &Curve) -> Vec<f64> {
        let limit = self.step.real("clip", f64::INFINITY);
        sums.into_iter().map(|sum| curve(sum.max(-limit).min(limit))).collect()
    }

    fn advance(&self, x: &[f64], state: &State) -> Result<State> {
        let hidden = match self.gates {
            1 => self.squashed(self.summed(0, x, &state.hidden)?, &self.curves[0]),
            3 => self.gated(x, &state.hidden)?,
            _ => return self.remembered(x, state),
        };
        Ok(State { hidden, memory: Vec::new() })
    }

    fn gated(&self, x: &[f64], hidden: &[f64]) -> Result<Vec<f64>> {
        let update = self.squashed(self.summed(0, x, hidden)?, &self.curves[0]);
        let reset = self.squashed(self.summed(1, x, hidden)?, &self.curves[0]);
        let carried = if self.step.flag("linear_before_reset") {
            zipped(&reset, &self.projected(1, 2, hidden)?, |a, b| a * b)
        } else {
            self.projected(1, 2, &zipped(&reset, hidden, |a, b| a * b))?
        };
        let new = self
            .squashed(zipped(&self.projected(0, 2, x)?, &carried, |a, b| a + b), &self.curves[1]);
        Ok((0..self.width).map(|at| new[at] + update[at] * (hidden[at] - new[at])).collect())
    }

    fn remembered(&self, x: &[f64], state: &State) -> Result<State> {
        let gate = |number: usize, memory: &[f64]| -> Result<_> {
            let start = (3 * self.direction + number) * self.width;
            let peephole = |at: usize| self.step.optional(7).map_or(0.0, |p| p.real(start + at));
            let sums = self.summed(number, x, &state.hidden)?.into_iter().enumerate();
            Ok(self.squashed(
                sums.map(|(at, sum)| sum + peephole(at) * memory[at]).collect(),
                &self.curves[0],
            ))
        };
        let input = gate(0, &state.memory)?;
        let forget = if self.step.flag("input_forget") {
            input.iter().map(|share| 1.0 - share).collect()
        } else {
            gate(2, &state.memory)?
        };
        let new = self.squashed(self.summed(3, x, &state.hidden)?, &self.curves[1]);
        let memory = Vec::from_iter(
            (0..self.width).map(|at| forget[at] * state.memory[at] + input[at] * new[at]),
        );
        Ok(State {
            hidden: zipped(&gate(1, &memory)?, &memory, |share, x| share * self.curves[2](x)),
            memory,
        })
    }
}

fn zipped(left: &[f64], right: &[f64], join: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    left.iter().zip(right).map(|(&a, &b)| join(a, b)).collect()
}

/// The activations of all directions.
fn curves(step: &Step, usual: &[&str]) -> Result<Vec<Curve>> {
    let list = |name| step.floats(name).unwrap_or_default().iter().map(|&value| f64::from(value));
    let mut alphas = list("activation_alpha");
    let mut betas = list("activation_beta");
    let mut curves = Vec::<Curve>::new();
    for name in step.texts("activations").unwrap_or_else(|| usual.repeat(2)) {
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
        curves.push(match (op, alpha.zip(beta), activation(op, given)) {
            ("Affine", Some((a, b)), _) => Box::new(move |x| a * x + b),
            ("ScaledTanh", Some((a, b)), _) => Box::new(move |x| a * (b * x).tanh()),
            ("Softplus", ..) => Box::new(softplus),
            ("Softsign", ..) => Box::new(|x| x / (1.0 + x.abs())),
            (.., Some(curve)) => Box::new(curve),
            _ => invalid!("its activation {name:?} is unknown, or lacks its alpha or its beta"),
        });
    }
    Ok(curves)
}

pub fn recurrent(step: &Step) -> Result<Vec<Stored>> {
    let (gates, usual): (usize, &[&str]) = match &*step.op_type {
        "RNN" => (1, &["Tanh"]),
        "GRU" => (3, &["Sigmoid", "Tanh"]),
        _ => (4, &["Sigmoid", "Tanh", "Tanh"]),
    };
    let curves = curves(step, usual)?;
    let order = step.choice("direction", &["forward", "reverse", "bidirectional"])?;
    let swapped =
        |x: &Stored| if step.flag("layout") { transposed(x, &[1, 0, 2]) } else { x.clone() };
    let (&[directions, _, width], 3) = (&*step.input(2)?.shape, step.input(0)?.shape.len()) else {
        invalid!("its input and its weights must have 3 axes");
    };
    let x = swapped(step.input(0)?);
    let [turns, samples, features] = [0, 1, 2].map(|axis| x.shape[axis]);
    let shape = vec![turns, directions, samples, width];
    let values = Vec::from_iter(x.reals());
    let mut history = vec![0.0; checked_elements(&shape)?];
    let mut finals = Vec::new();
    let starts = [5, 6].map(|place| step.optional(place).map(swapped));
    for run in 0..directions * samples {
        let direction = run / samples;
        let sample = run % samples;
        let cell =
            Cell { step, direction, gates, width, curves: &curves[direction * usual.len()..] };
        let [hidden, memory] = starts.each_ref().map(|start| {
            Vec::from_iter(
                (0..width).map(|at| start.as_ref().map_or(0.0, |all| all.real(run * width + at))),
            )
        });
        let mut state = State { hidden, memory };
        let length =
            step.optional(4).map_or(turns, |lengths| (lengths.int(sample) as usize).min(turns));
        // ONNX leaves the last state of an empty sequence open, and ONNX Runtime gives zeros.
        if length == 0 {
            state = State { hidden: vec![0.0; width], memory: vec![0.0; width] };
        }
        for count in 0..length {
            let turn =
                if order == "reverse" || cell.direction == 1 { length - 1 - count } else { count };
            state =
                cell.advance(&values[(turn * samples + sample) * features..][..features], &state)?;
            history[(turn * directions * samples + run) * width..][..width]
                .copy_from_slice(&state.hidden);
        }
        finals.push(state);
    }
    let history = Stored::from_reals(x.kind, shape.clone(), history);
    let mut results =
        vec![if step.flag("layout") { transposed(&history, &[2, 0, 1, 3]) } else { history }];
    let mut add = |values: Vec<f64>| {
        let flat = Stored::from_reals(x.kind, vec![values.len()], values);
        reshaped(&flat, shape[1..].into()).map(|state| results.push(swapped(&state)))
    };
    add(finals.iter().flat_map(|state| state.hidden.clone()).collect())?;
    if step.is("LSTM") {
        add(finals.into_iter().flat_map(|state| state.memory).collect())?;
    }
    Ok(results)
}
