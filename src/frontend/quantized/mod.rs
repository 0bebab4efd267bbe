//! The operators of models that come quantized.
//!
//! All forms are brought to one, QDQ: float operators between a `DequantizeLinear` and a
//! `QuantizeLinear`. `qoperators` spells the others out so, and `packed` unpacks weights of a few
//! bits. `conversions` lowers the two that remain.

mod conversions;
mod packed;
mod qoperators;

pub use conversions::{
    RULES, dequantize, exact_mask, integer_kind, quantize, stated_range, target_range,
};
pub use qoperators::expand;
