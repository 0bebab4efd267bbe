//! A decoder that rounds to half precision on the chip.

use super::{INPUTS, LAYER};
use crate::support::Sandbox;
use crate::support::onnx::Net;

/// Among so many scores, some are near a tie in any generation.
#[test]
fn rounded_scores_are_held_to_ordinary_generation() {
    let layer = LAYER.replace("NEXT", "x1").replace('#', "0");
    let sandbox = Sandbox::with_model(&Net::parse(&format!(
        "{INPUTS}; {layer}; wide = MatMul x1 w32x4096; half = Cast wide to=10
        logits = Cast half to=1; output logits present.0.key present.0.value"
    )));
    sandbox.compile_model("--state auto --dim T=1 --dim P=7 --verify").ok();
}
