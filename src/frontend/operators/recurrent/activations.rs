//! The activations that a recurrent layer names in its attributes.

use super::Call;
use crate::frontend::builder::{Builder, Value};
use crate::graph::StepOp;
use pimc_base::{Result, invalid};
use pimc_onnx::{NodeExt, NodeProto};

/// One of the standard operators, or one of the two functions that only these layers have.
#[derive(Clone)]
pub enum Activation {
    Operator(NodeProto),
    Affine { slope: f64, offset: f64 },
    ScaledTanh { height: f64, slope: f64 },
}

/// The activations of one direction. The node lists those of all directions in a row, and each
/// takes the next alpha and the next beta, if it has such a parameter.
pub fn of_direction(call: &Call, direction: usize, directions: usize) -> Result<Vec<Activation>> {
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
    let activations =
        names.into_iter().map(|name| Activation::named(name, &mut alphas, &mut betas));
    Ok(activations.collect::<Result<Vec<_>>>()?[direction * usual.len()..][..usual.len()].into())
}

impl Activation {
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
        let alpha = if has_alpha { alphas.next() } else { None };
        let beta = if has_beta { betas.next() } else { None };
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
                let activated = code.apply(StepOp::Tanh, sloped);
                code.mul(activated, height)
            }),
        }
    }
}
