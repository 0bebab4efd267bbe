//! `pimc time` on folders that hold only programs and a chip.

use crate::support::Sandbox;
use serde_json::{Value, json};

/// Figures recorded from pimsim-nn by `benches/compare_timing.py --record`.
const CASES: &str = include_str!("timing_cases.json");

const OPCODES: &str = "nop sldi sld sadd ssub smul saddi smuli setbw mvmul vvadd vvsub vvmul \
    vvdmul vvmax vvsll vvsra vavg vrelu vtanh vsigm vsoftmax vmv vrsu vrsl ld st lldi lmv send \
    recv wait sync";

/// Encodes a line such as `vvadd rd=1 rs1=2 arg=3 n=64`.
fn record(line: &str) -> Vec<u8> {
    let code = OPCODES.split(' ').position(|name| line.split(' ').next() == Some(name)).unwrap();
    let field = |key: &str| {
        let value = line.split(' ').find_map(|item| item.strip_prefix(key)?.strip_prefix('='));
        value.map_or(0, |value| value.parse::<i32>().unwrap())
    };
    let words = ["arg", "a", "b", "n"].map(|key| field(key).to_le_bytes());
    [&[code as u8, field("rd") as u8, field("rs1") as u8, 0], words.as_flattened()].concat()
}

/// Writes a case into the folder `b`, for the reference chip.
fn folder(case: &Value) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.pimc(&["chips", "reference", "-o", "b"]).ok();
    let cores: Vec<Vec<String>> = serde_json::from_value(case["cores"].clone()).unwrap();
    let mut config = json!({ "core_cnt": cores.len() });
    for (core, lines) in cores.iter().enumerate() {
        config["array_group_map"][format!("core{core}")] =
            case.get("groups").cloned().unwrap_or(json!([]));
        let mut code = [*b"PIMB", 1u32.to_le_bytes(), (lines.len() as u32).to_le_bytes()].concat();
        code.extend(lines.iter().flat_map(|line| record(line)));
        sandbox.write(&format!("b/core_{core}.pim"), code);
    }
    sandbox.write("b/config.json", config.to_string());
    sandbox
}

