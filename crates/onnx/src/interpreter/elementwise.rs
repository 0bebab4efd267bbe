//! Operators that make each element from the same one of each input.

use super::arrays::{
    broadcast_offsets, broadcast_reals, broadcast_shape, concatenated, gather_offsets, reshaped,
};
use super::call::KernelCall;
use super::kernel::{Kernel, kernel, kernel_many};
use crate::model::{NodeExt, Stored};
use pimc_base::tensor::DataType;
use pimc_base::unsupported;
use pimc_base::{Result, invalid};
use std::cmp::Ordering;

pub const KERNELS: &[Kernel] = &[
    kernel("Abs", |call| map_exactly(call, f64::abs, i64::wrapping_abs)),
    kernel("Neg", |call| map_exactly(call, |x| -x, i64::wrapping_neg)),
    kernel("Sign", |call| map(call, |x| if x == 0.0 { x } else { x.signum() })),
    kernel("BitwiseNot", |call| map_exactly(call, |_| f64::NAN, |x| !x)),
    kernel("Ceil", |call| map(call, f64::ceil)),
    kernel("Floor", |call| map(call, f64::floor)),
    kernel("Round", |call| map(call, f64::round_ties_even)),
    kernel("Reciprocal", |call| map(call, f64::recip)),
    kernel("Sqrt", |call| map(call, f64::sqrt)),
    kernel("Exp", |call| map(call, f64::exp)),
    kernel("Expm1", |call| map(call, f64::exp_m1)),
    kernel("Log", |call| map(call, f64::ln)),
    kernel("Log1p", |call| map(call, f64::ln_1p)),
    kernel("Erf", |call| map(call, libm::erf)),
    kernel("Sin", |call| map(call, f64::sin)),
    kernel("Cos", |call| map(call, f64::cos)),
    kernel("Tan", |call| map(call, f64::tan)),
    kernel("Asin", |call| map(call, f64::asin)),
    kernel("Acos", |call| map(call, f64::acos)),
    kernel("Atan", |call| map(call, f64::atan)),
    kernel("Sinh", |call| map(call, f64::sinh)),
    kernel("Cosh", |call| map(call, f64::cosh)),
    kernel("Asinh", |call| map(call, f64::asinh)),
    kernel("Acosh", |call| map(call, f64::acosh)),
    kernel("Atanh", |call| map(call, f64::atanh)),
    kernel("Clip", clip),
    kernel("Scaler", scaler),
    kernel("Binarizer", |call| map(call, |x| f64::from(x > call.float_or("threshold", 0.0)))),
    kernel("Add", |call| ADD.pair(call)),
    kernel("Sub", |call| SUB.pair(call)),
    kernel("Mul", |call| MUL.pair(call)),
    kernel("Div", |call| DIV.pair(call)),
    kernel("Pow", |call| POW.pair(call)),
    kernel("PRelu", |call| PRELU.pair(call)),
    kernel("Mod", remainder),
    kernel("Sum", |call| ADD.fold(call)),
    kernel("Max", |call| MAX.fold(call)),
    kernel("Min", |call| MIN.fold(call)),
    kernel("Mean", mean),
    kernel("And", |call| Binary::of_bits(|a, b| Some(a & b)).pair(call)),
    kernel("BitwiseAnd", |call| Binary::of_bits(|a, b| Some(a & b)).pair(call)),
    kernel("Or", |call| Binary::of_bits(|a, b| Some(a | b)).pair(call)),
    kernel("BitwiseOr", |call| Binary::of_bits(|a, b| Some(a | b)).pair(call)),
    kernel("Xor", |call| Binary::of_bits(|a, b| Some(a ^ b)).pair(call)),
    kernel("BitwiseXor", |call| Binary::of_bits(|a, b| Some(a ^ b)).pair(call)),
    kernel("BitShift", bit_shift),
    kernel("Not", |call| test(call, |x| x == 0.0)),
    kernel("IsNaN", |call| test(call, f64::is_nan)),
    kernel("IsInf", is_infinite),
    kernel("Equal", |call| compare(call, Ordering::is_eq)),
    kernel("Greater", |call| compare(call, Ordering::is_gt)),
    kernel("GreaterOrEqual", |call| compare(call, Ordering::is_ge)),
    kernel("Less", |call| compare(call, Ordering::is_lt)),
    kernel("LessOrEqual", |call| compare(call, Ordering::is_le)),
    kernel("Where", select),
    kernel_many("Dropout", dropout),
];

