//! Operators that pick and reorder elements.

use super::call::{axes, axis, size, sizes};
use super::indexed::{KNOWN_INDICES, resolve_index};
use super::reshape::CONSTANT_SHAPE;
use super::row::*;
use super::{Call, Rule};
use crate::frontend::builder::{Builder, Value};
use pimc_base::{Result, invalid};
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row("Transpose", View, &[Ints("perm")]).lowers(transpose),
    row("Concat", View, &[Int("axis")]).lowers(concat),
    row("Split", View, &[Int("axis"), Int("num_outputs"), Ints("split")])
        .shaped_by(ShapeInputs::AfterFirst)
        .needs(&[CONSTANT_INDICES])
        .lowers_many(split),
    row("Slice", View, &[Ints("axes"), Ints("ends"), Ints("starts")])
        .shaped_by(ShapeInputs::AfterFirst)
        .needs(&[CONSTANT_INDICES])
        .lowers(slice),
    row("Gather", View, &[Int("axis")]).needs(&[KNOWN_INDICES]).lowers(gather),
    row("ReverseSequence", View, &[Int("batch_axis"), Int("time_axis")])
        .needs(&[KNOWN_INDICES])
        .lowers(reverse_sequences),
    row("Tile", View, &[]).shaped_by(ShapeInputs::AfterFirst).needs(&[CONSTANT_SHAPE]).lowers(tile),
    row("Pad", View, &[Text("mode"), Ints("pads"), Float("value")])
        .shaped_by(ShapeInputs::At(&[1, 3]))
        .needs(&[CONSTANT_PADS])
        .lowers(pad),
    row("DepthToSpace", View, &[Int("blocksize"), Text("mode")]).lowers(depth_to_space),
    row("SpaceToDepth", View, &[Int("blocksize"), Text("mode")]).lowers(space_to_depth),
];

pub const CONSTANT_INDICES: Rule = Rule("constant indices");
const CONSTANT_PADS: Rule = Rule("constant pads, axes and fill value");

fn transpose(builder: &mut Builder, call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let order = match call.ints("perm") {
        Some(order) if order.len() != value.rank() => {
            invalid!("its perm {order:?} does not fit a tensor of {} axes", value.rank())
        }
        Some(order) => axes(Some(order), value.rank())?,
        None => (0..value.rank()).rev().collect(),
    };
    builder.transpose(value, &order)
}

fn concat(builder: &mut Builder, call: &Call) -> Result<Value> {
    let values = call.all_inputs()?;
    builder.concat(&values, call.axis(1, values[0].rank())?)
}

fn split(builder: &mut Builder, call: &Call) -> Result<Vec<Value>> {
    let value = call.input(0)?;
    let axis = call.axis(0, value.rank())?;
    let whole = value.shape()[axis];
    let count = call.output.len();
    if call.int("num_outputs").is_some_and(|stated| stated != count as i64) {
        invalid!("its num_outputs is not the {count} outputs that it has");
    }
    let lengths = match call.list(1, "split", CONSTANT_INDICES)?.filter(|list| !list.is_empty()) {
        Some(list) => sizes(&list, "split")?,
        None => {
            let each = whole.div_ceil(count);
            (0..count).map(|part| each.min(whole.saturating_sub(part * each))).collect()
        }
    };
    if lengths.len() != count || lengths.iter().sum::<usize>() != whole {
        invalid!("its split {lengths:?} does not cut {whole} elements into {count} outputs");
    }
    let mut end = 0;
    let part = |length| {
        end += length;
        builder.slice(value, axis, end - length..end)
    };
    lengths.into_iter().map(part).collect()
}

