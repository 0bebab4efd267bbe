//! Lowers `QuantizeLinear` and `DequantizeLinear`.
//!
//! The graph stays real: each becomes a clamp whose node states a quantization, to which the
//! integer rewrite rounds. A quantized tensor holds its integers as real values, so that operators
//! which only move or compare them need nothing special.

use super::{Call, Rule, Scope};
use crate::frontend::builder::{Builder, Value};
use crate::graph::Quantization;
use pimc_base::tensor::DataType;
use pimc_base::{Error, Result, invalid};
use pimc_onnx::conversion::{QUANTIZE, limits, result_kind};
use pimc_onnx::{NodeExt, NodeProto, conversion as linear};

const CONSTANT_SCALE: Rule = Rule("a constant scale and zero point");
const ONE_SCALE: Rule = Rule("activations of 8 or 16 bits with one scale for the whole tensor");
pub const RULES: &[Rule] = &[CONSTANT_SCALE, ONE_SCALE];

/// An activation's quantization as the model gives it.
#[derive(Clone, Copy, PartialEq)]
struct ModelQuantization {
    scale: f32,
    zero_point: i32,
    /// What to add to the model's integers to make them signed.
    to_signed: i32,
    bits: u8,
}

pub fn quantize(builder: &mut Builder, call: &Call) -> Result<Value> {
    call.input(1)?;
    let own = ModelQuantization::of(call, call)?;
    let clamped = with_quantization(builder, call.input(0)?, own.of_reals(), &call.input[0])?;
    let integers = builder.unary(&clamped, |code, x| {
        let steps = code.mul(x, 1.0 / f64::from(own.scale));
        code.add(steps, f64::from(own.zero_point))
    })?;
    with_quantization(builder, &integers, own.of_integers(), first_output(call))
}

pub fn dequantize(builder: &mut Builder, call: &Call) -> Result<Value> {
    call.input(1)?;
    let own = ModelQuantization::of(call, call)?;
    // Right after a QuantizeLinear with the same parameters, the pair is one rounding of that one's
    // input. If those parameters are unusable, that node has reported it.
    let partner = call.scope.producer(&call.input[0]).filter(|node| node.is(QUANTIZE));
    let partner =
        partner.filter(|node| ModelQuantization::of(call, node).is_ok_and(|other| other == own));
    let reals = match partner.and_then(|node| call.scope.value(node.input.first()?)) {
        Some(unrounded) => unrounded.clone(),
        None => {
            let integers =
                with_quantization(builder, call.input(0)?, own.of_integers(), &call.input[0])?;
            builder.unary(&integers, |code, q| {
                let steps = code.sub(q, f64::from(own.zero_point));
                code.mul(steps, f64::from(own.scale))
            })?
        }
    };
    with_quantization(builder, &reals, own.of_reals(), first_output(call))
}

/// The model's type for a tensor that was quantized, and since then only moved or compared.
pub fn integer_kind<'a>(scope: &'a dyn Scope, mut name: &'a str) -> Option<DataType> {
    loop {
        if let Some(kind) = scope.kind(name).filter(|kind| !kind.is_float()) {
            return Some(kind);
        }
        let node = scope.producer(name)?;
        if linear::is_conversion(node) {
            let zero_point = node.input.get(2).and_then(|name| scope.kind(name));
            return result_kind(node, zero_point).ok().filter(|kind| !kind.is_float());
        }
        if node.is("Cast") {
            return DataType::from_code(node.int("to")?).ok().filter(|kind| !kind.is_float());
        }
        name = node.input.first()?;
    }
}

/// States a quantization for a tensor of zeros and ones, which then needs no calibration. Its range
/// ends below 2, since a product with the mask gets its scale from the worst case.
pub fn exact_mask(builder: &mut Builder, mask: &Value, name: &str) -> Result<Value> {
    if mask.is_constant() {
        return Ok(mask.clone());
    }
    with_quantization(
        builder,
        mask,
        Quantization { scale: 1.0 / 128.0, zero_point: -128, bits: 8 },
        name,
    )
}

