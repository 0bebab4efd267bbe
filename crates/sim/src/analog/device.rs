//! The device file: arithmetic to use in place of the chip's own.

use pimc_base::{Error, Result};
use pimc_target::{AdcRange, CellModel, Encoding};
use serde::Deserialize;
use std::path::Path;

/// Cells, converters and faults to run with, in place of the chip's own.
///
/// A key that is left out has a physical chip's value, and on a logical chip adds no fault.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Device {
    /// How a signed weight lies in cells.
    pub encoding: Option<Encoding>,
    /// Bits of a weight that one cell holds.
    pub cell_bits: Option<u32>,
    /// Bits of an input that one read applies.
    pub dac_bits: Option<u32>,
    /// Rows that one read drives.
    pub active_rows: Option<u32>,
    /// Bits of a column's converter, with the sign if it has one.
    pub adc_bits: Option<u32>,
    /// Where a converter clips.
    pub adc_range: Option<AdcRange>,
    /// Standard deviation of a cell's programmed level, as a share of its full scale.
    pub programming_variation: Option<f64>,
    /// Share of cells stuck at their lowest level.
    pub stuck_low: Option<f64>,
    /// Share of cells stuck at their highest level.
    pub stuck_high: Option<f64>,
    /// Standard deviation that each read adds to each cell, as a share of its full scale.
    pub read_noise: Option<f64>,
    /// What the cells are made of.
    pub cell_model: Option<CellModel>,
    /// How long `pcm` cells have drifted.
    pub seconds_since_programming: Option<f64>,
    /// Whether the results of `pcm` cells are scaled up by what drift has taken on average.
    pub drift_compensation: Option<bool>,
}

impl Device {
    /// Reads a device file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&std::fs::read(path).map_err(|cause| Error::io(path, cause))?, path)
    }

    /// As [`Self::load`], if the file at `path` held these bytes.
    pub fn parse(bytes: &[u8], path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let refuse = |cause| Error::io(path, format!("not a device file: {cause}"));
        // As a map first, because serde would also take a list for a struct.
        let object: serde_json::Map<_, _> = pimc_base::json::parse(bytes).map_err(refuse)?;
        let device: Self = pimc_base::json::from_value(object.into()).map_err(refuse)?;
        device.flaw().map_or(Ok(device), |flaw| Err(Error::io(path, flaw)))
    }

    /// The first value that is out of its range.
    pub(super) fn flaw(&self) -> Option<String> {
        let stuck = self.stuck_low.zip(self.stuck_high).map(|(low, high)| low + high);
        let limits = [
            ("cell_bits", self.cell_bits.map(f64::from), 1.0..=8.0),
            ("dac_bits", self.dac_bits.map(f64::from), 1.0..=32.0),
            ("active_rows", self.active_rows.map(f64::from), 1.0..=65536.0),
            ("adc_bits", self.adc_bits.map(f64::from), 2.0..=48.0),
            ("programming_variation", self.programming_variation, 0.0..=1.0),
            ("read_noise", self.read_noise, 0.0..=1.0),
            ("stuck_low", self.stuck_low, 0.0..=1.0),
            ("stuck_high", self.stuck_high, 0.0..=1.0),
            ("stuck_low + stuck_high", stuck, 0.0..=1.0),
            ("adc_range", self.adc_range.and_then(AdcRange::share), 1e-6..=1.0),
            ("seconds_since_programming", self.seconds_since_programming, 0.0..=1e12),
        ];
        limits.into_iter().find_map(|(key, value, allowed)| {
            let value = value.filter(|value| !allowed.contains(value))?;
            let (least, most) = allowed.into_inner();
            Some(format!("{key} is {value}, but must be from {least} to {most}"))
        })
    }
}
