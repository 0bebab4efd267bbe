//! Stepping and generating give what a cache that grows from nothing gives, or are refused.

use super::commands::generated;
use super::{LSTM, decoder, report};
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use crate::support::{Sandbox, repo};
use serde_json::json;

const WORDS: usize = 32;
const PROMPT: [i64; 3] = [3, 17, 8];
const GENERATE: &str = "--prompt 3,17,8 --generate 7";

/// Each leaves `place`, the index of the token's position.
const GIVEN_POSITION: &str = "position_ids = ids 1x1; place = Identity position_ids";
const CACHE_LENGTH: &str = "place = Shape past_key start=1 end=2";

/// Each makes `scores` from `raw`.
const USUAL_MASK: &str = "attention_mask = ids 1xP+1; open = Cast attention_mask to=9
    scores = Where open raw -1e9";
const NO_MASK: &str = "scores = Identity raw";

/// One layer with learned positions. Its weights do not depend on the two parts.
fn model(position: &str, mask: &str) -> String {
    format!(
        "input_ids = ids 1x1; past_key = input 1xPx8; past_value = input 1xPx8; {position}; {mask}
        words = Gather w32x8 input_ids; places = Gather w12x8 place; both = Add words places; x = Mul both 2.0
        q = MatMul x w8x8; k = MatMul x w8x8; v = MatMul x w8x8
        present_key = Concat past_key k axis=1; present_value = Concat past_value v axis=1
        keys = Transpose present_key perm=[0,2,1]; product = MatMul q keys; raw = Mul product 0.3
        shares = Softmax scores; mixed = MatMul shares present_value; y = MatMul mixed w8x8; more = Mul y 3.0
        sum = Add x more; hidden = Tanh sum; logits = MatMul hidden w8x32
        output logits present_key present_value"
    )
}

fn sandbox(text: &str) -> Sandbox {
    Sandbox::with_model(&Net::parse(text))
}

/// The tokens after [`PROMPT`] and each step's logits, from a bundle without state for each length
/// of the cache.
fn ordinary() -> (Vec<i64>, Vec<f32>) {
    let sandbox = sandbox(&model(CACHE_LENGTH, NO_MASK));
    let mut tokens = PROMPT.to_vec();
    let mut logits = Vec::new();
    let mut caches: [Vec<f32>; 2] = Default::default();
    for place in 0..9 {
        sandbox.compile_model(&format!("--dim P={place}")).ok();
        let cache = |nth: usize| npy(&[1, place as u64, 8], &caches[nth]);
        let ids = npy(&[1, 1], &[tokens[place]]);
        sandbox.write(
            "x.npz",
            npz(&[("input_ids", ids), ("past_key", cache(0)), ("past_value", cache(1))]),
        );
        sandbox.line("run m.pimc --input x.npz -o y.npz").ok();
        caches = ["present_key", "present_value"].map(|name| sandbox.array("y.npz", name).1);
        let scores = sandbox.array("y.npz", "logits").1;
        if place + 1 == tokens.len() {
            tokens.push(scores.iter().zip(0..).max_by(|a, b| a.0.total_cmp(b.0)).unwrap().1);
        }
        logits.extend(scores);
    }
    (tokens.split_off(PROMPT.len()), logits)
}

#[track_caller]
fn assert_generates(text: &str, wanted: &[i64]) -> Sandbox {
    let sandbox = sandbox(text);
    report(&sandbox, if text.contains("xP") { "--dim P=11" } else { "" });
    assert_eq!(generated(&sandbox, GENERATE), wanted, "{text}");
    sandbox.line("verify m.onnx m.pimc").ok();
    sandbox
}

#[test]
fn each_kind_of_mask_is_fed_as_the_model_reads_it() {
    let (wanted, _) = ordinary();
    for mask in [
        USUAL_MASK,
        "attention_mask = input 1x1xP+1; scores = Add raw attention_mask",
        "bias = input 1xP+1x1; row = Transpose bias perm=[0,2,1]; scores = Add raw row",
        "padding_mask = ids 1xP+1; shut = Cast padding_mask to=9; scores = Where shut -1e9 raw",
        "mask = input 1xP+1; bias = Mul mask -1e9; scores = Add raw bias",
        "valid = ids 1xP; all = Concat valid one axis=1; one = Unsqueeze i1 [0,1]
         open = Cast all to=9; scores = Where open raw -1e9",
    ] {
        assert_generates(&model(GIVEN_POSITION, mask), &wanted);
    }
}

