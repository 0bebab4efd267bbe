//! Operators that make each element from the same one of each input.

use super::layout::{common_shape, joined, picked, reals_as, repeated, reshaped};
use super::step::Step;
use crate::model::{NodeExt, Stored};
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid, unsupported};
use std::cmp::Ordering;

pub fn map(step: &Step, function: impl Fn(f64) -> f64) -> Result<Stored> {
    let x = step.input(0)?;
    Ok(x.like(x.reals().map(function)))
}

/// As [`map`], and exact on integers of any size.
pub fn map_exactly(step: &Step, real: fn(f64) -> f64, whole: fn(i64) -> i64) -> Result<Stored> {
    match step.input(0)? {
        x if x.kind.is_float() => map(step, real),
        x => Ok(Stored::from_ints(x.kind, x.shape.clone(), x.ints().map(whole))),
    }
}

pub fn test(step: &Step, holds: impl Fn(f64) -> bool) -> Result<Stored> {
    let x = step.input(0)?;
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
pub const DIV: Binary = Binary { real: |a, b| a / b, whole: i64::checked_div };
pub const MAX: Binary = Binary { real: larger, whole: |a, b| Some(a.max(b)) };
pub const MIN: Binary = Binary { real: |a, b| -larger(-a, -b), whole: |a, b| Some(a.min(b)) };
pub const POW: Binary = Binary {
    real: f64::powf,
    whole: |a, b| {
        Some(u32::try_from(b).map_or((a as f64).powf(b as f64) as i64, |b| a.wrapping_pow(b)))
    },
};
pub const PRELU: Binary = Binary {
    real: |x, slope| if x < 0.0 { x * slope } else { x },
    whole: |x, slope| Some(if x < 0 { x.wrapping_mul(slope) } else { x }),
};

/// Unlike `f64::max`, this does not hide a NaN.
pub fn larger(a: f64, b: f64) -> f64 {
    if a < b || b.is_nan() { b } else { a }
}

impl Binary {
    pub fn of_bits(whole: fn(i64, i64) -> Option<i64>) -> Self {
        Self { real: |_, _| f64::NAN, whole }
    }

    pub fn apply(self, left: &Stored, right: &Stored) -> Result<Stored> {
        let shape = common_shape(&[&left.shape, &right.shape])?;
        if left.kind.is_float() || right.kind.is_float() {
            let pairs = reals_as(left, &shape)?.into_iter().zip(reals_as(right, &shape)?);
            return Ok(Stored::from_reals(left.kind, shape, pairs.map(|(a, b)| (self.real)(a, b))));
        }
        let pairs = repeated(&left.shape, &shape)?.into_iter().zip(repeated(&right.shape, &shape)?);
        match pairs
            .map(|(a, b)| (self.whole)(left.int(a), right.int(b)))
            .collect::<Option<Vec<_>>>()
        {
            Some(values) => Ok(Stored::from_ints(left.kind, shape, values)),
            None => invalid!("it divides an integer by zero"),
        }
    }

    pub fn pair(self, step: &Step) -> Result<Stored> {
        self.apply(step.input(0)?, step.input(1)?)
    }

    pub fn fold(self, step: &Step) -> Result<Stored> {
        let inputs = step.all_inputs()?;
        inputs[1..].iter().try_fold(inputs[0].clone(), |all, next| self.apply(&all, next))
    }
}

pub fn mean(step: &Step) -> Result<Stored> {
    DIV.apply(&ADD.fold(step)?, &Stored::from_floats(vec![], [step.inputs.len() as f32]))
}

pub fn remainder(step: &Step) -> Result<Stored> {
    let truncated =
        Binary { real: |a, b| a % b, whole: |a, b| (b != 0).then(|| a.wrapping_rem(b)) };
    let floored = Binary {
        real: |a, b| if a % b != 0.0 && (a < 0.0) != (b < 0.0) { a % b + b } else { a % b },
        whole: |a, b| {
            let rest = (b != 0).then(|| a.wrapping_rem(b))?;
            Some(if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest })
        },
    };
    if step.flag("fmod") { truncated.pair(step) } else { floored.pair(step) }
}

pub fn bit_shift(step: &Step) -> Result<Stored> {
    let shift: fn(i64, i64) -> Option<i64> = match step.choice("direction", &["LEFT", "RIGHT"])? {
        "LEFT" => |x, by| Some(x.unbounded_shl(by as u32)),
        _ if step.input(0)?.kind == DataType::U64 => {
            |x, by| Some((x as u64).unbounded_shr(by as u32) as i64)
        }
        _ => |x, by| Some(x.unbounded_shr(by as u32)),
    };
    Binary::of_bits(shift).pair(step)
}

