//! The text form of a network, for `--emit network`.

use crate::spatial::{Head, Layer, Network, Source};
use std::fmt;

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (id, layer) in self.layers.iter_enumerated() {
            write!(f, "{id} {:?}: {} = {}", layer.name, layer.shape, layer.kind())?;
            self.write_head(f, layer)?;
            for (index, source) in layer.sources.iter().enumerate() {
                f.write_str(if index == layer.head_sources { " with " } else { " " })?;
                self.write_source(f, source)?;
            }
            let steps: Vec<String> = layer
                .tail
                .steps
                .iter()
                .map(|step| format!("{:?}", step.op).to_lowercase())
                .collect();
            if steps.is_empty() { writeln!(f)? } else { writeln!(f, ", then {}", steps.join(" "))? }
        }
        Ok(())
    }
}

impl Network {
    /// Whether the two differ only in names, values and widths, so that one mapping suits both.
    pub fn has_form_of(&self, other: &Self) -> bool {
        let unnamed = |network: &Self| {
            let mut network = network.clone();
            for layer in &mut network.layers {
                layer.name.clear();
                layer.tail.steps.clear();
            }
            network.to_string()
        };
        self.layers.len() == other.layers.len() && unnamed(self) == unnamed(other)
    }

    fn write_head(&self, f: &mut fmt::Formatter, layer: &Layer) -> fmt::Result {
        match &layer.head {
            Head::Load(global) | Head::Store(global) => write!(f, " {global}"),
            Head::ReadState(state) => write!(f, " {state}"),
            Head::WriteState { state, .. } => write!(f, " {state} from"),
            Head::Linear(linear, weights) => write!(f, " {weights} {} of", linear.window),
            Head::Pool(_, window) => write!(f, " {window} of"),
            Head::ReduceChannels { span, .. } => write!(f, " each {span} of"),
            Head::Gather(_) | Head::Product | Head::Elementwise => Ok(()),
        }
    }

    fn write_source(&self, f: &mut fmt::Formatter, source: &Source) -> fmt::Result {
        for (index, part) in source.parts.iter().enumerate() {
            write!(f, "{}{}", if index > 0 { "+" } else { "" }, part.layer)?;
            if part.channels.len() < self[part.layer].shape.c {
                write!(f, "[{:?}]", part.channels)?;
            }
        }
        Ok(())
    }
}
