//! The `weight_bits` of a mapping file.

use super::net::Net;
use super::{output_error, verified};
use crate::support::{Outcome, Sandbox};
use serde_json::{Value, json};

const PHYSICAL: &str = "--calibrate x.npy --chip reram-edge --replication none --effort low";
const PINNED: &str = "--mapping pins.json";

/// On `reram-edge`, `conv0` takes 4 crossbars at 8 bits, and `conv1` takes 2.
fn two_layers(pins: Value) -> Sandbox {
    let mut net = Net::new(0);
    let first = net.conv("x", [3, 128], 3, 1);
    let last = net.conv(&first, [128, 64], 1, 1);
    let sandbox = net.save(&last);
    pin(&sandbox, pins);
    sandbox
}

fn pin(sandbox: &Sandbox, layers: Value) {
    sandbox.write("pins.json", json!({ "layers": layers }).to_string());
}

fn crossbars(sandbox: &Sandbox) -> Vec<u64> {
    let report = sandbox.json("net.pimc/report.json");
    let all = report["layers"].as_array().unwrap().iter();
    all.filter_map(|layer| layer["crossbars"].as_u64().filter(|&count| count > 0)).collect()
}

fn outputs(sandbox: &Sandbox, flags: &str) -> Vec<f32> {
    sandbox.line(&format!("run net.pimc --input x.npy -o y.npz {flags}")).ok();
    sandbox.array("y.npz", "conv1").1
}

#[test]
fn each_layer_takes_the_columns_of_its_own_width() {
    let sandbox = two_layers(json!({ "conv0": { "weight_bits": 4 } }));
    let uniform = [8, 4]
        .map(|bits| output_error(&verified(&sandbox, &format!("{PHYSICAL} --weight-bits {bits}"))));
    let mixed = output_error(&verified(&sandbox, &format!("{PHYSICAL} {PINNED}")));
    assert_eq!(crossbars(&sandbox), [2, 2]);
    assert!(2.0 * uniform[0] < mixed && mixed < uniform[1], "{uniform:?} {mixed}");

    // The flag gives the width of the other layers, which may be the narrower.
    pin(&sandbox, json!({ "conv0": { "weight_bits": 8 } }));
    verified(&sandbox, &format!("{PHYSICAL} {PINNED} --weight-bits 2"));
    assert_eq!(crossbars(&sandbox), [4, 1]);
    let manifest = sandbox.json("net.pimc/manifest.json");
    assert_eq!(manifest["bits"], 8);
    assert_eq!(manifest["pinned_bits"], json!({ "layers": { "conv0": 8 }, "others": 2 }));
}

#[test]
fn pinning_every_layer_is_the_flag() {
    let sandbox = two_layers(json!({ "*": { "weight_bits": 3 } }));
    let programs = |flags: &str| {
        verified(&sandbox, &format!("{PHYSICAL} {flags}"));
        (sandbox.json("net.pimc/report.json")["timing"].clone(), outputs(&sandbox, ""))
    };
    assert_eq!(programs(PINNED), programs("--weight-bits 3"));
}

#[test]
fn a_name_comes_before_a_pattern_and_a_long_pattern_before_a_short_one() {
    let width = |bits: u8| json!({ "weight_bits": bits });
    let sandbox = two_layers(json!({ "*": width(2), "conv[01]": width(6), "conv1": width(4) }));
    verified(&sandbox, &format!("{PHYSICAL} {PINNED}"));
    let manifest = sandbox.json("net.pimc/manifest.json");
    assert_eq!(manifest["pinned_bits"]["layers"], json!({ "conv0": 6, "conv1": 4 }));
    assert_eq!(manifest["bits"], 6);
}

#[test]
fn every_chip_and_encoding_gives_the_same_sums() {
    let sandbox = two_layers(json!({ "conv0": { "weight_bits": 3, "copies": 2 } }));
    verified(&sandbox, &format!("--calibrate x.npy --cores 4 {PINNED}"));
    let logical = outputs(&sandbox, "");
    verified(&sandbox, &format!("{PHYSICAL} {PINNED}"));
    assert_eq!(outputs(&sandbox, "--exact"), logical);
    for encoding in ["offset", "offset-flipped", "differential"] {
        let device = json!({ "encoding": encoding, "adc_bits": 16, "adc_range": 1.0 });
        sandbox.write("device.json", device.to_string());
        assert_eq!(outputs(&sandbox, "--device device.json"), logical, "{encoding}");
    }
}