pub fn compare(step: &Step, holds: fn(Ordering) -> bool) -> Result<Stored> {
    let left = step.input(0)?;
    let right = step.input(1)?;
    let shape = common_shape(&[&left.shape, &right.shape])?;
    let pairs = repeated(&left.shape, &shape)?.into_iter().zip(repeated(&right.shape, &shape)?);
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

pub fn select(step: &Step) -> Result<Stored> {
    let mask = step.input(0)?;
    let chosen = step.input(1)?;
    let other = step.input(2)?;
    let shape = common_shape(&[&mask.shape, &chosen.shape, &other.shape])?;
    let flat = |x: &Stored| reshaped(x, vec![x.elements()]);
    let both = joined(&[&flat(chosen)?, &flat(other)?], 0)?;
    let sides = repeated(&chosen.shape, &shape)?.into_iter().zip(repeated(&other.shape, &shape)?);
    let source =
        |(at, (first, second))| if mask.int(at) != 0 { first } else { chosen.elements() + second };
    let sources = repeated(&mask.shape, &shape)?.into_iter().zip(sides).map(source);
    Ok(picked(&both, shape, sources))
}

pub fn clip(step: &Step) -> Result<Stored> {
    let mut x = step.input(0)?.clone();
    for (place, name, limit) in [(1, "min", MAX), (2, "max", MIN)] {
        let stated = step.float(name).map(|bound| Stored::from_floats(vec![], [bound as f32]));
        if let Some(bound) = step.filled(place).cloned().or(stated) {
            x = limit.apply(&x, &reshaped(&bound, vec![])?)?;
        }
    }
    Ok(x)
}

pub fn is_infinite(step: &Step) -> Result<Stored> {
    let counts = |sign| step.int(sign) != Some(0);
    test(step, |x| {
        x.is_infinite() && counts(if x > 0.0 { "detect_positive" } else { "detect_negative" })
    })
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn softplus(x: f64) -> f64 {
    larger(x, 0.0) + (-x.abs()).exp().ln_1p()
}

/// The function of one element that `op` names, with its parameters from `parameter`.
pub fn activation(
    op: &str,
    parameter: impl Fn(&str, f64) -> f64,
) -> Option<Box<dyn Fn(f64) -> f64>> {
    let alpha = |default| parameter("alpha", default);
    let negative =
        |slope: Box<dyn Fn(f64) -> f64>| Box::new(move |x| if x < 0.0 { slope(x) } else { x });
    Some(match op {
        "Relu" => Box::new(|x| larger(x, 0.0)),
        "Sigmoid" => Box::new(sigmoid),
        "Tanh" => Box::new(f64::tanh),
        "LeakyRelu" => {
            let alpha = alpha(0.01);
            negative(Box::new(move |x| alpha * x))
        }
        "Elu" => {
            let alpha = alpha(1.0);
            negative(Box::new(move |x| alpha * x.exp_m1()))
        }
        "Celu" => {
            let alpha = alpha(1.0);
            negative(Box::new(move |x| alpha * (x / alpha).exp_m1()))
        }
        "Selu" => {
            let alpha = alpha(1.673_263_192_2);
            let gamma = parameter("gamma", 1.050_701_022_1);
            Box::new(move |x| gamma * if x < 0.0 { alpha * x.exp_m1() } else { x })
        }
        "HardSigmoid" => {
            let alpha = alpha(0.2);
            let beta = parameter("beta", 0.5);
            Box::new(move |x| (alpha * x + beta).clamp(0.0, 1.0))
        }
        "Swish" => {
            let alpha = alpha(1.0);
            Box::new(move |x| x * sigmoid(alpha * x))
        }
        "ThresholdedRelu" => {
            let alpha = alpha(1.0);
            Box::new(move |x| if x > alpha { x } else { 0.0 })
        }
        "Shrink" => {
            let bias = parameter("bias", 0.0);
            let limit = parameter("lambd", 0.5);
            Box::new(move |x| if x.abs() > limit { x - bias * x.signum() } else { 0.0 })
        }
        _ => return None,
    })
}

pub fn activate(step: &Step) -> Result<Stored> {
    match activation(&step.op_type, |name, default| step.real(name, default)) {
        Some(function) => map(step, function),
        None => unsupported!("it is no activation"),
    }
}

/// The activation that one of ONNX Runtime's fused layers ends in.
pub fn fused(step: &Step, x: Stored) -> Result<Stored> {
    let listed = step.floats("activation_params").unwrap_or_default();
    let parameter = |name: &str, default| {
        let by_place = listed.get(usize::from(name != "alpha")).copied().map(f64::from);
        by_place.or(step.float(&format!("activation_{name}"))).unwrap_or(default)
    };
    let values = x.reals();
    Ok(match (step.text("activation").unwrap_or_default(), listed) {
        ("", _) => x.clone(),
        ("Clip", &[least, most]) => x.like(values.map(|x| x.max(least.into()).min(most.into()))),
        ("Softplus", _) => x.like(values.map(softplus)),
        ("Softsign", _) => x.like(values.map(|x| x / (1.0 + x.abs()))),
        (op, _) => match activation(op, parameter) {
            Some(function) => x.like(values.map(function)),
            None => unsupported!("its activation {op:?} is not supported"),
        },
    })
}

pub fn gelu(step: &Step) -> Result<Stored> {
    let slope = std::f64::consts::FRAC_2_PI.sqrt();
    match step.choice("approximate", &["none", "tanh"])? {
        "none" => map(step, |x| x * libm::erfc(-x / 2f64.sqrt()) / 2.0),
        _ => map(step, |x| x * sigmoid(2.0 * slope * (x + 0.044715 * x.powi(3)))),
    }
}

pub fn scaler(step: &Step) -> Result<Stored> {
    let list = |name, default| match step.floats(name).unwrap_or_default() {
        [] => Stored::from_floats(vec![], [default]),
        values => Stored::from_floats(vec![values.len()], values.iter().copied()),
    };
    MUL.apply(&SUB.apply(&step.input(0)?.as_f32(), &list("offset", 0.0))?, &list("scale", 1.0))
}
