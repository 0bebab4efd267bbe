//! The tokens are the model's, however the prompt is cut and wherever the weights lie.

use super::*;
use std::collections::BTreeSet;

#[test]
fn any_chunk_gives_the_tokens_of_a_model_with_no_cache() {
    let sandbox = with_decoder(2);
    let wanted = without_a_cache(&sandbox, 2, &PROMPT, 6);
    assert!(BTreeSet::from_iter(&wanted).len() > 2, "{wanted:?}");
    assert_ne!(tokens(&generate(&sandbox, "--prompt 1,2,4,6,7,10,9 --tokens 6")), wanted);
    for (flags, runs) in [
        ("", ["prefill 1x7", "decode 5x1"].as_slice()),
        ("--chunk 3", &["prefill 2x3", "decode 6x1"]),
        ("--dim P=20", &["prefill 1x7", "decode 5x1"]),
        ("--chunk 1", &["decode 12x1"]),
        ("--chunk 3 --cores 4 --xbar 16 --xbars-per-core 3", &["prefill 2x3", "decode 6x1"]),
    ] {
        let result = generate(&sandbox, &format!("{PROMPT_FLAG} --tokens 6 --verify {flags}"));
        assert_eq!(tokens(&result), wanted, "{flags}");
        assert_eq!(phases(&result), runs, "{flags}");
    }
    let one = generate(&sandbox, &format!("{PROMPT_FLAG} --tokens 1"));
    assert_eq!(tokens(&one), wanted[..1]);
}

