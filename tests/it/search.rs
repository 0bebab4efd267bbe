//! Refinement, the objectives and the efforts, on a physical chip.

use crate::support::onnx::Net;
use crate::support::{Sandbox, repo};
use serde_json::Value;

const CHIP: &str = "--chip reram-edge --cores 16 --xbar 64x128 --xbars-per-core 16";

/// Two residual blocks, whose later layers are too large for one core.
fn residual_network() -> Sandbox {
    let pads = "pads=[1,1,1,1]";
    Sandbox::with_model(&Net::parse(&format!(
        "x = input 1x3x48x48; a = Conv x w32x3x3x3 w32 {pads}; r = Relu a
         p = MaxPool r kernel_shape=[2,2] strides=[2,2]
         b = Conv p w32x32x3x3 w32 {pads}; s = Relu b; c = Conv s w32x32x3x3 w32 {pads}; t = Add c p
         d = Conv t w64x32x3x3 w64 {pads} strides=[2,2]; u = Relu d
         e = Conv u w64x64x3x3 w64 {pads}; v = Add e u; y = GlobalAveragePool v"
    )))
}

fn timing(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.line(&format!("m.onnx {CHIP} --verify --json {flags}")).json()["timing"].take()
}

fn figure(timing: &Value, key: &str) -> f64 {
    timing[key].as_f64().unwrap()
}

#[test]
fn refinement_makes_an_integer_program_quicker_and_its_mapping_can_be_pinned() {
    let sandbox = residual_network();
    let plain = timing(&sandbox, "--without refinement");
    let refined = timing(&sandbox, "--emit mapping");
    let [before, after] = [&plain, &refined].map(|one| figure(one, "latency_ns"));
    assert!(after < 0.9 * before, "{after} ns against {before}");

    sandbox.write("pins.json", sandbox.read("m.pimc/mapping.json"));
    assert_eq!(timing(&sandbox, "--mapping pins.json"), refined);
}

#[test]
fn each_objective_beats_latency_at_its_own_figure_and_loses_at_latency() {
    let sandbox = residual_network();
    let quickest = timing(&sandbox, "");
    for (objective, key) in [("throughput", "interval_ns"), ("energy", "energy_pj")] {
        let own = timing(&sandbox, &format!("--objective {objective}"));
        assert!(figure(&own, key) < figure(&quickest, key), "{objective}");
        assert!(figure(&own, "latency_ns") >= figure(&quickest, "latency_ns"), "{objective}");
    }
}

#[test]
fn the_efforts_are_in_order_and_not_far_apart() {
    let sandbox = residual_network();
    let [low, normal, high] = ["low", "normal", "high"]
        .map(|effort| figure(&timing(&sandbox, &format!("--effort {effort}")), "latency_ns"));
    assert!(low <= 1.25 * normal && normal <= 1.1 * high && high < low, "{low}, {normal}, {high}");
}

/// The first and the last layer share a core, whose scratchpad holds only a few rows.
#[test]
fn a_deep_pipeline_keeps_its_pace_where_its_ends_share_a_core() {
    let layers = (0..8).map(|n| format!("t{} = Conv t{n} w16x16x1x1", n + 1));
    let text = format!("t0 = input 1x16x64x32; {}", Vec::from_iter(layers).join(";"));
    let sandbox = Sandbox::with_model(&Net::parse(&text));
    let pins = [0, 1, 2, 3, 4, 5, 6, 0].into_iter().zip(1..).map(|(core, layer)| {
        format!(r#""t{layer}": {{"copies": 1, "cores": [{core}], "tile": [1, 32, 16]}}"#)
    });
    sandbox.write("pins.json", format!(r#"{{"layers": {{{}}}}}"#, Vec::from_iter(pins).join(",")));
    let [with, without] = ["", "--without skewed-waves"].map(|lever| {
        let flags = format!("--mapping pins.json --local-memory 32KiB {lever}");
        figure(&timing(&sandbox, &flags), "latency_ns")
    });
    assert!(with < 0.8 * without, "{with} ns against {without}");
}

#[test]
fn the_energy_objective_takes_segments_and_state() {
    let sandbox = Sandbox::new().with_models(&["digits.onnx"]);
    let decoder = crate::support::repo("tests/fixtures/decoder.onnx");
    for model in [
        "digits.onnx --chip sram-edge --cores 2 --xbar 32x64 --xbars-per-core 8".to_owned(),
        format!("{decoder} --state auto --dim T=1 --dim P=40 --cores 4"),
    ] {
        let [frugal, quick] = ["energy", "latency"].map(|objective| {
            let line = format!("{model} --objective {objective} --verify --json -o out");
            let report = sandbox.line(&line).json();
            assert_eq!(report["objective"], objective);
            figure(&report["timing"], "energy_pj")
        });
        assert!(frugal <= quick, "{model}: {frugal} pJ against {quick}");
    }
}

#[test]
fn a_pre_activation_is_done_in_its_readers_input_buffer_and_that_is_quicker() {
    let sandbox = Sandbox::new();
    let model = repo("models/zoo/densenet121.onnx");
    let compile = |without: &str| {
        let flags = "--random-weights --cores 16 --effort low --json --emit flows -o b --without";
        let words = Vec::from_iter([&*model].into_iter().chain(flags.split(' ')).chain([without]));
        let latency_ns = figure(&sandbox.pimc(&words).json()["timing"], "latency_ns");
        (latency_ns, sandbox.read("b/flows.txt").contains("UBL1"))
    };
    let (apart_ns, is_fused_anyway) = compile("refinement,fused-ahead");
    let (fused_ns, is_fused) = compile("refinement");
    assert!(is_fused && !is_fused_anyway);
    assert!(fused_ns < 0.96 * apart_ns, "{fused_ns} ns against {apart_ns}");
    sandbox.pimc(&["verify", &model, "b", "--random-weights"]).ok();
}
