//! Tensors that are moved in more bits than they are computed with.
//!
//! A port has one scale, and so has a gather that mixes channels. Where that would lose small
//! values, as in a state that packs an LSTM's outputs beside its cells, the elements travel in a
//! *carrier* of up to 32 bits. Each slice of it is rounded to its own range only when it is used.

use super::{Form, Rewrite, Rewritten, Source, Tensor};
use crate::graph::quantize::affine::largest;
use crate::graph::quantize::equalization::Equalization;
use crate::graph::quantize::fixed_point::Goal;
use crate::graph::quantize::{InputLimits, scales};
use crate::graph::{NodeId, Op, Port, Quantization};

/// The bits of a carrier that stay free above the calibrated range. A state passes through an `f32`
/// between runs, so even with its headroom it must not need more than 24.
const SPARE_BITS: i32 = 5;
const STATE_SPARE_BITS: i32 = 11;

impl Rewrite<'_> {
    /// The quantization of a node's carrier, if it is refined to 32 bits.
    fn carrying(&self, id: NodeId) -> Option<Quantization> {
        let name = &self.real[id].name;
        let seen = largest(&self.terms.ranges.get(name)?.map(f64::from));
        let is_state = self.real.inputs.iter().any(|port| {
            port.node == id && self.terms.state.iter().any(|pair| pair.input == port.view.name)
        });
        let spare_bits = if is_state { STATE_SPARE_BITS } else { SPARE_BITS };
        let wanted = scales::refined_bits(self.terms, name) == Some(32) && seen > 0.0;
        wanted.then(|| Quantization::symmetric(seen * f64::from(spare_bits).exp2(), 32))
    }

    /// An input that enters in a carrier, if it is refined to 32 bits or equalized.
    pub(super) fn carried_input(&mut self, id: NodeId) -> Rewritten<Option<Tensor>> {
        let equalized = match self.equalized[id.index()] {
            Some(Form { goal: Goal::Given(held), equalization: Some(own) }) => {
                Some(self.equalizations[own].at_port(held))
            }
            _ => None,
        };
        let Some(quantization) = self.carrying(id).or(equalized) else { return Ok(None) };
        let port = self.add(id, None, Op::Input, quantization, &[]);
        self.unloaded(id, port).map(Some)
    }

    pub(super) fn input_limits(&self) -> InputLimits {
        let limits = |port: &Port| {
            let own = self.forms[port.node.index()][0];
            let shared = Equalization::neutral(1);
            let Equalization { gains, centres } = self.equalization(own).unwrap_or(&shared);
            let of_channel = |(gain, centre): (&f64, &f64)| {
                own.quantization.range().map(|end| (centre + end / gain) as f32)
            };
            (port.view.name.clone(), gains.iter().zip(centres).map(of_channel).collect())
        };
        let is_carried = |port: &&Port| self.carriers.contains_key(&port.node);
        self.real.inputs.iter().filter(is_carried).map(limits).collect()
    }

    /// A re-indexing that is refined to 32 bits, or that only picks from a carrier.
    pub(super) fn carried_selection(&mut self, id: NodeId) -> Rewritten<Option<Tensor>> {
        let operands = self.real.operands(id);
        // Gains that can pass on as they are need no conversion.
        let lone = self.carriers.get(&operands[0]).filter(|_| {
            operands.len() == 1
                && (self.own_equalized(operands[0]).is_none()
                    || self.equalized[id.index()].is_some())
        });
        let shared = lone.map(|carrier| carrier.quantization).or(self.carrying(id));
        let moves = matches!(self.real[id].op, Op::Concat(_) | Op::Gather(_));
        let Some(shared) = shared.filter(|_| moves) else { return Ok(None) };
        let parts = operands.iter().map(|&operand| Ok(self.loaded(operand, shared)?.node));
        let parts = parts.collect::<Rewritten<Vec<_>>>()?;
        let picked = self.add(id, None, self.real[id].op.clone(), shared, &parts);
        self.unloaded(id, picked).map(Some)
    }

    /// A node in a carrier's quantization, from its own carrier if it has one.
    pub(super) fn loaded(&mut self, id: NodeId, quantization: Quantization) -> Rewritten {
        match self.carriers.get(&id) {
            Some(&own) if own.quantization == quantization => Ok(own),
            Some(&own) => self.rounded(id, Source::Tensor(own), Goal::Given(quantization).into()),
            None => self.converted(id, quantization),
        }
    }

    /// Keeps a node's carrier, and gives the form in which it is computed with.
    fn unloaded(&mut self, id: NodeId, carrier: Tensor) -> Rewritten {
        self.carriers.insert(id, carrier);
        let goal = self.chosen(id).map_or(self.goal(id), Goal::Given);
        let form = self.equalized[id.index()].unwrap_or(goal.into());
        self.rounded(id, Source::Tensor(carrier), form)
    }
}
