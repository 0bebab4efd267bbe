//! Encoder-decoders, in the three files that an exporter makes of one.

use super::*;

const TEXT_ENCODER: &str = "input_ids = ids BxS; attention_mask = ids BxS
    words = Gather w24x16 input_ids; open = Cast attention_mask to=1; shown = Unsqueeze open [2]
    x = Mul words shown; y = MatMul x w16x16; z = Mul y 8.0; last_hidden_state = Tanh z";

/// Declared first and alike in both decoders, so that they get the same values.
const WEIGHTS: &str = "table = w24x16; rows = w32x16; wq = w16x16; wk = w16x16; wv = w16x16
    wx = w16x16; wxk = w16x16; wxv = w16x16; out = w16x24; input_ids = ids BxT";

/// It has one layer, so its last position needs no mask.
const FIRST_STEP: &str = "encoder_hidden_states = input BxSx16
    sizes = Shape input_ids; length = Gather sizes i1; place = Range i0 length i1; BODY
    present.0.decoder.key = Identity k; present.0.decoder.value = Identity v
    batch = Shape x end=1; wanted = Concat batch [-1,16] axis=0
    flat = MatMul encoder_hidden_states wxk; present.0.encoder.key = Reshape flat wanted
    present.0.encoder.value = MatMul encoder_hidden_states wxv; ATTENTION
    output logits present.0.decoder.key present.0.decoder.value present.0.encoder.key present.0.encoder.value";

/// It has no mask, and counts its position from its cache.
const LATER_STEP: &str =
    "past_key_values.0.decoder.key = input BxPx16; past_key_values.0.decoder.value = input BxPx16
    past_key_values.0.encoder.key = input BxSx16; past_key_values.0.encoder.value = input BxSx16
    place = Shape past_key_values.0.decoder.key start=1 end=2; BODY
    present.0.decoder.key = Concat past_key_values.0.decoder.key k axis=1
    present.0.decoder.value = Concat past_key_values.0.decoder.value v axis=1; ATTENTION
    output logits present.0.decoder.key present.0.decoder.value";

const BODY: &str =
    "words = Gather table input_ids; places = Gather rows place; both = Add words places
    x = Mul both 4.0; q = MatMul x wq; k = MatMul x wk; v = MatMul x wv";

const ATTENTION: &str = "keys = Transpose present.0.decoder.key perm=[0,2,1]; raw = MatMul q keys
    shares = Softmax raw; mixed = MatMul shares present.0.decoder.value; half = Add x mixed
    asked = MatMul half wx; far = Transpose CROSS.0.encoder.key perm=[0,2,1]; near = MatMul asked far
    parts = Softmax near; heard = MatMul parts CROSS.0.encoder.value; loud = Mul heard 4.0
    all = Add half loud; logits = MatMul all out";

