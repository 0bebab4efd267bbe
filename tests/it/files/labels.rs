//! `--labels`, on outputs of every layout.

use crate::support::Sandbox;
use crate::support::arrays::npy;
use crate::support::onnx::Net;
use serde_json::Value;

/// A model whose weights `w` pass each channel on as it is.
fn passing_on(text: &str, channels: usize) -> Sandbox {
    let mut net = Net::parse(text);
    let weight = |at: usize| if at.is_multiple_of(channels + 1) { 1f32 } else { 0.0 };
    let weights = (0..channels * channels).flat_map(|at| weight(at).to_le_bytes());
    net.initializer("w").raw_data = weights.collect();
    let sandbox = Sandbox::with_model(&net);
    sandbox.compile_model("").ok();
    sandbox
}

fn accuracy(sandbox: &Sandbox) -> Value {
    sandbox.line("run m.pimc --input x.npy --labels labels.npy --json").json()["accuracy"].take()
}

#[test]
fn the_classes_may_lie_along_any_axis() {
    let channel_last = "z = Conv x w; y = Transpose z perm=[0,2,3,1]";
    for tail in ["y = Conv x w", "z = Conv x w; y = Softmax z axis=1", channel_last] {
        for [rows, columns] in [[2, 5], [2, 3], [3, 3]] {
            let model = format!("x = input 1x3x{rows}x{columns}; w = w3x3x1x1; {tail}");
            let sandbox = passing_on(&model, 3);
            let pixels = rows * columns;
            let mut classes = Vec::from_iter((0..2 * pixels).map(|at| (at * at / 3 + at / 4) % 3));
            let score = |at: u64| {
                let class = classes[(at / (3 * pixels) * pixels + at % pixels) as usize];
                f32::from(class == at / pixels % 3)
            };
            let images = Vec::from_iter((0..6 * pixels).map(score));
            sandbox.write("x.npy", npy(&[2, 3, rows, columns], &images));
            classes[1] = (classes[1] + 1) % 3;
            for shape in [&[2, rows, columns][..], &[2, 1, rows, columns], &[2 * pixels]] {
                sandbox.write("labels.npy", npy(shape, &classes));
                let expected = (2 * pixels - 1) as f64 / (2 * pixels) as f64;
                assert_eq!(accuracy(&sandbox)["mean"], expected, "{model}: {shape:?}");
            }
        }
    }
}

#[test]
fn a_single_score_is_a_logit_or_a_probability() {
    for (tail, threshold) in [
        ("y = MatMul x w", 0.0),
        ("z = MatMul x w; y = Sigmoid z", 0.5),
        ("z = MatMul x w; y = Squeeze z [1]", 0.0),
    ] {
        for batch in [1, 2, 4] {
            let sandbox = passing_on(&format!("x = input {batch}x1; w = w1x1; {tail}"), 1);
            sandbox.write("x.npy", npy(&[4, 1], &[-2f32, -0.2, 0.2, 3.0]));
            sandbox.write("labels.npy", npy(&[4], &[0i64, 0, 1, 0]));
            let found = accuracy(&sandbox);
            assert_eq!([&found["mean"], &found["threshold"]], [0.75, threshold], "{batch}: {tail}");
            let sweep = sandbox.line("sweep m.onnx --input x.npy --labels labels.npy --json");
            assert_eq!(sweep.json()["points"][0]["accuracy"], 0.75);
        }
    }
}

#[test]
fn labels_that_do_not_suit_the_output_are_refused() {
    for tail in ["y = MatMul x w", "z = MatMul x w; y = Reshape z [2,3,1,1]"] {
        let sandbox = passing_on(&format!("x = input 2x3; w = w3x3; {tail}"), 3);
        sandbox.write("x.npy", npy(&[2, 3], &[1f32, 0.0, 0.0, 0.0, 1.0, 0.0]));
        for (labels, message) in [
            (npy(&[2, 3], &[0i64, 0, 1, 0, 1, 0]), "one-hot"),
            (npy(&[3], &[0i64, 1, 0]), "3 labels for 2 predictions"),
            (npy(&[2], &[0i64, 3]), "not one of the 3 classes"),
        ] {
            sandbox.write("labels.npy", labels);
            sandbox.line("run m.pimc --input x.npy --labels labels.npy").fails(2, message);
        }
    }
}
