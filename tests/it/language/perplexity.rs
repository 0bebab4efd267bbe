//! `--metric perplexity`.

use super::{CACHE, WORDS, compile, logits, sandbox, tokens, value};
use crate::support::Sandbox;
use crate::support::arrays::npy;
use crate::support::onnx::Net;

const ON_TEST: &str = "run m.pimc --metric perplexity --input test.npy";

#[test]
fn a_long_text_is_scored_in_windows_from_an_empty_cache() {
    let sandbox = sandbox();
    compile(&sandbox, "");
    let text = tokens(31, 1000);
    let scores = text[..30].chunks(CACHE + 1).flat_map(|window| logits(&sandbox, window));
    let scores = Vec::from_iter(scores.map(f64::from));
    let surprise = |(scores, &next): (&[f64], &i64)| {
        scores.iter().map(|score| score.exp()).sum::<f64>().ln() - scores[next as usize]
    };
    let expected = (scores.chunks(WORDS).zip(&text[1..]).map(surprise).sum::<f64>() / 30.0).exp();

    let found = sandbox.line(&format!("{ON_TEST} --json")).json();
    assert_eq!(found["metric"], "perplexity");
    assert!((found["value"].as_f64().unwrap() / expected - 1.0).abs() < 1e-6, "{found}");
    assert_eq!(
        sandbox.line(ON_TEST).ok().trim(),
        format!("perplexity {expected:.3} (over 30 tokens)")
    );
}

#[test]
fn a_text_finds_its_tokenizer_beside_the_bundle_or_by_the_flag() {
    let sandbox = sandbox();
    compile(&sandbox, "");
    let of_ids = value(&sandbox, ON_TEST);
    let on_text = "run m.pimc --metric perplexity --input test.txt";
    assert_eq!(value(&sandbox, on_text), of_ids);
    std::fs::rename(sandbox.path("tokenizer.json"), sandbox.path("words.json")).unwrap();
    sandbox.line(on_text).fails(2, "no tokenizer.json");
    assert_eq!(value(&sandbox, &format!("{on_text} --tokenizer words.json")), of_ids);
}

#[test]
fn each_trial_has_faults_of_its_own() {
    let sandbox = sandbox();
    compile(&sandbox, "--calibrate calibration.npy");
    sandbox.write("perfect.json", "{}");
    sandbox.write("noisy.json", r#"{"programming_variation": 0.02}"#);
    assert_eq!(
        value(&sandbox, &format!("{ON_TEST} --device perfect.json")),
        value(&sandbox, ON_TEST)
    );
    let found = sandbox.line(&format!("{ON_TEST} --device noisy.json --trials 2 --json")).json();
    let trial = |nth: usize| found["accuracy"]["trials"][nth].as_f64().unwrap();
    assert_ne!(trial(0), trial(1));
    assert_eq!(found["value"], (trial(0) + trial(1)) / 2.0);
}

#[test]
fn what_cannot_be_scored_is_refused() {
    let sandbox = sandbox();
    compile(&sandbox, "");
    for (ids, message) in
        [(&[3][..], "at least 2 tokens"), (&[3, 99], "48 words"), (&[99, 3], "tokenizer")]
    {
        sandbox.write("bad.npy", npy::<i64>(&[ids.len() as u64], ids));
        sandbox.line("run m.pimc --metric perplexity --input bad.npy").fails(2, message);
    }
    sandbox.line(&format!("{ON_TEST} --labels test.npy")).fails(2, "no --labels");
    sandbox.line(&format!("{ON_TEST} --sliding-window")).fails(2, "empty cache");
    sandbox.line(&format!("{ON_TEST} -o y.npz")).fails(2, "keeps no outputs");
    sandbox.line("run m.pimc --input test.txt").fails(2, "--metric perplexity");

    let stateless = Sandbox::with_model(&Net::parse("x = input 1x4; y = MatMul x w4x4"));
    stateless.compile_model("").ok();
    stateless.write("test.npy", npy(&[2], &[1i64, 2]));
    stateless.line(ON_TEST).fails(2, "--state auto");
}

#[test]
fn a_sweep_and_a_check_score_a_text_as_a_run_does() {
    let sandbox = sandbox();
    compile(&sandbox, "--calibrate calibration.txt --weight-bits 3");
    let narrow = value(&sandbox, ON_TEST);
    let flags = format!(
        "m.onnx --state auto --dim P={CACHE} --effort low --calibrate calibration.txt --min-snr -200 \
         --input test.txt --metric perplexity"
    );
    let sweep = sandbox.line(&format!("sweep {flags} --weight-bits 3,8 --json")).json();
    assert_eq!(sweep["points"][0]["metric"], "perplexity");
    assert_eq!(sweep["points"][0]["value"], narrow);
    assert_ne!(sweep["points"][1]["value"], narrow);

    let check = format!("check {flags} --weight-bits 3");
    assert!(
        sandbox.line(&format!("{check} --save-baseline base.json")).ok().contains("perplexity")
    );
    let mut baseline = sandbox.json("base.json");
    assert_eq!(baseline["models"][0]["value"], narrow);
    baseline["models"][0]["value"] = (narrow / 2.0).into();
    sandbox.write("base.json", baseline.to_string());
    let worse = sandbox.line(&format!("{check} --baseline base.json"));
    assert!(worse.stdout.contains("perplexity rose"), "{}", worse.stdout);
}

#[test]
fn a_chip_that_carries_its_state_gives_the_same() {
    let sandbox = sandbox();
    let on_test = format!("{ON_TEST} --exact");
    compile(&sandbox, "--calibrate calibration.npy");
    let resident = value(&sandbox, &on_test);
    compile(&sandbox, "--calibrate calibration.npy --chip sram-edge --cores 2 --xbars-per-core 4");
    assert_eq!(sandbox.json("m.pimc/manifest.json")["carried"].as_array().unwrap().len(), 2);
    assert!((value(&sandbox, &on_test) / resident - 1.0).abs() < 1e-12);
}