fn with_encoder(encoder: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("lm/encoder_model.onnx", Net::parse(encoder).encode());
    for (file, text, cross) in [
        ("decoder_model", FIRST_STEP, "present"),
        ("decoder_with_past_model", LATER_STEP, "past_key_values"),
    ] {
        let text =
            text.replace("BODY", BODY).replace("ATTENTION", ATTENTION).replace("CROSS", cross);
        sandbox
            .write(&format!("lm/{file}.onnx"), Net::parse(&format!("{WEIGHTS}; {text}")).encode());
    }
    sandbox.write("lm/config.json", r#"{"decoder_start_token_id": 1}"#);
    sandbox
}

/// By the encoder and the first step's file, which takes the whole text again for each token.
fn from_the_first_step(sandbox: &Sandbox, opening: &[i64], count: usize) -> Vec<i64> {
    let row = |values: &[i64]| npy(&[1, values.len() as u64], values);
    sandbox.write("x.npz", npz(&[("input_ids", row(&PROMPT)), ("attention_mask", row(&[1; 7]))]));
    sandbox.line("lm/encoder_model.onnx --dim S=7 -o whole").ok();
    sandbox.line("run whole --input x.npz -o y.npz").ok();
    let hidden = npy(&[1, 7, 16], &sandbox.array("y.npz", "last_hidden_state").1);
    let mut text = opening.to_vec();
    for _ in 0..count {
        sandbox
            .line(&format!("lm/decoder_model.onnx --dim S=7 --dim T={} -o whole", text.len()))
            .ok();
        sandbox.write(
            "x.npz",
            npz(&[("input_ids", row(&text)), ("encoder_hidden_states", hidden.clone())]),
        );
        sandbox.line("run whole --input x.npz -o y.npz").ok();
        text.push(likeliest_of_the_last(&sandbox.array("y.npz", "logits").1));
    }
    text.split_off(opening.len())
}

#[test]
fn every_token_takes_the_same_step_after_one_run_of_the_encoder() {
    let sandbox = with_encoder(TEXT_ENCODER);
    let wanted = from_the_first_step(&sandbox, &[1], 6);
    let result =
        generate(&sandbox, &format!("{PROMPT_FLAG} --tokens 6 --sequences 2 --verify -o kept"));
    assert_eq!(tokens(&result["sequences"][1]), wanted);
    assert_eq!(phases(&result), ["encoder 1x7", "decode 6x1"]);
    assert_eq!(result["chips"], 2);
    assert_ne!(tokens(&generate(&sandbox, "--prompt 4,4,20 --tokens 6")), wanted);
    sandbox.line("verify kept/encoder.onnx kept/encoder.pimc").ok();
    generate(&sandbox, &format!("{PROMPT_FLAG} --tokens 6 --chip reram-edge --cores 4 --verify"));

    super::texts::add_tokenizer(&sandbox);
    sandbox.write("text.txt", String::from_iter((0..60).map(|at| format!("w{} ", at * 7 % WORDS))));
    generate(&sandbox, &format!("{PROMPT_FLAG} --tokens 6 --calibrate text.txt --verify"));

    sandbox.write("lm/generation_config.json", r#"{"forced_decoder_ids": [[1, 7], [2, 11]]}"#);
    let forced = generate(&sandbox, &format!("{PROMPT_FLAG} --tokens 4"));
    assert_eq!(tokens(&forced), from_the_first_step(&sandbox, &[1, 7, 11], 4));
    sandbox
        .write("lm/generation_config.json", format!(r#"{{"suppress_tokens": [{}]}}"#, wanted[0]));
    assert!(
        !tokens(&generate(&sandbox, &format!("{PROMPT_FLAG} --tokens 6"))).contains(&wanted[0])
    );

    std::fs::remove_file(sandbox.path("lm/encoder_model.onnx")).unwrap();
    sandbox.line("generate lm --prompt 1").fails(2, "there is no encoder_model.onnx");
}

#[test]
fn a_speech_model_takes_a_sound_at_any_rate() {
    let sandbox = with_encoder(
        "input_features = input Bx8x10; x = Transpose input_features perm=[0,2,1]
        y = MatMul x w8x16; z = Mul y 4.0; last_hidden_state = Tanh z",
    );
    let extractor = r#"{"feature_size": 8, "sampling_rate": 16000, "n_fft": 400, "hop_length": 160, "n_samples": 1600}"#;
    sandbox.write("lm/preprocessor_config.json", extractor);
    let record = |name: &str, sample_rate: u32, seconds: f32| {
        let spec = hound::WavSpec {
            channels: 2,
            sample_rate,
            bits_per_sample: 16,
            sample_format: hound::SampleFormat::Int,
        };
        let mut file = hound::WavWriter::create(sandbox.path(name), spec).unwrap();
        for at in 0..2 * (seconds * sample_rate as f32) as u32 {
            let time = (at / 2) as f32 / sample_rate as f32;
            file.write_sample((9000.0 * (5000.0 * time).sin() * (30.0 * time).sin()) as i16)
                .unwrap();
        }
    };
    record("own.wav", 16_000, 0.1);
    record("disc.WAV", 44_100, 0.1);
    record("long.wav", 16_000, 0.2);
    let own = generate(&sandbox, "--input own.wav --tokens 5 --verify");
    assert_eq!(phases(&own), ["encoder 1x10", "decode 5x1"]);
    assert_eq!(tokens(&generate(&sandbox, "--input disc.WAV --tokens 5")), tokens(&own));
    sandbox.line("generate lm --input long.wav").fails(2, "the model hears 0.1 s");
    sandbox.line("generate lm --prompt 1").fails(2, "takes input_features");
    sandbox.write("short.npy", npy(&[8, 4], &[0f32; 32]));
    sandbox.line("generate lm --input short.npy").fails(2, "has the shape [B, 8, 10]");
}