/// Core 0 multiplies and sends the result to core 1, which stores it.
fn two_layers() -> Sandbox {
    let sandbox = folder(&json!({ "groups": [1], "cores": [
        ["setbw a=8 b=8", "sldi rd=1", "sldi rd=2 arg=512", "mvmul rd=2 rs1=1 arg=8",
         "send rd=2 rs1=2 arg=1 a=3 n=128"],
        ["sldi rd=1", "sldi rd=4", "sldi rd=5", "recv rd=1 arg=0 a=1 n=128", "st rd=4 rs1=1 n=128"],
        [],
    ]}));
    let debug =
        json!({ "layers": ["conv", "output"], "spans": [[[0, 0]], [[0, 1]], []], "tensors": [] });
    sandbox.write("b/debug.json", debug.to_string());
    sandbox
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn the_pimsim_nn_model_gives_the_recorded_figures() {
    for case in serde_json::from_str::<Vec<Value>>(CASES).unwrap() {
        let changes = case["set"].as_object().into_iter().flatten();
        let changes: Vec<_> = changes.map(|(key, value)| format!("--set={key}={value}")).collect();
        let mut args = vec!["time", "b", "--model", "pimsim-nn", "--json"];
        args.extend(changes.iter().map(String::as_str));
        let found = folder(&case).pimc(&args).json();
        for key in ["latency_ns", "interval_ns", "energy_pj"] {
            let found = number(&found[key]);
            let wanted = number(&case["pimsim_nn"][key]);
            assert!(
                (found - wanted).abs() < 0.001,
                "{}: {key} {found}, not {wanted}",
                case["name"]
            );
        }
    }
}

#[test]
fn the_critical_path_accounts_for_the_whole_latency() {
    let time = two_layers().pimc(&["time", "b", "--json"]).json();
    let latency = number(&time["latency_ns"]);
    let causes = time["critical_path"]["by_cause"].as_array().unwrap();
    let on_path =
        |cause: &str| number(&causes.iter().find(|part| part["cause"] == cause).unwrap()["ns"]);
    assert_eq!(causes.iter().map(|part| number(&part["ns"])).sum::<f64>(), latency);
    assert_eq!(on_path("crossbars"), 1305.0);
    assert_eq!(on_path("crossbar_input"), 320.0);
    assert_eq!(on_path("scratchpad"), 60.0 + 40.0 + 60.0 + 40.0);
    assert_eq!(on_path("mesh"), 4.0 + 4.0 + 4.0 * 4.0 + 4.0 * 15.0);
    assert_eq!(on_path("global_memory"), 4.0 * 50.0);

    let layers = &time["layers"];
    assert_eq!(number(&layers[0]["critical_ns"]) + number(&layers[1]["critical_ns"]), latency);
    assert_eq!([&layers[0]["cause"], &layers[1]["cause"]], ["crossbars", "global_memory"]);
    assert_eq!(number(&time["cores"][0]["crossbars"]), 1305.0 / latency);
    assert_eq!(number(&time["cores"][1]["scratchpad"]), 100.0 / latency);
    assert!(number(&time["cores"][1]["waiting"]) > 1685.0 / latency);
    assert!(number(&time["interval_ns"]) < latency - 200.0, "the two layers overlap");
}

#[test]
fn the_text_ends_in_a_verdict_and_admits_missing_energies() {
    let sandbox = two_layers();
    let bound = json!({ "name": "port", "latency_ns": 1000.0, "assumes": "one port" });
    sandbox.write("b/report.json", json!({ "timing": { "bounds": [bound] } }).to_string());
    let text = sandbox.pimc(&["time", "b"]).ok();
    let verdict = text.lines().last().unwrap();
    assert!(
        verdict.contains("limited by crossbar computation") && verdict.ends_with("layer conv.")
    );
    assert!(
        text.contains("zero energy to the work of scratchpad, global memory, control."),
        "{text}"
    );
    assert!(text.contains("2.12 times") && text.contains("one port"), "{text}");

    let on_puma = sandbox.pimc(&["time", "b", "--chip", "puma", "--json"]).json();
    assert_eq!(on_puma["zero_energy"], json!(["control"]));
    assert_eq!(on_puma["bounds"], json!([]));
}

#[test]
fn the_trace_has_a_slice_for_each_instruction_and_layer() {
    let sandbox = two_layers();
    sandbox.pimc(&["time", "b", "--trace", "trace.json"]).ok();
    let trace = sandbox.json("trace.json");
    let slices: Vec<_> =
        trace["traceEvents"].as_array().unwrap().iter().filter(|e| e["ph"] == "X").collect();
    let names: Vec<_> = slices.iter().map(|slice| &slice["name"]).collect();
    assert_eq!(names, ["conv", "output", "mvmul", "send", "recv", "st"]);
    assert_eq!(slices[2]["dur"], 1.685);
    assert_eq!(slices[5]["args"], json!({ "pc": 4, "layer": "output" }));
}

#[test]
fn a_deadlock_says_who_waits_for_whom() {
    let sandbox = folder(&json!({ "cores": [
        ["sldi rd=1", "send rd=1 rs1=1 arg=1 n=8", "recv rd=1 arg=1 n=8"],
        ["sldi rd=1", "send rd=1 rs1=1 arg=0 n=8", "recv rd=1 arg=0 n=8"],
        ["wait a=5 b=2"],
    ]}));
    for text in
        ["deadlock", "core 1 at instruction 1 waits to send to core 0", "event 5 to reach 2"]
    {
        sandbox.pimc(&["time", "b"]).fails(1, text);
    }
}

#[test]
fn only_strict_checks_the_sizes_of_a_transfer() {
    let sandbox = folder(&json!({ "cores": [["send arg=1 n=8"], ["recv arg=0 n=16"]] }));
    sandbox.pimc(&["time", "b"]).fails(1, "sends 8 bytes, but core 1 at instruction 0 expects 16");
    sandbox.pimc(&["time", "b", "--model", "pimsim-nn"]).ok();
}

#[test]
fn empty_programs_take_no_time() {
    let sandbox = folder(&json!({ "cores": [[], ["sldi rd=1"]] }));
    assert_eq!(sandbox.pimc(&["time", "b", "--json"]).json()["latency_ns"], 0.0);
    assert!(sandbox.pimc(&["time", "b"]).ok().ends_with("The programs do no work.\n"));
}

#[test]
fn a_folder_with_no_chip_file_asks_for_one() {
    let sandbox = two_layers();
    let own = sandbox.pimc(&["time", "b", "--json"]).json();
    std::fs::remove_file(sandbox.path("b/chip.json")).unwrap();
    sandbox.pimc(&["time", "b"]).fails(3, "--chip");
    assert_eq!(sandbox.pimc(&["time", "b", "--chip", "reference", "--json"]).json(), own);
}
