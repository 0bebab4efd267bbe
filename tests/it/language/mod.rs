//! Integer language models, groups of narrow weights, and the metrics that score them.

mod groups;
mod metrics;
mod perplexity;
mod quality;

use crate::support::Sandbox;
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use serde_json::json;

const WORDS: usize = 48;
const WIDTH: usize = 32;
/// With the token itself, a step sees one more.
const CACHE: usize = 11;

/// A block of a decoder with the two troubles of real ones. Its normalizations make two channels 40
/// times as large as the rest. And the first token puts 3,000 into one channel of its residual stream.
fn decoder() -> Net {
    let list = |count: usize, value: fn(usize) -> f32| {
        format!("f[{}]", Vec::from_iter((0..count).map(|at| value(at).to_string())).join(","))
    };
    let gains = list(WIDTH, |at| if at % 16 == 5 { 40.0 } else { 1.0 });
    let inverse = list(WIDTH, |at| if at % 16 == 5 { 0.025 } else { 1.0 });
    let is_first = list(2 * (CACHE + 1), |at| f32::from(at == 0));
    let massive = list(2 * WIDTH, |at| if at == 7 { 3000.0 } else { 0.0 });
    let norm = |name: &str, x: &str| {
        format!(
            "{name}2 = Mul {x} {x}; {name}m = ReduceMean {name}2 axes=[-1]; {name}e = Add {name}m 0.00001
            {name}r = Sqrt {name}e; {name}u = Div {x} {name}r; {name} = Mul {name}u {gains}"
        )
    };
    let layer = |name: &str, x: &str, outputs: usize| {
        format!("{name}w = Mul w{WIDTH}x{outputs} small; {name} = MatMul {x} {name}w")
    };
    let statements = [
        format!(
            "input_ids = ids 1x1; position_ids = ids 1x1; attention_mask = ids 1xP+1
            past_key = input 1xPx16; past_value = input 1xPx16; small = Reshape {inverse} [-1,1]
            words = Gather w{WORDS}x{WIDTH} input_ids; x = Mul words 5.0
            firsts = Reshape {is_first} [-1,2]; first = Gather firsts position_ids
            massive = Reshape {massive} [2,-1]; bump = MatMul first massive; x0 = Add x bump"
        ),
        norm("a", "x0"),
        layer("q", "a", 16),
        layer("k", "a", 16),
        layer("v", "a", 16),
        format!(
            "present_key = Concat past_key k axis=1; present_value = Concat past_value v axis=1
            keys = Transpose present_key perm=[0,2,1]; product = MatMul q keys; raw = Mul product 0.15
            open = Cast attention_mask to=9; scores = Where open raw -1e9; shares = Softmax scores
            mixed = MatMul shares present_value; y = MatMul mixed w16x{WIDTH}; x1 = Add x0 y"
        ),
        norm("n", "x1"),
        layer("up", "n", 320),
        format!("hidden = Relu up; down = MatMul hidden w320x{WIDTH}; x2 = Add x1 down"),
        norm("c", "x2"),
        layer("logits", "c", WORDS),
        "output logits present_key present_value".into(),
    ];
    Net::parse(&statements.join("\n"))
}

fn tokens(count: usize, seed: usize) -> Vec<i64> {
    (seed..seed + count).map(|at| ((at * at * 7 + at * 13 + at / 5) % WORDS) as i64).collect()
}

/// With the decoder, its tokenizer, and `calibration` and `test` both as `.npy` and as `.txt`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with_model(&decoder());
    let vocabulary = serde_json::Map::from_iter((0..WORDS).map(|id| (format!("w{id}"), json!(id))));
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": { "type": "Whitespace" },
        "model": { "type": "WordLevel", "vocab": vocabulary, "unk_token": "w0" },
    });
    sandbox.write("tokenizer.json", tokenizer.to_string());
    for (name, ids) in [("calibration", tokens(150, 1)), ("test", tokens(31, 1000))] {
        sandbox.write(&format!("{name}.npy"), npy(&[ids.len() as u64], &ids));
        let words = Vec::from_iter(ids.iter().map(|id| format!("w{id}")));
        sandbox.write(&format!("{name}.txt"), words.join(" "));
    }
    sandbox
}

#[track_caller]
fn compile(sandbox: &Sandbox, flags: &str) {
    sandbox.compile_model(&format!("--state auto --dim P={CACHE} {flags}")).ok();
}

/// Writes the steps of these tokens from an empty cache.
fn write_steps(sandbox: &Sandbox, file: &str, ids: &[i64]) {
    let count = ids.len() as u64;
    let mask =
        (0..ids.len()).flat_map(|step| (0..=CACHE).map(move |at| i64::from(at + step >= CACHE)));
    let arrays = [
        ("input_ids", npy(&[count, 1, 1], ids)),
        ("position_ids", npy(&[count, 1, 1], &Vec::from_iter(0..count as i64))),
        ("attention_mask", npy(&[count, 1, CACHE as u64 + 1], &Vec::from_iter(mask))),
    ];
    sandbox.write(file, npz(&arrays));
}

/// The scores that m.pimc gives after each of these tokens.
fn logits(sandbox: &Sandbox, ids: &[i64]) -> Vec<f32> {
    write_steps(sandbox, "steps.npz", ids);
    sandbox.line("run m.pimc --input steps.npz -o y.npz").ok();
    sandbox.array("y.npz", "logits").1
}

/// Of a bundle with these flags against the float model, on tokens that calibration did not see.
#[track_caller]
fn snr_db(sandbox: &Sandbox, flags: &str) -> f64 {
    compile(sandbox, "");
    let exact = logits(sandbox, &tokens(CACHE + 1, 2000));
    sandbox.write("exact.npy", npy(&[exact.len() as u64], &exact));
    compile(sandbox, &format!("--calibrate calibration.npy {flags}"));
    sandbox.line("verify m.onnx m.pimc --input steps.npz --min-snr 0").ok();
    value(sandbox, "run m.pimc --input steps.npz --metric snr --labels exact.npy")
}

#[track_caller]
fn value(sandbox: &Sandbox, line: &str) -> f64 {
    sandbox.line(&format!("{line} --json")).json()["value"].as_f64().unwrap()
}
