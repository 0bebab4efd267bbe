//! The ways to score a bundle's results.

use serde::{Deserialize, Serialize};
use std::fmt;

/// What is measured of a bundle's results.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Metric {
    /// The share of labels that have the highest score
    #[default]
    Top1,
    /// The share of labels that are among the five highest
    Top5,
    /// The first output's signal-to-noise ratio in decibels, against exact products or given values
    Snr,
    /// A language model's perplexity on a text
    Perplexity,
}

impl Metric {
    /// Those that are no accuracy, each with the title of its column in a study's table.
    pub(crate) const COLUMNS: [(Self, &str); 2] =
        [(Self::Snr, ">test SNR"), (Self::Perplexity, ">perplexity")];

    /// How many of the highest scores a label may be among. `None` if it is no accuracy.
    pub(crate) fn ranks(self) -> Option<usize> {
        match self {
            Self::Top1 => Some(1),
            Self::Top5 => Some(5),
            Self::Snr | Self::Perplexity => None,
        }
    }

    /// `value`, with the sign that makes less better.
    pub(crate) fn loss(self, value: f64) -> f64 {
        if self == Self::Perplexity { value } else { -value }
    }

    /// A value with its unit.
    pub(crate) fn show(self, value: f64) -> String {
        match self {
            Self::Top1 | Self::Top5 => format!("{:.2}%", 100.0 * value),
            Self::Snr => format!("{value:.1} dB"),
            Self::Perplexity => format!("{value:.3}"),
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Top1 => "top-1 accuracy",
            Self::Top5 => "top-5 accuracy",
            Self::Snr => "signal-to-noise ratio",
            Self::Perplexity => "perplexity",
        })
    }
}
