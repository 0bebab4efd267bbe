//! Running, verifying, timing and sweeping bundles with state.

use super::{DOUBLER, LSTM, decoder, number, report};
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use crate::support::{Sandbox, repo};
use serde_json::{Value, json};

const PROMPT: [i64; 3] = [7, 21, 3];

fn doubler() -> Sandbox {
    let sandbox = Sandbox::with_model(&Net::parse(DOUBLER));
    report(&sandbox, "");
    sandbox.write("x.npy", npy(&[10, 1, 1], &[1f32; 10]));
    sandbox
}

pub fn generated(sandbox: &Sandbox, flags: &str) -> Vec<i64> {
    serde_json::from_value(
        sandbox.line(&format!("run m.pimc --json {flags}")).json()["tokens"].take(),
    )
    .unwrap()
}

/// Runs all the tokens at once, with no state, into prefill.npz. Gives the likeliest next one.
fn prefill(sandbox: &Sandbox, tokens: &[i64]) -> i64 {
    let count = tokens.len();
    sandbox.compile_model(&format!("--dim T={count} --dim P=0 -o prefill")).ok();
    let row = |values: &[i64]| npy(&[1, count as u64], values);
    let positions = Vec::from_iter(0..count as i64);
    let inputs = [
        ("input_ids", row(tokens)),
        ("position_ids", row(&positions)),
        ("attention_mask", row(&vec![1; count])),
    ];
    sandbox.write("prompt.npz", npz(&inputs));
    sandbox.line("run prefill --input prompt.npz -o prefill.npz").ok();
    let logits = sandbox.array("prefill.npz", "logits").1;
    logits[logits.len() - 40..].iter().zip(0..).max_by(|a, b| a.0.total_cmp(b.0)).unwrap().1
}

#[test]
fn samples_are_consecutive_steps_and_a_saved_state_goes_on() {
    let sandbox = doubler();
    sandbox.line("run m.pimc --input x.npy -o y.npz --save-state s.npz").ok();
    let before = |step: i32| 2f32.powi(step) - 1.0;
    assert_eq!(
        sandbox.array("y.npz", "y").1,
        Vec::from_iter((0..10).map(|step| 1.5 * before(step)))
    );
    assert_eq!(sandbox.array("s.npz", "h0").1, [before(10)]);
    sandbox.line("run m.pimc --input x.npy --state s.npz --save-state s.npz").ok();
    assert_eq!(sandbox.array("s.npz", "h0").1, [before(20)]);
}

#[test]
fn generation_gives_the_tokens_of_the_model_without_a_cache() {
    let sandbox = Sandbox::with_model(&decoder(2));
    let mut tokens = PROMPT.to_vec();
    (0..6).for_each(|_| tokens.push(prefill(&sandbox, &tokens.clone())));
    let wanted = &tokens[PROMPT.len()..];
    assert!(wanted.iter().any(|token| *token != wanted[0]), "{wanted:?}");

    for chip in ["--cores 4", "--cores 1 --local-memory 2KiB"] {
        report(&sandbox, &format!("--dim T=1 --dim P=30 {chip}"));
        assert_eq!(generated(&sandbox, "--prompt 7,21,3 --generate 6"), wanted);
    }
    prefill(&sandbox, &PROMPT);
    assert_eq!(generated(&sandbox, "--input prompt.npz --generate 6"), wanted);
    assert_eq!(
        generated(&sandbox, "--state prefill.npz --generate 2 --save-state s.npz"),
        wanted[..2]
    );
    assert_eq!(generated(&sandbox, "--state s.npz --generate 4"), wanted[2..]);
    prefill(&sandbox, &PROMPT[..2]);
    assert_eq!(generated(&sandbox, "--state prefill.npz --prompt 3 --generate 6"), wanted);
}

#[test]
fn the_padding_of_a_prefill_is_no_part_of_the_prompt() {
    let sandbox = Sandbox::with_model(&decoder(2));
    report(&sandbox, "--dim T=1 --dim P=12");
    sandbox.compile_model("--dim T=5 --dim P=0 -o prefill").ok();
    let run_prefill = |tokens: [i64; 5], positions: [i64; 5], mask: [i64; 5]| {
        let rows = [("input_ids", tokens), ("position_ids", positions), ("attention_mask", mask)];
        sandbox.write("prompt.npz", npz(&rows.map(|(name, row)| (name, npy(&[1, 5], &row)))));
        sandbox.line("run prefill --input prompt.npz -o prefill.npz").ok();
    };
    run_prefill([7, 21, 3, 0, 0], [0, 1, 2, 3, 4], [1, 1, 1, 0, 0]);
    for (more, whole) in [("", "7,21,3"), ("--prompt 9", "7,21,3,9")] {
        assert_eq!(
            generated(&sandbox, &format!("--state prefill.npz --generate 6 {more}")),
            generated(&sandbox, &format!("--prompt {whole} --generate 6"))
        );
    }
    run_prefill([0, 0, 7, 21, 3], [0, 0, 0, 1, 2], [0, 0, 1, 1, 1]);
    sandbox
        .line("run m.pimc --state prefill.npz --generate 6")
        .fails(2, "pad the prompt at its end");
}