/// The range to which `node` saturates its input, if it quantizes that.
pub fn target_range(call: &Call, node: &NodeProto) -> Option<[f64; 2]> {
    let own = ModelQuantization::of(call, Some(node).filter(|node| node.is(QUANTIZE))?).ok()?;
    Some(own.of_reals().range())
}

/// The range of a tensor that the model quantizes.
pub fn stated_range(builder: &Builder, value: &Value) -> Option<[f64; 2]> {
    stated(builder, value).map(Quantization::range)
}

fn stated(builder: &Builder, value: &Value) -> Option<Quantization> {
    builder.graph[value.node()?].value.as_ref()?.quantization
}

fn first_output<'a>(call: &Call<'a>) -> &'a str {
    call.node.writes().next().unwrap_or_default()
}

/// `value`, which is the model's tensor `name`, held by a node that states `quantization`.
fn with_quantization(
    builder: &mut Builder,
    value: &Value,
    quantization: Quantization,
    name: &str,
) -> Result<Value> {
    if stated(builder, value) == Some(quantization) {
        return Ok(value.clone());
    }
    let [min, max] = quantization.range();
    let clamped = builder.unary(value, |code, x| {
        let raised = code.max(x, min);
        code.min(raised, max)
    })?;
    let node = clamped.node().ok_or_else(|| Error::Internal("a clamp made no node".into()))?;
    let elements = builder.graph[node].shape.elements();
    builder.label(name, &clamped);
    // A broadcast value is no view of its node, which must state its quantization all the same.
    builder.label("", &Value::dense(node, vec![elements]));
    builder.graph[node].value.iter_mut().for_each(|view| view.quantization = Some(quantization));
    Ok(clamped)
}

impl ModelQuantization {
    /// The quantization of `node`, which is the call's own node or the QuantizeLinear before it.
    fn of(call: &Call, node: &NodeProto) -> Result<Self> {
        let parameter = |place: usize| {
            let Some(name) = node.input.get(place).filter(|name| !name.is_empty()) else {
                return Ok(None);
            };
            let values = call.scope.value(name).and_then(Value::to_floats);
            match &*values.ok_or_else(|| call.breaks(CONSTANT_SCALE))? {
                [first, rest @ ..] if rest.iter().all(|other| other.total_cmp(first).is_eq()) => {
                    Ok(Some(*first))
                }
                _ => Err(call.breaks(ONE_SCALE)),
            }
        };
        let scale = parameter(1)?.unwrap_or_default() as f32;
        if !(scale > 0.0 && scale.is_normal() && (scale * 65536.0).is_finite()) {
            invalid!("its scale is {scale:e}, and must be a positive number of ordinary size");
        }
        let zero_point = parameter(2)?.unwrap_or_default() as i32;
        let declared = node.input.get(2).and_then(|name| call.scope.kind(name));
        let kind = if node.is(QUANTIZE) {
            Some(result_kind(node, declared)?)
        } else {
            declared.or_else(|| integer_kind(call.scope, &node.input[0]))
        };
        let Some(kind @ (DataType::I8 | DataType::U8 | DataType::I16 | DataType::U16)) = kind
        else {
            return Err(call.breaks(ONE_SCALE));
        };
        let bits = 8 * kind.bytes() as u8;
        let to_signed = -(1 << (bits - 1)) - limits(kind)?[0] as i32;
        Ok(Self { scale, zero_point, to_signed, bits })
    }

    /// For the tensor's real values.
    fn of_reals(self) -> Quantization {
        Quantization {
            scale: self.scale,
            zero_point: self.zero_point + self.to_signed,
            bits: self.bits,
        }
    }

    /// For the model's integers themselves, taken as real values.
    fn of_integers(self) -> Quantization {
        Quantization { scale: 1.0, zero_point: self.to_signed, bits: self.bits }
    }
}