fn slice(builder: &mut Builder, call: &Call) -> Result<Value> {
    let mut value = call.input(0)?.clone();
    let starts = call.required_list(1, "starts", CONSTANT_INDICES)?;
    let ends = call.required_list(2, "ends", CONSTANT_INDICES)?;
    let list =
        call.list(3, "axes", CONSTANT_INDICES)?.unwrap_or((0..starts.len() as i64).collect());
    let steps = call.ints_at(4, CONSTANT_INDICES)?.unwrap_or(vec![1; starts.len()]);
    if [&ends, &list, &steps].iter().any(|other| other.len() != starts.len()) || steps.contains(&0)
    {
        invalid!("its starts, ends, axes and steps differ in length, or a step is 0");
    }
    for (position, axis) in axes(Some(&list), value.rank())?.into_iter().enumerate() {
        let whole = value.shape()[axis] as i64;
        let step = steps[position];
        let wrapped = |at: i64| if at < 0 { at + whole } else { at };
        let start = wrapped(starts[position]);
        let end = wrapped(ends[position]);
        let (start, distance) = if step > 0 {
            (start.clamp(0, whole), end.clamp(0, whole) - start.clamp(0, whole))
        } else {
            let start = start.max(0).min(whole - 1);
            (start, start - end.clamp(-1, whole - 1))
        };
        let count = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
        value = builder.take(&value, axis, count, |i| Some((start + i as i64 * step) as usize))?;
    }
    Ok(value)
}

fn gather(builder: &mut Builder, call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let indices = call.required_list(1, "indices", KNOWN_INDICES)?;
    let axis = call.axis(0, value.rank())?;
    let indices = indices.into_iter().map(|index| resolve_index(index, value.shape()[axis]));
    let indices = indices.collect::<Result<Vec<_>>>()?;
    let picked = builder.take(value, axis, indices.len(), |at| Some(indices[at]))?;
    let before = &value.shape()[..axis];
    let after = &value.shape()[axis + 1..];
    picked.reshape([before, call.input(1)?.shape(), after].concat())
}

fn tile(builder: &mut Builder, call: &Call) -> Result<Value> {
    let mut value = call.input(0)?.clone();
    let repeats = sizes(&call.required_list(1, "repeats", CONSTANT_SHAPE)?, "repeats")?;
    if repeats.len() != value.rank() {
        invalid!("its repeats {repeats:?} do not fit a tensor of {} axes", value.rank());
    }
    for (axis, times) in repeats.into_iter().enumerate() {
        let whole = value.shape()[axis];
        value = builder.take(&value, axis, whole * times, |index| Some(index % whole))?;
    }
    Ok(value)
}

fn reverse_sequences(builder: &mut Builder, call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let batch = axis(call.int("batch_axis").unwrap_or(1), value.rank())?;
    let time = axis(call.int("time_axis").unwrap_or(0), value.rank())?;
    let lengths = sizes(&call.required_list(1, "sequence_lens", KNOWN_INDICES)?, "lengths")?;
    let steps = value.shape()[time];
    if batch == time
        || lengths.len() != value.shape()[batch]
        || lengths.iter().any(|&length| length > steps)
    {
        invalid!("its lengths do not fit a tensor of shape {:?}", value.shape());
    }
    let mut parts = Vec::new();
    let mut first = 0;
    for alike in lengths.chunk_by(|a, b| a == b) {
        let samples = builder.slice(value, batch, first..first + alike.len())?;
        let source = |step: usize| Some(alike[0].checked_sub(step + 1).unwrap_or(step));
        parts.push(builder.take(&samples, time, steps, source)?);
        first += alike.len();
    }
    builder.concat(&parts, batch)
}

