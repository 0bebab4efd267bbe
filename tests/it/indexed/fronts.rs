//! Float inputs that the host prepares, with operators that the chip lacks.

use super::{assert_within, on_host, run};
use crate::support::Sandbox;
use crate::support::arrays::npy;
use crate::support::onnx::Net;
use crate::support::values::assert_close;

const LAYER: &str = "two = Reshape f[2] [1,1]; y = Gemm b two";

#[test]
fn the_host_takes_a_sine_and_the_chip_keeps_its_own_use_of_the_input() {
    let model = format!(
        "x = input 1x1; a = Mul x 0.5; s = Sin a; t = Tanh a; b = Concat s t axis=0; {LAYER}"
    );
    let inputs = [("x", npy(&[1, 1], &[1000f32]))];
    for (flags, tolerance) in [("", 1e-5), ("--calibrate x.npz", 0.03)] {
        let sandbox = run(&Net::parse(&model), &inputs, flags);
        assert_within(&sandbox.array("y.npz", "y").1, &[2.0 * 500f32.sin(), 2.0], tolerance);
        assert_eq!(on_host(&sandbox, "before"), ["Mul", "Sin"]);
    }
}

#[test]
fn an_outer_product_on_the_host_is_a_mul() {
    for product in
        ["r = Reshape f[1,3] [1,2]; a = MatMul x r", "a = Einsum f[1,3] x equation=j,ik->ij"]
    {
        let model = format!("x = input 2x1; {product}; c = Cos a; b = Reshape c [4,1]; {LAYER}");
        let sandbox = run(&Net::parse(&model), &[("x", npy(&[2, 1], &[1f32, 2.0]))], "");
        assert_close(&sandbox.array("y.npz", "y").1, &[1f32, 3.0, 2.0, 6.0].map(|x| 2.0 * x.cos()));
        assert!(on_host(&sandbox, "before").iter().all(|op| op != "MatMul" && op != "Einsum"));
    }
}

#[test]
fn the_host_takes_a_spectrum() {
    for transform in ["f = STFT x i4 _ i4", "f = DFT x onesided=1"] {
        let model = format!("x = input 1x4x1; {transform}; b = Reshape f [6,1]; {LAYER}");
        let sandbox =
            run(&Net::parse(&model), &[("x", npy(&[1, 4, 1], &[1f32, 2.0, 3.0, 4.0]))], "");
        assert_close(&sandbox.array("y.npz", "y").1, &[20.0, 0.0, -4.0, 4.0, -4.0, 0.0]);
    }
}

#[test]
fn token_ids_may_arrive_as_floats_and_be_masked() {
    let model = format!(
        "x = input 3x1; i = Cast x to=6; e = Gather f[5,6,7] i; pad = Equal x 0.0
        b = Where pad 0.0 e; {LAYER}"
    );
    let inputs = [("x", npy(&[3, 1], &[2f32, 1.9, 0.0]))];
    for (flags, tolerance) in [("", 1e-5), ("--calibrate x.npz", 0.1)] {
        let sandbox = run(&Net::parse(&model), &inputs, flags);
        assert_within(&sandbox.array("y.npz", "y").1, &[14.0, 12.0, 0.0], tolerance);
    }
}

#[test]
fn the_host_does_no_layer_to_reach_such_an_operator() {
    for stage in ["a = MatMul x w2x1", "r = Relu x; a = ReduceSum r [1]"] {
        let net = Net::parse(&format!("x = input 3x2; {stage}; b = Sin a; {LAYER}"));
        Sandbox::with_model(&net).compile_model("").fails(4, "(Sin): the chip lacks it");
    }
}
