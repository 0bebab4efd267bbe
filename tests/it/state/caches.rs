//! Where a state lies, and that it is right wherever it does.

use super::{LSTM, decoder, number, report};
use crate::support::Sandbox;
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use serde_json::Value;

fn decode_report(length: usize, flags: &str) -> Value {
    report(&Sandbox::with_model(&decoder(2)), &format!("--dim T=1 --dim P={length} {flags}"))
}

#[test]
fn a_decoder_verifies_with_any_length_of_cache_on_any_chip() {
    let sandbox = Sandbox::with_model(&decoder(2));
    for flags in [
        "--dim T=1 --dim P=1",
        "--dim T=1 --dim P=5 --cores 9",
        "--dim T=3 --dim P=2 --cores 4 --bits 32",
        "--dim T=2 --dim P=90 --cores 16 --local-memory 4KiB",
        "--dim T=1 --dim P=7 --cores 4 --set rob_size=1 --without interleaving",
    ] {
        assert_eq!(report(&sandbox, flags)["state"]["global_bytes"], 0, "{flags}");
    }
}

#[test]
fn a_token_moves_only_its_mask_through_global_memory_as_the_cache_grows() {
    let [short, long] = [7, 207].map(|length| decode_report(length, "--cores 9"));
    let growth = |key: &str| number(&long["totals"][key]) - number(&short["totals"][key]);
    assert_eq!([growth("global_read_bytes"), growth("global_write_bytes")], [200, 0]);
    // The token's embedding and the mask: constants are resident.
    assert_eq!(short["totals"]["global_read_bytes"], 32 + 8);
}

#[test]
fn attention_runs_where_its_cache_lies_and_shared_heads_are_stored_once() {
    let report = decode_report(300, "--cores 16 --without idle-cores");
    let cache_bytes = 4 * 2 * 300 * 8;
    assert_eq!(report["state"]["bytes"], cache_bytes);
    let held =
        report["cores"].as_array().unwrap().iter().filter_map(|core| core["state_bytes"].as_u64());
    assert_eq!(held.sum::<u64>(), cache_bytes);

    let layers = report["layers"].as_array().unwrap();
    let cores = |name: &str| &layers.iter().find(|layer| layer["name"] == name).unwrap()["cores"];
    assert_eq!(cores("past_key_values.0.key"), cores("raw0"));
    assert!(cores("raw0").as_array().unwrap().len() > 2, "it is cut by position too");
    let tensors = report["tensors"].as_array().unwrap();
    let keys = tensors.iter().find(|tensor| tensor["name"] == "past_key_values.0.key").unwrap();
    let sent: u64 =
        keys["flow"].as_array().unwrap().iter().map(|stop| number(&stop["noc_bytes"])).sum();
    assert!(sent <= 16 * 8, "only the position at each tile's edge moves, not {sent} bytes");
}

#[test]
fn a_cache_too_large_for_the_scratchpads_appends_to_the_rest_in_global_memory() {
    let sandbox = Sandbox::with_model(&decoder(2));
    let flags = "--state auto --dim T=1 --dim P=200 --cores 2 --local-memory 6KiB --verify";
    let outcome = sandbox.compile_model(flags);
    assert!(outcome.stderr.contains("no room for it"), "{}", outcome.stderr);
    outcome.ok();
    let report = sandbox.json("m.pimc/report.json");
    let manifest = sandbox.json("m.pimc/manifest.json");
    let count = |key: &str| manifest[key].as_array().unwrap().len();
    assert_eq!([count("state"), count("carried")], [2, 2]);
    assert_eq!(report["state"]["global_bytes"], 2 * 2 * 200 * 8);
    let totals = &report["totals"];
    // The scores of the next word, and one position of each carried cache.
    assert_eq!(number(&totals["global_write_bytes"]) - number(&totals["spill_bytes"]), 40 + 2 * 16);
}

#[test]
fn without_a_core_count_the_state_gets_the_cores_that_it_needs() {
    let report = decode_report(200, "--local-memory 6KiB");
    assert_eq!(
        (number(&report["chip"]["cores"]), number(&report["state"]["global_bytes"])),
        (4, 0)
    );
}

#[test]
fn each_of_several_chips_keeps_its_own_state() {
    let sandbox = Sandbox::with_model(&decoder(4));
    let report = report(&sandbox, "--dim T=1 --dim P=6 --chips 2 --xbar 32 --xbars-per-core 4");
    assert_eq!(report["state"]["global_bytes"], 0);
    for segment in ["segment_0", "segment_1"] {
        assert!(sandbox.json(&format!("m.pimc/{segment}/manifest.json"))["state"].is_array());
    }
}

#[test]
fn a_state_that_two_chips_read_is_kept_by_neither() {
    let model = "x = input 1x32; h0 = input 1x32; s = Add x h0; a = MatMul s w32x32; r = Relu a
        b = MatMul r w32x32; hn = Add b h0; y = Tanh hn; output y hn";
    let sandbox = Sandbox::with_model(&Net::parse(model));
    let report = report(&sandbox, "--chips 2 --cores 1 --xbar 32 --xbars-per-core 1");
    assert_eq!(report["state"]["global_bytes"], 32);
}

#[test]
fn under_reprogramming_the_state_stays_in_global_memory_with_a_notice() {
    let sandbox = Sandbox::with_model(&decoder(2));
    let chip = "--chip sram-edge --cores 2 --xbar 32x64 --xbars-per-core 8";
    let outcome =
        sandbox.compile_model(&format!("--state auto --dim T=1 --dim P=4 --verify {chip}"));
    assert!(
        outcome.stderr.contains("state stays in global memory (4 tensors"),
        "{}",
        outcome.stderr
    );
    assert!(outcome.ok().contains("all in global memory"));
}