fn pad(builder: &mut Builder, call: &Call) -> Result<Value> {
    let mut value = call.input(0)?.clone();
    let pads = call.required_list(1, "pads", CONSTANT_PADS)?;
    let padded = axes(call.ints_at(3, CONSTANT_PADS)?.as_deref(), value.rank())?;
    if pads.len() != 2 * padded.len() {
        invalid!("its pads {pads:?} should have {} values", 2 * padded.len());
    }
    let mode = call.text("mode").unwrap_or("constant");
    let source: fn(i64, i64) -> Option<i64> = match mode {
        "constant" => |at, whole| (0..whole).contains(&at).then_some(at),
        "edge" => |at, whole| Some(at.clamp(0, whole - 1)),
        "wrap" => |at, whole| Some(at.rem_euclid(whole)),
        "reflect" => {
            |at, whole| Some(whole - 1 - (whole - 1 - at.rem_euclid((2 * whole - 2).max(1))).abs())
        }
        other => invalid!("its mode {other:?} is not one that ONNX defines"),
    };
    let fill = call.floats_at(2, CONSTANT_PADS)?.and_then(|fill| fill.first().copied());
    let fill = fill.or(call.float("value")).filter(|&fill| fill != 0.0 && mode == "constant");
    for (position, &axis) in padded.iter().enumerate() {
        let [before, after] = [pads[position], pads[padded.len() + position]];
        let cut = |pad: i64| size(pad.min(0).saturating_neg(), "pads");
        let end = value.shape()[axis].saturating_sub(cut(after)?);
        // A crop that is longer than the axis goes on into the padding of the other side.
        let [spent_before, spent_after] =
            [cut(after)?, cut(before)?].map(|cut| cut.saturating_sub(value.shape()[axis]));
        value = builder.slice(&value, axis, cut(before)?.min(end)..end)?;
        let before = size(before.max(0), "pads")?.saturating_sub(spent_before);
        let after = size(after.max(0), "pads")?.saturating_sub(spent_after);
        value = match fill {
            Some(fill) => filled(builder, &value, axis, [before, after], fill)?,
            None => {
                let whole = value.shape()[axis];
                let index =
                    |at| source(at as i64 - before as i64, whole as i64).map(|i| i as usize);
                builder.take(&value, axis, before + whole + after, index)?
            }
        };
    }
    Ok(value)
}

fn filled(
    builder: &mut Builder,
    x: &Value,
    axis: usize,
    pads: [usize; 2],
    fill: f64,
) -> Result<Value> {
    let fill = Value::scalar(fill);
    let [before, after] = pads.map(|count| {
        let mut shape = x.shape().to_vec();
        shape[axis] = count;
        builder.broadcast(&fill, &shape)
    });
    builder.concat(&[before?, x.clone(), after?], axis)
}

fn blocks(call: &Call) -> Result<([usize; 4], usize)> {
    match *call.input(0)?.shape() {
        [n, c, h, w] => Ok(([n, c, h, w], call.positive("blocksize", None)?)),
        ref shape => invalid!("its input has the shape {shape:?}, and must have 4 axes"),
    }
}

fn depth_to_space(builder: &mut Builder, call: &Call) -> Result<Value> {
    let ([n, c, h, w], b) = blocks(call)?;
    let depth = c / b / b;
    let (split, order) = match call.text("mode").unwrap_or("DCR") {
        "DCR" => (vec![n, b, b, depth, h, w], [0, 3, 4, 1, 5, 2]),
        "CRD" => (vec![n, depth, b, b, h, w], [0, 1, 4, 2, 5, 3]),
        other => invalid!("its mode {other:?} is not one that ONNX defines"),
    };
    builder.transpose(&call.input(0)?.reshape(split)?, &order)?.reshape(vec![
        n,
        depth,
        h * b,
        w * b,
    ])
}

fn space_to_depth(builder: &mut Builder, call: &Call) -> Result<Value> {
    let ([n, c, h, w], b) = blocks(call)?;
    let split = call.input(0)?.reshape(vec![n, c, h / b, b, w / b, b])?;
    let order = match call.text("mode").unwrap_or("DCR") {
        "DCR" => [0, 3, 5, 1, 2, 4],
        "CRD" => [0, 1, 3, 5, 2, 4],
        other => invalid!("its mode {other:?} is not one that ONNX defines"),
    };
    builder.transpose(&split, &order)?.reshape(vec![n, c * b * b, h / b, w / b])
}
