//! Which inputs and outputs `--state` pairs, and what it refuses.

use super::{DOUBLER, decoder};
use crate::support::Sandbox;
use crate::support::arrays::npy;
use crate::support::onnx::Net;

fn with_names(input: &str, output: &str) -> Sandbox {
    Sandbox::with_model(&Net::parse(&DOUBLER.replace("h0", input).replace("hn", output)))
}

#[test]
fn auto_finds_and_lists_the_usual_names() {
    for pair in [
        "h0=hn",
        "h_0=h_n",
        "c0=c1",
        "h=new_h",
        "h_in=h_out",
        "state=stateN",
        "initial_h=Y_h",
        "past_3=present_3",
        "past_key_values.1.decoder.key=present.1.decoder.key",
        "cache_last_channel=cache_last_channel_next",
        "cached_key_0=new_cached_key_0",
        "att_cache=r_att_cache",
        "in_n_layer_self_k_cache=out_n_layer_self_k_cache",
    ] {
        let (input, output) = pair.split_once('=').unwrap();
        let outcome = with_names(input, output).compile_model("--state auto");
        assert!(outcome.stderr.contains(&format!("finds 1 pair: {pair}")), "{}", outcome.stderr);
        outcome.ok();
    }
}

/// NeMo's, icefall's and WeNet's, each with the count of frames that goes with its caches.
#[test]
fn auto_finds_the_counters_of_streaming_encoders() {
    for [cache, next_cache, count, next_count] in [
        [
            "cache_last_time",
            "cache_last_time_next",
            "cache_last_channel_len",
            "cache_last_channel_next_len",
        ],
        ["embed_states", "new_embed_states", "processed_lens", "new_processed_lens"],
        ["cnn_cache", "r_cnn_cache", "offset", "r_offset"],
    ] {
        let sandbox = Sandbox::with_model(&Net::parse(&format!(
            "x = input 1x1; {cache} = input 1x1; {count} = ids 1; {next_count} = Add {count} i2
             {next_cache} = Add {cache} x; frames = Cast {count} to=1; y = Mul {cache} frames"
        )));
        sandbox.compile_model("--state auto --verify").ok();
        sandbox.write("x.npy", npy(&[4, 1, 1], &[1f32; 4]));
        sandbox.line("run m.pimc --input x.npy -o y.npz").ok();
        assert_eq!(sandbox.array("y.npz", "y").1, [0.0, 2.0, 8.0, 18.0]);
    }
}

#[test]
fn other_names_must_be_given() {
    for (input, output) in [
        ("audio_in", "audio_out"),
        ("image", "new_image"),
        ("past_key_values.0.encoder.key", "present.0.encoder.key"),
        ("h0", "cn"),
        ("past_1", "present_2"),
    ] {
        let sandbox = with_names(input, output);
        sandbox.compile_model("--state auto").fails(2, "name the pairs with --state INPUT=OUTPUT");
        sandbox.compile_model(&format!("--state {input}={output} --verify")).ok();
    }
}

#[test]
fn without_the_flag_a_decoder_gets_a_hint_and_keeps_no_state() {
    let sandbox = Sandbox::with_model(&decoder(1));
    let outcome = sandbox.compile_model("--dim T=1 --dim P=3");
    assert!(outcome.stderr.contains("--state auto keeps it on the chip"), "{}", outcome.stderr);
    outcome.ok();
    let manifest = sandbox.json("m.pimc/manifest.json");
    assert!(["state", "carried", "decoding"].iter().all(|key| manifest.get(key).is_none()));
    let prefill = sandbox.compile_model("--dim T=3 --dim P=0");
    assert_eq!((prefill.status, &*prefill.stderr), (Some(0), ""));
}

#[test]
fn a_wrong_pair_is_refused_with_its_cause() {
    let model = "x = input 2x4; n = ids 2x4; a = MatMul x w4x3; b = Reshape a [6]; c = Relu x; output a b c";
    let sandbox = Sandbox::with_model(&Net::parse(model));
    for (flags, message) in [
        (
            "x=a",
            "\"a\", of shape [2, 3], cannot be the next \"x\", of shape [2, 4]: it is shorter along axis 1",
        ),
        ("x=b", "they differ in their count of axes"),
        ("n=c", "only one of them holds floats"),
        ("c=x", "put the input first"),
        ("x=z", "the model's outputs are"),
        ("x=c,n=c", "in two pairs"),
        ("x", "expected auto, or INPUT=OUTPUT"),
        ("x=c --batch 2", "--batch cannot go with --state"),
    ] {
        sandbox.compile_model(&format!("--state {flags}")).fails(2, message);
    }
    let empty = Sandbox::with_model(&decoder(1)).compile_model("--state auto --dim T=3 --dim P=0");
    empty.fails(2, "give the cache a length");
}