#[test]
fn a_model_may_count_positions_from_its_cache_or_have_no_mask() {
    let (wanted, _) = ordinary();
    assert_generates(&model(CACHE_LENGTH, USUAL_MASK), &wanted);
    assert_generates(&model(GIVEN_POSITION, NO_MASK), &wanted);
    // As rotary angles are made: a range, and then a product that sums nothing.
    let range = "size = Shape past_key; first = Gather size i1; end = Add first i1; all = Range first end i1
        column = Reshape all [1,1]; real = Cast column to=1; one = Unsqueeze 1.0 [0,1]
        angles = MatMul real one; place = Cast angles to=7";
    assert_generates(&model(range, USUAL_MASK), &wanted);
    assert_generates(&model(CACHE_LENGTH, NO_MASK).replace("xP", "x11"), &wanted);

    let sandbox = assert_generates(&model(CACHE_LENGTH, NO_MASK), &wanted);
    generated(&sandbox, "--prompt 3,17,8 --generate 3 --save-state s.npz");
    assert_eq!(generated(&sandbox, "--state s.npz --generate 4"), wanted[3..]);
}

#[test]
fn given_steps_have_the_logits_of_a_growing_cache() {
    let (tokens, wanted) = ordinary();
    let sandbox = sandbox(&model(CACHE_LENGTH, NO_MASK));
    sandbox.write("x.npy", npy(&[9, 1, 1], &[&PROMPT, &tokens[..6]].concat()));
    sandbox.write("text.npy", npy(&[9], &[&PROMPT, &tokens[..6]].concat()));
    for (flags, tolerance) in [("", 1e-4), ("--calibrate text.npy --input text.npy", 0.1)] {
        report(&sandbox, &format!("--dim P=8 {flags}"));
        sandbox.line("run m.pimc --input x.npy -o y.npz").ok();
        let found = sandbox.array("y.npz", "logits").1;
        assert_eq!(found.len(), 9 * WORDS);
        let error = found.iter().zip(&wanted).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        assert!(error < tolerance, "{flags}: {error}");
    }
    report(&sandbox, "--dim P=7");
    sandbox.line("run m.pimc --input x.npy").fails(2, "a cache that is 1 longer");
    sandbox.line("run m.pimc --input x.npy --sliding-window").ok();
}

#[test]
fn a_cache_that_the_model_keeps_at_one_length_fills_from_either_end() {
    let (wanted, _) = ordinary();
    let grown =
        "present_key = Concat past_key k axis=1; present_value = Concat past_value v axis=1";
    let shifted = "a = Concat past_key k axis=1; present_key = Slice a [1] [13] [1]
        b = Concat past_value v axis=1; present_value = Slice b [1] [13] [1]";
    let written = "all = Range i0 i12 i1; here = Equal all place; row = Reshape here [1,12,1]
        present_key = Where row k past_key; present_value = Where row v past_value";
    for update in [shifted, written] {
        let text = model(GIVEN_POSITION, USUAL_MASK).replace(grown, update);
        assert_generates(&text.replace("xP+1", "x12").replace("xP", "x12"), &wanted);
    }
}

#[test]
fn a_cache_that_the_model_trims_still_starts_empty() {
    let (wanted, _) = ordinary();
    let trimmed = |text: String| {
        text.replace("present_", "all_").replace(
            "output logits all_key all_value",
            "present_key = Slice all_key [-11] [99] [1]; present_value = Slice all_value [-11] [99] [1]
             output logits present_key present_value",
        )
    };
    assert_generates(&trimmed(model(CACHE_LENGTH, NO_MASK)), &wanted);
    assert_generates(&trimmed(model(CACHE_LENGTH, USUAL_MASK)), &wanted);
    let sandbox = assert_generates(&trimmed(model(GIVEN_POSITION, USUAL_MASK)), &wanted);
    assert!(sandbox.json("m.pimc/manifest.json")["decoding"]["window"].is_null());
}

