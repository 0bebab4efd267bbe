//! Which layers the names and patterns of a mapping file mean.

use super::write::whole_pin;
use super::{Pin, Selector, unsuitable};
use crate::spatial::{ByLayer, LayerId, Mapping, Network};
use pimc_base::{Error, Result};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use std::collections::BTreeMap;

/// A file's `layers`: pins by name or pattern.
#[derive(Debug, Default, Clone, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct LayerPins(BTreeMap<String, Pin>);

/// The pins of each layer of one network.
pub struct ResolvedPins {
    /// Without their stages, so that layers of different stages can have equal pins.
    pub layers: ByLayer<Pin>,
    /// They never fall from one layer to the next.
    pub stages: ByLayer<Option<usize>>,
}

impl LayerPins {
    /// Pins all that stays on a chip from run to run: weights, and state.
    pub fn of_residents(mapping: &Mapping, network: &Network) -> Self {
        let pin = |id| (network[id].name.clone(), whole_pin(mapping, network, id));
        let owners = mapping.residents.iter().map(|resident| pin(resident.owner));
        let weights = owners.map(|(name, pin)| (name, Pin { tile: None, ..pin }));
        Self(weights.chain(network.states.iter().map(|state| pin(state.read_layer))).collect())
    }

    /// Those of layers, and patterns.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Fails if an entry means no layer, or does not suit one.
    pub fn resolve(&self, network: &Network) -> Result<ResolvedPins> {
        let mut layers = self.by_layer(network)?;
        for (pin, layer) in layers.iter().zip(&network.layers) {
            pin.check(layer, network).map_err(|why| unsuitable(&layer.name, &why))?;
        }
        let stages = layers.iter_mut().map(|pin| pin.stage.take()).collect();
        let pins = ResolvedPins { layers, stages };
        pins.check_stages(network)?;
        Ok(pins)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What they say of one `segment` of the `whole` network, for which they have been resolved.
    pub fn narrowed_to(&self, segment: &Network, whole: &Network) -> Result<Self> {
        let mut narrowed = BTreeMap::new();
        for (key, pin) in &self.0 {
            let mut layers = segment.layers.iter().chain(&whole.layers);
            let selector = selector(key, layers.any(|layer| layer.name == *key))?;
            let own = matching(&selector, segment);
            if own.is_empty() {
                continue;
            }
            let loses_its_weights =
                has_weights(&matching(&selector, whole), whole) && !has_weights(&own, segment);
            let pin = if loses_its_weights { pin.for_no_weights() } else { pin.clone() };
            narrowed.insert(key.clone(), pin);
        }
        Ok(Self(narrowed))
    }

    /// Adds the entries of `other`, which replace those of the same name.
    pub fn overlay(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    /// Each key of a layer's pin comes from the first entry in precedence that has it.
    fn by_layer(&self, network: &Network) -> Result<ByLayer<Pin>> {
        let ids: FxHashMap<&String, LayerId> =
            network.ids().map(|id| (&network[id].name, id)).collect();
        let mut pins: ByLayer<Pin> = network.ids().map(|_| Pin::default()).collect();
        let mut patterns = Vec::new();
        for (key, pin) in &self.0 {
            match ids.get(key) {
                Some(&id) => pins[id] = pin.clone(),
                None => patterns.push((selector(key, false)?, key, pin)),
            }
        }
        patterns.sort_by_key(|(pattern, ..)| pattern.precedence());
        for (pattern, key, pin) in patterns {
            let matched = matching(&pattern, network);
            if matched.is_empty() {
                let is_plain = glob::Pattern::escape(key) == *key;
                let why = if is_plain { "is not a layer" } else { "matches none of the layers" };
                return Err(unknown(key, why));
            }
            // `block1*` with a count of copies means its convolutions, and not the pool between them.
            let is_about_weights = has_weights(&matched, network);
            for id in matched {
                let is_bystander = is_about_weights && network[id].convolution().is_none();
                let own = if is_bystander { pin.for_no_weights() } else { pin.clone() };
                pins[id] = std::mem::take(&mut pins[id]).or(own);
            }
        }
        Ok(pins)
    }
}

impl ResolvedPins {
    fn check_stages(&self, network: &Network) -> Result<()> {
        let has_cores = self.layers.iter().any(|pin| pin.cores.is_some());
        let mut reached = 0;
        let mut by = "";
        for (stage, layer) in self.stages.iter().zip(&network.layers) {
            let Some(stage) = *stage else { continue };
            let why = if has_cores {
                "stages are given their cores, so a file cannot pin both `stage` and `cores`".into()
            } else if stage >= network.layers.len() {
                format!("`stage` counts from 0, and there are {} layers", network.layers.len())
            } else if stage < reached {
                format!("it is in stage {stage}, but follows `{by}`, which is in stage {reached}")
            } else {
                reached = stage;
                by = &layer.name;
                continue;
            };
            return Err(unsuitable(&layer.name, &why));
        }
        Ok(())
    }
}

fn selector(key: &str, is_a_name: bool) -> Result<Selector<'_>> {
    Selector::new(key, is_a_name)
        .map_err(|error| unknown(key, &format!("is no pattern ({}) and is not a layer", error.msg)))
}

fn matching(selector: &Selector, network: &Network) -> Vec<LayerId> {
    network.ids().filter(|&id| selector.matches(&network[id].name)).collect()
}

fn has_weights(layers: &[LayerId], network: &Network) -> bool {
    layers.iter().any(|&id| network[id].convolution().is_some())
}

fn unknown(key: &str, why: &str) -> Error {
    Error::Usage(format!("the mapping names `{key}`, which {why}; `--emit mapping` lists them"))
}