#[test]
fn sequences_share_a_step_and_end_apart() {
    let sandbox = with_decoder(1);
    let prompts = [[3, 17, 8, 21], [9, 2, 14, 6]];
    let wanted = prompts.map(|prompt| without_a_cache(&sandbox, 1, &prompt, 5));
    sandbox.write("rows.npy", npy(&[2, 4], prompts.as_flattened()));
    let both = |flags: &str| {
        let result = generate(&sandbox, &format!("--input rows.npy --tokens 5 {flags}"));
        [0, 1].map(|row| tokens(&result["sequences"][row]))
    };
    assert_eq!(both("--verify"), wanted);

    let end = wanted[0][1];
    let up_to_end =
        |all: &Vec<i64>| all.split_inclusive(|&own| own == end).next().unwrap().to_vec();
    sandbox.write("lm/config.json", r#"{"eos_token_id": 23}"#);
    sandbox.write("lm/generation_config.json", format!(r#"{{"eos_token_id": [99, {end}]}}"#));
    assert_eq!(both(""), wanted.each_ref().map(up_to_end));
    assert_eq!(both("--ignore-end"), wanted);
}

#[test]
fn a_seed_decides_the_draws() {
    let sandbox = with_decoder(1);
    let drawn = |flags: &str| generate(&sandbox, &format!("{PROMPT_FLAG} --tokens 12 {flags}"));
    let first = tokens(&drawn("--temperature 2 --seed 1"));
    assert_ne!(first, tokens(&drawn("--temperature 2 --seed 2")));
    let pair = drawn("--temperature 2 --seed 1 --sequences 2");
    assert_eq!(tokens(&pair["sequences"][0]), first);
    assert_ne!(tokens(&pair["sequences"][1]), first);
    assert_eq!(tokens(&drawn("--top-k 1 --seed 5")), tokens(&drawn("")));
}

#[test]
fn under_int8_the_prefill_has_the_bits_of_the_decode_step() {
    let sandbox = with_decoder(2);
    let flags = format!("{PROMPT_FLAG} --tokens 6 --chip reram-edge --cores 4 --verify");
    let outcome = sandbox.line(&format!("generate lm --json --effort low -o kept {flags}"));
    assert!(outcome.stderr.contains("calibrated on this prompt"), "{}", outcome.stderr);
    let result = outcome.json();
    assert_eq!(phases(&result), ["prefill 1x7", "decode 5x1"]);
    assert_eq!(tokens(&result), tokens(&generate(&sandbox, &format!("{flags} --chunk 1"))));

    let [prefill, decode] =
        ["prefill", "decode"].map(|own| sandbox.json(&format!("kept/{own}.pimc/manifest.json")));
    assert_eq!(decode["numerics"], "int8");
    for (own, other) in
        prefill["state"].as_array().unwrap().iter().zip(decode["state"].as_array().unwrap())
    {
        assert_eq!(
            [&own["regions"], &own["quantization"]],
            [&other["regions"], &other["quantization"]]
        );
    }
}

#[test]
fn a_batch_of_several_heads_has_a_prefill_under_int8() {
    let text = "input_ids = ids BxT; position_ids = ids BxT; attention_mask = ids BxP+T
        past_key = input Bx2xPx8; past_value = input Bx2xPx8
        words = Gather w24x16 input_ids; x = Mul words 9.0
        sums = CumSum attention_mask i1; counts = Unsqueeze sums [1,2]; own = Unsqueeze position_ids [1,3]
        later = Sub counts own; seen = Less later i2; given = Cast attention_mask to=9; held = Unsqueeze given [1,2]
        open = And seen held; mask = Where open 0.0 -10000.0
        qa = MatMul x w16x16; qb = Reshape qa [0,0,2,8]; q = Transpose qb perm=[0,2,1,3]
        ka = MatMul x w16x16; kb = Reshape ka [0,0,2,8]; k = Transpose kb perm=[0,2,1,3]
        va = MatMul x w16x16; vb = Reshape va [0,0,2,8]; v = Transpose vb perm=[0,2,1,3]
        present_key = Concat past_key k axis=2; present_value = Concat past_value v axis=2
        keys = Transpose present_key perm=[0,1,3,2]; raw = MatMul q keys; scores = Add raw mask
        shares = Softmax scores; ya = MatMul shares present_value; yb = Transpose ya perm=[0,2,1,3]
        y = Reshape yb [0,0,16]; sum = Add x y; last = Tanh sum; logits = MatMul last w16x24
        output logits present_key present_value";
    let sandbox = Sandbox::new();
    sandbox.write("lm/model.onnx", Net::parse(text).encode());
    let flags = "--tokens 4 --chip reram-edge --cores 4";
    let alone = generate(&sandbox, &format!("{PROMPT_FLAG} {flags} --exact"));
    for prompt in [&format!("{PROMPT_FLAG} --exact --verify"), "--prompt-length 7"] {
        let pair = generate(&sandbox, &format!("{prompt} {flags} --sequences 2"));
        assert_eq!(phases(&pair), ["prefill 1x7", "decode 3x1"]);
        let sequences = pair["sequences"].as_array().unwrap();
        assert!(sequences.iter().all(|own| tokens(own) == tokens(&alone)), "{sequences:?}");
    }
}

#[test]
fn kept_bundles_are_like_any_other() {
    let sandbox = with_decoder(1);
    let result = generate(&sandbox, &format!("{PROMPT_FLAG} --tokens 4 -o kept"));
    for phase in result["phases"].as_array().unwrap() {
        let bundle = phase["bundle"].as_str().unwrap();
        sandbox.line(&format!("verify lm/model.onnx {bundle}")).ok();
        let timed = sandbox.line(&format!("time {bundle} --json")).json();
        assert_eq!(timed["latency_ns"], phase["latency_ns"]);
        let words: Vec<String> = serde_json::from_value(phase["model"].clone()).unwrap();
        sandbox.line(&format!("{} -o again --effort low", words.join(" "))).ok();
        let outputs = |folder: &str| {
            sandbox.json(&format!("{folder}/manifest.json"))["outputs"][0]["shape"].clone()
        };
        assert_eq!(outputs("again"), outputs(bundle));
        assert_eq!(outputs(bundle), serde_json::json!([1, 1, WORDS]));
    }
    let again =
        sandbox.line(&format!("run kept/decode.pimc {PROMPT_FLAG} --generate 4 --json")).json();
    assert_eq!(tokens(&again), tokens(&result));

    // A prefill of the earlier run would no longer go with the decode step.
    generate(&sandbox, "--prompt 3 --tokens 4 -o kept");
    assert!(!sandbox.path("kept/prefill.pimc").exists());
    sandbox.line("generate lm --prompt 3 -o lm").fails(2, "holds something else");
}

#[test]
fn a_wrong_request_says_what_is_wrong() {
    let sandbox = with_decoder(1);
    sandbox.write("empty/notes.txt", "");
    sandbox.write("plain.onnx", Net::parse("x = input 1x4; y = Relu x").encode());
    sandbox.write("rows.npy", npy(&[2, 2], &[1i64, 2, 3, 4]));
    sandbox.write(
        "ragged.npz",
        npz(&[
            ("input_ids", npy(&[2, 2], &[1i64, 2, 3, 4])),
            ("attention_mask", npy(&[2, 2], &[0i64, 1, 1, 1])),
        ]),
    );
    for (line, status, cause) in [
        ("empty --prompt 1", 3, "has none of model.onnx"),
        ("plain.onnx --prompt 1", 4, "takes no cache"),
        ("lm --text hello", 2, "needs a tokenizer.json"),
        ("lm --prompt 1,24", 2, "cannot take token 1,24"),
        ("lm --prompt 1 --tokens 0", 2, "--tokens must be from 1"),
        ("lm --prompt 1 --top-p 2", 2, "--top-p must be"),
        ("lm --prompt 1 --batch 2", 2, "--sequences"),
        ("lm --prompt 1 --dim Q=2", 2, "--dim names \"Q\""),
        ("lm --prompt-length 40 --tokens 4 --dim P=8", 2, "need 42"),
        ("lm --input rows.npy --sequences 3", 2, "has 2 rows"),
        ("lm --input ragged.npz", 2, "as many tokens"),
        ("lm --input speech.wav", 2, "this model takes tokens"),
        ("lm --prompt-length 4 --temperature 1", 2, "cannot be used with"),
        ("lm --prompt-length 1000000 --sequences 1000000", 5, "past the limit"),
    ] {
        sandbox.line(&format!("generate {line}")).fails(status, cause);
    }
}