/// Applies `function` to each element of the first input.
pub fn map(call: &KernelCall, function: impl Fn(f64) -> f64) -> Result<Stored> {
    let x = call.input(0)?;
    Ok(x.like(x.reals().map(function)))
}

/// As [`map`], and exact on integers of any size.
fn map_exactly(call: &KernelCall, real: fn(f64) -> f64, whole: fn(i64) -> i64) -> Result<Stored> {
    match call.input(0)? {
        x if x.kind.is_float() => map(call, real),
        x => Ok(Stored::from_ints(x.kind, x.shape.clone(), x.ints().map(whole))),
    }
}

/// As [`map`], with a boolean result.
fn test(call: &KernelCall, holds: impl Fn(f64) -> bool) -> Result<Stored> {
    let x = call.input(0)?;
    Ok(Stored::from_ints(DataType::Bool, x.shape.clone(), x.reals().map(|x| holds(x).into())))
}

/// A function of two elements. `whole` gives nothing where it would divide by zero.
#[derive(Clone, Copy)]
pub struct Binary {
    pub real: fn(f64, f64) -> f64,
    pub whole: fn(i64, i64) -> Option<i64>,
}

pub const ADD: Binary = Binary { real: |a, b| a + b, whole: |a, b| Some(a.wrapping_add(b)) };
pub const SUB: Binary = Binary { real: |a, b| a - b, whole: |a, b| Some(a.wrapping_sub(b)) };
pub const MUL: Binary = Binary { real: |a, b| a * b, whole: |a, b| Some(a.wrapping_mul(b)) };
const DIV: Binary = Binary { real: |a, b| a / b, whole: i64::checked_div };
pub const MAX: Binary = Binary { real: larger, whole: |a, b| Some(a.max(b)) };
pub const MIN: Binary = Binary { real: |a, b| -larger(-a, -b), whole: |a, b| Some(a.min(b)) };
const POW: Binary = Binary {
    real: f64::powf,
    whole: |a, b| {
        Some(u32::try_from(b).map_or((a as f64).powf(b as f64) as i64, |b| a.wrapping_pow(b)))
    },
};
const PRELU: Binary = Binary {
    real: |x, slope| if x < 0.0 { x * slope } else { x },
    whole: |x, slope| Some(if x < 0 { x.wrapping_mul(slope) } else { x }),
};

/// Unlike `f64::max`, this does not hide a NaN.
pub fn larger(a: f64, b: f64) -> f64 {
    if a < b || b.is_nan() { b } else { a }
}

impl Binary {
    /// For an operator that is defined only on integers.
    pub fn of_bits(whole: fn(i64, i64) -> Option<i64>) -> Self {
        Self { real: |_, _| f64::NAN, whole }
    }

    /// Broadcasts the two sides. The result has the left side's type.
    pub fn apply(self, left: &Stored, right: &Stored) -> Result<Stored> {
        let shape = broadcast_shape(&[&left.shape, &right.shape])?;
        if left.kind.is_float() || right.kind.is_float() {
            let pairs =
                broadcast_reals(left, &shape)?.into_iter().zip(broadcast_reals(right, &shape)?);
            return Ok(Stored::from_reals(left.kind, shape, pairs.map(|(a, b)| (self.real)(a, b))));
        }
        let pairs = broadcast_offsets(&left.shape, &shape)?
            .into_iter()
            .zip(broadcast_offsets(&right.shape, &shape)?);
        match pairs
            .map(|(a, b)| (self.whole)(left.int(a), right.int(b)))
            .collect::<Option<Vec<_>>>()
        {
            Some(values) => Ok(Stored::from_ints(left.kind, shape, values)),
            None => invalid!("it divides an integer by zero"),
        }
    }

    /// Applies it to the node's two inputs.
    pub fn pair(self, call: &KernelCall) -> Result<Stored> {
        self.apply(call.input(0)?, call.input(1)?)
    }

    /// Applies it to all the node's inputs, from the first on.
    pub fn fold(self, call: &KernelCall) -> Result<Stored> {
        let inputs = call.all_inputs()?;
        inputs[1..].iter().try_fold(inputs[0].clone(), |all, next| self.apply(&all, next))
    }
}

