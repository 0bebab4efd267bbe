//! Which layers the names and patterns of a mapping file mean.

use super::Pin;
use crate::spatial::{ByLayer, LayerId, Network};
use crate::{Error, Result};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Each key of a layer's pin comes from its own entry, or else from the longest pattern that has it.
pub fn resolve(entries: &BTreeMap<String, Pin>, network: &Network) -> Result<ByLayer<Pin>> {
    let ids: FxHashMap<&String, LayerId> =
        network.ids().map(|id| (&network[id].name, id)).collect();
    let mut pins: ByLayer<Pin> = network.ids().map(|_| Pin::default()).collect();
    let mut patterns = Vec::new();
    for (name, pin) in entries {
        match ids.get(name) {
            Some(&id) => pins[id] = pin.clone(),
            None => patterns.push((name, pin)),
        }
    }
    patterns.sort_by_key(|(pattern, _)| Reverse(pattern.len()));
    for (pattern, pin) in patterns {
        let matched = matching(pattern, network)?;
        // `block1*` with a count of copies means its convolutions, and not the pool between them.
        let has_weights = |id: LayerId| network[id].convolution().is_some();
        let is_about_weights = matched.iter().copied().any(has_weights);
        for id in matched {
            let own = if is_about_weights && !has_weights(id) {
                pin.for_no_weights()
            } else {
                pin.clone()
            };
            pins[id] = std::mem::take(&mut pins[id]).or(own);
        }
    }
    Ok(pins)
}

fn matching(name: &str, network: &Network) -> Result<Vec<LayerId>> {
    let unknown = |why: &str| {
        Error::Usage(format!(
            "the mapping names `{name}`, which {why}; `--emit mapping` lists them"
        ))
    };
    let pattern = glob::Pattern::new(name)
        .map_err(|error| unknown(&format!("is no pattern ({}) and is not a layer", error.msg)))?;
    let matched: Vec<_> = network.ids().filter(|&id| pattern.matches(&network[id].name)).collect();
    match matched.is_empty() {
        false => Ok(matched),
        true if glob::Pattern::escape(name) == name => Err(unknown("is not a layer")),
        true => Err(unknown("matches none of the layers")),
    }
}
