//! Leaves out the scores of all positions but the last.
//!
//! A decoder scores its whole vocabulary at each position of a prompt, which is much of its work,
//! and only the last position's scores choose a token.

use super::dataflow::dependents;
use crate::tokens::LOGITS;
use pimc_base::{Result, usage};
use pimc_onnx::{NodeExt, NodeProto, Onnx, Stored};

/// What may stand between the last layer and the scores: a bias, a scale, or a soft limit.
const POINTWISE: [&str; 7] = ["Add", "Sub", "Mul", "Div", "Tanh", "Cast", "Identity"];
/// Before it, a Slice has attributes in place of inputs.
const FIRST_OPSET: i64 = 10;

pub fn keep_last_scores(onnx: &mut Onnx) -> Result<()> {
    let Some(at) = scoring_layer(onnx) else {
        usage!("--last-scores needs a model whose {LOGITS} come from a MatMul by weights");
    };
    let all = onnx.nodes[at].input[0].clone();
    let last = format!("{all}.last");
    let bounds = [("starts", -1), ("ends", i64::MAX), ("axes", -2)].map(|(part, value)| {
        let name = format!("{last}.{part}");
        onnx.constants.insert(name.clone(), Stored::from_list(&[value]));
        name
    });
    let [starts, ends, axes] = &bounds;
    onnx.nodes[at].input[0] = last.clone();
    onnx.nodes.insert(at, NodeProto::new("Slice", &[&all, starts, ends, axes], &last));
    Ok(())
}

/// The place of the node that multiplies each position by the vocabulary.
pub fn scoring_layer(onnx: &Onnx) -> Option<usize> {
    let varying = dependents(onnx, onnx.inputs.iter().map(|input| &*input.name));
    let mut name = onnx.outputs.iter().find(|name| *name == LOGITS)?.as_str();
    for (at, node) in onnx.nodes.iter().enumerate().rev() {
        if node.writes().all(|own| own != name) {
            continue;
        }
        let [operand] = Vec::from_iter(node.reads().filter(|own| varying.contains(own)))[..] else {
            return None;
        };
        if node.is("MatMul") || node.op_type == "MatMulNBits" {
            return (node.input[0] == operand && onnx.opset >= FIRST_OPSET).then_some(at);
        }
        name = POINTWISE.iter().any(|op| node.is(op)).then_some(operand)?;
    }
    None
}
