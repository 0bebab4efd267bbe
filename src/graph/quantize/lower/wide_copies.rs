//! Tensors that are moved in more bits than they are computed with.
//!
//! A port has one scale, and so has a gather that mixes channels. That would lose small values
//! which lie beside large ones, as in a state that packs an LSTM's outputs beside its cells. Such a
//! tensor gets a *wide copy* of up to 32 bits, which ports and re-indexings pass on. Each slice of
//! it is narrowed to its own range only where something computes with it.

use super::{IntTensor, Lowered, Lowering, MapOperand, ResultFormat};
use crate::graph::quantize::equalization::Equalization;
use crate::graph::quantize::fixed_point::Format;
use crate::graph::quantize::quantization::largest;
use crate::graph::quantize::{InputLimits, formats};
use crate::graph::{NodeId, Op, Port, Quantization};

/// The bits of a wide copy that stay free above the calibrated range.
const SPARE_BITS: i32 = 5;
/// A state passes through an `f32` between runs, so even with its headroom it must fit 24 bits.
const STATE_SPARE_BITS: i32 = 11;

impl Lowering<'_> {
    /// The quantization of a node's wide copy, if it is refined to 32 bits.
    fn wide_quantization(&self, id: NodeId) -> Option<Quantization> {
        let seen = largest(&self.options.ranges.of_tensor(id)?.map(f64::from));
        let is_state = self.real.inputs.iter().any(|port| {
            port.node == id && self.options.state.iter().any(|pair| pair.input == port.view.name)
        });
        let spare_bits = if is_state { STATE_SPARE_BITS } else { SPARE_BITS };
        let wanted = formats::refined_bits(self.options, id) == Some(32) && seen > 0.0;
        wanted.then(|| Quantization::symmetric(seen * f64::from(spare_bits).exp2(), 32))
    }

    /// Lowers an input that enters as a wide copy, since it is refined to 32 bits or equalized.
    /// `None` for any other.
    pub(super) fn wide_input(&mut self, id: NodeId) -> Lowered<Option<IntTensor>> {
        let equalized = match self.equalized[id.index()] {
            Some(ResultFormat { format: Format::Given(held), equalization: Some(own) }) => {
                Some(self.equalizations[own].at_port(held))
            }
            _ => None,
        };
        let Some(quantization) = self.wide_quantization(id).or(equalized) else { return Ok(None) };
        let port = self.add(id, None, Op::Input, quantization, &[]);
        self.narrowed(id, port).map(Some)
    }

    pub(super) fn input_limits(&self) -> InputLimits {
        let limits = |port: &Port| {
            let own = self.versions[port.node.index()][0];
            let shared = Equalization::neutral(1);
            let Equalization { gains, centres } = self.equalization(own).unwrap_or(&shared);
            let of_channel = |(gain, centre): (&f64, &f64)| {
                own.quantization.range().map(|end| (centre + end / gain) as f32)
            };
            (port.view.name.clone(), gains.iter().zip(centres).map(of_channel).collect())
        };
        let is_wide = |port: &&Port| self.wide_copies.contains_key(&port.node);
        self.real.inputs.iter().filter(is_wide).map(limits).collect()
    }

    /// Lowers a re-indexing that is refined to 32 bits, or that only picks from a wide copy. `None`
    /// for any other.
    pub(super) fn wide_selection(&mut self, id: NodeId) -> Lowered<Option<IntTensor>> {
        let operands = self.real.operands(id);
        // An equalized operand is better passed on with its gains, unless this node has gains of
        // its own.
        let lone = self.wide_copies.get(&operands[0]).filter(|_| {
            operands.len() == 1
                && (self.own_equalized(operands[0]).is_none()
                    || self.equalized[id.index()].is_some())
        });
        let shared = lone.map(|wide_copy| wide_copy.quantization).or(self.wide_quantization(id));
        let moves = matches!(self.real[id].op, Op::Concat(_) | Op::Gather(_));
        let Some(shared) = shared.filter(|_| moves) else { return Ok(None) };
        let parts = operands.iter().map(|&operand| Ok(self.as_wide_copy(operand, shared)?.node));
        let parts = parts.collect::<Lowered<Vec<_>>>()?;
        let picked = self.add(id, None, self.real[id].op.clone(), shared, &parts);
        self.narrowed(id, picked).map(Some)
    }

    /// A node in the quantization of a wide copy. It comes from the node's own wide copy, if it has
    /// one.
    pub(super) fn as_wide_copy(&mut self, id: NodeId, quantization: Quantization) -> Lowered {
        match self.wide_copies.get(&id) {
            Some(&own) if own.quantization == quantization => Ok(own),
            Some(&own) => {
                self.requantized(id, MapOperand::Tensor(own), Format::Given(quantization).into())
            }
            None => self.converted(id, quantization),
        }
    }

    /// Records the node's wide copy, and narrows that to the tensor which readers compute with.
    fn narrowed(&mut self, id: NodeId, wide_copy: IntTensor) -> Lowered {
        self.wide_copies.insert(id, wide_copy);
        let format = self.chosen_quantization(id).map_or(self.format(id), Format::Given);
        let result_format = self.equalized[id.index()].unwrap_or(format.into());
        self.requantized(id, MapOperand::Tensor(wide_copy), result_format)
    }
}
