//! `--metric top1`, `top5` and `snr`.

use super::value;
use crate::support::Sandbox;
use crate::support::arrays::npy;
use crate::support::onnx::Net;

/// Its four samples each score eight classes, with the first highest.
fn classifier() -> Sandbox {
    let sandbox = Sandbox::with_model(&Net::parse("x = input 1x8; y = Mul x 2.0"));
    sandbox.compile_model("").ok();
    sandbox.write("x.npy", npy(&[4, 1, 8], &[8.0f32, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0].repeat(4)));
    sandbox.write("labels.npy", npy(&[4], &[0i64, 1, 4, 5]));
    sandbox
}

#[test]
fn a_label_may_be_the_first_or_among_the_first_five() {
    let sandbox = classifier();
    let run = "run m.pimc --input x.npy --labels labels.npy";
    let found = sandbox.line(&format!("{run} --json")).json();
    assert_eq!((&found["metric"], &found["value"]), (&"top1".into(), &0.25.into()));
    assert_eq!(value(&sandbox, &format!("{run} --metric top5")), 0.75);
    assert!(
        sandbox
            .line(&format!("{run} --metric top5"))
            .ok()
            .contains("top-5 accuracy 75.00% (3 of 4)")
    );
    sandbox.line("run m.pimc --input x.npy --metric top5").fails(2, "needs --labels");
    sandbox.write("few.npy", npy(&[3], &[0i64, 1, 4]));
    sandbox.line("run m.pimc --input x.npy --labels few.npy --metric top5").fails(2, "3 labels");
}

#[test]
fn a_ratio_is_against_given_values() {
    let sandbox = classifier();
    // Their variance is 21, and each is off by 1.
    let expected = [17.0f32, 15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0].repeat(4);
    sandbox.write("y.npy", npy(&[4, 1, 8], &expected));
    let run = "run m.pimc --input x.npy --metric snr";
    let db = value(&sandbox, &format!("{run} --labels y.npy"));
    assert!((db - 10.0 * 21f64.log10()).abs() < 1e-6, "{db}");
    sandbox.line(&format!("{run} --labels labels.npy")).fails(2, "4 expected values");
}

#[test]
fn without_them_it_shows_the_faults_alone() {
    let sandbox = Sandbox::with_model(&Net::parse("x = input 1x64; y = MatMul x w64x64"));
    let samples = Vec::from_iter((0..16 * 64).map(|at| (at as f32 * 1.7).sin()));
    sandbox.write("x.npy", npy(&[16, 1, 64], &samples));
    sandbox.compile_model("--calibrate x.npy").ok();
    let db = |noise: f64| {
        sandbox.write("noisy.json", format!(r#"{{"programming_variation": {noise}}}"#));
        value(&sandbox, "run m.pimc --input x.npy --metric snr --device noisy.json")
    };
    // Twice the deviation is 6 dB.
    assert!((db(0.01) - db(0.02) - 6.0).abs() < 1.0);
}
