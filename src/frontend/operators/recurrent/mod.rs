//! RNN, GRU and LSTM, unrolled in time.
//!
//! The input's products for all steps are one layer. Each step then multiplies the state by the
//! same weights, so that all steps share one set of crossbars.

mod activations;
mod cell;

use super::row::*;
use super::{Call, Rule};
use crate::frontend::builder::{Builder, Frame, Value};
use cell::{Cell, State};
use pimc_base::limits::MAX_NODES;
use pimc_base::{Result, invalid, too_large};
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row(
        "RNN",
        Layer,
        &[
            Floats("activation_alpha"),
            Floats("activation_beta"),
            Texts("activations"),
            Float("clip"),
            Text("direction"),
            Int("hidden_size"),
            Int("layout"),
        ],
    )
    .needs(&[CONSTANT_GATES])
    .lowers_many(recurrent),
    row(
        "GRU",
        Layer,
        &[
            Floats("activation_alpha"),
            Floats("activation_beta"),
            Texts("activations"),
            Float("clip"),
            Text("direction"),
            Int("hidden_size"),
            Int("layout"),
            Int("linear_before_reset"),
        ],
    )
    .needs(&[CONSTANT_GATES])
    .lowers_many(recurrent),
    row(
        "LSTM",
        Layer,
        &[
            Floats("activation_alpha"),
            Floats("activation_beta"),
            Texts("activations"),
            Float("clip"),
            Text("direction"),
            Int("hidden_size"),
            Int("input_forget"),
            Int("layout"),
        ],
    )
    .needs(&[CONSTANT_GATES])
    .lowers_many(recurrent),
];

const CONSTANT_GATES: Rule = Rule("constant weights and biases");

/// The positions of the inputs.
const INPUT_WEIGHTS: usize = 1;
const STATE_WEIGHTS: usize = 2;
const BIASES: usize = 3;
/// Constant lengths, or the mask of live steps that the host makes from others.
const LENGTHS: usize = 4;
const INITIAL_HIDDEN: usize = 5;
const INITIAL_MEMORY: usize = 6;
const PEEPHOLES: usize = 7;

#[derive(Clone, Copy)]
struct Sizes {
    steps: usize,
    samples: usize,
    features: usize,
    directions: usize,
    gates: usize,
    units: usize,
}

/// One direction of a layer.
struct Direction<'a> {
    call: &'a Call<'a>,
    sizes: Sizes,
    direction: usize,
}

struct Unrolled {
    /// `[steps × samples, units]`.
    history: Value,
    last: State,
}

fn recurrent(builder: &mut Builder, call: &Call) -> Result<Vec<Value>> {
    if call.input(0)?.rank() != 3 {
        invalid!("its input has {} axes, and must have 3", call.input(0)?.rank());
    }
    let x = samples_second(builder, call, call.input(0)?)?;
    let sizes = Sizes::of(call, &x)?;
    let Sizes { steps, samples, features, directions, units, .. } = sizes;
    let frame = Frame::around(&[steps * samples, features], 1);
    let rows = frame.view(builder.place(&x.reshape(vec![steps * samples, features])?, &frame)?);

    let layer = builder.layer.clone();
    let mut passes = Vec::new();
    for direction in 0..directions {
        let name = if direction == 0 { layer.clone() } else { format!("{layer}.reverse") };
        passes.push(Direction { call, sizes, direction }.run(builder, &rows, &name)?);
    }
    builder.layer = layer;

    let mut joined = |part: fn(&Unrolled) -> &Value| {
        builder.concat(&Vec::from_iter(passes.iter().map(part).cloned()), 1)
    };
    let history = joined(|own| &own.history)?.reshape(vec![steps, samples, directions, units])?;
    let mut states = vec![joined(|own| &own.last.hidden)?];
    if call.is("LSTM") {
        states.push(joined(|own| &own.last.memory)?);
    }
    let order = if call.flag("layout") { [1, 0, 2, 3] } else { [0, 2, 1, 3] };
    let mut results = vec![builder.transpose(&history, &order)?];
    for state in states {
        let state = state.reshape(vec![samples, directions, units])?;
        results.push(if call.flag("layout") { state } else { builder.swap_axes(&state, 0, 1)? });
    }
    Ok(results)
}

/// An input or an initial state, as it is under the default layout.
fn samples_second(builder: &mut Builder, call: &Call, value: &Value) -> Result<Value> {
    if call.flag("layout") { builder.swap_axes(value, 0, 1) } else { Ok(value.clone()) }
}

impl Sizes {
    fn of(call: &Call, x: &Value) -> Result<Self> {
        let directions = match call.text("direction").unwrap_or("forward") {
            "forward" | "reverse" => 1,
            "bidirectional" => 2,
            other => invalid!("its direction {other:?} is not one that ONNX defines"),
        };
        let gates = match &*call.op_type {
            "RNN" => 1,
            "GRU" => 3,
            _ => 4,
        };
        call.input(INPUT_WEIGHTS)?;
        let stored_units = call.input(STATE_WEIGHTS)?.shape().last().map(|&units| units as i64);
        let units = call.positive("hidden_size", stored_units)?;
        let [steps, samples, features] = [0, 1, 2].map(|axis| x.shape()[axis]);
        if steps > MAX_NODES {
            too_large!("its {steps} steps are more than the limit of {MAX_NODES} nodes");
        }
        let sizes = Self { steps, samples, features, directions, gates, units };
        sizes.check_inputs(call)?;
        Ok(sizes)
    }

