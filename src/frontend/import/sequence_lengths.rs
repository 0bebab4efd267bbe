//! The `sequence_lens` of a recurrent layer, where they come from an input.

use super::Importer;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};
use pimc_onnx::{NodeExt, NodeProto, Stored};
use std::borrow::Cow;

/// The input's place.
const LENGTHS: usize = 4;

impl Importer<'_> {
    /// The node with a `[steps, samples, 1]` mask of the steps that exist in place of its lengths.
    /// A mask is exact in any numerics, and a length that has been rounded to 8 bits is not.
    pub(super) fn with_live_steps<'n>(
        &mut self,
        node: &'n NodeProto,
    ) -> Result<Cow<'n, NodeProto>> {
        let is_recurrent = node.is("RNN") || node.is("GRU") || node.is("LSTM");
        let is_hosted = |name: &&String| is_recurrent && self.tensors.hosted(name).is_some();
        let Some(lengths) = node.input.get(LENGTHS).filter(is_hosted) else {
            return Ok(Cow::Borrowed(node));
        };
        let Some(&[first, second, _]) = self.tensors.steady_shape(&node.input[0]) else {
            invalid!("its input must have 3 axes");
        };
        let [steps, samples] = if node.flag("layout") { [second, first] } else { [first, second] };
        let shape = self.tensors.steady_shape(lengths).unwrap_or_default();
        if shape != [samples] {
            invalid!("its sequence_lens has the shape {shape:?}, and must have [{samples}]");
        }
        // Before opset 9, only floats can be compared.
        let cast = NodeProto::new("Cast", &[lengths], lengths);
        let ends = self.add_host_node(cast.with_int("to", DataType::F32.code().into()))?;
        let ends = self.host_reshape(lengths, &ends, &[samples, 1])?;
        let counts = Stored::from_floats(vec![steps, 1, 1], (0..steps).map(|step| step as f32));
        let counts = self.host_constant(lengths, counts);
        let mut masked = node.clone();
        masked.input[LENGTHS] =
            self.add_host_node(NodeProto::new("Less", &[&counts, &ends], lengths))?;
        Ok(Cow::Owned(masked))
    }
}
