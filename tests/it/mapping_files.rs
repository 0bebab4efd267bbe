//! Patterns, stages and groups of cores in a mapping file.

use crate::support::onnx::Net;
use crate::support::{Outcome, Sandbox};
use serde_json::{Value, json};

const TWO_BLOCKS: &str = "
    x = input 1x8x32x32
    early1 = Conv x w16x8x3x3 pads=[1,1,1,1]; early2 = Conv early1 w16x16x3x3 pads=[1,1,1,1]
    earlypool = MaxPool early2 kernel_shape=[2,2] strides=[2,2]
    late1 = Conv earlypool w32x16x3x3 pads=[1,1,1,1]; late2 = Conv late1 w32x32x3x3 pads=[1,1,1,1]";

fn compile(layers: Value, flags: &str) -> Outcome {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::parse(TWO_BLOCKS).encode());
    sandbox.write("pins.json", json!({ "layers": layers }).to_string());
    let chip = "--cores 12 --xbar 32 --xbars-per-core 16 --effort low";
    sandbox.line(&format!("m.onnx --mapping pins.json --verify --json {chip} {flags}"))
}

fn layer<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["layers"].as_array().unwrap().iter().find(|layer| layer["name"] == name).unwrap()
}

fn cores(report: &Value, name: &str) -> Vec<u64> {
    serde_json::from_value(layer(report, name)["cores"].clone()).unwrap()
}

#[test]
fn a_name_overrides_a_long_pattern_and_that_a_short_one_key_by_key() {
    let layers = json!({
        "*": {"copies": 1, "unfolding": "im2col"},
        "early*": {"copies": 2},
        "early2": {"copies": 3},
    });
    let report = compile(layers, "").json();
    for (name, copies) in [("early1", 2), ("early2", 3), ("late1", 1), ("late2", 1)] {
        assert_eq!(layer(&report, name)["replicas"], copies, "{name}");
        assert_eq!(layer(&report, name)["unfolding"], "im2col", "{name}");
    }
    assert!(cores(&report, "earlypool").len() > 2, "copies of weights say nothing of a pool");
}

#[test]
fn one_copy_is_one_copy_and_the_idle_crossbars_get_a_notice() {
    let outcome = compile(json!({"*": {"copies": 1, "unfolding": "im2col"}}), "");
    let notices = outcome.stderr.clone();
    let used = outcome.json()["totals"]["crossbars"].as_u64().unwrap();
    // Windows of 72, 144, 144 and 288 inputs, on 32 rows. A second copy would take 3 more.
    assert!((0..3).contains(&(used - (3 + 5 + 5 + 9))), "{used}");
    let notice = format!("{} of the chip's 192 crossbars are idle", 192 - used);
    assert!(notices.contains(&notice), "{notices}");
}

#[test]
fn groups_with_cores_of_their_own_fill_them_with_copies() {
    let layers =
        json!({"early*": {"cores": [0, 1, 2, 3, 4, 5, 6, 7]}, "late*": {"cores": [8, 9, 10, 11]}});
    let outcome = compile(layers, "");
    assert!(!outcome.stderr.contains("idle"), "{}", outcome.stderr);
    let report = outcome.json();
    assert!(report["totals"]["crossbars"].as_u64().unwrap() > 192 / 2);
    assert!(cores(&report, "early2").iter().all(|&core| core < 8));
    assert!(cores(&report, "late2").iter().all(|&core| core >= 8));
}

#[test]
fn layers_of_different_stages_share_no_core() {
    let stage = |stage: u32| json!({ "stage": stage });
    for (layers, first, second) in [
        (json!({"early*": stage(0), "late*": stage(1)}), "earlypool", "late1"),
        (json!({"late1": stage(0), "late2": stage(1)}), "late1", "late2"),
    ] {
        let report = compile(layers, "").json();
        let before = cores(&report, first);
        let after = cores(&report, second);
        assert!(before.iter().all(|core| !after.contains(core)), "{before:?} {after:?}");
        assert!(cores(&report, "early1").iter().any(|core| before.contains(core)));
    }
}

#[test]
fn a_pattern_for_weights_passes_over_a_segment_that_has_none() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::parse(TWO_BLOCKS).encode());
    let compile = |segments: Value| {
        let file = json!({"segments": segments, "layers": {"*": {"unfolding": "im2col"}}});
        sandbox.write("pins.json", file.to_string());
        sandbox.line("m.onnx --mapping pins.json --cores 2 --chips 3 --verify --json")
    };
    let report = compile(json!([{"from": "earlypool"}, {"from": "late1"}])).json();
    assert!(layer(&report, "late1")["unfolding"].as_str().unwrap().starts_with("im2col"));
    compile(json!([])).fails(3, "`segments` lists none");
}

#[test]
fn patterns_and_stages_that_cannot_hold_are_explained() {
    for (layers, flags, status, message) in [
        (json!({"middle*": {}}), "", 2, "`middle*`, which matches none"),
        (json!({"early[": {}}), "", 2, "is no pattern"),
        (json!({"*pool": {"shift": 2}}), "", 2, "`earlypool`: it has no weights"),
        (json!({"early*": {"stage": 1}, "late1": {"stage": 0}}), "", 2, "follows `earlypool`"),
        (json!({"late1": {"stage": 99}}), "", 2, "`stage` counts from 0"),
        (json!({"late1": {"stage": 1, "cores": [1]}}), "", 2, "both `stage` and `cores`"),
        (json!({"late1": {"stage": 1}}), "--replication none", 2, "needs --replication balanced"),
        (
            json!({"early2": {"stage": 0}, "late1": {"stage": 1, "copies": 32}}),
            "",
            5,
            "2 stages need more cores",
        ),
    ] {
        compile(layers, flags).fails(status, message);
    }
}
