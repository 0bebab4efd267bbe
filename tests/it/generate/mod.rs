//! `pimc generate`: from a model's folder to its tokens and their costs.

mod costs;
mod encoders;
mod texts;
mod tokens;

use crate::support::Sandbox;
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use serde_json::Value;

const WORDS: usize = 24;
const PROMPT: [i64; 7] = [3, 17, 8, 21, 5, 12, 9];
const PROMPT_FLAG: &str = "--prompt 3,17,8,21,5,12,9";

/// Its sizes have names that no exporter uses.
const INPUTS: &str = "input_ids = ids BxT; position_ids = ids BxT; attention_mask = ids BxP+T
    words = Gather w24x16 input_ids; places = Gather w64x16 position_ids; far = Mul places 3.0; both = Add words far; x0 = Mul both 2.0
    sums = CumSum attention_mask i1; counts = Unsqueeze sums [1]; own = Unsqueeze position_ids [2]
    later = Sub counts own; seen = Less later i2; given = Cast attention_mask to=9; held = Unsqueeze given [1]
    open = And seen held; mask = Where open 0.0 -10000.0";

const BLOCK: &str = "
    past_key_values.#.key = input BxPx16; past_key_values.#.value = input BxPx16
    n# = LayerNormalization x# p16
    q# = MatMul n# w16x16; k# = MatMul n# w16x16; v# = MatMul n# w16x16
    present.#.key = Concat past_key_values.#.key k# axis=1
    present.#.value = Concat past_key_values.#.value v# axis=1
    keys# = Transpose present.#.key perm=[0,2,1]; raw# = MatMul q# keys#; scores# = Add raw# mask
    shares# = Softmax scores#; mixed# = MatMul shares# present.#.value; y# = MatMul mixed# w16x16
    half# = Add x# y#; up# = MatMul half# w16x32; active# = Relu up#; down# = MatMul active# w32x16
    NEXT = Add half# down#";

/// Each block has 2,048 weights.
fn decoder(blocks: usize) -> Net {
    let mut text = String::from(INPUTS);
    let mut outputs = String::from("output logits");
    for block in 0..blocks {
        text += &BLOCK.replace("NEXT", &format!("x{}", block + 1)).replace('#', &block.to_string());
        outputs += &format!(" present.{block}.key present.{block}.value");
    }
    let head = format!("last = LayerNormalization x{blocks} p16; logits = MatMul last w16x24");
    Net::parse(&format!("{text}; {head}; {outputs}"))
}

/// Has that decoder in the folder `lm`.
fn with_decoder(blocks: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("lm/model.onnx", decoder(blocks).encode());
    sandbox
}

#[track_caller]
fn generate(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.line(&format!("generate lm --json --effort low {flags}")).json()
}

fn tokens(sequence: &Value) -> Vec<i64> {
    serde_json::from_value(sequence["tokens"].clone()).unwrap()
}

/// Each phase's name, its tokens, and how often it runs.
fn phases(result: &Value) -> Vec<String> {
    let phase = |own: &Value| {
        format!("{} {}x{}", own["name"].as_str().unwrap(), own["runs"], own["tokens"])
    };
    result["phases"].as_array().unwrap().iter().map(phase).collect()
}

fn likeliest_of_the_last(scores: &[f32]) -> i64 {
    let last = scores[scores.len() - WORDS..].iter().zip(0..);
    last.max_by(|a, b| a.0.total_cmp(b.0)).unwrap().1
}

/// Greedy tokens with no cache and no state: the whole text runs again for each.
fn without_a_cache(sandbox: &Sandbox, blocks: usize, prompt: &[i64], count: usize) -> Vec<i64> {
    let mut text = prompt.to_vec();
    for _ in 0..count {
        let length = text.len();
        sandbox
            .line(&format!("lm/model.onnx -o whole --effort low --dim P=0 --dim T={length}"))
            .ok();
        let row = |values: &[i64]| npy(&[1, length as u64], values);
        let caches = (0..blocks)
            .flat_map(|own| ["key", "value"].map(|side| format!("past_key_values.{own}.{side}")));
        let caches = Vec::from_iter(caches);
        let mut arrays =
            Vec::from_iter(caches.iter().map(|name| (&**name, npy::<f32>(&[1, 0, 16], &[]))));
        arrays.push(("input_ids", row(&text)));
        arrays.push(("position_ids", row(&Vec::from_iter(0..length as i64))));
        arrays.push(("attention_mask", row(&vec![1; length])));
        sandbox.write("whole.npz", npz(&arrays));
        sandbox.line("run whole --input whole.npz -o scores.npz").ok();
        text.push(likeliest_of_the_last(&sandbox.array("scores.npz", "logits").1));
    }
    text.split_off(prompt.len())
}
