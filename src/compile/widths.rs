//! The `weight_bits` of a mapping file. They change the model itself, so they are taken out of the
//! file before the mapper reads the rest.

use crate::Options;
use crate::frontend::Model;
use crate::graph::Op;
use crate::spatial::{Entry, segment};
use pimc_base::{Error, Result, json};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

const KEY: &str = "weight_bits";

pub struct Taken {
    pub layers: BTreeMap<String, u8>,
    /// The file without them.
    pub rest: String,
}

/// `None` if the file pins no width. One of the wrong form is left for the mapper to refuse.
pub fn take(text: Option<&str>, model: &Model) -> Result<Option<Taken>> {
    let parsed = text.map(|text| json::parse(text.as_bytes()));
    let Some(Ok::<Value, _>(mut file)) = parsed else { return Ok(None) };
    json::make_whole(&mut file);
    refuse_in_segments(&file)?;
    let Some(Value::Object(entries)) = file.get_mut("layers") else { return Ok(None) };
    let widths = drain(entries)?;
    if widths.is_empty() {
        return Ok(None);
    }
    Ok(Some(Taken { layers: resolve(&widths, model)?, rest: file.to_string() }))
}

/// The model's notices, less those that `compile` makes anew for the widths that `options` pin.
pub fn standing_notices<'a>(model: &'a Model, options: &Options) -> &'a [String] {
    match take(options.mapping.as_deref(), model) {
        Ok(Some(_)) => model.loading_notices(),
        _ => model.notices(),
    }
}

/// A notice, if the pins leave no layer at the width that the model was loaded with.
pub fn unused_default(model: &Model, pinned: &BTreeMap<String, u8>) -> Option<String> {
    let bits = model.weight_bits?;
    let is_other = |name: &String| pinned.get(name).is_some_and(|&own| u32::from(own) != bits);
    linear_names(model).into_iter().all(is_other).then(|| {
        format!("no layer keeps {bits}-bit weights, since the mapping pins other widths for all")
    })
}

fn linear_names(model: &Model) -> Vec<&String> {
    let nodes = model.graph.order().into_iter().map(|id| &model.graph[id]);
    nodes.filter(|node| matches!(node.op, Op::Linear(_))).map(|node| &node.name).collect()
}

fn refuse_in_segments(file: &Value) -> Result<()> {
    let segments = file["segments"].as_array().into_iter().flatten();
    let mut entries = segments.filter_map(|segment| segment["layers"].as_object()).flatten();
    entries.find(|(_, pin)| pin.get(KEY).is_some()).map_or(Ok(()), |(name, _)| {
        Err(misfit(name, "`weight_bits` belongs in the file's own `layers`, not in a segment's"))
    })
}

/// By name or pattern. An entry that said nothing else goes with its width.
fn drain(entries: &mut Map<String, Value>) -> Result<BTreeMap<String, u8>> {
    let mut widths = BTreeMap::new();
    for (name, pin) in entries.iter_mut() {
        let Some(value) = pin.as_object_mut().and_then(|keys| keys.remove(KEY)) else { continue };
        let bits = value.as_u64().filter(|bits| (2..=8).contains(bits));
        let wrong = || misfit(name, &format!("`weight_bits` must be from 2 to 8, not {value}"));
        widths.insert(name.clone(), bits.ok_or_else(wrong)? as u8);
    }
    entries.retain(|name, pin| !widths.contains_key(name) || *pin != Value::Object(Map::new()));
    Ok(widths)
}

/// A layer's width comes from the first entry in precedence that means it.
fn resolve(widths: &BTreeMap<String, u8>, model: &Model) -> Result<BTreeMap<String, u8>> {
    let names = linear_names(model);
    let mut entries = Vec::new();
    for (key, &bits) in widths {
        let is_cut_from = |name: &&&String| segment::is_piece_of(key, name);
        if let Some(whole) = names.iter().find(is_cut_from).filter(|_| !names.contains(&key)) {
            return Err(misfit(
                key,
                &format!("`weight_bits` belongs to the whole layer, `{whole}`"),
            ));
        }
        let entry = Entry::new(key, names.contains(&key)).ok();
        let entry = entry.filter(|entry| names.iter().any(|name| entry.means(name)));
        let why =
            "it has `weight_bits`, but means no layer with weights; `--emit mapping` lists them";
        entries.push((entry.ok_or_else(|| misfit(key, why))?, bits));
    }
    entries.sort_by_key(|(entry, _)| entry.precedence());
    let width = |name: &String| {
        let (_, bits) = entries.iter().find(|(entry, _)| entry.means(name))?;
        Some((name.clone(), *bits))
    };
    Ok(names.into_iter().filter_map(width).collect())
}

fn misfit(entry: &str, why: &str) -> Error {
    Error::Usage(format!("the mapping of `{entry}`: {why}"))
}