#[test]
fn grouped_query_attention_generates_with_a_growing_cache_and_with_a_buffer() {
    let text = model(GIVEN_POSITION, "attention_mask = ids 1xA").replace("1xPx8", "1x1xPx8");
    let start = text.find("present_key =").unwrap();
    let end = text.find("y = MatMul").unwrap();
    let fused = "count = ReduceSum attention_mask [1] keepdims=0; last = Sub count i1; lengths = Cast last to=6
        size = Shape attention_mask; places_in_all = Gather size i1; total = Cast places_in_all to=6
        mixed,present_key,present_value = com.microsoft:GroupQueryAttention q k v past_key past_value \
        lengths total num_heads=1 kv_num_heads=1 scale=0.3; ";
    let sandbox = sandbox(&[&text[..start], fused, &text[end..]].concat());
    let (wanted, _) = ordinary();
    for flags in ["--dim P=11 --dim A=12", "--dim P=12 --dim A=12"] {
        report(&sandbox, flags);
        assert_eq!(generated(&sandbox, GENERATE), wanted, "{flags}");
    }
}

#[test]
fn a_given_mask_that_shows_empty_places_gets_a_notice() {
    let sandbox = sandbox(&model(CACHE_LENGTH, USUAL_MASK));
    report(&sandbox, "--dim P=2");
    for (masks, is_noticed) in [([0i64, 0, 1, 0, 1, 1], false), ([0, 0, 1, 1, 1, 0], true)] {
        let ids = npy(&[2, 1, 1], &[3i64, 17]);
        sandbox.write(
            "x.npz",
            npz(&[("input_ids", ids), ("attention_mask", npy(&[2, 1, 3], &masks))]),
        );
        let outcome = sandbox.line("run m.pimc --input x.npz");
        assert_eq!(outcome.stderr.contains("in step 1, attention_mask shows"), is_noticed);
        outcome.ok();
    }
}

#[test]
fn a_model_that_no_count_can_mend_is_refused_with_advice_that_works() {
    let mean =
        "shares = Identity scores; all = ReduceMean present_value axes=[1]; mixed = Mul all q";
    let attention = "shares = Softmax scores; mixed = MatMul shares present_value";
    let by_place =
        "attention_mask = ids 1xP+1; open = Cast attention_mask to=9; size = Shape raw start=2
        ramp = Slice p64 [0] size; tilted = Mul raw ramp; scores = Where open tilted -1e9";
    let faint_mask =
        "attention_mask = input 1xP+1; squashed = Tanh attention_mask; scores = Add raw squashed";
    for (text, cause) in [
        (model(GIVEN_POSITION, NO_MASK).replace(attention, mean), "nothing hides the places"),
        (model(GIVEN_POSITION, by_place), "from the length of its cache"),
        (model(GIVEN_POSITION, faint_mask), "no values of [\"attention_mask\"] hide"),
    ] {
        let sandbox = sandbox(&text);
        let outcome = sandbox.compile_model("--state auto --dim P=9");
        assert!(outcome.stderr.contains("leave out --state"), "{}", outcome.stderr);
        outcome.fails(4, cause);
        sandbox.compile_model("--dim P=9 --verify").ok();
    }
}

#[test]
fn a_large_model_is_judged_by_its_first_layers() {
    let head = "wide = MatMul hidden w8x2100; tall = MatMul wide w2100x2100; logits = MatMul tall w2100x32";
    let text = model(CACHE_LENGTH, NO_MASK).replace("logits = MatMul hidden w8x32", head);
    let sandbox = sandbox(&text);
    sandbox.compile_model("--state auto --dim P=4 --xbar 1024").ok();
    assert!(sandbox.json("m.pimc/manifest.json")["decoding"]["counter"].is_string());
}

