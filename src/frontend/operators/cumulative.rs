//! Running sums and products.
//!
//! Each round joins every element with the one `reach` places before it, and doubles the reach, so
//! an axis of n elements takes ⌈log₂ n⌉ element-wise steps and no crossbar.

use super::Call;
use super::call::axis;
use super::reshape::CONSTANT_AXES;
use super::row::*;
use crate::frontend::builder::{Builder, Value};
use pimc_base::{Result, invalid};
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row("CumProd", Finish, &[Int("exclusive"), Int("reverse")])
        .needs(&[CONSTANT_AXES])
        .lowers(product),
    row("CumSum", Finish, &[Int("exclusive"), Int("reverse")]).needs(&[CONSTANT_AXES]).lowers(sum),
];

type Join = fn(&mut Builder, &Value, &Value) -> Result<Value>;

fn sum(builder: &mut Builder, call: &Call) -> Result<Value> {
    cumulative(builder, call, 0.0, Builder::sum)
}

fn product(builder: &mut Builder, call: &Call) -> Result<Value> {
    cumulative(builder, call, 1.0, Builder::product)
}

fn cumulative(builder: &mut Builder, call: &Call, identity: f64, join: Join) -> Result<Value> {
    let mut totals = call.input(0)?.clone();
    let &[given] = &*call.required_list(1, "axis", CONSTANT_AXES)? else {
        invalid!("its axis must be one number");
    };
    let axis = axis(given, totals.rank())?;
    let size = totals.shape()[axis];
    let shifted = |builder: &mut Builder, x: &Value, reach: usize| {
        let source = |position: usize| {
            if call.flag("reverse") {
                Some(position + reach).filter(|&source| source < size)
            } else {
                position.checked_sub(reach)
            }
        };
        let moved = builder.take(x, axis, size, source)?;
        let fill =
            (0..size).map(|position| if source(position).is_none() { identity } else { 0.0 });
        builder.sum(&moved, &Value::along(axis, x.rank(), fill.collect()))
    };
    if call.flag("exclusive") {
        totals = shifted(builder, &totals, 1)?;
    }
    let mut reach = 1;
    while reach < size {
        let before = shifted(builder, &totals, reach)?;
        totals = join(builder, &totals, &before)?;
        reach *= 2;
    }
    Ok(totals)
}
