//! The device file: how a chip's crossbars fall short of exact arithmetic.

use crate::{Error, Result};
use serde::Deserialize;
use std::path::Path;

/// A key that is left out adds no fault.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Device {
    /// Bits of a weight that one cell holds.
    pub cell_bits: u32,
    /// Bits of an input that one read applies; without it, all of them.
    pub dac_bits: Option<u32>,
    /// Standard deviation of a cell's programmed level, as a share of its full scale.
    pub programming_variation: f64,
    /// Share of cells stuck at their lowest level.
    pub stuck_low: f64,
    /// Share of cells stuck at their highest level.
    pub stuck_high: f64,
    /// Standard deviation that each read adds to each cell, as a share of its full scale.
    pub read_noise: f64,
    /// Bits of a column's converter, with the sign; without it, as many as are needed.
    pub adc_bits: Option<u32>,
    /// Where the converter clips, as a share of the largest sum that a column can give.
    pub adc_range: f64,
}

impl Default for Device {
    fn default() -> Self {
        Self {
            cell_bits: 8,
            dac_bits: None,
            programming_variation: 0.0,
            stuck_low: 0.0,
            stuck_high: 0.0,
            read_noise: 0.0,
            adc_bits: None,
            adc_range: 1.0,
        }
    }
}

impl Device {
    pub fn load(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|cause| Error::io(path, cause))?;
        let text = text.trim_start_matches('\u{feff}');
        let refuse = |cause: String| Error::io(path, format!("not a device file: {cause}"));
        // As a map first, because serde would also take a list for a struct.
        let object: serde_json::Map<_, _> =
            serde_json::from_str(text).map_err(|cause| refuse(cause.to_string()))?;
        let device: Self =
            crate::json::from_value(object.into()).map_err(|cause| refuse(cause.to_string()))?;
        device.flaw().map_or(Ok(device), |flaw| Err(Error::io(path, flaw)))
    }

    fn flaw(&self) -> Option<String> {
        let limits = [
            ("cell_bits", Some(self.cell_bits.into()), 1.0, 8.0),
            ("dac_bits", self.dac_bits.map(f64::from), 1.0, 32.0),
            ("adc_bits", self.adc_bits.map(f64::from), 2.0, 48.0),
            ("programming_variation", Some(self.programming_variation), 0.0, 1.0),
            ("read_noise", Some(self.read_noise), 0.0, 1.0),
            ("stuck_low", Some(self.stuck_low), 0.0, 1.0),
            ("stuck_high", Some(self.stuck_high), 0.0, 1.0),
            ("stuck_low + stuck_high", Some(self.stuck_low + self.stuck_high), 0.0, 1.0),
            ("adc_range", Some(self.adc_range), 1e-6, 1.0),
        ];
        limits.into_iter().find_map(|(key, value, least, most)| {
            let value = value.filter(|value| !(least..=most).contains(value))?;
            Some(format!("{key} is {value}, but must be from {least} to {most}"))
        })
    }
}
