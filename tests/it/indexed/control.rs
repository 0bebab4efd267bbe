//! Loops and sequences of no steps, conditions that do not count, and sizes that are formulas.

use super::{assert_within, run};
use crate::support::Sandbox;
use crate::support::arrays::npy;
use crate::support::onnx::Net;
use crate::support::values::{assert_close, outputs_of};
use tract_onnx::pb::tensor_shape_proto::dimension;
use tract_onnx::pb::type_proto;

#[test]
fn an_empty_sequence_ends_in_zeros_whatever_its_first_state() {
    let inputs = [("x", npy(&[1, 2, 1], &[0.5f32; 2])), ("n", npy(&[2], &[1i64, 0]))];
    for lengths in ["n = ids 2", "n = [1,0]"] {
        let net = Net::parse(&format!(
            "x = input 1x2x1; {lengths}; one = Reshape f[1] [1,1,1]; first = Reshape f[1,2] [1,2,1]
            y,h = RNN x one one _ n first"
        ));
        assert_close(&run(&net, &inputs, "").array("y.npz", "h").1, &[1.5f32.tanh(), 0.0]);
    }
}

#[test]
fn a_length_past_eight_bits_ends_its_sequence_at_the_right_step() {
    let net = Net::parse(
        "x = input 300x2x1; n = ids 2; y,h = RNN x one none _ n
        one = Reshape f[1] [1,1,1]; none = Reshape f[0.001] [1,1,1]; output h",
    );
    let signs = Vec::from_iter((0..600).map(|at| if at / 2 % 2 == 0 { 1f32 } else { -1.0 }));
    let inputs = [("x", npy(&[300, 2, 1], &signs)), ("n", npy(&[2], &[300i64, 123]))];
    let sandbox = run(&net, &inputs, "--calibrate x.npz");
    assert_within(&sandbox.array("y.npz", "h").1, &[-1f32.tanh(), 1f32.tanh()], 0.03);
}

#[test]
fn a_loop_of_no_turns_keeps_the_axes_that_its_body_declares() {
    let inputs = [("x", npy(&[1, 2], &[1f32, 2.0])), ("n", npy(&[1], &[0i64]))];
    for turns in ["n = i0", "n = ids 1"] {
        let mut net =
            Net::parse(&format!("x = input 1x2; {turns}; a = MatMul x w2x2; last,y = Loop n _ a"));
        net.nest("last", "body", "i = ids 1; go = ids 1; h = input 1x2; t = Tanh h; output go t t");
        let body = net.graph.node[1].attribute[0].g.as_mut().unwrap();
        body.output[2].r#type = body.input[2].r#type.clone();
        assert_eq!(run(&net, &inputs, "").array("y.npz", "y").0, [0, 1, 2]);
    }
}

#[test]
fn a_counted_loop_ignores_a_condition_on_its_values() {
    let mut net = Net::parse("x = input 1x1; two = Reshape f[2] [1,1]; y = Loop i3 _ x; output y");
    let body = "i = ids 1; go = ids 1; h = input 1x1; next = MatMul h two; small = Less next 3.0
        output small next";
    net.nest("y", "body", body);
    assert_close(&outputs_of(&net, &[1, 1], &[1.0]), &[8.0]);
}

#[test]
fn a_dimension_is_computed_as_sympy_means_it() {
    let formulas = [
        ("floor(h/2 - 1/2) + 1", 4),
        ("floor(h/3 + 1/3)", 3),
        ("floor(floor(h/2 - 1/2)/2) + 1", 2),
        ("ceiling(h/3)", 3),
        ("3*h/2 - h/2", 8),
        ("(((h - 1)//2)) + 1", 4),
        ("(-h)//3 + 5", 2),
        ("Max(1, Min(h, 5), 2)", 5),
        ("Mod(h, 5) + h % 3", 5),
        ("h**2//16 - 2**-1*2", 3),
        ("CeilToInt(IntTrueDiv(h, 3))", 3),
        ("floor(0.4*h)", 3),
    ];
    for (formula, size) in formulas {
        let mut net = Net::parse("a = input 1xh; b = input 1xn; p = Relu a; q = Relu b");
        let declared = net.graph.input[1].r#type.as_mut().and_then(|own| own.value.as_mut());
        let Some(type_proto::Value::TensorType(tensor)) = declared else { unreachable!() };
        tensor.shape.as_mut().unwrap().dim[1].value =
            Some(dimension::Value::DimParam(formula.into()));
        let sandbox = Sandbox::with_model(&net);
        sandbox.compile_model("").fails(2, "give --dim h=N\n");
        sandbox.compile_model("--dim h=8").ok();
        assert_eq!(sandbox.json("m.pimc/manifest.json")["model_inputs"]["b"][1], size, "{formula}");
    }
}
