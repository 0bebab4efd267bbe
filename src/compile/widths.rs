//! The `weight_bits` of a mapping file. They change the model itself, which is quantized again before
//! it is mapped.

use crate::frontend::Model;
use crate::graph::Op;
use crate::options::Options;
use crate::spatial::segment;
use crate::spatial::spec::{MappingSpec, Selector, unsuitable};
use pimc_base::Monitor;
use pimc_base::Result;
use std::collections::BTreeMap;

/// A model with the widths that a file pins.
pub struct Requantized {
    pub model: Model,
    /// What the user should know of those widths.
    pub notices: Vec<String>,
}

/// `None` if the file pins no width.
pub fn apply(spec: &MappingSpec, model: &Model, monitor: &Monitor) -> Result<Option<Requantized>> {
    if spec.weight_bits.is_empty() {
        return Ok(None);
    }
    let by_layer = resolve(&spec.weight_bits, model)?;
    let unused = unused_default(model, &by_layer);
    let model = model.with_layer_bits(by_layer, monitor)?;
    let notices = model.rounding_notices().iter().cloned().chain(unused).collect();
    Ok(Some(Requantized { model, notices }))
}

/// The model's notices, less those that [`apply`] makes anew.
pub fn notices_that_stand<'a>(spec: &MappingSpec, model: &'a Model) -> &'a [String] {
    if spec.weight_bits.is_empty() { model.notices() } else { model.loading_notices() }
}

/// The same, for a caller that has only the options.
pub fn standing_notices<'a>(model: &'a Model, options: &Options) -> Result<&'a [String]> {
    Ok(notices_that_stand(&MappingSpec::parse(options.mapping.as_deref())?, model))
}

/// A notice, if the pins leave no layer at the width that the model was loaded with.
fn unused_default(model: &Model, pinned: &BTreeMap<String, u8>) -> Option<String> {
    let bits = model.weight_bits?;
    let is_other = |name: &String| pinned.get(name).is_some_and(|&own| u32::from(own) != bits);
    if !linear_names(model).into_iter().all(is_other) {
        return None;
    }
    Some(format!("no layer keeps {bits}-bit weights, since the mapping pins other widths for all"))
}

/// Those of the nodes that have weights.
fn linear_names(model: &Model) -> Vec<&String> {
    let nodes = model.graph.order().into_iter().map(|id| &model.graph[id]);
    nodes.filter(|node| matches!(node.op, Op::Linear(_))).map(|node| &node.name).collect()
}

/// A layer's width comes from the first entry in precedence that matches it.
fn resolve(widths: &BTreeMap<String, u8>, model: &Model) -> Result<BTreeMap<String, u8>> {
    let names = linear_names(model);
    let mut entries = Vec::new();
    for (key, &bits) in widths {
        let is_a_name = names.contains(&key);
        if !is_a_name && let Some(whole) = names.iter().find(|name| segment::is_piece_of(key, name))
        {
            let why = format!("`weight_bits` belongs to the whole layer, `{whole}`");
            return Err(unsuitable(key, &why));
        }
        match Selector::new(key, is_a_name) {
            Ok(selector) if names.iter().any(|name| selector.matches(name)) => {
                entries.push((selector, bits));
            }
            _ => {
                let why = "it has `weight_bits`, but means no layer with weights; `--emit mapping` lists them";
                return Err(unsuitable(key, why));
            }
        }
    }
    entries.sort_by_key(|(selector, _)| selector.precedence());
    let width = |name: &String| {
        let (_, bits) = entries.iter().find(|(selector, _)| selector.matches(name))?;
        Some((name.clone(), *bits))
    };
    Ok(names.into_iter().filter_map(width).collect())
}
