//! What earlier releases stored must keep opening. Never make these fixtures again.
//!
//! The bundle of format 1 is a convolution, a pool and a classifier with seeded random weights and a Softmax on the
//! host, compiled with `--cores 3 --xbar 16 --xbars-per-core 4`.

use crate::support::arrays::npy;
use crate::support::{Sandbox, repo};
use serde_json::{Value, json};

#[test]
fn format_1_runs_verifies_and_is_timed_and_inspected() {
    let sandbox = Sandbox::new();
    let bundle = repo("tests/fixtures/format-1/bundle");
    sandbox.pimc(&["verify", &repo("tests/fixtures/format-1/model.onnx"), &bundle]).ok();

    sandbox.write("x.npy", npy(&[1, 2, 6, 6], &[1f32; 72]));
    sandbox
        .pimc(&["run", &bundle, "--input", "x.npy", "-o", "y.npz", "--dump-tensor", "pool"])
        .ok();
    assert!((sandbox.array("y.npz", "y").1.iter().sum::<f32>() - 1.0).abs() < 1e-6);
    assert_eq!(sandbox.array("y.npz", "pool").0, [1, 4, 3, 3]);

    assert_eq!(sandbox.pimc(&["time", &bundle, "--json"]).json()["latency_ns"], 4890.0);
    assert!(sandbox.pimc(&["inspect", &bundle]).ok().ends_with("265 instructions on 3 cores\n"));
}

#[test]
fn a_mapping_file_of_format_1_still_pins_every_layer() {
    let sandbox = Sandbox::new();
    let mapping = repo("tests/fixtures/mapping-v1.json");
    let flags = ["--cores", "6", "--xbar", "32", "--verify", "--emit", "mapping", "-o", "b"];
    sandbox.pimc(&[&[&*repo("models/tiny.onnx"), "--mapping", &mapping][..], &flags].concat()).ok();
    assert_eq!(sandbox.json("b/mapping.json")["layers"], stored("mapping-v1.json")["layers"]);
}

/// Every key and value of `stored` is in `now`, which may have more keys.
#[track_caller]
pub fn assert_holds(now: &Value, stored: &Value) {
    match stored {
        Value::Object(keys) => keys.iter().for_each(|(key, value)| assert_holds(&now[key], value)),
        Value::Array(list) => {
            let items = now.as_array().unwrap();
            assert_eq!(items.len(), list.len());
            items.iter().zip(list).for_each(|(now, stored)| assert_holds(now, stored));
        }
        Value::Number(number) => assert_eq!(now.as_f64(), number.as_f64()),
        _ => assert_eq!(now, stored),
    }
}

fn stored(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(repo(&format!("tests/fixtures/{name}"))).unwrap())
        .unwrap()
}

#[test]
fn stored_reports_open_whole() {
    for name in ["format-1/bundle", "format-2", "format-2-segments", "format-2-state"] {
        let report = pimc::Bundle::at(repo(&format!("tests/fixtures/{name}"))).report().unwrap();
        let mut now = json!(report);
        let mut stored = stored(&format!("{name}/report.json"));
        // The first two stops of a loaded tensor change places, and the indices with them.
        for report in [&mut now, &mut stored] {
            for tensor in report["tensors"].as_array_mut().unwrap() {
                let flow = tensor["flow"].as_array_mut().unwrap();
                flow.iter_mut().for_each(|stop| stop["from"] = Value::Null);
                flow.sort_by_key(|stop| stop["level"] != "DDR");
            }
        }
        assert_holds(&now, &stored);
    }
}

#[test]
fn stored_chip_files_keep_every_value() {
    for name in ["format-1/bundle/chip.json", "format-2/chip.json"] {
        let chip = pimc::Chip::load(repo(&format!("tests/fixtures/{name}"))).unwrap();
        assert!(chip.notices().iter().all(|notice| !notice.contains("unknown key")), "{name}");
        let now: Value = serde_json::from_str(&chip.to_json(Some("network.json"))).unwrap();
        assert_holds(&now, &stored(name));
    }
}

/// The state was saved after `--prompt 7,21,3 --generate 2`.
#[test]
fn generation_goes_on_from_a_stored_state() {
    let sandbox = Sandbox::new();
    let bundle = repo("tests/fixtures/format-2-state");
    let state = repo("tests/fixtures/state-v1.npz");
    let rest = sandbox.pimc(&["run", &bundle, "--state", &state, "--generate", "4"]);
    assert_eq!(rest.stderr, "");
    let whole = sandbox.pimc(&["run", &bundle, "--prompt", "7,21,3", "--generate", "6"]).ok();
    assert_eq!(whole, format!("13,13,{}", rest.ok()));
}
