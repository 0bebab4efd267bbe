//! Analog faults, measured on one layer and compared with their closed forms.

use super::{COLS, ROWS, input, layer, outputs};
use crate::support::arrays::npy;
use crate::support::assembly::{Assembly, X, Y, program};
use serde_json::json;

/// The mean square of the difference from exact sums.
fn variance(found: &[f32]) -> f64 {
    let exact = layer().gives(&input());
    let errors = found.iter().zip(exact.iter().cycle()).map(|(a, b)| f64::from(a - b));
    errors.map(|error| error * error).sum::<f64>() / found.len() as f64
}

/// σ² (2ᶜ − 1)² Σₛ 4ᶜˢ Σᵢ xᵢ², for cells of c bits.
fn closed_form(deviation: f64, cell_bits: i32) -> f64 {
    let places: f64 = (0..8 / cell_bits).map(|cell| 4f64.powi(cell_bits * cell)).sum();
    let energy: f64 = input().iter().map(|&x| f64::from(x * x)).sum();
    (deviation * (2f64.powi(cell_bits) - 1.0)).powi(2) * places * energy
}

#[test]
fn with_no_faults_the_result_is_that_of_a_plain_run() {
    let exact = layer().gives(&input());
    let zeros = json!({ "programming_variation": 0, "read_noise": 0, "stuck_low": 0 });
    let enough_adc = json!({ "cell_bits": 2, "dac_bits": 1, "adc_bits": 10 });
    for device in [json!({}), zeros, json!({ "cell_bits": 3, "dac_bits": 5 }), enough_adc] {
        assert_eq!(outputs(&input(), device.clone(), &[]), exact, "{device}");
    }
}

#[test]
fn output_variance_matches_the_closed_form() {
    // 12,800 errors estimate a variance to 1.25%, so this allows four standard errors.
    for fault in ["programming_variation", "read_noise"] {
        for cell_bits in [2, 8] {
            let device = json!({ fault: 0.03, "cell_bits": cell_bits });
            let measured = variance(&outputs(&input(), device, &["--trials", "100"]));
            let ratio = measured / closed_form(0.03, cell_bits);
            assert!((ratio - 1.0).abs() < 0.05, "{fault} with {cell_bits}-bit cells: {ratio}");
        }
    }
}

#[test]
fn both_cells_of_a_pair_add_their_errors() {
    // The inputs are read from their lowest, so these drive the rows with 0 and 1.
    let x = Vec::from_iter((0..ROWS).map(|row| (row % 2) as f32 - 128.0));
    let exact = layer().gives(&x);
    for fault in ["programming_variation", "read_noise"] {
        let device = json!({ fault: 0.03, "encoding": "differential", "active_rows": 48 });
        let found = outputs(&x, device, &["--trials", "100"]);
        let squares = found.iter().zip(exact.iter().cycle()).map(|(a, b)| (a - b).powi(2));
        let ratio = squares.sum::<f32>() / 12_800.0 / (2.0 * (0.03f32 * 255.0).powi(2) * 64.0);
        assert!((ratio - 1.0).abs() < 0.05, "{fault}: {ratio}");
    }
}

#[test]
fn read_noise_is_gaussian_and_unrelated_between_columns() {
    let exact = layer().gives(&input());
    let found = outputs(&input().repeat(100), json!({ "read_noise": 0.03 }), &[]);
    let deviation = closed_form(0.03, 8).sqrt();
    let errors = found.iter().zip(exact.iter().cycle()).map(|(a, b)| f64::from(a - b) / deviation);
    let errors = Vec::from_iter(errors);
    // Each bound is four standard errors of 12,800 draws.
    let tails = errors.iter().filter(|error| error.abs() > 2.0).count() as f64 / 12_800.0;
    assert!((tails - 0.0455).abs() < 0.0074, "{tails}");
    for distance in [1, COLS, 2 * COLS] {
        let products = errors.iter().zip(&errors[distance..]).map(|(a, b)| a * b);
        let correlation = products.sum::<f64>() / 12_800.0;
        assert!(correlation.abs() < 0.036, "{correlation} at a distance of {distance}");
    }
}

