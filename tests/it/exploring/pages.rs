//! The figures that the report page is given, and those of `report.json` and `pimc time` behind them.

use crate::support::onnx::Net;
use crate::support::{Sandbox, repo};
use serde_json::{Value, json};

/// Small crossbars give each row of a kernel its own, so that some windows are all padding.
const PADDED: &str = "
    x = input 1x16x6x6
    a = Conv x w16x16x3x3 w16 pads=[1,1,1,1]; r = Relu a
    b = Conv r w16x16x3x3 w16 pads=[1,1,1,1]; s = Relu b
    c = Conv s w16x16x3x3 w16 pads=[1,1,1,1]; y = GlobalAveragePool c";
const SEGMENTS: &str = "--chip sram-edge --cores 2 --xbar 32x64 --xbars-per-core 8 --chips 2";

fn page_data(sandbox: &Sandbox, bundle: &str) -> Value {
    sandbox.pimc(&["report", bundle, "-o", "page.html"]).ok();
    let page = sandbox.read("page.html");
    let (_, data) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(data.split_once("</script>").unwrap().0).unwrap()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// Also checks that every stop but the first comes after the one that first feeds it.
fn first_levels(report: &Value, tensor: usize) -> Vec<&str> {
    for tensor in items(&report["tensors"]) {
        for (index, stop) in items(&tensor["flow"]).iter().enumerate().skip(1) {
            assert!(number(&stop["from"][0]) < index as f64, "{tensor}");
        }
    }
    let stops = items(&report["tensors"][tensor]["flow"]).iter().take(2);
    stops.map(|stop| stop["level"].as_str().unwrap()).collect()
}

#[test]
fn a_loaded_tensor_is_in_ddr_first() {
    for (model, landing) in [(PADDED, "L1"), ("x = input 1x4x2x2; y = Relu x", "UB")] {
        let report = Sandbox::with_model(&Net::parse(model)).compile_model("--json").json();
        assert_eq!(first_levels(&report, 0), ["DDR", landing]);
        assert_eq!(report["tensors"][0]["flow"][1]["from"], json!([0]));
    }
}

#[test]
fn the_page_of_a_stored_bundle_has_ddr_first_too() {
    for name in ["format-2", "format-2-segments", "format-2-state"] {
        let data = page_data(&Sandbox::new(), &repo(&format!("tests/fixtures/{name}")));
        let load = items(&data["report"]["layers"]).iter().position(|layer| layer["op"] == "load");
        let tensor =
            items(&data["report"]["tensors"]).iter().position(|t| t["layer"] == json!(load));
        assert_eq!(first_levels(&data["report"], tensor.unwrap())[0], "DDR", "{name}");
        assert_eq!(data["period"]["name"], "latency");
    }
}

#[test]
fn a_layer_starts_after_its_input_exists_though_it_works_on_padding_before() {
    let sandbox = Sandbox::with_model(&Net::parse(PADDED));
    for flags in ["--cores 12", "--cores 6 --objective throughput", "--cores 9 --local-memory 1KiB"]
    {
        sandbox.compile_model(&format!("--xbar 16 --xbars-per-core 6 {flags}")).ok();
        let time = sandbox.line("time m.pimc --json --trace trace.json").json();
        let starts = Vec::from_iter(items(&time["layers"]).iter().map(|l| number(&l["start_ns"])));
        assert!(starts.is_sorted_by(|a, b| a < b), "{flags}: {starts:?}");

        let trace = sandbox.json("trace.json");
        let is_last_convolutions = |e: &&Value| e["name"] == "mvmul" && e["args"]["layer"] == "c";
        let mvmuls = items(&trace["traceEvents"]).iter().filter(is_last_convolutions);
        let mvmuls = Vec::from_iter(mvmuls.map(|event| (1e3 * number(&event["ts"])).round()));
        assert_eq!(time["layers"][3]["name"], "c");
        assert!(mvmuls.contains(&starts[3]), "{flags}");
        if flags == "--cores 12" {
            assert!(mvmuls.iter().any(|&start| start < starts[2]), "no early work on padding");
        }
        assert_eq!(page_data(&sandbox, "m.pimc")["timing"]["layers"][3]["start_ns"], starts[3]);
    }
}

#[test]
fn busy_shares_are_of_what_the_mapping_minimises() {
    let sandbox = Sandbox::new();
    for (objective, period) in [("latency", "latency"), ("throughput", "interval")] {
        sandbox.on_tiny("", &format!("--cores 16 --effort low --objective {objective}")).ok();
        assert_eq!(sandbox.json("tiny.pimc/report.json")["objective"], objective);
        let time = sandbox.line("time tiny.pimc --json").json();
        let data = page_data(&sandbox, "tiny.pimc");
        let text = sandbox.line("time tiny.pimc --all").ok();
        assert!(text.contains(&format!("shares of the {period}")), "{text}");
        for (core, shown) in items(&time["cores"]).iter().zip(items(&data["busy"])) {
            let busy_ns = number(&core["scratchpad"]) * number(&time["latency_ns"]);
            let share = busy_ns / number(&time[format!("{period}_ns")]);
            assert_eq!(shown[2][0], "scratchpad port");
            assert!((number(&shown[2][1]) - share).abs() < 1e-9, "{shown}, not {share}");
            let row = text.lines().find(|line| line.starts_with(&format!("core {} ", core["id"])));
            let printed = format!("{:.1}%", 100.0 * share);
            assert!(row.is_none_or(|row| row.contains(&printed)), "{row:?} lacks {printed}");
        }
    }
}

#[test]
fn each_segment_has_the_figures_and_links_of_its_own_folder() {
    let sandbox = Sandbox::new().with_models(&["digits.onnx"]);
    let report = sandbox.line(&format!("digits.onnx {SEGMENTS} --effort low --json")).json();
    let data = page_data(&sandbox, "digits.pimc");
    assert_eq!(items(&data["segments"]).len(), items(&report["segments"]).len());
    for (turn, shown) in items(&report["segments"]).iter().zip(items(&data["segments"])) {
        let folder = format!("digits.pimc/{}", turn["folder"].as_str().unwrap());
        let own = sandbox.json(&format!("{folder}/report.json"));
        let time = sandbox.line(&format!("time {folder} --json")).json();
        assert_eq!(shown["latency_ns"], time["latency_ns"]);
        assert_eq!(shown["busy"][1][0][1], time["cores"][1]["crossbars"]);
        assert_eq!(shown["links"]["bytes"], own["totals"]["noc_bytes"]);
        assert_eq!(shown["report"]["cores"][1]["crossbars"], own["cores"][1]["crossbars"]);
        assert_eq!(number(&shown["report"]["cores"][1]["id"]), 2.0 * number(&turn["chip"]) + 1.0);
    }
}

#[test]
fn a_batch_counts_the_transfers_of_every_sample() {
    let sandbox = Sandbox::new().with_models(&["digits.onnx"]);
    sandbox.line(&format!("digits.onnx {SEGMENTS} --effort low --batch 8 -o b")).ok();
    let busy_ns =
        |time: &Value| number(&time["cores"][0]["transfer"]) * number(&time["latency_ns"]);
    let whole = sandbox.line("time b --json").json();
    let on_first_chip = items(&whole["segments"]).iter().filter(|turn| turn["chip"] == 0);
    let time = |turn: &Value| format!("time b/{} --json", turn["folder"].as_str().unwrap());
    let one_sample: f64 =
        on_first_chip.map(|turn| busy_ns(&sandbox.line(&time(turn)).json())).sum();
    assert!((busy_ns(&whole) / one_sample - 8.0).abs() < 1e-6, "{}", busy_ns(&whole) / one_sample);
}
