//! Operators that keep the order of the elements, and those that only look at shapes.

use super::call::{axes, axis, sizes};
use super::{Call, Rule};
use crate::frontend::builder::{Builder, Value, broadcast_shape};
use crate::frontend::quantized;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};
use pimc_onnx::{NodeExt, Stored};

pub const CONSTANT_SHAPE: Rule = Rule("a shape that is known at compile time");
pub const CONSTANT_AXES: Rule = Rule("constant axes");
pub const INFERENCE: Rule = Rule("inference mode, not training mode");
pub const FLOAT_RESULT: Rule = Rule("a result of type float16, bfloat16, float or double");

pub fn dropout(_: &mut Builder, call: &Call) -> Result<Value> {
    let training = call.ints_at(2, INFERENCE)?.unwrap_or_default();
    call.require(training.iter().all(|&flag| flag == 0), INFERENCE)?;
    call.input(0).cloned()
}

pub fn cast(_: &mut Builder, call: &Call) -> Result<Value> {
    converted(call, DataType::from_code(call.int("to").unwrap_or(0))?)
}

pub fn cast_like(_: &mut Builder, call: &Call) -> Result<Value> {
    let like = call.input(1)?;
    converted(call, call.scope.kind(&call.input[1]).unwrap_or(like.kind()))
}

/// On the chip all float types are one, and a mask is already the floats 0 and 1.
fn converted(call: &Call, kind: DataType) -> Result<Value> {
    let value = call.input(0)?;
    // Its attributes say how to round to a small float, which is left to the interpreter.
    call.require(!matches!(kind, DataType::Small(_)), FLOAT_RESULT)?;
    if value.kind().computed() == kind.computed() && value.is_constant() {
        return Ok(value.clone());
    } else if let Some(stored) = value.stored() {
        return Ok(stored.cast(kind).into());
    }
    let is_unchanged = || quantized::integer_kind(call.scope, &call.input[0]) == Some(kind);
    call.require(kind.is_float() || is_unchanged(), FLOAT_RESULT)?;
    Ok(value.clone())
}

pub fn shape(_: &mut Builder, call: &Call) -> Result<Value> {
    let shape = call.input(0)?.shape();
    let rank = shape.len() as i64;
    let bound = |name, default| match call.int(name).unwrap_or(default) {
        at @ ..0 => (at + rank).max(0) as usize,
        at => at.min(rank) as usize,
    };
    let sizes = shape.get(bound("start", 0)..bound("end", rank)).unwrap_or_default();
    Ok(Stored::from_list(&sizes.iter().map(|&size| size as i64).collect::<Vec<_>>()).into())
}

pub fn size(_: &mut Builder, call: &Call) -> Result<Value> {
    Ok(Stored::from_int(call.input(0)?.elements() as i64).into())
}

pub fn constant_of_shape(builder: &mut Builder, call: &Call) -> Result<Value> {
    let shape = sizes(&call.required_list(0, "shape", CONSTANT_SHAPE)?, "shape")?;
    let fill = match call.attribute("value").and_then(|value| value.t.clone()) {
        Some(tensor) => Value::from(Stored::from_proto(tensor)?).reshape(vec![])?,
        None => Value::scalar(0.0),
    };
    builder.broadcast(&fill, &shape)
}

pub fn reshape(_: &mut Builder, call: &Call) -> Result<Value> {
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

pub fn flatten(_: &mut Builder, call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let cut = match call.int("axis").unwrap_or(1) {
        cut if cut == value.rank() as i64 => value.rank(),
        cut => axis(cut, value.rank())?,
    };
    let (rows, columns) = value.shape().split_at(cut);
    value.reshape(vec![rows.iter().product(), columns.iter().product()])
}

pub fn squeeze(_: &mut Builder, call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let list = call.list(1, "axes", CONSTANT_AXES)?.filter(|list| !list.is_empty());
    let named = axes(list.as_deref(), value.rank())?;
    let stays =
        |axis: &usize| !named.contains(axis) || (list.is_none() && value.shape()[*axis] != 1);
    value.reshape((0..value.rank()).filter(stays).map(|axis| value.shape()[axis]).collect())
}

pub fn unsqueeze(_: &mut Builder, call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let list = call.required_list(1, "axes", CONSTANT_AXES)?;
    let mut is_new = vec![false; value.rank() + list.len()];
    axes(Some(&list), is_new.len())?.into_iter().for_each(|axis| is_new[axis] = true);
    let mut sizes = value.shape().iter().copied();
    value.reshape(
        is_new.iter().filter_map(|&new| if new { Some(1) } else { sizes.next() }).collect(),
    )
}

pub fn expand(builder: &mut Builder, call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let wanted = sizes(&call.required_list(1, "shape", CONSTANT_SHAPE)?, "shape")?;
    builder.broadcast(value, &broadcast_shape(&[value.shape(), &wanted])?)
}
