//! `vsigm` and `vtanh` on integers: Q(input bits − 4) in, Q(output bits − 1) out.

pub fn fixed_sigmoid(q: i64, input_bits: u32, output_bits: u32) -> i64 {
    in_fixed_point(|x| 1.0 / (1.0 + (-x).exp()), q, input_bits, output_bits)
}

pub fn fixed_tanh(q: i64, input_bits: u32, output_bits: u32) -> i64 {
    in_fixed_point(f64::tanh, q, input_bits, output_bits)
}

fn in_fixed_point(f: fn(f64) -> f64, q: i64, input_bits: u32, output_bits: u32) -> i64 {
    let x = q as f64 / 2f64.powi(input_bits as i32 - 4);
    let one = 1i64 << (output_bits - 1);
    ((f(x) * one as f64).round() as i64).clamp(-one, one - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_values_and_saturation() {
        assert_eq!(fixed_sigmoid(0, 16, 16), 16384);
        assert_eq!(fixed_sigmoid(4096, 16, 16), 23955);
        assert_eq!(fixed_sigmoid(32767, 16, 8), 127);
        assert_eq!(fixed_tanh(-4096, 16, 16), -24956);
        assert_eq!(fixed_tanh(32767, 16, 16), 32767);
        assert_eq!(fixed_tanh(-128, 8, 8), -128);
    }
}