#[test]
fn every_way_of_making_the_next_state_verifies() {
    let start =
        "x = input 1x4; h0 = input 1x600; c0 = input 1x600; s = Add h0 c0; y = MatMul s w600x3";
    for rest in [
        "hn = Identity c0; cn = Identity h0",
        "a = Slice h0 [0] [596] [1]; hn = Concat x a axis=1; cn = Tanh c0",
        "hn = Concat h0 x axis=1; a = Slice h0 [0] [5] [1]; cn = Concat c0 a axis=1",
        "a = Tanh s; hn = Identity a; cn = Identity a",
        "hn = Relu s; a = Concat c0 x axis=1; cn = Slice a [4] [604] [1]",
    ] {
        let sandbox = Sandbox::with_model(&Net::parse(&format!("{start}; {rest}")));
        let values = |count: usize| Vec::from_iter((0..3 * count).map(|n| (n as f32).sin()));
        let samples = [("x", 4), ("h0", 600), ("c0", 600)]
            .map(|(name, count)| (name, npy(&[3, 1, count as u64], &values(count))));
        sandbox.write("x.npz", npz(&samples));
        for flags in ["--local-memory 4KiB", "--local-memory 32KiB --calibrate x.npz"] {
            assert_eq!(
                report(&sandbox, &format!("--cores 4 {flags}"))["state"]["global_bytes"],
                0,
                "{rest}"
            );
        }
    }
}

#[test]
fn recurrent_layers_convolutions_and_the_attention_operator_stream() {
    for model in [
        LSTM,
        "x = input 3x2x5; h_0 = input 1x2x8; y,h_n = GRU x w1x24x5 w1x24x8 _ _ h_0",
        "x = input 1x3x2; cache_in = input 1x3x4; a = Concat cache_in x axis=2; y = Conv a w5x3x5
         cache_out = Slice a [2] [6] [2]",
        "opset 23; q = input 1x4x1x8; k = input 1x2x1x8; v = input 1x2x1x8; past_key = input 1x2x5x8
         past_value = input 1x2x5x8; y,present_key,present_value = Attention q k v _ past_key past_value",
    ] {
        let report = report(&Sandbox::with_model(&Net::parse(model)), "--cores 4");
        assert_eq!(report["state"]["global_bytes"], 0, "{model}");
    }
}

#[test]
fn a_state_that_the_host_uses_passes_through_it() {
    let model = "x = input 1x4; h0 = input 1x4; a = Add x h0; hn = MatMul a w4x4; y = Softmax hn; output y hn";
    let outcome = Sandbox::with_model(&Net::parse(model)).compile_model("--state auto --verify");
    assert!(outcome.stderr.contains("the host reads or makes it"), "{}", outcome.stderr);
    outcome.ok();
}

#[test]
fn integer_state_is_calibrated_on_consecutive_steps_and_verifies_bit_for_bit() {
    let sandbox = Sandbox::with_model(&Net::parse(LSTM));
    sandbox
        .write("x.npy", npy(&[24, 1, 1, 5], &Vec::from_iter((0..120).map(|n| (n as f32).sin()))));
    report(&sandbox, "--calibrate x.npy --input x.npy --tolerance 0.05");
    sandbox.line("verify m.onnx m.pimc").ok();

    let sandbox = Sandbox::with_model(&decoder(2));
    sandbox.write("x.npy", npy(&[24], &Vec::from_iter((0..24i64).map(|n| n * 7 % 40))));
    for chip in ["--cores 4", "--chip sram-edge --cores 2 --xbar 32x64 --xbars-per-core 8"] {
        let report = report(
            &sandbox,
            &format!("--dim T=1 --dim P=5 --calibrate x.npy --input x.npy --tolerance 0.2 {chip}"),
        );
        assert_eq!(report["numerics"], "int8");
    }
}

#[test]
fn under_int8_the_last_state_counts_towards_the_error() {
    let sandbox = Sandbox::with_model(&Net::parse(
        "x = input 1x4; h0 = input 1x4; s = Add x h0; hn = MatMul s w4x4",
    ));
    sandbox.write("x.npy", npy(&[6, 1, 4], &Vec::from_iter((0..24).map(|n| (n as f32).sin()))));
    report(&sandbox, "--calibrate x.npy --input x.npy --tolerance 0.1");
    sandbox
        .line("verify m.onnx m.pimc --input x.npy --tolerance 1e-6")
        .fails(1, "past the tolerance");
}

#[test]
fn the_emitted_mapping_pins_a_state_and_its_update_together() {
    let sandbox = Sandbox::with_model(&decoder(1));
    let flags = "--dim T=1 --dim P=40 --cores 6";
    let first = report(&sandbox, &format!("{flags} --emit mapping"));
    sandbox.write("pins.json", sandbox.read("m.pimc/mapping.json"));
    assert_eq!(
        report(&sandbox, &format!("{flags} --mapping pins.json"))["layers"],
        first["layers"]
    );

    let pins = |layer: &str| {
        format!(r#"{{"format_version": 1, "layers": {{"{layer}": {{"cores": [5]}}}}}}"#)
    };
    sandbox.write("pins.json", pins("past_key_values.0.key"));
    let pinned = report(&sandbox, &format!("{flags} --mapping pins.json"));
    assert_eq!(pinned["layers"][0]["cores"], serde_json::json!([5]));
    sandbox.write("pins.json", pins("present.0.key.store"));
    sandbox
        .compile_model(&format!("--state auto {flags} --mapping pins.json"))
        .fails(2, "runs where the state");
}
