//! Whether samples suit the integers in which a bundle takes its inputs.

use super::Runner;
use crate::bundle::{Port, Quantization};
use crate::fidelity::{Snr, is_fill};
use crate::tensor::Arrays;
use crate::{Error, Result};
use std::path::Path;

/// Saturation that leaves an input a better signal-to-noise ratio than this is not worth a notice.
const UNNOTICED_DB: f64 = 30.0;

/// What one input port does to the samples.
struct Entry<'a> {
    name: &'a str,
    quantization: Quantization,
    /// The least and the greatest value given.
    given: [f32; 2],
    saturated: Snr,
    rounded: Snr,
}

impl Runner {
    /// Refuses samples of which a calibrated bundle's ports leave less than `min_snr_db`, and gives
    /// notices of lesser losses. A quantized model saturates where the bundle does, so that is no fault.
    pub fn check_ranges(
        &self,
        path: &Path,
        samples: &[Arrays],
        min_snr_db: f64,
    ) -> Result<Vec<String>> {
        let ports = self.chip.parts().into_iter().flat_map(|part| &part.inputs);
        let mut entries = Vec::from_iter(ports.filter_map(Entry::new));
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        for sample in samples {
            // What the host makes of a state is known only once the steps have run.
            let mut inputs = self.first_state(Some(sample));
            inputs.extend(sample.clone());
            let known = self.prepare(&inputs)?;
            for entry in &mut entries {
                known.get(entry.name).into_iter().for_each(|array| entry.add(&array.to_f32()));
            }
        }
        entries.retain(|entry| entry.rounded.db().is_some());
        let is_below = |snr: &Snr, floor: f64| snr.db().is_some_and(|db| db < floor);
        // A faint input beside others may be meant to be so.
        let is_all_lost = entries.iter().all(|entry| is_below(&entry.rounded, min_snr_db));
        let is_calibrated = !self.manifest().calibration.is_empty();
        let mut notices = Vec::new();
        for entry in &entries {
            let finding = format!("{}: {entry}", path.display());
            if is_calibrated && (is_all_lost || is_below(&entry.saturated, min_snr_db)) {
                return Err(Error::Check(format!(
                    "{finding}; scale the samples as those of --calibrate were, or compile again \
                     with samples like these (--min-snr lowers the floor of {min_snr_db} dB)"
                )));
            }
            if is_below(&entry.saturated, UNNOTICED_DB) || is_below(&entry.rounded, min_snr_db) {
                notices.push(finding);
            }
        }
        Ok(notices)
    }
}

impl<'a> Entry<'a> {
    fn new(port: &'a Port) -> Option<Self> {
        Some(Self {
            name: &port.name,
            quantization: port.quantization?,
            given: [f32::INFINITY, f32::NEG_INFINITY],
            saturated: Snr::default(),
            rounded: Snr::default(),
        })
    }

    fn range(&self) -> [f32; 2] {
        let Quantization { bits, scale, zero_point } = self.quantization;
        let limit = 1i64 << (bits - 1);
        let [a, b] = [-limit, limit - 1].map(|end| (end - i64::from(zero_point)) as f32 * scale);
        [a.min(b), a.max(b)]
    }

    /// A mask's fills are meant to saturate.
    fn add(&mut self, values: &[f32]) {
        let [min, max] = self.range();
        let step = self.quantization.scale;
        let is_fill = is_fill(values);
        for &value in values.iter().filter(|&&value| value.is_finite() && !is_fill(value)) {
            let saturated = value.clamp(min, max);
            self.given = [self.given[0].min(value), self.given[1].max(value)];
            self.saturated.add(saturated, value);
            self.rounded.add((saturated / step).round_ties_even() * step, value);
        }
    }
}

impl std::fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [least, most] = self.given;
        let [min, max] = self.range();
        write!(
            f,
            "{} runs from {least:.3e} to {most:.3e}, but the bundle takes it from {min:.3e} to \
             {max:.3e} in {} bits, which leaves it a signal-to-noise ratio of {:.1} dB",
            self.name,
            self.quantization.bits,
            self.rounded.db().unwrap_or_default()
        )
    }
}
