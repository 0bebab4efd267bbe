//! The operators of models that come quantized.
//!
//! All forms are brought to one, QDQ: float operators between a `DequantizeLinear` and a
//! `QuantizeLinear`. `qoperators` spells the others out so, and `packed` unpacks weights of a few
//! bits. `operators::quantization` lowers the two that remain.

mod packed;
mod qoperators;

pub use qoperators::expand;
