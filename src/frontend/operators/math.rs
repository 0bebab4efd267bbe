//! Division, roots, powers and the transcendental functions.
//!
//! The instruction set has none of them, so each is a *recipe*: a fixed series of vector steps that
//! holds over a stated range (`docs/recipes.md`). A narrower range takes fewer steps, so the
//! lowerings look at the nodes before them for what is known of an input.

use super::elementwise::unary;
use super::row::*;
use super::{Call, Rule, patterns};
use crate::frontend::builder::{Builder, Value};
use crate::graph::recipes::{self, INVERSE_ROOT, ROOT};

use pimc_base::Result;
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row("Div", Arithmetic, &[]).lowers(div),
    row("Erf", Function, &[]).lowers(|b, call| unary(b, call, recipes::erf)),
    row("Exp", Function, &[]).lowers(|b, call| unary(b, call, recipes::exp)),
    row("Log", Finish, &[]).lowers(|b, call| unary(b, call, recipes::log)),
    row("Sqrt", Function, &[]).lowers(sqrt),
    row("Reciprocal", Function, &[]).lowers(|b, call| inverse(b, call, 0)),
    row("Pow", Function, &[]).needs(&[CONSTANT_SIDE]).lowers(pow),
];

const CONSTANT_SIDE: Rule = Rule("a constant exponent, or a constant positive base");
/// Past this, a whole exponent takes any base but 1 out of range.
const MAX_EXPONENT: f64 = 1e9;

fn div(builder: &mut Builder, call: &Call) -> Result<Value> {
    let divisor = call.input(1)?;
    let is_root = call.scope.producer(&call.input[1]).is_some_and(|node| node.is("Sqrt"));
    // In 16 bits, the reciprocals of large divisors would be lost beside those of small ones.
    if builder.keeps_functions && !divisor.is_constant() && !is_root {
        return builder.map([call.input(0)?, divisor], |code, [x, by]| code.quotient(x, by));
    }
    let inverse = inverse(builder, call, 1)?;
    builder.product(call.input(0)?, &inverse)
}

/// One over the input at `position`.
fn inverse(builder: &mut Builder, call: &Call, position: usize) -> Result<Value> {
    let divisor = call.input(position)?;
    if divisor.is_constant() {
        return Ok(mapped(divisor, f64::recip));
    }
    if let Some(root) = call.scope.producer(&call.input[position]).filter(|node| node.is("Sqrt"))
        && let Some(square) = call.scope.value(&root.input[0])
    {
        let range = patterns::variance_range(call.scope, &root.input[0]).unwrap_or(INVERSE_ROOT);
        builder.origins.insert(0, root.name.clone());
        return builder.unary(square, |code, x| recipes::inverse_root(code, x, range));
    }
    builder.unary(divisor, recipes::reciprocal)
}

fn sqrt(builder: &mut Builder, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let range = patterns::variance_range(call.scope, &call.input[0]).unwrap_or(ROOT);
    builder.unary(x, |code, x| recipes::root(code, x, range))
}

/// Takes the cheapest form that the constant side allows.
fn pow(builder: &mut Builder, call: &Call) -> Result<Value> {
    let base = call.input(0)?;
    let exponent = call.input(1)?;
    if let Some(bases) =
        base.to_floats().filter(|all| all.iter().all(|&x| x > 0.0 && x.is_finite()))
    {
        let logarithms = Value::floats(base.shape().into(), bases.into_iter().map(f64::ln));
        let scaled = builder.product(exponent, &logarithms)?;
        return builder.unary(&scaled, recipes::exp);
    }
    let exponents = call.floats_at(1, CONSTANT_SIDE)?.unwrap_or_default();
    let are_multiples =
        |unit: f64| exponents.iter().all(|p| p % unit == 0.0 && p.abs() <= MAX_EXPONENT);
    match exponents.first().filter(|&first| exponents.iter().all(|p| p == first)) {
        Some(&p) if are_multiples(0.25) => by_roots(builder, call, p),
        _ if are_multiples(1.0) => whole_powers(builder, base, exponent),
        _ => by_logarithm(builder, base, exponent),
    }
}

