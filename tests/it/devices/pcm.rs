//! Phase-change cells, read one by one and compared with the moments of AIHWKit's formulas.

use super::{COLS, ROWS, layer, layer_of, outputs};
use serde_json::json;

const SECOND: f64 = 1.0;
const DAY: f64 = 86_400.0;
const YEAR: f64 = 365.0 * DAY;

/// In microsiemens.
#[derive(Debug)]
struct Spread {
    mean: f64,
    deviation: f64,
}

impl Spread {
    /// Of values with weights.
    fn of(values: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut count = 0.0;
        let mut sum = 0.0;
        let mut squares = 0.0;
        for (value, weight) in values {
            count += weight;
            sum += weight * value;
            squares += weight * value * value;
        }
        Self { mean: sum / count, deviation: (squares / count - (sum / count).powi(2)).sqrt() }
    }
}

/// Integrates over the model's three normal variables, on a grid.
fn expected(target: f64, seconds: f64) -> Spread {
    let normal = || (-25..=25).map(|n| f64::from(n) / 5.0).map(|z| (z, (-z * z / 2.0).exp()));
    let g = target / 25.0;
    let t = seconds + 20.0;
    let mu = (-0.0155 * g.max(1e-7).ln() + 0.0244).clamp(0.049, 0.1);
    let sigma = (-0.0125 * g.max(1e-7).ln() - 0.0059).clamp(0.008, 0.045);
    let mut points = Vec::new();
    for (a, weight_a) in normal() {
        let programmed = (target + (0.26348 + 1.9650 * g - 1.1731 * g * g) * a).max(0.0);
        let q = (0.0088 / (programmed / 25.0).powf(0.65).max(1e-3)).min(0.2);
        for (b, weight_b) in normal() {
            let drifted = programmed * (t / 20.0).powf(-(mu + sigma * b).abs());
            let noise = drifted * q * ((t + 250e-9) / 500e-9).ln().sqrt();
            let read = |(c, weight_c): (f64, f64)| {
                ((drifted + noise * c).max(0.0), weight_a * weight_b * weight_c)
            };
            points.extend(normal().map(read));
        }
    }
    Spread::of(points.into_iter())
}

/// Drives one row at a time of 8-bit cells at this level, on three chips: 49,152 cells.
fn measured(level: u8, seconds: f64) -> Spread {
    let one_hot = (0..ROWS * ROWS).map(|at| if at / ROWS == at % ROWS { 127.0 } else { 0.0 });
    let device = json!({
        "cell_model": "pcm", "seconds_since_programming": seconds, "drift_compensation": false,
    });
    let layer = layer_of(&[(level ^ 0x80) as i8; ROWS * COLS]);
    let (sandbox, outcome) =
        layer.run_with(&Vec::from_iter(one_hot), Some(&device), &["--trials", "3"]);
    outcome.ok();
    let microsiemens = |sum: f32| (f64::from(sum) / 127.0 + 128.0) / 255.0 * 25.0;
    Spread::of(sandbox.array("y.npz", "y").1.into_iter().map(|sum| (microsiemens(sum), 1.0)))
}

#[test]
fn conductances_have_the_models_mean_and_deviation() {
    for seconds in [SECOND, DAY, YEAR] {
        for level in [0, 16, 85, 255] {
            let found = measured(level, seconds);
            let wanted = expected(f64::from(level) / 255.0 * 25.0, seconds);
            let errors = [found.mean / wanted.mean - 1.0, found.deviation / wanted.deviation - 1.0];
            println!("level {level} after {seconds} s: {found:.3?}, off by {errors:.4?}");
            assert!(errors.iter().all(|error| error.abs() < 0.05), "against {wanted:?}");
        }
    }
}

#[test]
fn compensation_restores_the_scale_that_drift_takes() {
    let x = Vec::from_iter(
        (0..ROWS * ROWS).map(|at| if at / ROWS == at % ROWS { 127.0 } else { -128.0 }),
    );
    let at_rest = layer().gives(&[-128.0; ROWS]);
    let magnitude = |sums: Vec<f32>| -> f64 {
        sums.iter().zip(at_rest.iter().cycle()).map(|(sum, rest)| f64::from(sum - rest).abs()).sum()
    };
    let after = |seconds: f64, compensates: bool| {
        let device = json!({
            "encoding": "differential", "cell_bits": 4, "cell_model": "pcm",
            "seconds_since_programming": seconds, "drift_compensation": compensates,
        });
        magnitude(outputs(&x, device, &[]))
    };
    // Fresh cells fall short of the weights already, since the idle cell of a pair is never below 0.
    let scale = |compensates: bool| after(YEAR, compensates) / after(0.0, false);
    // An exponent near 0.05 leaves (1 year / 20 s)^-0.05 = 0.49.
    assert!((scale(false) - 0.49).abs() < 0.03, "{}", scale(false));
    assert!((scale(true) - 1.0).abs() < 0.01, "{}", scale(true));
}

#[test]
fn an_age_without_pcm_cells_gets_a_notice() {
    let device = json!({ "seconds_since_programming": DAY });
    layer().run_with(&[0.0; ROWS], Some(&device), &[]).1.fails(0, "unless cell_model is `pcm`");
}