#[test]
fn a_saved_state_knows_its_position_after_the_cache_has_filled() {
    let sandbox = Sandbox::with_model(&decoder(2));
    report(&sandbox, "--dim T=1 --dim P=3");
    let all = generated(&sandbox, "--prompt 7,21,3 --generate 12 --sliding-window");
    generated(&sandbox, "--prompt 7,21,3 --generate 5 --save-state s.npz --sliding-window");

    assert_eq!(generated(&sandbox, "--state s.npz --generate 7 --sliding-window"), all[5..]);
}

#[test]
fn generation_goes_on_from_steps_whose_inputs_were_given() {
    let sandbox = Sandbox::with_model(&decoder(2));
    report(&sandbox, "--dim T=1 --dim P=12");
    let masks =
        Vec::from_iter((0..2).flat_map(|step| (0..13).map(move |at| i64::from(at + step >= 12))));
    let column = |values: [i64; 2]| npy(&[2, 1, 1], &values);
    let steps = [
        ("input_ids", column([7, 21])),
        ("position_ids", column([0, 1])),
        ("attention_mask", npy(&[2, 1, 13], &masks)),
    ];
    sandbox.write("x.npz", npz(&steps));
    sandbox.line("run m.pimc --input x.npz --save-state s.npz").ok();
    let wanted = generated(&sandbox, "--prompt 7,21,3 --generate 6");
    assert_eq!(generated(&sandbox, "--state s.npz --prompt 3 --generate 6"), wanted);

    let padded = [("input_ids", [0i64, 0, 7, 21, 3]), ("attention_mask", [0, 0, 1, 1, 1])];
    sandbox.write("x.npz", npz(&padded.map(|(name, row)| (name, npy(&[1, 5], &row)))));
    assert_eq!(generated(&sandbox, "--input x.npz --generate 6"), wanted);
}

#[test]
fn running_past_the_last_position_keeps_the_tokens_so_far() {
    let sandbox = Sandbox::with_model(&decoder(1));
    report(&sandbox, "--dim T=1 --dim P=3");
    let outcome = sandbox.line("run m.pimc --prompt 7 --generate 70 --sliding-window");
    assert_eq!(outcome.fails(2, "at position 64").split(',').count(), 64);
}

#[test]
fn a_run_that_cannot_be_done_says_why() {
    let sandbox = Sandbox::with_model(&decoder(1));
    sandbox.compile_model("--dim T=1 --dim P=3 -o plain").ok();
    sandbox.compile_model("--state auto --dim T=2 --dim P=3 -o pairs").ok();
    report(&sandbox, "--dim T=1 --dim P=3");
    sandbox.write("half.npz", npz(&[("present.0.key", npy(&[1, 2, 1, 8], &[0f32; 16]))]));
    sandbox.write("wide.npz", npz(&[("present.0.key", npy(&[1, 2, 1, 9], &[0f32; 18]))]));
    let cache = |length: u64| npy(&[1, 2, length, 8], &vec![0f32; 16 * length as usize]);
    sandbox.write("uneven.npz", npz(&[("present.0.key", cache(1)), ("present.0.value", cache(2))]));
    sandbox.write("floats.npy", npy(&[2], &[1f32, 2.0]));
    for (flags, message) in [
        ("plain --prompt 1 --generate 2", "compile it with --state auto"),
        ("pairs --prompt 1 --generate 2", "one token at a time"),
        ("m.pimc --generate 2", "nothing to follow"),
        ("m.pimc --state half.npz --generate 2", "has no array present.0.value"),
        ("m.pimc --state wide.npz --generate 2", "has the shape [1, 2, 1, 9]"),
        ("m.pimc --state uneven.npz --generate 2", "has 2 entries, and another 1"),
        ("m.pimc --prompt 40 --generate 2", "cannot take token 40 at position 0"),
        ("m.pimc --prompt 1 --generate 2 --save-state ./o.npz -o o.npz", "an .npz file of its own"),
        ("m.pimc --input floats.npy --generate 2", "must be integers"),
        ("m.pimc --prompt 1 --generate 2 --save-state s.npy", "an .npz file of its own"),
        ("m.pimc --state half.npz --generate 2 -o half.npz", "would overwrite"),
    ] {
        sandbox.line(&format!("run {flags}")).fails(2, message);
    }
}

#[test]
fn a_state_among_the_samples_gets_a_notice() {
    let sandbox = doubler();
    sandbox.write("x.npz", npz(&["x", "h0"].map(|name| (name, npy(&[1, 1], &[1f32])))));
    let outcome = sandbox.line("run m.pimc --input x.npz");
    assert!(outcome.stderr.contains("h0 is state"), "{}", outcome.stderr);
    outcome.ok();
}

fn edit_manifest(sandbox: &Sandbox, edit: impl FnOnce(&mut Value)) {
    let mut manifest = sandbox.json("m.pimc/manifest.json");
    edit(&mut manifest);
    sandbox.write("m.pimc/manifest.json", manifest.to_string());
}

