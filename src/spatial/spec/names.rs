//! Which layers the names and patterns of a mapping file mean.

use super::{Entry, Pin};
use crate::spatial::{ByLayer, LayerId, Network};
use pimc_base::{Error, Result};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Each key of a layer's pin comes from the first entry in precedence that has it.
pub fn resolve(entries: &BTreeMap<String, Pin>, network: &Network) -> Result<ByLayer<Pin>> {
    let ids: FxHashMap<&String, LayerId> =
        network.ids().map(|id| (&network[id].name, id)).collect();
    let mut pins: ByLayer<Pin> = network.ids().map(|_| Pin::default()).collect();
    let mut patterns = Vec::new();
    for (key, pin) in entries {
        match ids.get(key) {
            Some(&id) => pins[id] = pin.clone(),
            None => patterns.push((pattern(key)?, key, pin)),
        }
    }
    patterns.sort_by_key(|(pattern, ..)| pattern.precedence());
    for (pattern, key, pin) in patterns {
        let matched: Vec<_> =
            network.ids().filter(|&id| pattern.means(&network[id].name)).collect();
        if matched.is_empty() {
            let is_plain = glob::Pattern::escape(key) == *key;
            return Err(unknown(
                key,
                if is_plain { "is not a layer" } else { "matches none of the layers" },
            ));
        }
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

fn pattern(key: &str) -> Result<Entry<'_>> {
    Entry::new(key, false)
        .map_err(|error| unknown(key, &format!("is no pattern ({}) and is not a layer", error.msg)))
}

fn unknown(key: &str, why: &str) -> Error {
    Error::Usage(format!("the mapping names `{key}`, which {why}; `--emit mapping` lists them"))
}