    fn check_inputs(self, call: &Call) -> Result<()> {
        let Self { steps, samples, features, directions, gates, units } = self;
        let is_mask = call.optional(LENGTHS).is_some_and(|lengths| !lengths.is_constant());
        let lengths = if is_mask { vec![steps, samples, 1] } else { vec![samples] };
        let state = if call.flag("layout") {
            vec![samples, directions, units]
        } else {
            vec![directions, samples, units]
        };
        let wanted = [
            (INPUT_WEIGHTS, "W", vec![directions, gates * units, features]),
            (STATE_WEIGHTS, "R", vec![directions, gates * units, units]),
            (BIASES, "B", vec![directions, 2 * gates * units]),
            (LENGTHS, "sequence_lens", lengths),
            (INITIAL_HIDDEN, "initial_h", state.clone()),
            (INITIAL_MEMORY, "initial_c", state),
            (PEEPHOLES, "P", vec![directions, 3 * units]),
        ];
        for (position, name, shape) in wanted {
            let Some(given) = call.optional(position) else { continue };
            if given.shape() != shape {
                invalid!("its {name} has the shape {:?}, and must have {shape:?}", given.shape());
            }
            let may_vary = matches!(position, LENGTHS | INITIAL_HIDDEN | INITIAL_MEMORY);
            call.require(may_vary || given.is_constant(), CONSTANT_GATES)?;
        }
        Ok(())
    }
}

impl Direction<'_> {
    fn run(&self, builder: &mut Builder, rows: &Value, name: &str) -> Result<Unrolled> {
        let Sizes { steps, samples, .. } = self.sizes;
        builder.layer = format!("{name}.inputs");
        let cell = self.cell(builder)?;
        let weights = self.matrix(builder, INPUT_WEIGHTS)?;
        let products = builder.matmul(rows, &weights)?;
        let products = builder.sum(&products, &cell.input_bias())?;

        let mut state = State {
            hidden: self.initial_state(builder, INITIAL_HIDDEN)?,
            memory: self.initial_state(builder, INITIAL_MEMORY)?,
        };
        let is_reversed = self.direction == 1 || self.call.text("direction") == Some("reverse");
        let mut history = Vec::new();
        for count in 0..steps {
            let step = if is_reversed { steps - 1 - count } else { count };
            builder.layer = format!("{name}.step{step}");
            let own = builder.slice(&products, 0, step * samples..(step + 1) * samples)?;
            let own = builder.settled(&own, 1)?;
            let next = cell.step(builder, &own, &state)?;
            let is_live = self.live(builder, step)?;
            history.push(builder.product(&next.hidden, &is_live)?);
            state = State {
                hidden: builder.blend(&is_live, &next.hidden, &state.hidden)?,
                memory: builder.blend(&is_live, &next.memory, &state.memory)?,
            };
        }
        if is_reversed {
            history.reverse();
        }
        builder.layer = name.into();
        Ok(Unrolled { history: builder.concat(&history, 0)?, last: state })
    }

    fn cell(&self, builder: &mut Builder) -> Result<Cell<'_>> {
        let Sizes { gates, units, directions, .. } = self.sizes;
        let mut row = |position: usize, len: usize| match self.call.optional(position) {
            Some(rows) => self.own(builder, rows),
            None => Ok(Value::floats(vec![len], vec![0.0; len])),
        };
        let biases = row(BIASES, 2 * gates * units)?;
        let peepholes = row(PEEPHOLES, 3 * units)?;
        Ok(Cell {
            call: self.call,
            units,
            weights: self.matrix(builder, STATE_WEIGHTS)?,
            biases: biases.to_floats().unwrap_or_default(),
            peepholes,
            activations: activations::of_direction(self.call, self.direction, directions)?,
        })
    }

    /// This direction's part of a tensor, without the first axis.
    fn own(&self, builder: &mut Builder, all: &Value) -> Result<Value> {
        builder.slice(all, 0, self.direction..self.direction + 1)?.reshape(all.shape()[1..].into())
    }

    /// `[inputs, gates × units]`.
    fn matrix(&self, builder: &mut Builder, position: usize) -> Result<Value> {
        let rows = self.own(builder, self.call.input(position)?)?;
        builder.swap_last_axes(&rows)
    }

    fn initial_state(&self, builder: &mut Builder, position: usize) -> Result<Value> {
        let Some(all) = self.call.optional(position) else {
            return builder.broadcast(&Value::scalar(0.0), &[self.sizes.samples, self.sizes.units]);
        };
        let all = samples_second(builder, self.call, all)?;
        let own = self.own(builder, &all)?;
        // An empty sequence ends in zeros, and not in its first state.
        let has_steps = self.live(builder, 0)?;
        if has_steps.is_everywhere(1.0) { Ok(own) } else { builder.product(&own, &has_steps) }
    }

    /// For each sample, 1 if its sequence has this step, and else 0.
    fn live(&self, builder: &mut Builder, step: usize) -> Result<Value> {
        let Some(lengths) = self.call.optional(LENGTHS) else { return Ok(Value::scalar(1.0)) };
        let shape = vec![self.sizes.samples, 1];
        match lengths.to_floats() {
            Some(all) => {
                Ok(Value::floats(shape, all.into_iter().map(|n| f64::from(n > step as f64))))
            }
            None => builder.slice(lengths, 0, step..step + 1)?.reshape(shape),
        }
    }
}
