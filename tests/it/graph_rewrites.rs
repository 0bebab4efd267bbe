//! What the importer's views and rewrites save, as `--emit graph` shows it.

use crate::support::Sandbox;
use crate::support::onnx::Net;

/// The verified graph's text.
fn graph(model: &str) -> String {
    let sandbox = Sandbox::with_model(&Net::parse(model));
    sandbox.compile_model("--verify --emit graph").ok();
    sandbox.read("m.pimc/graph.txt")
}

/// The primitives after the inputs, with each expression's step count.
fn outline(model: &str) -> String {
    let mut nodes: Vec<(String, usize)> = Vec::new();
    for line in graph(model).lines() {
        if line.starts_with(' ') {
            nodes.last_mut().unwrap().1 += 1;
        } else if let (true, Some((_, rest))) = (line.starts_with('t'), line.split_once(" = ")) {
            nodes.push((rest.split('(').next().unwrap().into(), 0));
        }
    }
    let word = |(op, steps)| if steps > 0 { format!("{op}:{steps}") } else { op };
    nodes.into_iter().filter(|(op, _)| op != "input").map(word).collect::<Vec<_>>().join(" ")
}

fn after_conv(rest: &str) -> String {
    outline(&format!("i = input 1x3x6x6; x = Conv i w8x3x3x3 w8; {rest}"))
}

#[test]
fn scales_and_shifts_fold_into_the_layer_before() {
    let chain = "b = BatchNormalization x w8 w8 w8 p8; m = Mul b w8x1x1; s = Sub 2.0 m";
    assert_eq!(after_conv(&format!("{chain}; y = Clip s 0.0 6.0")), "linear map:2");
    assert_eq!(
        outline(&format!("x = input 1x8x2x2; r = Relu x; {}", chain.replace(" x ", " r "))),
        "map:3"
    );
}

#[test]
fn nothing_folds_into_a_tensor_that_is_needed_as_it_is() {
    assert_eq!(after_conv("y = Mul x w8x1x1; output x y"), "linear map:1");
    assert_eq!(after_conv("m = Mul x w8x1x1; y = Add m x"), "linear map:2");
    assert_eq!(after_conv("r = Relu x; y = Tanh r; output r y"), "linear map:1 map:1");
}

#[test]
fn shared_weights_take_each_their_own_scale() {
    let model = "x = input 1x4x3x3; w = w4x4x1x1; a = Conv x w; b = Conv x w
        c = BatchNormalization a w4 w4 w4 p4; d = BatchNormalization b w4 w4 w4 p4; y = Add c d";
    assert_eq!(outline(model), "linear linear map:1");
}

#[test]
fn a_diamond_of_element_wise_nodes_is_one_expression() {
    assert_eq!(after_conv("r = Relu x; s = Sigmoid r; t = Tanh r; y = Mul s t"), "linear map:4");
}

#[test]
fn a_channel_shuffle_goes_into_the_next_weights() {
    let shuffle =
        "r = Reshape x [1,2,4,4,4]; t = Transpose r perm=[0,2,1,3,4]; s = Reshape t [1,8,4,4]";
    assert_eq!(after_conv(&format!("{shuffle}; y = Conv s w2x8x1x1")), "linear linear");
    let half = format!("{shuffle}; a,b = Split s axis=1; y = Conv b w2x4x1x1; output y");
    assert_eq!(after_conv(&half), "linear concat linear");
}

#[test]
fn zero_padding_goes_into_the_next_window() {
    let padded =
        |fill| after_conv(&format!("p = Pad x [0,0,1,0,0,0,2,1] {fill}; y = Conv p w2x8x3x3"));
    assert_eq!(padded("0.0"), "linear linear");
    assert!(padded("1.0").contains("gather"));
}

#[test]
fn flattening_an_image_is_one_run() {
    let text = graph("i = input 1x3x4x4; x = Conv i w8x3x1x1; f = Flatten x; y = MatMul f w128x2");
    assert!(text.contains("gather(t1) 0 + 128*1 ") && text.contains("reordered"), "{text}");
}

#[test]
fn channel_last_exports_move_nothing() {
    let model = "i = input 1x5x5x3; t = Transpose i perm=[0,3,1,2]; c = Conv t w4x3x3x3
        u = Transpose c perm=[0,2,3,1]; m = MatMul u w4x6; y = Transpose m perm=[0,3,1,2]";
    assert_eq!(outline(model), "linear linear");
}

#[test]
fn spelled_out_operators_cost_what_one_node_does() {
    let outline = |rest: &str| outline(&format!("x = input 1x3x8; {rest}"));
    let norm = "m = ReduceMean x axes=[-1]; d = Sub x m; s = Pow d 2.0; v = ReduceMean s axes=[-1]
        e = Add v 1e-5; r = Sqrt e; n = Div d r; g = Mul n p8; y = Add g w8";
    assert_eq!(outline(norm), outline("y = LayerNormalization x p8 w8"));
    let erf = "d = Div x 1.4142135; e = Erf d; a = Add e 1.0; m = Mul x a; y = Mul m 0.5";
    assert_eq!(outline(erf), outline("opset 20; y = Gelu x"));
    let tanh = "c = Pow x 3.0; k = Mul 0.044715 c; s = Add x k; u = Mul s 0.7978846; t = Tanh u
        a = Add 1.0 t; h = Mul x 0.5; y = Mul h a";
    assert_eq!(outline(tanh), outline("opset 20; y = Gelu x approximate=tanh"));
}

#[test]
fn layers_are_named_as_in_the_source_model() {
    let by_weight = "x = input 1x2x2x2; layer1.0.conv1.weight = w2x2x1x1
        node_conv2d = Conv x layer1.0.conv1.weight";
    let by_node = "x = input 1x2x2x2; /layer1/layer1.0/conv1/Conv = Conv x w2x2x1x1";
    for model in [by_weight, by_node] {
        assert!(graph(model).contains("; layer1.0.conv1\n"));
    }
}
