//! ONNX Runtime's attention operators, and key lengths that are inputs.

use super::{Input, assert_calibrates, assert_same, integers, output, run, wave};
use crate::support::Sandbox;
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use crate::support::values::assert_close;

/// Three tokens' queries, keys and values, for two heads.
const PROJECTIONS: &str = "x = input 1x3x4; m = w4x12; b = w12; p = MatMul x m; all = Add p b
    q,k,v = Split all axis=2; pq,pk,pv = Split p axis=2";
const HEADS: &str = "q_num_heads=2 kv_num_heads=2";

#[test]
fn each_form_of_mask_hides_the_same_keys() {
    let masks: [(&str, &[u64], &[i64], &str); 4] = [
        ("1", &[1], &[2], "f[0,0,-1e4]"),
        ("2", &[2], &[3, 1], "f[-1e4,0,0]"),
        ("1x3", &[1, 3], &[1, 0, 1], "f[0,-1e4,0]"),
        ("1x3x3", &[1, 3, 3], &[0, 1, 0, 0, 1, 0, 0, 1, 0], "f[-1e4,0,-1e4]"),
    ];
    for (declared, shape, values, added) in masks {
        let start = format!("{PROJECTIONS}; mask = ids {declared}");
        let inputs = [wave("x", &[1, 3, 4]), integers("mask", shape, values)];
        let plain = format!("y = Attention q k v {added} {HEADS}");
        assert_same(&start, &inputs, "y = ms:Attention x m b mask num_heads=2", &plain);
        assert_same(
            &start,
            &inputs,
            "y = ms:MultiHeadAttention pq pk pv b mask num_heads=2",
            &plain,
        );
    }
}

#[test]
fn a_causal_attention_continues_its_past() {
    let start = format!(
        "{PROJECTIONS}; past = input 2x1x2x2x2; keys = Gather past i0; values = Gather past i1
        bias = w1x2x3x5"
    );
    let inputs = [wave("x", &[1, 3, 4]), wave("past", &[2, 1, 2, 2, 2])];
    let listed = "a = Reshape o [-1]; c = Reshape both [-1]; y = Concat a c axis=0";
    let joined = format!("both = Concat ak av axis=0; {listed}");
    let plain = format!(
        "o,ak,av = Attention q k v bias keys values is_causal=1 scale=0.3 {HEADS}; {joined}"
    );
    let flags = "num_heads=2 unidirectional=1 scale=0.3";
    let projected = format!("o,both = ms:Attention x m b _ past bias {flags}; {listed}");
    assert_same(&start, &inputs, &projected, &plain);
    let multi_head =
        format!("o,ak,av = ms:MultiHeadAttention q k v _ _ bias keys values {flags}; {joined}");
    assert_same(&start, &inputs, &multi_head, &plain);
}

#[test]
fn a_fused_encoder_is_calibrated() {
    let model = "ids = ids 1x4; mask = ids 1x4
        x,length = ms:EmbedLayerNormalization ids _ w9x8 w4x8 _ p8 w8 mask
        a = ms:Attention x w8x24 w24 length num_heads=2; n = ms:SkipLayerNormalization a x p8 w8
        h = MatMul n w8x8; g = ms:BiasGelu h w8; y = MatMul g w8x4";
    let ids = integers("ids", &[1, 4], &[3, 8, 1, 0]);
    assert_calibrates(model, &[ids, integers("mask", &[1, 4], &[1, 1, 1, 0])]);
}

#[test]
fn a_calibrated_row_of_padding_keeps_its_weights() {
    let model = "x = input 1x4x8; mask = ids 1x4
        y = ms:Attention x w8x24 w24 mask num_heads=2 unidirectional=1";
    assert_calibrates(model, &[wave("x", &[1, 4, 8]), integers("mask", &[1, 4], &[0, 0, 1, 1])]);
}

#[test]
fn key_lengths_and_a_short_mask_may_be_inputs() {
    let start = "opset 24; q = input 1x1x2x2; k = input 1x1x5x2; mask = input 2x4; n = ids 1";
    let inputs = [
        wave("q", &[1, 1, 2, 2]),
        wave("k", &[1, 1, 5, 2]),
        wave("mask", &[2, 4]),
        integers("n", &[1], &[3]),
    ];
    let cut = "real = Slice k [0] [3] [2]; own = Slice mask [0] [3] [1]";
    let plain = format!("{cut}; y = Attention q real real own");
    assert_same(start, &inputs, "y = Attention q k k mask _ _ n", &plain);
    let plain = format!(
        "{cut}; c = Reshape f[0,0,-1e9,0,0,0] [2,3]; b = Add own c; y = Attention q real real b"
    );
    assert_same(start, &inputs, "y = Attention q k k mask _ _ n is_causal=1", &plain);
}

/// A decoder's layer as ONNX Runtime's model builder writes it, with packed projections.
fn decoder(tokens: u64, cached: u64, total: u64) -> String {
    format!(
        "x = input 1x{tokens}x4; attention_mask = ids 1x{total}; all = MatMul x w4x16
        past_key = input 1x1x{cached}x4; past_value = input 1x1x{cached}x4
        count = ReduceSum attention_mask [1] keepdims=0; last = Sub count i1
        shape = Shape attention_mask; total = Gather shape i1
        angles = w8x2; cos = Cos angles; sin = Sin angles
        y,present_key,present_value = ms:GroupQueryAttention all _ _ past_key past_value last total cos sin {GROUPED}"
    )
}

