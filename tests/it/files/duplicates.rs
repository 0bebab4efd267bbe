//! A key or a name that is given two values.

use super::workspace;
use crate::support::Sandbox;
use crate::support::onnx::Net;
use serde_json::{Value, json};

#[test]
fn a_repeated_key_is_refused_in_every_kind_of_file() {
    let sandbox = workspace();
    sandbox.compile_model("-o b --calibrate x.npy").ok();
    sandbox.line("check m.onnx --save-baseline base.json").ok();
    sandbox.write("s.json", sandbox.line("sweep m.onnx --json").ok());
    sandbox.write("pins.json", r#"{"layers": {"y": {"copies": 1}}}"#);
    sandbox.write("device.json", r#"{"adc_bits": 8}"#);
    for (file, key, line) in [
        ("chip/chip.json", "rob_size", "m.onnx --chip chip/chip.json"),
        ("chip/network.json", "0", "m.onnx --chip chip/chip.json"),
        ("pins.json", "y", "m.onnx --mapping pins.json"),
        ("pins.json", "copies", "m.onnx --mapping pins.json --chips 2"),
        ("device.json", "adc_bits", "run b --input x.npy --device device.json"),
        ("base.json", "latency_ns", "check m.onnx --baseline base.json"),
        ("s.json", "total_points", "sweep --merge s.json"),
        ("b/manifest.json", "x", "run b --input x.npy"),
        ("b/config.json", "core0", "time b"),
    ] {
        let clean = sandbox.read(file);
        // The first is spelled with an escape, and is the same key all the same.
        let escaped = format!("\"\\u{:04x}{}\"", key.as_bytes()[0], &key[1..]);
        let entry = format!("\"{key}\":");
        sandbox.write(file, clean.replacen(&entry, &format!("{escaped}: 1, {entry}"), 1));
        sandbox.line(line).fails(3, &format!("duplicate key `{key}` at line"));
        sandbox.write(file, clean);
        sandbox.line(line).ok();
    }
}

#[test]
fn a_baseline_lists_each_model_once() {
    let sandbox = workspace();
    let mut baseline = sandbox.line("check m.onnx --json").json();
    baseline["models"] = json!([baseline["models"][0], baseline["models"][0]]);
    sandbox.write("base.json", baseline.to_string());
    sandbox.line("check m.onnx --baseline base.json").fails(3, "lists m.onnx twice");
}

#[test]
fn a_name_with_two_values_is_refused_by_every_command() {
    let sandbox = workspace();
    sandbox.compile_model("-o b --dim N=2 --dim N=2 --set rob_size=2 --set rob_size=2").ok();
    for line in [
        "m.onnx --dim N=1 --dim N=2",
        "m.onnx --input-shape x=1x2 --input-shape x=2x2",
        "m.onnx --input-value x=0 --input-value x=1",
        "m.onnx --state x=y,x=z",
        "m.onnx --set rob_size=1 --set core_config.rob_size=2",
        "m.onnx --cores 2 --set core_cnt=3",
        "verify m.onnx b --dim N=1 --dim N=2",
        "check m.onnx --dim N=1 --dim N=2",
        "sweep m.onnx --dim N=1 --dim N=2",
        "sweep m.onnx --set rob_size=1 --set rob_size=2,4",
        "sweep m.onnx --xbar 64,128 --set xbar_size=32x32",
        "time b --set rob_size=1 --set rob_size=2",
        "chips puma --set rob_size=1 --set rob_size=2",
    ] {
        assert_eq!(sandbox.line(line).fails(2, "two values"), "", "{line}");
    }
}

#[test]
fn a_flags_file_overrides_a_size_but_does_not_contradict_itself() {
    let sandbox = Sandbox::with_model(&Net::parse("x = input Nx2; y = MatMul x w2x2"));
    let with_file = |text: &str, line: &str| {
        sandbox.write("m.flags", text);
        sandbox.line(&format!("{line} --flags-file m.flags --effort low --json"))
    };
    for command in ["check m.onnx", "sweep m.onnx"] {
        with_file("m.onnx --dim N=1 --dim N=2", command).fails(3, "line 1: `--dim N=1` and");
        with_file("m.onnx --dim N=1\n./m.onnx --dim N=2", command).fails(3, "line 1 or 2: ");
    }
    with_file("m.onnx --dim N=3", "sweep m.onnx --dim N=1,2").fails(2, "which the sweep varies");

    let sweep = with_file(". --dim N=2\nm.onnx --dim N=3", "sweep m.onnx --dim N=1").json();
    let command = sweep["points"][0]["command"].as_array().unwrap().iter().flat_map(Value::as_str);
    sandbox.pimc(&Vec::from_iter(command.skip(1))).ok();
    assert_eq!(sandbox.json("m.pimc/manifest.json")["model_inputs"]["x"], json!([3, 2]));
}
