//! The three encodings and their converters, against a model that visits one cell at a time.

use super::{COLS, ROWS, input, layer, layer_of, outputs, weights};
use crate::support::assembly::{Assembly, X, Y, program};
use serde_json::{Value, json};

const ENCODINGS: [&str; 3] = ["offset", "offset-flipped", "differential"];

#[derive(Clone, Copy, serde::Serialize)]
struct Design {
    encoding: &'static str,
    cell_bits: u32,
    dac_bits: u32,
    active_rows: usize,
    adc_bits: u32,
    adc_range: f64,
}

impl Design {
    /// One output, for inputs that have been raised by 128.
    fn product(self, weights: &[i64], raised: &[i64]) -> f64 {
        let blocks = weights.chunks(self.active_rows).zip(raised.chunks(self.active_rows));
        let analog: f64 = blocks.map(|(weights, raised)| self.block(weights, raised)).sum();
        let offset = if self.encoding == "differential" { 0 } else { raised.iter().sum() };
        analog - 128.0 * (offset + weights.iter().sum::<i64>()) as f64
    }

    fn block(self, weights: &[i64], raised: &[i64]) -> f64 {
        let cell_base = 2i64.pow(self.cell_bits);
        let dac_base = 2i64.pow(self.dac_bits);
        let powers = |base: i64| (0..).map(move |n| base.pow(n)).take_while(|&power| power < 256);
        let mut total = 0.0;
        for cell_place in powers(cell_base) {
            let level = |&weight: &i64| match self.encoding {
                "differential" => weight / cell_place % cell_base,
                _ => (weight + 128) / cell_place % cell_base,
            };
            let levels = Vec::from_iter(weights.iter().map(level));
            for dac_place in powers(dac_base) {
                let digits = Vec::from_iter(raised.iter().map(|x| x / dac_place % dac_base));
                let largest_digit = (255 / dac_place).min(dac_base - 1);
                let sum = self.column(&levels, &digits, largest_digit);
                total += sum * (cell_place * dac_place) as f64;
            }
        }
        total
    }

    fn column(self, levels: &[i64], digits: &[i64], largest_digit: i64) -> f64 {
        let top = 2i64.pow(self.cell_bits) - 1;
        let sum: i64 = levels.iter().zip(digits).map(|(level, digit)| level * digit).sum();
        let may_flip = self.encoding == "offset-flipped";
        let largest = self.active_rows as i64 * top / if may_flip { 2 } else { 1 } * largest_digit;
        let limit = self.adc_range * largest as f64;
        let magnitude_bits = self.adc_bits - u32::from(self.encoding == "differential");
        let step = (limit / f64::from(2u32.pow(magnitude_bits) - 1)).max(1.0);
        let convert = |sum: i64| ((sum as f64).clamp(-limit, limit) / step).round() * step;
        if may_flip && 2 * levels.iter().sum::<i64>() > top * levels.len() as i64 {
            let full = top * digits.iter().sum::<i64>();
            return full as f64 - convert(full - sum);
        }
        convert(sum)
    }
}

#[test]
fn coarse_converters_give_what_each_cell_adds_up_to() {
    let weights = weights();
    let exact = layer().gives(&input());
    let raised = Vec::from_iter(input().iter().map(|&x| x as i64 + 128));
    for encoding in ENCODINGS {
        for (cell_bits, dac_bits, active_rows) in [(2, 1, 128), (3, 3, 50), (8, 8, 16)] {
            // The range clips some sums, and puts none halfway between two codes.
            let adc_range = if encoding == "differential" { 0.0731 } else { 0.2731 };
            let design =
                Design { encoding, cell_bits, dac_bits, active_rows, adc_bits: 4, adc_range };
            let found = outputs(&input(), json!(design), &[]);
            assert_ne!(found, exact);
            for (output, &found) in found[..COLS].iter().enumerate() {
                let column = weights[output..].iter().step_by(COLS).map(|&weight| weight.into());
                let expected = design.product(&Vec::from_iter(column), &raised);
                // Half for the last rounding, and the spacing of an `f32` at 128 × 255 × 255.
                let is_rounded = (f64::from(found) - expected).abs() <= 0.5 + 0.5;
                assert!(is_rounded, "{}: {found} for {expected}", json!(design));
            }
        }
    }
}

#[test]
fn every_slicing_is_exact_with_a_wide_converter() {
    let layer = layer_of(&Vec::from_iter(weights().iter().map(|&weight| weight.max(-127))));
    let mostly = |rest: f32| input().into_iter().map(move |x| if x > 60.0 { x } else { rest });
    let x = Vec::from_iter(input().into_iter().chain(mostly(0.0)).chain(mostly(-128.0)));
    let exact = layer.gives(&x);
    for encoding in ENCODINGS {
        for cell_bits in 1..=8 {
            let device = json!({
                "encoding": encoding, "cell_bits": cell_bits, "dac_bits": 1 + cell_bits * 3 % 8,
                "active_rows": 19 * cell_bits, "adc_bits": 32,
            });
            let (sandbox, outcome) = layer.run_with(&x, Some(&device), &[]);
            outcome.ok();
            assert_eq!(sandbox.array("y.npz", "y").1, exact, "{device}");
        }
    }
}

#[test]
fn sums_of_wide_inputs_stay_exact() {
    let code = program().ld(0, X, 2 * ROWS as i32).setbw(16, 32).mvmul(512, 0, 0).st(Y, 512, 4);
    let ones = Assembly::int8((ROWS, 16), (1, 32), &[code]).with_matrix(ROWS, &[1i8; ROWS]);
    let x = Vec::from_iter((0..ROWS).map(|row| (32_767 - 101 * row) as f32));
    for device in [json!({}), json!({ "encoding": "offset" })] {
        let (sandbox, outcome) = ones.run_with(&x, Some(&device), &[]);
        outcome.ok();
        assert_eq!(sandbox.array("y.npz", "y").1, [x.iter().sum::<f32>()], "{device}");
    }
}

#[test]
fn flipping_saves_a_bit_of_the_converter() {
    let heavy = layer_of(&Vec::from_iter(weights().iter().map(|weight| weight | 0x55)));
    let x = [127.0; ROWS];
    let is_exact = |encoding: &str, adc_bits: u32| {
        let device =
            json!({ "encoding": encoding, "cell_bits": 2, "dac_bits": 1, "adc_bits": adc_bits });
        let (sandbox, outcome) = heavy.run_with(&x, Some(&device), &[]);
        outcome.ok();
        sandbox.array("y.npz", "y").1 == heavy.gives(&x)
    };
    assert!(is_exact("offset", 9) && !is_exact("offset", 8));
    assert!(is_exact("offset-flipped", 8) && !is_exact("offset-flipped", 7));
}

#[test]
fn a_weight_that_pairs_cannot_hold_gets_a_notice() {
    let lowest = layer_of(&[i8::MIN; ROWS * COLS]);
    let device: Value = json!({ "encoding": "differential", "cell_bits": 1 });
    let (sandbox, outcome) = lowest.run_with(&[-127.0; ROWS], Some(&device), &[]);
    outcome.fails(0, "weights of -128 are stored as -127");
    // Each row is driven with 1, and the 128 that was added is taken off with the true weight.
    assert_eq!(sandbox.array("y.npz", "y").1[0], 128.0 * (-127.0 + 128.0 * 128.0));
}