const GROUPED: &str = "num_heads=2 kv_num_heads=1 do_rotary=1 local_window_size=3 softcap=2.0";
const TOKENS: u64 = 5;

/// The outputs of all tokens, in one run.
fn prefill() -> Vec<f32> {
    let mask = integers("attention_mask", &[1, TOKENS], &[1; TOKENS as usize]);
    output(&decoder(TOKENS, 0, TOKENS), &[wave("x", &[1, TOKENS, 4]), mask])
}

#[test]
fn a_grouped_prefill_is_a_rotation_and_a_causal_attention() {
    let plain = "x = input 1x5x4; all = MatMul x w4x16; angles = w8x2; cos = Cos angles; sin = Sin angles
        q,k,v = Split all [8,4,4] axis=2; at = Reshape [0,1,2,3,4] [1,5]
        tq = RotaryEmbedding q cos sin at num_heads=2; tk = RotaryEmbedding k cos sin at num_heads=1
        y = Attention tq tk v q_num_heads=2 kv_num_heads=1 is_causal=1 left_window_size=2 softcap=2.0";
    assert_close(&prefill(), &output(plain, &[wave("x", &[1, TOKENS, 4])]));
}

/// A token for each step, with a mask of this length whose last places are the tokens so far.
fn steps(length: u64) -> [Input; 2] {
    let is_token = |at: u64| i64::from(length - 1 - at % length <= at / length);
    let masks = Vec::from_iter((0..TOKENS * length).map(is_token));
    [wave("x", &[TOKENS, 1, 1, 4]), integers("attention_mask", &[TOKENS, 1, length], &masks)]
}

#[test]
fn grouped_steps_give_what_the_prefill_does() {
    let want = prefill();
    // A cache that grows, and then one whose past and present are one buffer.
    for (cached, total) in [(5, 6), (6, 6)] {
        let sandbox = run(&decoder(1, cached, total), &steps(total), "--state auto");
        assert_close(&sandbox.array("y.npz", "y").1, &want);
    }
}

const ONE_STEP: &str = "x = input 1x1x2; k = input 1x1x3x2; last = ids 1; total = ids 1
    y,keys,values = ms:GroupQueryAttention x x x k k last total num_heads=1 kv_num_heads=1";

fn one_step(last: i64, total: i64) -> [Input; 4] {
    [
        ("x", npy(&[1, 1, 2], &[7f32, 0.0])),
        ("k", npy(&[1, 1, 3, 2], &[7f32, 2.0, 3.0, 4.0, 5.0, 6.0])),
        integers("last", &[1], &[last]),
        integers("total", &[1], &[total]),
    ]
}

#[test]
fn a_new_key_goes_after_the_last_real_one() {
    let keys = [7.0, 2.0, 7.0, 0.0, 0.0, 0.0, 0.0, 0.0];
    for (total, length) in [(2, 3), (4, 4)] {
        let sandbox = run(ONE_STEP, &one_step(1, total), "");
        assert_close(&sandbox.array("y.npz", "y").1, &[7.0, 1.0]);
        assert_close(&sandbox.array("y.npz", "keys").1, &keys[..2 * length]);
    }
}

#[test]
fn a_grouped_prefill_is_calibrated() {
    let mask = integers("attention_mask", &[1, TOKENS], &[1, 1, 1, 1, 0]);
    assert_calibrates(&decoder(TOKENS, 0, TOKENS), &[wave("x", &[1, TOKENS, 4]), mask]);
}

#[test]
fn a_prefill_whose_lengths_are_inputs_verifies_on_random_samples() {
    let model = "x = input 1x3x2; last = ids 1; total = ids 1
        y,keys,values = com.microsoft:GroupQueryAttention x x x _ _ last total num_heads=1 kv_num_heads=1";
    Sandbox::with_model(&Net::parse(model)).compile_model("--verify").ok();
}

#[test]
fn more_tokens_than_a_cache_holds_are_an_error() {
    let sandbox = run(ONE_STEP, &one_step(1, 4), "");
    sandbox.write("x.npz", npz(&one_step(9, 4)));
    sandbox.line("run m.pimc --input x.npz -o y.npz").fails(3, "index 9");
}

#[test]
fn a_sink_takes_its_share_of_the_weight() {
    for (sink, share) in [("smooth_softmax=1", 0.5), ("_ _ _ _ f[1.0986123]", 0.25)] {
        let model = format!(
            "x = input 1x1x2; zero = Mul x 0.0
            y = ms:GroupQueryAttention zero x x _ _ [0] i1 {sink} num_heads=1 kv_num_heads=1"
        );
        assert_close(
            &output(&model, &[("x", npy(&[1, 1, 2], &[4f32, 8.0]))]),
            &[4.0 * share, 8.0 * share],
        );
    }
}

#[test]
fn forms_that_pimc_lacks_are_refused_together_by_name() {
    let model = "x = input 1x1x4; mask = ids 1x1x1x1
        a = com.microsoft:Attention x w4x12 w12 num_heads=1 past_present_share_buffer=1
        b = com.microsoft:MultiHeadAttention x x x _ mask num_heads=1
        c = com.microsoft:GroupQueryAttention x x x _ _ [0] i1 num_heads=1 kv_num_heads=1 k_quant_type=PER_TENSOR";
    let outcome = Sandbox::with_model(&Net::parse(model)).compile_model("");
    for reason in ["share no buffer", "a mask of at most 3 axes", "a cache of floats"] {
        assert!(outcome.stderr.contains(reason), "{}", outcome.stderr);
    }
    outcome.fails(4, "3 nodes are not supported");
}
