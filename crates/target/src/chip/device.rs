//! The `device` section, which makes a chip physical: how weights lie in real cells, and how those
//! cells are read and written.

use super::config::section;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

section!(DeviceConfig {
    encoding: Encoding = Encoding::Offset,
    /// Rows driven at once; without it, all.
    active_rows: Option<u32> = None,
    /// Without it, calibrated where there are samples, and otherwise the whole range.
    adc_range: Option<AdcRange> = None,
    cell_model: CellModel = CellModel::Gaussian,
    /// Standard deviation of a cell's programmed level, as a share of its full scale.
    programming_variation: f64 = 0.0,
    /// Share of cells stuck at their lowest level.
    stuck_low: f64 = 0.0,
    /// Share of cells stuck at their highest level.
    stuck_high: f64 = 0.0,
    /// Standard deviation that each read adds to each cell, as a share of its full scale.
    read_noise: f64 = 0.0,
    /// How long `pcm` cells have drifted.
    seconds_since_programming: f64 = 0.0,
    /// Whether the results of `pcm` cells are scaled up by what drift has taken on average.
    drift_compensation: bool = true,
    /// Without it the chip cannot be reprogrammed.
    write: Option<WriteConfig> = None,
});

section!(WriteConfig {
    row_ns: f64 = 86.0,
    cell_pj: f64 = 1.38,
    /// The writes that a cell survives.
    endurance: Option<f64> = None,
});

/// How a signed weight of b bits lies in cells of c bits, which have no sign.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Encoding {
    /// w + 2^(b−1) in ⌈b/c⌉ cells, with an unsigned ADC.
    Offset,
    /// The same, but a column whose cells sum to over half is stored inverted.
    OffsetFlipped,
    /// The magnitude in ⌈(b−1)/c⌉ pairs, each subtracted before one signed conversion.
    Differential,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CellModel {
    Gaussian,
    Pcm,
}

/// Where a converter clips.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AdcRange {
    Calibrated,
    /// Of the largest sum that a column can give.
    Share(f64),
}

const CALIBRATED: &str = "calibrated";

impl AdcRange {
    pub fn share(self) -> Option<f64> {
        if let Self::Share(share) = self { Some(share) } else { None }
    }
}

impl Serialize for AdcRange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Calibrated => serializer.serialize_str(CALIBRATED),
            Self::Share(share) => serializer.serialize_f64(share),
        }
    }
}

impl<'de> Deserialize<'de> for AdcRange {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        match value.as_f64() {
            Some(share) => Ok(Self::Share(share)),
            None if value == CALIBRATED => Ok(Self::Calibrated),
            None => Err(D::Error::custom(format!("{value} is neither `{CALIBRATED}` nor a share"))),
        }
    }
}

impl Encoding {
    /// The conversions that read one weight: one for each cell, or for each pair.
    pub fn slices(self, weight_bits: u32, cell_bits: u32) -> u32 {
        let stored_bits = weight_bits - u32::from(self == Self::Differential);
        stored_bits.div_ceil(cell_bits).max(1)
    }

    pub fn columns_per_weight(self, weight_bits: u32, cell_bits: u32) -> u32 {
        self.slices(weight_bits, cell_bits) * self.columns_per_slice()
    }

    /// The columns that one conversion reads.
    pub fn columns_per_slice(self) -> u32 {
        if self == Self::Differential { 2 } else { 1 }
    }
}