#[test]
fn verify_notices_a_state_in_the_wrong_place() {
    let sandbox = Sandbox::with_model(&Net::parse(LSTM));
    report(&sandbox, "--cores 1");
    sandbox.line("verify m.onnx m.pimc").ok();
    edit_manifest(&sandbox, |manifest| {
        let [first, second] = [0, 1].map(|nth| manifest["state"][nth]["regions"].take());
        (manifest["state"][0]["regions"], manifest["state"][1]["regions"]) = (second, first);
    });
    sandbox.line("verify m.onnx m.pimc").fails(1, "differs from the model");
}

#[test]
fn a_damaged_state_is_refused() {
    for (place, value, message) in [
        ("/state/0/regions/0/core", json!(7), "not inside its scratchpad"),
        ("/state/0/regions/0/address", json!(u64::MAX), "not inside its scratchpad"),
        ("/state/0/regions/0/bytes", json!(100), "overlap"),
        ("/state/0/regions", json!([]), "its regions have 0 bytes"),
        ("/state/0/strides", json!([1, 1, 2]), "do not fill its regions"),
        ("/state/0/input", json!("other"), "is no input of the model"),
        ("/resident/0/offset", json!(1 << 30), "ends past"),
        ("/state", json!([]), "only a bundle with state"),
    ] {
        let sandbox = Sandbox::with_model(&Net::parse(LSTM));
        sandbox.compile_model("--state auto").ok();
        edit_manifest(&sandbox, |manifest| *manifest.pointer_mut(place).unwrap() = value);
        sandbox.line("run m.pimc --prompt 1 --generate 1").fails(3, message);
    }
}

#[test]
fn reports_lead_with_tokens_whose_rate_comes_from_the_latency() {
    let sandbox = Sandbox::with_model(&decoder(2));
    let outcome =
        sandbox.compile_model("--state auto --dim T=1 --dim P=9 --cores 9 --objective throughput");
    assert!(outcome.stderr.contains("--objective throughput has no effect"), "{}", outcome.stderr);
    for text in [outcome.ok(), sandbox.line("time m.pimc").ok()] {
        assert!(text.lines().next().unwrap().contains("tokens/s, and "), "{text}");
    }
    let report = sandbox.json("m.pimc/report.json");
    let timed = sandbox.line("time m.pimc --json --set rob_size=1").json();
    for (state, timing) in [(&report["state"], &report["timing"]), (&timed["state"], &timed)] {
        let tokens =
            state["tokens_per_s"].as_f64().unwrap() * timing["latency_ns"].as_f64().unwrap() / 1e9;
        assert!((tokens - 1.0).abs() < 1e-12);
        assert_eq!(
            [&state["token_energy_pj"], &timing["interval_ns"]],
            [&timing["energy_pj"], &timing["latency_ns"]]
        );
    }
}

#[test]
fn a_step_of_several_tokens_counts_them_all() {
    let report = report(&Sandbox::with_model(&decoder(1)), "--dim T=4 --dim P=8");
    let [energy, latency] =
        ["energy_pj", "latency_ns"].map(|key| report["timing"][key].as_f64().unwrap());
    assert_eq!(
        [&report["state"]["tokens_per_s"], &report["state"]["token_energy_pj"]],
        [4e9 / latency, energy / 4.0]
    );
}

#[test]
fn a_sweep_varies_the_length_of_the_cache_and_gives_each_its_own_front() {
    let sandbox = Sandbox::with_model(&decoder(1));
    let line = "sweep m.onnx --effort low --state auto --dim T=1 --dim P=4,64 --cores 2 --json --csv s.csv";
    let sweep = sandbox.line(line).json();
    for (point, length) in sweep["points"].as_array().unwrap().iter().zip([4, 64]) {
        assert_eq!((&point["dims"], &point["pareto"]), (&json!([["P", length]]), &json!(true)));
        assert_eq!(number(&point["summary"]["state_bytes"]), 32 * length);
        let command: Vec<String> = serde_json::from_value(point["command"].clone()).unwrap();
        let again = sandbox.line(&format!("{} --json", command[1..].join(" "))).json();
        assert_eq!(again["state"]["tokens_per_s"], point["summary"]["tokens_per_s"]);
    }
    assert!(sandbox.read("s.csv").contains("local_memory,P,status"));
}

/// The model is [`decoder`] with one layer, compiled with `--state auto --dim T=1 --dim P=40
/// --cores 1 --xbar 32 --local-memory 2KiB`. Never compile it again.
#[test]
fn a_stored_bundle_with_state_verifies_and_generates() {
    let sandbox = Sandbox::new();
    let bundle = repo("tests/fixtures/format-2-state");
    sandbox.write("m.onnx", std::fs::read(repo("tests/fixtures/decoder.onnx")).unwrap());
    sandbox.pimc(&["verify", "m.onnx", &bundle]).ok();
    let tokens = sandbox.pimc(&["run", &bundle, "--prompt", "7,21,3", "--generate", "2"]).ok();
    let first = prefill(&sandbox, &PROMPT);
    assert_eq!(
        tokens,
        format!("{first},{}\n", prefill(&sandbox, &[&PROMPT[..], &[first]].concat()))
    );
}
