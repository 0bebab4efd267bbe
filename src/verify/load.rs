//! Loading a model in the way that a bundle records.

use crate::bundle::Bundle;
use crate::frontend::{Calibrated, LoadOptions, Model};
use pimc_base::Result;
use pimc_base::error::Tried;
use pimc_bundle::{Manifest, Numerics};
use std::path::Path;

impl Bundle {
    /// Loads the ONNX file that the bundle was compiled from, for [`Self::verify`].
    ///
    /// The bundle knows its shapes, constant inputs, state and calibration, so `options` need not
    /// repeat them. The model's notices go to their monitor.
    pub fn load_model(&self, path: impl AsRef<Path>, options: &LoadOptions) -> Result<Model> {
        let manifest = Manifest::read(self.dir())?;
        let has_pinned_bits = manifest.pinned_bits.is_some();
        let completed = completed(options, manifest, self.dir())?;
        let model = match Model::load(&path, &completed) {
            // If the shapes are another model's, the comparison will explain that better.
            Err(error) if !error.is_fatal() => {
                Model::load(&path, options).ok_unless_fatal()?.ok_or(error)?
            }
            loaded => loaded?,
        };
        // Pinned widths round the weights anew, so what the first rounding lost does not apply.
        let notices = if has_pinned_bits { model.loading_notices() } else { model.notices() };
        options.monitor.notices(notices);
        Ok(model)
    }
}

/// `given`, with what it leaves open taken from the bundle.
fn completed(given: &LoadOptions, manifest: Manifest, dir: &Path) -> Result<LoadOptions> {
    let mut options = given.clone();
    if manifest.numerics == Numerics::Int8 {
        let bits = manifest.pinned_bits.map_or(manifest.bits, |pinned| pinned.others);
        options.weight_bits = given.weight_bits.or(Some(bits));
    }
    if given.state.is_empty() && !given.auto_state {
        let pairs = pimc_bundle::pairs(dir)?;
        options.state = pairs.into_iter().map(|pair| (pair.input, pair.output)).collect();
    }
    options.calibrated = Calibrated {
        ranges: manifest.calibration,
        is_nominal: manifest.nominal,
        refinements: manifest.refinements,
        snr_db: manifest.calibration_snr_db,
        input_limits: manifest.input_limits,
        weight_group: Some(manifest.weight_group.unwrap_or(0)),
    };
    options.input_shapes = manifest.model_inputs;
    for (name, fixed) in manifest.fixed_inputs {
        if given.input_values.iter().all(|(other, _)| *other != name) {
            options.input_values.push((name.clone(), fixed.value));
        }
        options.input_shapes.insert(name, fixed.shape);
    }
    options.last_scores |= manifest.decoding.as_ref().is_some_and(|own| own.last_scores);
    // Loading adds a counter of tokens again, if the model needs one.
    if let Some(counter) = manifest.decoding.and_then(|decoding| decoding.counter) {
        options.state.retain(|(input, _)| *input != counter);
        options.input_shapes.remove(&counter);
    }
    options.input_shapes.extend(given.input_shapes.clone());
    Ok(options)
}
