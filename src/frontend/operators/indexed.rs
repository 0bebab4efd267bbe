//! Gathers and scatters of single elements or slices, whose indices are constant.

use super::reindex::CONSTANT_INDICES;
use super::row::*;
use super::{Call, Rule};
use crate::frontend::builder::{Builder, Value};
use crate::graph::{Code, Operand};
use pimc_base::{Result, invalid, strided};
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row("GatherElements", Finish, &[Int("axis")]).needs(&[KNOWN_INDICES]).lowers(gather),
    row("GatherND", Finish, &[Int("batch_dims")]).needs(&[KNOWN_INDICES]).lowers(gather),
    row("Scatter", Finish, &[Int("axis")]).needs(&[KNOWN_INDICES]).lowers(scatter),
    row("ScatterElements", Finish, &[Int("axis"), Text("reduction")])
        .needs(&[KNOWN_INDICES, PLAIN_REDUCTION])
        .lowers(scatter),
    row("ScatterND", Finish, &[Text("reduction")])
        .needs(&[KNOWN_INDICES, PLAIN_REDUCTION])
        .lowers(scatter),
    row("TensorScatter", Finish, &[Int("axis"), Text("mode")])
        .needs(&[KNOWN_INDICES])
        .lowers(write_cache),
    row("Trilu", Finish, &[Int("upper")]).needs(&[CONSTANT_INDICES]).lowers(triangle),
];

/// Only constant indices reach these lowerings. The importer turns those that the host prepares
/// into products with matrices of zeros and ones.
pub const KNOWN_INDICES: Rule = Rule("indices that are constant or that the host prepares");
const PLAIN_REDUCTION: Rule = Rule("the reduction none, add, mul, max or min");

/// The data as a list of slices along its first axis, and those that the indices name.
pub struct PickedSlices {
    pub slices: Value,
    pub picks: Vec<usize>,
    /// That of the picked slices together.
    pub shape: Vec<usize>,
}

/// An index that may count from the end.
pub fn resolve_index(index: i64, size: usize) -> Result<usize> {
    if !(-(size as i64)..size as i64).contains(&index) {
        invalid!("index {index} is outside an axis of {size} elements");
    }
    Ok(index.rem_euclid(size as i64) as usize)
}

fn misfit<T>(call: &Call) -> Result<T> {
    let data = call.input(0)?.shape();
    let indices = call.input(1)?.shape();
    invalid!("indices of shape {indices:?} do not fit data of shape {data:?}")
}

pub fn picked_slices(call: &Call) -> Result<PickedSlices> {
    let indices = call.required_list(1, "indices", KNOWN_INDICES)?;
    if call.op_type.ends_with("ND") { by_tuple(call, &indices) } else { by_element(call, &indices) }
}

fn by_tuple(call: &Call, indices: &[i64]) -> Result<PickedSlices> {
    let data = call.input(0)?;
    let batch = call.int("batch_dims").unwrap_or(0) as usize;
    let Some((&depth @ 1.., outer)) = call.input(1)?.shape().split_last() else {
        return misfit(call);
    };
    if batch > outer.len() || batch + depth > data.rank() || outer[..batch] != data.shape()[..batch]
    {
        return misfit(call);
    }
    let (named, rest) = data.shape().split_at(batch + depth);
    let tuples_in_batch: usize = outer[batch..].iter().product();
    let pick = |(number, tuple): (usize, &[i64])| {
        let mut sized = tuple.iter().zip(&named[batch..]);
        sized.try_fold(number / tuples_in_batch, |at, (&index, &size)| {
            Ok(at * size + resolve_index(index, size)?)
        })
    };
    Ok(PickedSlices {
        slices: data.reshape([&[named.iter().product()], rest].concat())?,
        picks: indices.chunks(depth).enumerate().map(pick).collect::<Result<_>>()?,
        shape: [outer, rest].concat(),
    })
}

fn by_element(call: &Call, indices: &[i64]) -> Result<PickedSlices> {
    let data = call.input(0)?;
    let shape = call.input(1)?.shape();
    let sizes = data.shape();
    let axis = call.axis(0, data.rank())?;
    if shape.len() != sizes.len() || (0..shape.len()).any(|a| a != axis && shape[a] > sizes[a]) {
        return misfit(call);
    }
    let mut strides = strided::dense_strides(sizes);
    let stride = std::mem::take(&mut strides[axis]);
    let pick =
        |(start, &index): (usize, &i64)| Ok(start + stride * resolve_index(index, sizes[axis])?);
    Ok(PickedSlices {
        slices: data.reshape(vec![data.elements()])?,
        picks: strided::offsets(shape, &strides).zip(indices).map(pick).collect::<Result<_>>()?,
        shape: shape.into(),
    })
}

fn gather(builder: &mut Builder, call: &Call) -> Result<Value> {
    let PickedSlices { slices, picks, shape } = picked_slices(call)?;
    builder.take(&slices, 0, picks.len(), |position| Some(picks[position]))?.reshape(shape)
}

