//! The keys and values of cross-attention, which no step changes.

use super::{number, report};
use crate::support::Sandbox;
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use serde_json::json;

const KEYS: &str = "past_key_values.0.encoder.key";
const VALUES: &str = "past_key_values.0.encoder.value";
/// The bytes of each: two heads, which four query heads share, of 256 positions of 8.
const BYTES: u64 = 2 * 256 * 8;

/// A recurrent state attends to an encoder's 256 positions.
fn sandbox() -> Sandbox {
    Sandbox::with_model(&Net::parse(&format!(
        "x = input 1x1x32; h0 = input 1x1x32; {KEYS} = input 1x2x256x8; {VALUES} = input 1x2x256x8
         both = Add x h0; qa = MatMul both w32x32; qb = Reshape qa [1,1,4,8]; q = Transpose qb perm=[0,2,1,3]
         ka = Unsqueeze {KEYS} [2]; kb = Expand ka [1,1,2,1,1]; kc = Reshape kb [1,4,-1,8]
         va = Unsqueeze {VALUES} [2]; vb = Expand va [1,1,2,1,1]; v = Reshape vb [1,4,-1,8]
         kd = Transpose kc perm=[0,1,3,2]; k = Mul kd 0.6
         scores = MatMul q k; shares = Softmax scores; ya = MatMul shares v
         yb = Reshape ya [1,1,32]; y = MatMul yb w32x32; hn = Tanh y; output y hn"
    )))
}

#[test]
fn no_step_reads_the_context_from_global_memory() {
    let sandbox = sandbox();
    for flags in ["", "--cores 4", "--chip reram-edge"] {
        let report = report(&sandbox, flags);
        assert!(number(&report["totals"]["global_read_bytes"]) <= 64, "{flags}");
        assert_eq!(report["state"]["global_bytes"], 0);
        let manifest = sandbox.json("m.pimc/manifest.json");
        assert_eq!(manifest["format_version"], 3);
        assert_eq!(
            [&manifest["context"][0]["input"], &manifest["context"][1]["input"]],
            [KEYS, VALUES]
        );
        assert_eq!(manifest["decoding"]["inputs"][KEYS]["role"], "context");
    }
}

#[test]
fn its_products_run_where_it_lies() {
    let report = report(&sandbox(), "--cores 4");
    let flows = report["tensors"].as_array().unwrap().iter();
    let of_context =
        Vec::from_iter(flows.filter(|own| own["name"] == KEYS || own["name"] == VALUES));
    assert_eq!(of_context.len(), 2);
    for stop in of_context.iter().flat_map(|own| own["flow"].as_array().unwrap()) {
        assert_eq!(stop["bytes"], 0, "{stop}");
    }
}

#[test]
fn loading_it_once_is_priced_by_the_port_of_global_memory() {
    let sandbox = sandbox();
    let state = &report(&sandbox, "--cores 1")["state"];
    // The port reads 32 bytes in 40 ns. The last region must still be written, 64 bytes in 30 ns.
    let on_port = (2 * BYTES / 32 * 40) as f64;
    let beyond = state["loading_ns"].as_f64().unwrap() - on_port;
    assert!((30.0..(BYTES / 64 * 30 + 100) as f64).contains(&beyond), "{beyond}");
    let state = &report(&sandbox, "--chip reram-edge")["state"];
    assert!(state["loading_pj"].as_f64().unwrap() > 2.0 * BYTES as f64, "{state}");
}

#[test]
fn without_room_it_stays_in_global_memory() {
    let sandbox = sandbox();
    let outcome = sandbox.compile_model("--state auto --verify --cores 1 --local-memory 10KiB");
    let notice = format!("state stays in global memory (1 tensor, 4.00 KiB, from {VALUES} on)");
    assert!(outcome.stderr.contains(&notice), "{}", outcome.stderr);
    outcome.ok();
}

#[test]
fn steps_may_bring_another_context() {
    let sandbox = sandbox();
    let wave =
        |step: usize, count: usize| (0..count).map(move |at| ((at * (step + 3)) as f32).sin());
    let x = Vec::from_iter((0..4).flat_map(|step| wave(step, 32)));
    let context =
        Vec::from_iter([0, 0, 1, 1].into_iter().flat_map(|own| wave(own, BYTES as usize)));
    let context = npy(&[4, 1, 2, 256, 8], &context);
    let arrays = [("x", npy(&[4, 1, 1, 32], &x)), (KEYS, context.clone()), (VALUES, context)];
    sandbox.write("x.npz", npz(&arrays));
    sandbox.compile_model("--state auto --verify --input x.npz").ok();
}

#[test]
fn a_damaged_context_is_refused() {
    let sandbox = sandbox();
    sandbox.compile_model("--state auto").ok();
    let sound = sandbox.json("m.pimc/manifest.json");
    for (pointer, value, fault) in [
        ("/context/0/input", json!("other"), "no input of the model"),
        ("/context/0/regions/0/bytes", json!(8), "its regions have"),
        ("/context/0/regions/0/core", json!(99), "not inside its scratchpad"),
    ] {
        let mut manifest = sound.clone();
        *manifest.pointer_mut(pointer).unwrap() = value;
        sandbox.write("m.pimc/manifest.json", manifest.to_string());
        let outcome = sandbox.line("verify m.onnx m.pimc");
        assert!(outcome.stderr.contains(fault), "{}", outcome.stderr);
    }
}
