//! The activations that a recurrent layer names in its attributes.

use super::Call;
use crate::frontend::builder::{Builder, Value};
use crate::graph::StepOp;
use pimc_base::{Result, invalid};
use pimc_onnx::{NodeExt, NodeProto};

#[derive(Clone)]
pub enum Curve {
    Operator(NodeProto),
    Affine { slope: f64, offset: f64 },
    ScaledTanh { height: f64, slope: f64 },
}

/// Each activation takes the next alpha and the next beta, if it has such a parameter.
pub fn of_direction(call: &Call, direction: usize, directions: usize) -> Result<Vec<Curve>> {
    let usual: &[&str] = match &*call.op_type {
        "RNN" => &["Tanh"],
        "GRU" => &["Sigmoid", "Tanh"],
        _ => &["Sigmoid", "Tanh", "Tanh"],
    };
    let names = call.texts("activations").unwrap_or_else(|| usual.repeat(directions));
    if names.len() < usual.len() * directions {
        invalid!("it has {} activations, and needs {}", names.len(), usual.len() * directions);
    }
    let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
        .map(|name| call.floats(name).unwrap_or_default().iter().copied());
    let curves = names.into_iter().map(|name| Curve::named(name, &mut alphas, &mut betas));
    Ok(curves.collect::<Result<Vec<_>>>()?[direction * usual.len()..][..usual.len()].into())
}

impl Curve {
    fn named(
        name: &str,
        alphas: &mut impl Iterator<Item = f32>,
        betas: &mut impl Iterator<Item = f32>,
    ) -> Result<Self> {
        const ALL: &str = "Affine Elu HardSigmoid LeakyRelu Relu ScaledTanh Sigmoid Softplus \
            Softsign Tanh ThresholdedRelu";
        let Some(name) = ALL.split(' ').find(|known| known.eq_ignore_ascii_case(name)) else {
            invalid!("its activation {name:?} is not one that ONNX defines");
        };
        let has_beta = matches!(name, "Affine" | "HardSigmoid" | "ScaledTanh");
        let has_alpha = has_beta || matches!(name, "Elu" | "LeakyRelu" | "ThresholdedRelu");
        let alpha = has_alpha.then(|| alphas.next()).flatten();
        let beta = has_beta.then(|| betas.next()).flatten();
        Ok(match (name, alpha.map(f64::from).zip(beta.map(f64::from))) {
            ("Affine", Some((slope, offset))) => Self::Affine { slope, offset },
            ("ScaledTanh", Some((height, slope))) => Self::ScaledTanh { height, slope },
            ("Affine" | "ScaledTanh", None) => invalid!("its {name} needs an alpha and a beta"),
            _ => {
                let given = [("alpha", alpha), ("beta", beta)].into_iter();
                let given = given.filter_map(|(key, value)| Some((key, value?)));
                let node = NodeProto::new(name, &[], name);
                Self::Operator(given.fold(node, |node, (key, value)| node.with_float(key, value)))
            }
        })
    }

    pub fn apply(&self, builder: &mut Builder, call: &Call, x: &Value) -> Result<Value> {
        match *self {
            Self::Operator(ref node) => call.lower_inner(builder, node, x),
            Self::Affine { slope, offset } => builder.unary(x, |code, x| {
                let sloped = code.mul(x, slope);
                code.add(sloped, offset)
            }),
            Self::ScaledTanh { height, slope } => builder.unary(x, |code, x| {
                let sloped = code.mul(x, slope);
                let squashed = code.apply(StepOp::Tanh, sloped);
                code.mul(squashed, height)
            }),
        }
    }
}
