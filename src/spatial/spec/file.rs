//! The mapping file: what `--emit mapping` writes, and what `--mapping` pins.

use super::{Form, Pin, names};
use crate::spatial::{ByLayer, Mapping, Network, Unfolding};
use pimc_base::{Error, Result};
use pimc_bundle::PinnedBits;
use serde::Deserialize;
use std::collections::BTreeMap;

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format_version: Option<u32>,
    layers: BTreeMap<String, Pin>,
}

pub struct Pins {
    pub layers: ByLayer<Pin>,
    /// They never fall from one layer to the next.
    pub stages: ByLayer<Option<usize>>,
}

pub fn parse(text: Option<&str>, network: &Network) -> Result<Pins> {
    let file = text.map_or(Ok(File::default()), read)?;
    let mut layers = names::resolve(&file.layers, network)?;
    for (pin, layer) in layers.iter().zip(&network.layers) {
        pin.check(layer, network).map_err(|why| misfit(&layer.name, &why))?;
    }
    let stages = layers.iter_mut().map(|pin| pin.stage.take()).collect();
    let pins = Pins { layers, stages };
    pins.check_stages(network)?;
    Ok(pins)
}

fn read(text: &str) -> Result<File> {
    let invalid =
        |cause: &dyn std::fmt::Display| Error::Invalid(format!("the mapping file: {cause}"));
    let file: File = pimc_base::json::parse(text.as_bytes()).map_err(|e| invalid(&e))?;
    match file.format_version.filter(|&version| version != FORMAT_VERSION) {
        Some(version) => Err(invalid(&format!("format {version} is not known to this release"))),
        None => Ok(file),
    }
}

impl Pins {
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
                (reached, by) = (stage, &layer.name);
                continue;
            };
            return Err(misfit(&layer.name, &why));
        }
        Ok(())
    }
}

fn misfit(layer: &str, why: &str) -> Error {
    Error::Usage(format!("the mapping of `{layer}`: {why}"))
}

/// The file that pins all of `mapping`, a layer to a line.
pub fn mapping_file(mapping: &Mapping, network: &Network, widths: Option<&PinnedBits>) -> String {
    let lines = network.layers.iter_enumerated().map(|(id, layer)| {
        let layout = mapping.resident(id).map(|resident| resident.layout);
        let form = layout.map(|layout| match layout.unfolding {
            Unfolding::Im2col => Form::Im2col,
            Unfolding::Rows => Form::Rows,
            Unfolding::Columns => Form::Columns,
            Unfolding::Taps => Form::Taps,
        });
        let pin = Pin {
            copies: layout.map(|_| mapping.copies(id)),
            unfolding: form.or(layer.is_depthwise().then_some(Form::Vector)),
            shift: layout.map(|layout| layout.shift),
            in_core_copies: layout.map(|layout| layout.in_core_copies),
            slice: layout.map(|layout| layout.slice),
            tile: Some(mapping.layers[id].tile()),
            cores: Some(mapping.cores(id).to_vec()),
            stage: None,
            weight_bits: widths.and_then(|widths| widths.layers.get(&layer.name).copied()),
        };
        format!("    {}: {}", serde_json::json!(layer.name), serde_json::json!(pin))
    });
    let layers = lines.collect::<Vec<_>>().join(",\n");
    format!("{{\n  \"format_version\": {FORMAT_VERSION},\n  \"layers\": {{\n{layers}\n  }}\n}}\n")
}