#[test]
fn an_emitted_mapping_keeps_the_widths_of_a_whole_model_and_of_one_in_segments() {
    let sandbox = two_layers(json!({ "conv0": { "weight_bits": 4 } }));
    let mut results = Vec::new();
    for chips in [1, 2] {
        let flags = format!("{PHYSICAL} --chips {chips} --emit mapping");
        verified(&sandbox, &format!("{flags} {PINNED}"));
        let first = (sandbox.read("net.pimc/mapping.json"), crossbars(&sandbox));
        sandbox.write("again.json", &first.0);
        verified(&sandbox, &format!("{flags} --mapping again.json"));
        assert_eq!((sandbox.read("net.pimc/mapping.json"), vec![2, 2]), first);
        results.push(outputs(&sandbox, "--exact"));
    }
    assert_eq!(results[0], results[1]);
}

#[test]
fn a_width_that_cannot_apply_is_refused() {
    let sandbox = two_layers(json!({ "conv0": { "weight_bits": 4 } }));
    sandbox.line(&format!("net.onnx {PINNED}")).fails(2, "is for int8");
    let line = format!("net.onnx --calibrate x.npy {PINNED}");
    for (name, bits, message) in [
        ("conv0", json!(9), "from 2 to 8, not 9"),
        ("conv0", json!("4"), "from 2 to 8"),
        ("x", json!(4), "no layer with weights"),
        ("fc*", json!(4), "no layer with weights"),
    ] {
        pin(&sandbox, json!({ name: { "weight_bits": bits } }));
        sandbox.line(&line).fails(2, message);
    }
    let segment = json!({ "from": "conv1", "layers": { "conv1": { "weight_bits": 4 } } });
    sandbox.write("pins.json", json!({ "segments": [segment] }).to_string());
    sandbox.line(&line).fails(2, "not in a segment's");
}

#[test]
fn a_piece_of_a_layer_has_no_width_of_its_own() {
    let sandbox = two_layers(json!({ "conv0[0:64]": { "weight_bits": 4 } }));
    sandbox.line(&format!("net.onnx {PHYSICAL} {PINNED}")).fails(2, "the whole layer, `conv0`");
}

#[test]
fn the_report_gives_each_layer_its_width() {
    let sandbox = two_layers(json!({ "conv0": { "weight_bits": 2 } }));
    let summary = sandbox.line(&format!("net.onnx {PHYSICAL} {PINNED}")).ok();
    assert!(summary.contains("2- to 8-bit weights") && summary.contains("up to 8 cells"));
    let report = sandbox.json("net.pimc/report.json");
    let all = report["layers"].as_array().unwrap().iter();
    assert_eq!(all.filter_map(|layer| layer["weight_bits"].as_u64()).collect::<Vec<_>>(), [2]);
}

#[test]
fn notices_tell_of_the_widths_that_were_compiled() {
    let sandbox = two_layers(json!({ "*": { "weight_bits": 2 } }));
    let notices = |flags: &str| {
        let Outcome { status, stderr, .. } = sandbox.line(&format!("net.onnx {PHYSICAL} {flags}"));
        assert_eq!(status, Some(0), "{stderr}");
        stderr
    };
    let narrow = notices("--weight-bits 2");
    assert!(narrow.contains("signal-to-noise ratio of only"), "{narrow}");
    assert!(notices(PINNED).contains(narrow.lines().next().unwrap()));

    pin(&sandbox, json!({ "*": { "weight_bits": 8 } }));
    let widened = notices(&format!("{PINNED} --weight-bits 2"));
    assert!(widened.contains("no layer keeps 2-bit weights"), "{widened}");
    assert!(!widened.contains(narrow.lines().next().unwrap()), "{widened}");
}