/// A constant with `change` applied to each element.
fn mapped(constant: &Value, change: impl Fn(f64) -> f64) -> Value {
    let values = constant.to_floats().unwrap_or_default();
    Value::floats(constant.shape().into(), values.into_iter().map(change))
}

/// `e^(p·ln x)`, for any constant exponents. A base of zero is gated to 0, or to 1 for `p` = 0.
fn by_logarithm(builder: &mut Builder, base: &Value, exponent: &Value) -> Result<Value> {
    let floor = mapped(exponent, |p| if p >= 0.0 { recipes::LEAST.into() } else { 0.0 });
    let of_zero = mapped(exponent, |p| f64::from(p == 0.0));
    builder.map([base, exponent, &floor, &of_zero], |code, [x, p, floor, of_zero]| {
        let power = recipes::power(code, x, p, floor);
        // In fixed point the logarithm of zero saturates, and its power is then nearly zero.
        if code.keeps_functions() {
            return power;
        }
        let is_positive = recipes::is_positive(code, x);
        let gate = code.max(is_positive, of_zero);
        code.mul(power, gate)
    })
}

/// For an exponent that is a multiple of 1/4: a whole power, times a square root and a fourth root.
fn by_roots(builder: &mut Builder, call: &Call, p: f64) -> Result<Value> {
    let base = call.input(0)?;
    let exponent = call.input(1)?;
    let variance = patterns::variance_range(call.scope, &call.input[0]);
    builder.map([base, exponent], |code, [x, _]| {
        if p < 0.0 && p.fract() != 0.0 {
            return recipes::inverse_power(code, x, -p, variance.unwrap_or(INVERSE_ROOT));
        }
        let mut factor = if p < 0.0 { recipes::reciprocal(code, x) } else { x.clone() };
        let mut power = recipes::whole_power(code, &factor, p.abs() as u32);
        let mut rest = p.fract();
        let mut range = variance.unwrap_or(ROOT);
        while rest > 0.0 {
            factor = recipes::root(code, &factor, range);
            if rest >= 0.5 {
                power = code.mul(power, &factor);
            }
            rest = (2.0 * rest).fract();
            range = ROOT;
        }
        power
    })
}

/// For whole exponents that differ between elements. The base may have any sign.
fn whole_powers(builder: &mut Builder, base: &Value, exponent: &Value) -> Result<Value> {
    let rising = by_bits(builder, base, &mapped(exponent, |p| p.max(0.0)))?;
    if exponent.to_floats().unwrap_or_default().iter().all(|&p| p >= 0.0) {
        return Ok(rising);
    }
    let falling = by_bits(builder, base, &mapped(exponent, |p| (-p).max(0.0)))?;
    let inverse = builder.unary(&falling, recipes::reciprocal)?;
    builder.product(&rising, &inverse)
}

/// Squares and multiplies, with a mask for each bit of the exponents.
fn by_bits(builder: &mut Builder, x: &Value, exponent: &Value) -> Result<Value> {
    let bits = exponent.to_floats().unwrap_or_default().iter().fold(0, |bits, &p| bits | p as u32);
    let mut power = Value::scalar(1.0);
    for bit in (0..=bits.max(1).ilog2()).rev() {
        let mask = mapped(exponent, |p| f64::from(p as u32 >> bit & 1));
        let clear = builder.difference(&Value::scalar(1.0), &mask)?;
        power = builder.map([x, &power, &mask, &clear], |code, [x, power, mask, clear]| {
            let chosen = code.mul(x, mask);
            let factor = code.add(chosen, clear);
            let square = code.mul(power, power);
            code.mul(square, factor)
        })?;
    }
    Ok(power)
}