#[test]
fn programming_faults_stay_with_a_copy_and_noise_changes_with_each_read() {
    let twice = input().repeat(2);
    let programmed = outputs(&twice, json!({ "programming_variation": 0.01 }), &[]);
    assert_ne!(programmed[..COLS], programmed[COLS..2 * COLS]);
    assert_eq!(programmed[..2 * COLS], programmed[2 * COLS..]);
    let noisy = outputs(&twice, json!({ "read_noise": 0.01 }), &[]);
    assert_ne!(noisy[..2 * COLS], noisy[2 * COLS..]);
}

#[test]
fn the_seed_decides_the_faults() {
    let run =
        |seed| outputs(&input(), json!({ "stuck_low": 0.1, "read_noise": 0.1 }), &["--seed", seed]);
    assert_eq!(run("7"), run("7"));
    assert_ne!(run("7"), run("8"));
}

#[test]
fn stuck_cells_and_converters_give_known_sums() {
    let ones = [1.0; ROWS];
    let all = |value: f32| vec![value; 2 * COLS];
    assert_eq!(outputs(&ones, json!({ "stuck_low": 1 }), &[]), all(-128.0 * 128.0));
    assert_eq!(outputs(&ones, json!({ "stuck_high": 1, "cell_bits": 2 }), &[]), all(127.0 * 128.0));
    // A column gives 128 × 255, which is 1/128 of the most that it could.
    let clipped = json!({ "stuck_high": 1, "adc_range": 1.0 / 256.0 });
    assert_eq!(outputs(&ones, clipped, &[]), all(64.0 * 255.0 - 128.0 * 128.0));
    let coarse = json!({ "stuck_high": 1, "adc_bits": 4 });
    assert_eq!(outputs(&ones, coarse, &[]), all(-128.0 * 128.0));
}

#[test]
fn labels_give_accuracy_and_trials_its_spread() {
    let code = program().ld(0, X, 2).setbw(8, 16).mvmul(16, 0, 0).st(Y, 16, 4);
    let sandbox = Assembly::int8((2, 8), (2, 16), &[code]).with_matrix(2, &[9i8, 0, 0, 9]).write();
    sandbox.write("x.npy", npy(&[4, 1, 2], &[5f32, 1.0, 1.0, 5.0, 3.0, 2.0, 2.0, 3.0]));
    sandbox.write("labels.npy", npy(&[4], &[0u8, 1, 1, 1]));
    sandbox.write("device.json", r#"{ "programming_variation": 0.2 }"#);
    let run = |flags: &[&str]| sandbox.pimc(&[&["run", "b", "--input", "x.npy"], flags].concat());
    assert!(run(&["--labels", "labels.npy"]).ok().contains("top-1 accuracy 75.00% (3 of 4)"));

    let flags = ["--labels", "labels.npy", "--device", "device.json", "--trials", "9", "--json"];
    let accuracy = &run(&flags).json()["accuracy"];
    assert_eq!(accuracy["trials"].as_array().unwrap().len(), 9);
    assert!(accuracy["deviation"].as_f64().unwrap() > 0.0);

    sandbox.write("labels.npy", npy(&[3], &[0u8, 1, 1]));
    run(&["--labels", "labels.npy"]).fails(2, "3 labels for 4 predictions");
    sandbox.write("labels.npy", npy(&[4], &[1u8, 2, 2, 2]));
    run(&["--labels", "labels.npy"]).fails(2, "label 2 is not one of the 2 classes");
}

#[test]
fn a_wrong_device_is_refused_by_name() {
    let cases = [
        (json!({ "noise": 0.1 }), "unknown field `noise`"),
        (json!({ "cell_bits": 0 }), "cell_bits is 0, but must be from 1 to 8"),
        (json!({ "read_noise": "low" }), "read_noise"),
        (json!({ "stuck_low": 0.75, "stuck_high": 0.75 }), "stuck_low + stuck_high is 1.5"),
        (json!({ "encoding": "paired" }), "expected one of `offset`"),
        (json!({ "adc_range": "wide" }), "neither `calibrated` nor a share"),
        (json!({ "active_rows": 0 }), "active_rows is 0"),
        (json!({ "seconds_since_programming": -1 }), "seconds_since_programming is -1"),
    ];
    for (device, message) in cases {
        layer().run_with(&input(), Some(&device), &[]).1.fails(3, message);
    }
    let ideal = Assembly::ideal(1, 1, &[program().ld(0, X, 1).st(Y, 0, 1)]);
    ideal.run_with(&[0.0], Some(&json!({})), &[]).1.fails(2, "--numerics int8");
}
