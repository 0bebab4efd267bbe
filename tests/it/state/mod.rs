//! Models whose outputs become their inputs again.

mod caches;
mod commands;
mod context;
mod generation;
mod halves;
mod pairs;
mod speed;

use crate::support::Sandbox;
use crate::support::onnx::Net;
use serde_json::Value;

/// Each step doubles its state and adds its input, and gives the state from before.
const DOUBLER: &str = "x = input 1x1; h0 = input 1x1; d = Add h0 h0; hn = Add d x; y = Mul h0 1.5";
const LSTM: &str = "x = input 1x1x5; h0 = input 1x1x8; c0 = input 1x1x8
    a,hn,cn = LSTM x w1x32x5 w1x32x8 w1x64 _ h0 c0; y = MatMul a w8x3";

/// A language model of 40 words, laid out as Optimum exports one. Its four query heads of width 8
/// share two heads of keys and values, and `T` new tokens follow `P` cached ones.
fn decoder(layers: usize) -> Net {
    let mut text = String::from(INPUTS);
    let mut outputs = String::from("output logits");
    for layer in 0..layers {
        let own = LAYER.replace("NEXT", &format!("x{}", layer + 1));
        text += &own.replace('#', &layer.to_string());
        outputs += &format!(" present.{layer}.key present.{layer}.value");
    }
    Net::parse(&format!("{text}; logits = MatMul x{layers} w32x40; {outputs}"))
}

/// A key is `open` to a query if it holds a token that is no later than the query's.
const INPUTS: &str = "input_ids = ids 1xT; position_ids = ids 1xT; attention_mask = ids 1xP+T
    words = Gather w40x32 input_ids; places = Gather w64x32 position_ids; both = Add words places; x0 = Mul both 6.0
    counts = CumSum attention_mask i1; own = Unsqueeze position_ids [2]
    later = Sub counts own; seen = Less later i2; held = Cast attention_mask to=9; open = And seen held";

/// Like an exporter's, it makes its own mask, and scales its keys.
const LAYER: &str = "
    past_key_values.#.key = input 1x2xPx8; past_key_values.#.value = input 1x2xPx8
    mask# = Where open 0.0 -10000.0
    qa# = MatMul x# w32x32; qb# = Reshape qa# [1,-1,4,8]; q# = Transpose qb# perm=[0,2,1,3]
    ka# = MatMul x# w32x16; kb# = Reshape ka# [1,-1,2,8]; kc# = Transpose kb# perm=[0,2,1,3]
    va# = MatMul x# w32x16; vb# = Reshape va# [1,-1,2,8]; vc# = Transpose vb# perm=[0,2,1,3]
    present.#.key = Concat past_key_values.#.key kc# axis=2
    present.#.value = Concat past_key_values.#.value vc# axis=2
    kd# = Unsqueeze present.#.key [2]; ke# = Expand kd# [1,1,2,1,1]; kf# = Reshape ke# [1,4,-1,8]
    vd# = Unsqueeze present.#.value [2]; ve# = Expand vd# [1,1,2,1,1]; v# = Reshape ve# [1,4,-1,8]
    kg# = Transpose kf# perm=[0,1,3,2]; k# = Mul kg# 0.6
    raw# = MatMul q# k#; scores# = Add raw# mask#; shares# = Softmax scores#; ya# = MatMul shares# v#
    yb# = Transpose ya# perm=[0,2,1,3]; yc# = Reshape yb# [1,-1,32]; y# = MatMul yc# w32x32
    sum# = Add x# y#; biased# = Add sum# w32; NEXT = Tanh biased#";

/// Compiles m.onnx with its state, verifies it, and gives the report.
#[track_caller]
fn report(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.compile_model(&format!("--state auto --verify {flags}")).ok();
    sandbox.json("m.pimc/report.json")
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}