#[test]
fn an_encoders_results_stay_the_same_in_every_step() {
    let text = model(CACHE_LENGTH, NO_MASK)
        .replace("x = Mul both 2.0", "encoder_gain = input 1x1x8; x = Mul both encoder_gain");
    let sandbox = sandbox(&text);
    report(&sandbox, "--dim P=9");
    sandbox.line(&format!("run m.pimc {GENERATE}")).fails(2, "decoding needs encoder_gain");
    let gain = npy(&[1, 1, 8], &[2f32; 8]);
    sandbox.write("x.npz", npz(&[("input_ids", npy(&[1, 3], &PROMPT)), ("encoder_gain", gain)]));
    assert_eq!(generated(&sandbox, "--input x.npz --generate 7"), ordinary().0);
}

#[test]
fn generation_stops_short_of_dropping_tokens_unless_asked() {
    let sandbox = Sandbox::with_model(&decoder(1));
    report(&sandbox, "--dim T=1 --dim P=6");
    sandbox.line("run m.pimc --prompt 7,21,3 --generate 8").fails(2, "a cache that is 3 longer");
    let slid =
        generated(&sandbox, "--prompt 7,21,3 --generate 8 --sliding-window --save-state s.npz");
    report(&sandbox, "--dim T=1 --dim P=9");
    assert_eq!(generated(&sandbox, "--prompt 7,21,3 --generate 8")[..5], slid[..5]);
    report(&sandbox, "--dim T=1 --dim P=30");
    sandbox.line("run m.pimc --state s.npz --generate 2").fails(2, "has lost the first 5");
}

#[test]
fn verify_feeds_a_bundle_as_generation_does() {
    let sandbox = sandbox(&model(GIVEN_POSITION, USUAL_MASK));
    report(&sandbox, "--dim P=5");
    let mut manifest = sandbox.json("m.pimc/manifest.json");
    manifest["decoding"]["inputs"]["attention_mask"]["empty"] = json!(1);
    sandbox.write("m.pimc/manifest.json", manifest.to_string());
    sandbox.line("verify m.onnx m.pimc").fails(1, "a cache that grows from empty");

    manifest["decoding"]["inputs"]["attention_mask"]["axis"] = json!(2);
    sandbox.write("m.pimc/manifest.json", manifest.to_string());
    sandbox.line(&format!("run m.pimc {GENERATE}")).fails(3, "an axis that it lacks");
}

/// Each is [`model`] compiled with `--state auto --dim P=11` into a manifest that has no `decoding`.
/// Never compile them again.
#[test]
fn a_stored_bundle_that_does_not_say_how_to_decode_is_right_or_refused() {
    let bundle = |name: &str| repo(&format!("tests/fixtures/format-2-decoders/{name}"));
    let sandbox = sandbox(&model(CACHE_LENGTH, USUAL_MASK));
    let run = |name: &str| {
        sandbox.pimc(&["run", &bundle(name), "--prompt", "3,17,8", "--generate", "7", "--json"])
    };
    assert_eq!(run("additive-mask").json()["tokens"], json!(ordinary().0));
    run("cache-length").fails(4, "gives every token one position");
    run("no-mask").fails(4, "attends to the empty places");
    sandbox
        .pimc(&["verify", "m.onnx", &bundle("cache-length")])
        .fails(1, "compile the model again");
}

#[test]
fn every_sequence_of_a_batch_counts_its_token() {
    let batched = model(GIVEN_POSITION, USUAL_MASK).replace(" 1x", " Bx");
    let batched =
        batched.replace("scores = Where open", "row = Unsqueeze open [1]; scores = Where row");
    let stream = "x = input 8x3x2; cache_in = input 8x3x4; a = Concat cache_in x axis=2
        y = Conv a w5x3x5; cache_out = Slice a [2] [6] [2]";
    for (text, flags) in
        [(&*batched, "--dim B=8 --dim P=5"), (&*LSTM.replace("1x1x", "1x8x"), ""), (stream, "")]
    {
        let sandbox = sandbox(text);
        let report = report(&sandbox, flags);
        let [energy, latency] =
            ["energy_pj", "latency_ns"].map(|key| report["timing"][key].as_f64().unwrap());
        for state in [&report["state"], &sandbox.line("time m.pimc --json").json()["state"]] {
            assert_eq!(
                [&state["tokens_per_s"], &state["token_energy_pj"]],
                [8e9 / latency, energy / 8.0]
            );
        }
    }
}
