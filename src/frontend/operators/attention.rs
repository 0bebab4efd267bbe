//! Softmax, and the attention operator.

use super::reductions::LogSum;
use super::row::*;
use super::{Call, patterns};
use crate::frontend::builder::{Builder, Reduction, Value};
use crate::graph::quantize::masks::ROW_FLOOR;
use crate::graph::{Requirement, StepOp, recipes};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid, unsupported};
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row(
        "Attention",
        Layer,
        &[
            Flag("is_causal"),
            Int("kv_num_heads"),
            Int("left_window_size"),
            Int("q_num_heads"),
            Int("qk_matmul_output_mode"),
            Int("right_window_size"),
            Float("scale"),
            Float("softcap"),
            Int("softmax_precision"),
        ],
    )
    .lowers_many(attention),
    row("Softmax", Function, &[Int("axis")]).lowers(softmax),
    row("LogSoftmax", Finish, &[Int("axis")]).lowers(log_softmax),
];

/// What a row of nothing but −∞ gives.
#[derive(Clone, Copy, PartialEq)]
enum MaskedRow {
    Fault,
    Zeros,
}

fn softmax(builder: &mut Builder, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let axes = row_axes(call)?;
    let is_guarded = call.writes().any(|name| patterns::is_guarded(call.scope, name));
    softmax_over(builder, x, &axes, if is_guarded { MaskedRow::Zeros } else { MaskedRow::Fault })
}

fn log_softmax(builder: &mut Builder, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let LogSum { largest, rest } = LogSum::of(builder, x, &row_axes(call)?)?;
    let below = builder.difference(x, &largest)?;
    builder.difference(&below, &rest)
}

/// Before opset 13, a row is all the axes from `axis` on.
fn row_axes(call: &Call) -> Result<Vec<usize>> {
    let rank = call.input(0)?.rank();
    Ok(match call.opset {
        ..13 => (call.axis(1, rank)?..rank).collect(),
        _ => vec![call.axis(-1, rank)?],
    })
}

/// Softmax over `axes`: the powers of each row less its maximum, over their sum.
fn softmax_over(builder: &mut Builder, x: &Value, axes: &[usize], row: MaskedRow) -> Result<Value> {
    let count = axes.iter().map(|&axis| x.shape()[axis]).product::<usize>() as f64;
    let x = builder.ready_to_reduce(x, axes)?;
    let mut largest = builder.reduce(&x, axes, Reduction::Max)?;
    if builder.keeps_functions || row == MaskedRow::Zeros {
        let floor = if builder.keeps_functions { ROW_FLOOR.into() } else { f64::from(f32::MIN) };
        largest = builder.unary(&largest, |code, top| code.max(top, floor))?;
    }
    let mut scale = 1.0;
    let powers = builder.map([&x, &largest], |code, [x, largest]| {
        let below = code.sub(x, largest);
        let power;
        (power, scale) = recipes::scaled_decay(code, &below);
        power
    })?;
    // The largest element gives `scale`, and the others anything from zero to that.
    let least = (0.99 * scale / count) as f32;
    let max = (1.01 * scale) as f32;
    let min = if row == MaskedRow::Zeros { 0.0 } else { least };
    let range = Requirement { recipe: "softmax sum", min, max };
    let mean = builder.reduce(&powers, axes, Reduction::Mean)?;
    let share =
        builder.unary(&mean, |code, x| recipes::quotient(code, 1.0 / count, x, least, range))?;
    builder.product(&powers, &share)
}

