//! Operators that keep the order of the elements, and those that only look at shapes.

use super::call::{axes, axis, sizes};
use super::row::*;
use super::{Call, ONLY_VALUES, Rule};
use crate::frontend::builder::{Builder, Value, broadcast_shape};

use pimc_base::{Result, invalid};
use pimc_onnx::{NodeExt, Stored};

pub const OPERATORS: &[Operator] = &[
    row("Identity", View, &[]).lowers(|_, call| call.input(0).cloned()),
    row("Dropout", View, &[Float("ratio"), Int("seed")])
        .needs(&[INFERENCE, ONLY_VALUES])
        .lowers(dropout),
    row("Shape", View, &[Int("end"), Int("start")]).lowers(shape),
    row("Size", View, &[]).lowers(size),
    row("ConstantOfShape", View, &[Tensor("value")])
        .shaped_by(ShapeInputs::All)
        .needs(&[CONSTANT_SHAPE])
        .lowers(constant_of_shape),
    row("Reshape", View, &[Flag("allowzero")])
        .shaped_by(ShapeInputs::AfterFirst)
        .needs(&[CONSTANT_SHAPE])
        .lowers(reshape),
    row("Flatten", View, &[Int("axis")]).lowers(flatten),
    row("Squeeze", View, &[Ints("axes")])
        .shaped_by(ShapeInputs::AfterFirst)
        .needs(&[CONSTANT_AXES])
        .lowers(squeeze),
    row("Unsqueeze", View, &[Ints("axes")])
        .shaped_by(ShapeInputs::AfterFirst)
        .needs(&[CONSTANT_AXES])
        .lowers(unsqueeze),
    row("Expand", View, &[])
        .shaped_by(ShapeInputs::AfterFirst)
        .needs(&[CONSTANT_SHAPE])
        .lowers(expand),
];

pub const CONSTANT_SHAPE: Rule = Rule("a shape that is known at compile time");
pub const CONSTANT_AXES: Rule = Rule("constant axes");
pub const INFERENCE: Rule = Rule("inference mode, not training mode");

fn dropout(_: &mut Builder, call: &Call) -> Result<Value> {
    let training = call.ints_at(2, INFERENCE)?.unwrap_or_default();
    call.require(training.iter().all(|&flag| flag == 0), INFERENCE)?;
    call.input(0).cloned()
}

fn shape(_: &mut Builder, call: &Call) -> Result<Value> {
    let shape = call.input(0)?.shape();
    let rank = shape.len() as i64;
    let bound = |name, default| match call.int(name).unwrap_or(default) {
        at @ ..0 => (at + rank).max(0) as usize,
        at => at.min(rank) as usize,
    };
    let sizes = shape.get(bound("start", 0)..bound("end", rank)).unwrap_or_default();
    Ok(Stored::from_list(&sizes.iter().map(|&size| size as i64).collect::<Vec<_>>()).into())
}

fn size(_: &mut Builder, call: &Call) -> Result<Value> {
    Ok(Stored::from_int(call.input(0)?.elements() as i64).into())
}

fn constant_of_shape(builder: &mut Builder, call: &Call) -> Result<Value> {
    let shape = sizes(&call.required_list(0, "shape", CONSTANT_SHAPE)?, "shape")?;
    let fill = match call.attribute("value").and_then(|value| value.t.clone()) {
        Some(tensor) => Value::from(Stored::from_proto(tensor)?).reshape(vec![])?,
        None => Value::scalar(0.0),
    };
    builder.broadcast(&fill, &shape)
}

fn reshape(_: &mut Builder, call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let wanted = call.required_list(1, "shape", CONSTANT_SHAPE)?;
    let size = |(axis, &size): (usize, &i64)| match size {
        0 if !call.flag("allowzero") => value.shape().get(axis).copied(),
        -1 => Some(1),
        size => usize::try_from(size).ok(),
    };
    let Some(mut shape) = wanted.iter().enumerate().map(size).collect::<Option<Vec<_>>>() else {
        invalid!("a tensor of shape {:?} cannot take the shape {wanted:?}", value.shape());
    };
    if let Some(free) = wanted.iter().position(|&size| size == -1) {
        shape[free] = shape.iter().fold(value.elements(), |rest, &size| rest / size.max(1));
    }
    value.reshape(shape)
}

fn flatten(_: &mut Builder, call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let cut = match call.int("axis").unwrap_or(1) {
        cut if cut == value.rank() as i64 => value.rank(),
        cut => axis(cut, value.rank())?,
    };
    let (rows, columns) = value.shape().split_at(cut);
    value.reshape(vec![rows.iter().product(), columns.iter().product()])
}

fn squeeze(_: &mut Builder, call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let list = call.list(1, "axes", CONSTANT_AXES)?.filter(|list| !list.is_empty());
    let named = axes(list.as_deref(), value.rank())?;
    let stays =
        |axis: &usize| !named.contains(axis) || (list.is_none() && value.shape()[*axis] != 1);
    value.reshape((0..value.rank()).filter(stays).map(|axis| value.shape()[axis]).collect())
}

fn unsqueeze(_: &mut Builder, call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let list = call.required_list(1, "axes", CONSTANT_AXES)?;
    let mut is_new = vec![false; value.rank() + list.len()];
    axes(Some(&list), is_new.len())?.into_iter().for_each(|axis| is_new[axis] = true);
    let mut sizes = value.shape().iter().copied();
    value.reshape(
        is_new.iter().filter_map(|&new| if new { Some(1) } else { sizes.next() }).collect(),
    )
}

fn expand(builder: &mut Builder, call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let wanted = sizes(&call.required_list(1, "shape", CONSTANT_SHAPE)?, "shape")?;
    builder.broadcast(value, &broadcast_shape(&[value.shape(), &wanted])?)
}