/// Trilu.
fn triangle(builder: &mut Builder, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let [batch @ .., rows, columns] = x.shape() else { invalid!("its input holds no matrices") };
    let diagonal = call.ints_at(1, CONSTANT_INDICES)?.and_then(|k| k.first().copied()).unwrap_or(0);
    let kept = if call.int("upper") == Some(0) { i64::MIN..=diagonal } else { diagonal..=i64::MAX };
    let source = |cell: usize| {
        kept.contains(&((cell % columns) as i64 - (cell / columns) as i64)).then_some(cell)
    };
    let cells = x.reshape([batch, &[rows * columns]].concat())?;
    builder.take(&cells, batch.len(), rows * columns, source)?.reshape(x.shape().into())
}

type Join = fn(&mut Code, &Operand, &Operand) -> Operand;

fn scatter(builder: &mut Builder, call: &Call) -> Result<Value> {
    let PickedSlices { slices, picks, shape } = picked_slices(call)?;
    if call.input(2)?.shape() != shape {
        invalid!("its updates have the shape {:?}, not {shape:?}", call.input(2)?.shape());
    }
    let updates = call.input(2)?.reshape([&[picks.len()], &slices.shape()[1..]].concat())?;
    let mut updates_of = vec![Vec::new(); slices.shape()[0]];
    picks.iter().enumerate().for_each(|(update, &target)| updates_of[target].push(update));
    let mut combined =
        |neutral, join: Join| accumulated(builder, &slices, &updates, &updates_of, neutral, join);
    let result = match call.text("reduction").unwrap_or("none") {
        "add" => combined(0.0, |code, x, y| code.add(x, y)),
        "mul" => combined(1.0, |code, x, y| code.mul(x, y)),
        "max" => combined(f64::NEG_INFINITY, |code, x, y| code.max(x, y)),
        "min" => combined(f64::INFINITY, |code, x, y| code.min(x, y)),
        "none" => replaced(builder, slices, updates, &picks),
        _ => Err(call.breaks(PLAIN_REDUCTION)),
    };
    result?.reshape(call.input(0)?.shape().into())
}

/// TensorScatter.
fn write_cache(builder: &mut Builder, call: &Call) -> Result<Value> {
    let cache = call.input(0)?;
    let update = call.input(1)?;
    let axis = call.axis(-2, cache.rank())?;
    let outer = &cache.shape()[..axis];
    let inner = &cache.shape()[axis + 1..];
    let count = update.shape().get(axis).copied().unwrap_or(0);
    if axis == 0 || update.shape() != [outer, &[count], inner].concat() {
        invalid!(
            "an update of shape {:?} does not fit a cache of {:?}",
            update.shape(),
            cache.shape()
        );
    }
    let starts = call.ints_at(2, KNOWN_INDICES)?.unwrap_or(vec![0; outer[0]]);
    if starts.len() != outer[0] {
        invalid!("it has {} write indices for {} samples", starts.len(), outer[0]);
    }
    let is_circular = match call.text("mode").unwrap_or("linear") {
        "linear" => false,
        "circular" => true,
        other => invalid!("its mode {other:?} is not one that ONNX defines"),
    };
    let length = cache.shape()[axis];
    let lanes: usize = outer.iter().product();
    let pick = |entry: usize| {
        let lane = entry / count;
        let position = starts[lane * outer[0] / lanes].saturating_add((entry % count) as i64);
        let position =
            if is_circular { position.rem_euclid(length.max(1) as i64) } else { position };
        Ok(lane * length + resolve_index(position, length)?)
    };
    let picks = (0..lanes * count).map(pick).collect::<Result<Vec<_>>>()?;
    let slices = cache.reshape([&[lanes * length], inner].concat())?;
    let updates = update.reshape([&[lanes * count], inner].concat())?;
    replaced(builder, slices, updates, &picks)?.reshape(cache.shape().into())
}

/// Each slice, or else the last update that picks it.
fn replaced(
    builder: &mut Builder,
    slices: Value,
    updates: Value,
    picks: &[usize],
) -> Result<Value> {
    let count = slices.shape()[0];
    let mut sources = Vec::from_iter(0..count);
    picks.iter().enumerate().for_each(|(update, &target)| sources[target] = count + update);
    let both = builder.concat(&[slices, updates], 0)?;
    builder.take(&both, 0, count, |at| Some(sources[at]))
}

/// Joins each slice with its updates. Round `n` takes the `n`th update of every slice, or the
/// `neutral` value where it has fewer.
fn accumulated(
    builder: &mut Builder,
    slices: &Value,
    updates: &Value,
    updates_of: &[Vec<usize>],
    neutral: f64,
    join: Join,
) -> Result<Value> {
    let idle =
        builder.broadcast(&Value::scalar(neutral), &[&[1], &slices.shape()[1..]].concat())?;
    let offered = builder.concat(&[idle, updates.clone()], 0)?;
    (0..updates_of.iter().map(Vec::len).max().unwrap_or(0)).try_fold(
        slices.clone(),
        |all, round| {
            let source = |at: usize| Some(updates_of[at].get(round).map_or(0, |update| update + 1));
            let spread = builder.take(&offered, 0, updates_of.len(), source)?;
            builder.map([&all, &spread], |code, [all, spread]| join(code, all, spread))
        },
    )
}