/// The standard Attention. Its outputs are the result, all keys, all values and the scores.
fn attention(builder: &mut Builder, call: &Call) -> Result<Vec<Value>> {
    let query = by_head(builder, call, 0, "q_num_heads")?;
    let mut cached = |position, past| {
        let new = by_head(builder, call, position, "kv_num_heads")?;
        match call.optional(past) {
            Some(past) if past.rank() != 4 => invalid!("its past keys and values need 4 axes"),
            Some(past) => builder.concat(&[past.clone(), new], 2),
            None => Ok(new),
        }
    };
    let keys = cached(1, 4)?;
    let values = cached(2, 5)?;
    let heads = query.shape()[1];
    let width = query.shape()[3];

    let scaled =
        builder.scaled(&query, call.float("scale").unwrap_or((width as f64).powf(-0.5)))?;
    let shared = for_heads(builder, &keys, heads)?;
    let columns = builder.swap_last_axes(&shared)?;
    let raw = builder.matmul(&scaled, &columns)?;
    let capped = match call.float("softcap").filter(|&cap| cap > 0.0) {
        None => raw.clone(),
        Some(cap) => builder.unary(&raw, |code, x| {
            let inner = code.mul(x, cap.recip());
            let squashed = code.apply(StepOp::Tanh, inner);
            code.mul(squashed, cap)
        })?,
    };
    let bias = bias(builder, call, query.shape()[2], keys.shape()[2])?;
    let masked = builder.sum(&capped, &bias)?;
    if masked.shape() != raw.shape() {
        invalid!("its mask of shape {:?} does not fit scores of {:?}", bias.shape(), raw.shape());
    }
    let row = if bias.to_scalar() == Some(0.0) { MaskedRow::Fault } else { MaskedRow::Zeros };
    let weights = softmax_over(builder, &masked, &[3], row)?;
    let shared = for_heads(builder, &values, heads)?;
    let mut result = builder.matmul(&weights, &shared)?;
    if let (3, &[batch, heads, tokens, width]) = (call.input(0)?.rank(), result.shape()) {
        let by_token = builder.transpose(&result, &[0, 2, 1, 3])?;
        result = by_token.reshape(vec![batch, tokens, heads * width])?;
    }
    let scores = match call.int("qk_matmul_output_mode").unwrap_or(0) {
        0 => raw,
        1 => capped,
        2 => masked,
        _ => weights,
    };
    Ok(vec![result, keys, values, scores])
}

/// An input as `[batch, heads, tokens, width]`.
fn by_head(builder: &mut Builder, call: &Call, position: usize, count: &str) -> Result<Value> {
    let value = call.input(position)?;
    match *value.shape() {
        [_, _, _, _] => Ok(value.clone()),
        [batch, tokens, hidden] => {
            let heads = call.positive(count, None)?;
            let split = value.reshape(vec![batch, tokens, heads, hidden / heads])?;
            builder.transpose(&split, &[0, 2, 1, 3])
        }
        _ => invalid!("input {position} has {} axes, and must have 3 or 4", value.rank()),
    }
}

/// Repeats each key or value head for the query heads that share it.
fn for_heads(builder: &mut Builder, value: &Value, heads: usize) -> Result<Value> {
    let own = value.shape()[1];
    if own == 0 || !heads.is_multiple_of(own) {
        invalid!("its {heads} query heads cannot share {own} key and value heads");
    }
    let batch = value.shape()[0];
    let matrix = &value.shape()[2..];
    let apart = value.reshape([&[batch, own, 1], matrix].concat())?;
    let repeated = builder.broadcast(&apart, &[&[batch, own, heads / own], matrix].concat())?;
    repeated.reshape([&[batch, heads], matrix].concat())
}

/// What the mask, causality and the window add to the scores. Key lengths are in the mask by now.
fn bias(builder: &mut Builder, call: &Call, queries: usize, keys: usize) -> Result<Value> {
    let mut bias = Value::scalar(0.0);
    let gate = |open: bool| if open { 0.0 } else { f64::NEG_INFINITY };
    if let Some(mask) = call.optional(3) {
        bias = mask.with_rank(1);
        if call.scope.kind(&call.input[3]) == Some(DataType::Bool) {
            bias = builder.unary(&bias, recipes::mask_bias)?;
        }
        let last = bias.rank() - 1;
        let given = bias.shape()[bias.rank() - 1];
        if given < keys && given != 1 {
            let padded = builder.take(&bias, last, keys, |key| (key < given).then_some(key))?;
            let closed = Value::floats(vec![keys], (0..keys).map(|key| gate(key < given)));
            bias = builder.sum(&padded, &closed)?;
        }
    }
    let reach = |name| call.int(name).filter(|&size| size >= 0).unwrap_or(i64::MAX);
    let behind = reach("left_window_size");
    let ahead = if call.flag("is_causal") { 0 } else { reach("right_window_size") };
    if call.optional(6).is_some() {
        unsupported!("its nonpad_kv_seqlen needs inputs whose shapes are known at compile time");
    } else if behind == i64::MAX && ahead == i64::MAX {
        return Ok(bias);
    }
    let shape = vec![1, 1, queries, keys];
    let cached = call.optional(4).map_or(0, |past| past.shape()[2]);
    let cell = |cell: usize| {
        let distance = (cell % keys) as i64 - (cached + cell / keys) as i64;
        gate((-behind..=ahead).contains(&distance))
    };
    let gates = (0..checked_elements(&shape)?).map(cell);
    builder.sum(&bias, &Value::floats(shape, gates))
}
