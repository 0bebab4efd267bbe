//! How a step's time goes, and its lower bound.

use super::{decoder, number, report};
use crate::support::Sandbox;
use crate::support::onnx::Net;
use serde_json::Value;

fn bound(report: &Value, name: &str) -> f64 {
    let mut bounds = report["timing"]["bounds"].as_array().unwrap().iter();
    bounds.find(|bound| bound["name"] == name).unwrap()["latency_ns"].as_f64().unwrap()
}

/// One short vector goes to a layer that is so wide that it takes every core.
const WIDE: &str = "x = input 1x64; h0 = input 1x64; sum = Add x h0; hn = Tanh sum
    y = MatMul hn w64x8192; output y hn";

#[test]
fn cores_pass_on_an_operand_that_all_of_them_need() {
    let sandbox = Sandbox::with_model(&Net::parse(WIDE));
    let report = report(&sandbox, "--cores 64 --xbars-per-core 1");
    let traffic = report["traffic"].as_array().unwrap();
    let receivers = |core: u64| traffic.iter().filter(|link| number(&link["from"]) == core).count();
    assert!(traffic.len() >= 63, "{}", traffic.len());
    let most = (0..64).map(receivers).max().unwrap();
    assert!(most <= 16, "one core sends to {most}");
}

#[test]
fn an_output_is_stored_only_after_the_layers_before_it() {
    let report = report(&Sandbox::with_model(&Net::parse(WIDE)), "--cores 4");
    // The port writes 32 bytes in 50 ns, and the chain counts one such word itself.
    let storing = f64::from(8192 / 32 - 1) * 50.0;
    let in_turn = bound(&report, "layers in turn");
    assert!((in_turn - bound(&report, "dependent layers") - storing).abs() < 100.0, "{in_turn}");
}

#[test]
fn no_step_beats_its_bound() {
    let sandbox = Sandbox::with_model(&decoder(2));
    for chip in ["--cores 1", "--cores 16", "--chip reram-edge", "--chip sram-edge"] {
        for sizes in ["--dim T=1 --dim P=3", "--dim T=1 --dim P=600", "--dim T=4 --dim P=40"] {
            sandbox.compile_model(&format!("--state auto {chip} {sizes}")).ok();
            let report = sandbox.json("m.pimc/report.json");
            let latency = report["timing"]["latency_ns"].as_f64().unwrap();
            assert!(latency >= bound(&report, "layers in turn"), "{chip} {sizes}");
        }
    }
}
