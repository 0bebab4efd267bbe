//! Outputs that become inputs again, and are therefore stored as those are.

use super::indexing::{Axes, Digit};
use super::{Builder, Frame, Storage, Value};
use crate::graph::{NodeId, Port};
use pimc_base::Result;

/// How a state's input is stored.
pub(super) struct StateLayout {
    pub node: NodeId,
    frame: Frame,
    /// The axes along which its output is longer. Each is the outermost of one of the frame's four.
    longer: Vec<usize>,
}

impl StateLayout {
    /// The frame for a tensor of this shape, which differs from the input only along the longer
    /// axes.
    pub fn fitted(&self, shape: &[usize]) -> Frame {
        self.longer.iter().fold(self.frame.clone(), |frame, &axis| frame.resized(axis, shape[axis]))
    }
}

impl Builder {
    /// Fixes the four axes of an input that is a state. Its first reader would otherwise choose
    /// them.
    pub fn keep_layout(&mut self, input: &Value) {
        if let Some(node) = input.node() {
            self.unread_inputs.remove(&node);
        }
    }

    /// Makes `value` the output `name`. Says whether it is stored as the chip's `input` is.
    pub fn state_output(&mut self, input: &str, name: &str, value: &Value) -> Result<bool> {
        let appended = self.appended(input, value)?;
        let Some(layout) = self.state_layout(input, value.shape())? else {
            return self.output(name, value).map(|()| false);
        };
        let frame = layout.fitted(value.shape());
        let node = appended.map_or_else(|| self.place(value, &frame), Ok)?;
        self.output(name, &frame.view(node))?;
        let is_aligned = |port: &Port| {
            self.graph[port.node].shape == frame.shape()
                && self.whole_view(name, &frame.view(port.node)).as_ref() == Some(&port.view)
        };
        Ok(self.graph.outputs.last().is_some_and(is_aligned))
    }

    /// How the state `input` is stored. `None` if an output of this shape cannot be stored in the
    /// same way.
    pub(super) fn state_layout(
        &mut self,
        input: &str,
        output: &[usize],
    ) -> Result<Option<StateLayout>> {
        let Some(Port { node, view }) =
            self.graph.inputs.iter().find(|port| port.view.name == input)
        else {
            return Ok(None);
        };
        let digit = |(&size, &stride)| vec![Digit::Strided { size, stride }];
        let digits = view.shape.iter().zip(&view.strides).map(digit).collect();
        let past =
            Value { source: Storage::Node(*node), indexing: Axes { offset: 0, digits }.join() };
        let longer =
            Vec::from_iter((0..output.len()).filter(|&axis| output[axis] > view.shape[axis]));
        let node = *node;
        let frame = self.frame(&past, &longer)?;
        let mut inner = frame.groups.iter().flat_map(|group| group.iter().skip(1));
        let suits = frame.shape() == self.graph[node].shape
            && frame.indexing() == past.indexing
            && inner.all(|part| !longer.contains(&part.axis));
        Ok(suits.then_some(StateLayout { node, frame, longer }))
    }
}