fn mean(call: &KernelCall) -> Result<Stored> {
    DIV.apply(&ADD.fold(call)?, &Stored::from_floats(vec![], [call.inputs.len() as f32]))
}

fn remainder(call: &KernelCall) -> Result<Stored> {
    let truncated =
        Binary { real: |a, b| a % b, whole: |a, b| (b != 0).then(|| a.wrapping_rem(b)) };
    let floored = Binary {
        real: |a, b| if a % b != 0.0 && (a < 0.0) != (b < 0.0) { a % b + b } else { a % b },
        whole: |a, b| {
            let rest = (b != 0).then(|| a.wrapping_rem(b))?;
            Some(if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest })
        },
    };
    if call.flag("fmod") { truncated.pair(call) } else { floored.pair(call) }
}

fn bit_shift(call: &KernelCall) -> Result<Stored> {
    let shift: fn(i64, i64) -> Option<i64> = match call.choice("direction", &["LEFT", "RIGHT"])? {
        "LEFT" => |x, by| Some(x.unbounded_shl(by as u32)),
        _ if call.input(0)?.kind == DataType::U64 => {
            |x, by| Some((x as u64).unbounded_shr(by as u32) as i64)
        }
        _ => |x, by| Some(x.unbounded_shr(by as u32)),
    };
    Binary::of_bits(shift).pair(call)
}

fn compare(call: &KernelCall, holds: fn(Ordering) -> bool) -> Result<Stored> {
    let left = call.input(0)?;
    let right = call.input(1)?;
    let shape = broadcast_shape(&[&left.shape, &right.shape])?;
    let pairs = broadcast_offsets(&left.shape, &shape)?
        .into_iter()
        .zip(broadcast_offsets(&right.shape, &shape)?);
    let order = |(a, b)| {
        if left.kind.is_float() {
            left.real(a).partial_cmp(&right.real(b))
        } else {
            Some(left.int(a).cmp(&right.int(b)))
        }
    };
    Ok(Stored::from_ints(
        DataType::Bool,
        shape,
        pairs.map(|at| order(at).is_some_and(holds).into()),
    ))
}

fn select(call: &KernelCall) -> Result<Stored> {
    let mask = call.input(0)?;
    let chosen = call.input(1)?;
    let other = call.input(2)?;
    let shape = broadcast_shape(&[&mask.shape, &chosen.shape, &other.shape])?;
    let flattened = |x: &Stored| reshaped(x, vec![x.elements()]);
    let both = concatenated(&[&flattened(chosen)?, &flattened(other)?], 0)?;
    let sides = broadcast_offsets(&chosen.shape, &shape)?
        .into_iter()
        .zip(broadcast_offsets(&other.shape, &shape)?);
    let source =
        |(at, (first, second))| if mask.int(at) != 0 { first } else { chosen.elements() + second };
    let sources = broadcast_offsets(&mask.shape, &shape)?.into_iter().zip(sides).map(source);
    Ok(gather_offsets(&both, shape, sources))
}

fn clip(call: &KernelCall) -> Result<Stored> {
    let mut x = call.input(0)?.clone();
    for (position, name, limit) in [(1, "min", MAX), (2, "max", MIN)] {
        let stated = call.float(name).map(|bound| Stored::from_floats(vec![], [bound as f32]));
        if let Some(bound) = call.non_empty(position).cloned().or(stated) {
            x = limit.apply(&x, &reshaped(&bound, vec![])?)?;
        }
    }
    Ok(x)
}

fn is_infinite(call: &KernelCall) -> Result<Stored> {
    let counts = |sign| call.int(sign) != Some(0);
    test(call, |x| {
        x.is_infinite() && counts(if x > 0.0 { "detect_positive" } else { "detect_negative" })
    })
}

fn scaler(call: &KernelCall) -> Result<Stored> {
    let list = |name, default| match call.floats(name).unwrap_or_default() {
        [] => Stored::from_floats(vec![], [default]),
        values => Stored::from_floats(vec![values.len()], values.iter().copied()),
    };
    MUL.apply(&SUB.apply(&call.input(0)?.as_f32(), &list("offset", 0.0))?, &list("scale", 1.0))
}

fn dropout(call: &KernelCall) -> Result<Vec<Stored>> {
    if call.scalar(2).is_some_and(|training| training != 0.0) {
        unsupported!("it needs inference mode, not training mode");
    }
    Ok(vec![call.input(0)?.clone(), test(call, |_| true)?])
}
