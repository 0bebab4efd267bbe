//! What the user asks of a compilation, apart from the model and the chip.
//!
//! The choices that steer the mapper are defined there, and gathered here.

pub use crate::spatial::policy::Replication;
pub use crate::spatial::{Depthwise, Lever, Objective};

use crate::spatial::Settings;
use crate::spatial::policy::MappingPolicy;
use pimc_base::Monitor;
use pimc_target::Chip;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// How to compile. Start from [`Options::default`] and set fields.
///
/// It can be serialized, less its monitor, so that a study can send it to another process. A
/// `policy` is written as its name, and cannot be read back.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Options {
    /// What the search minimises.
    pub objective: Objective,
    /// A built-in policy. Without one: `Balanced` on a chip with a core count, and `None` on one
    /// without.
    pub replication: Option<Replication>,
    /// A [policy of your own](crate::policy), which takes the place of `replication`.
    #[serde(default, with = "policy_name", skip_serializing_if = "Option::is_none")]
    pub policy: Option<Arc<dyn MappingPolicy>>,
    /// How long the search for a mapping goes on.
    pub effort: Effort,
    /// Where depthwise convolutions run.
    pub depthwise: Depthwise,
    /// On a physical chip, the decibels of a layer's signal-to-noise ratio that a quicker layout may
    /// cost, beside the plain one.
    #[serde(default = "usual_layout_loss_db")]
    pub max_layout_loss_db: f64,
    /// The element width under `ideal` numerics, from 1 to 32.
    pub bits: u32,
    /// The text of a mapping file that pins some or all layers.
    pub mapping: Option<String>,
    /// Optimisations to switch off, in order to measure what they are worth.
    pub without: Vec<Lever>,
    /// How many chips the model is cut over, as a pipeline.
    pub chips: usize,
    /// The samples that each segment runs before the crossbars are reprogrammed.
    pub batch: usize,
    /// Hears of progress, and can cancel.
    #[serde(skip)]
    pub monitor: Monitor,
}

/// How long the search for a mapping goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Effort {
    /// Schedule only the mapping that a quick model finds best
    Low,
    /// Schedule from 4 to 32 strategies, and refine the best two
    Normal,
    /// Simulate from 40 to 96 strategies, and refine the best four
    High,
}

impl Default for Options {
    fn default() -> Self {
        let Settings { objective, depthwise, without, chips, batch, monitor, .. } =
            Settings::default();
        Self {
            objective,
            replication: None,
            policy: None,
            effort: Effort::Normal,
            depthwise,
            max_layout_loss_db: usual_layout_loss_db(),
            bits: 8,
            mapping: None,
            without,
            chips,
            batch,
            monitor,
        }
    }
}

fn usual_layout_loss_db() -> f64 {
    Settings::default().max_layout_loss_db
}

impl Options {
    pub(crate) fn uses(&self, lever: Lever) -> bool {
        !self.without.contains(&lever)
    }

    /// The policy that they ask for on this chip.
    pub(crate) fn policy_on(&self, chip: &Chip) -> Arc<dyn MappingPolicy> {
        let usual = if chip.cores().is_some() { Replication::Balanced } else { Replication::None };
        self.policy.clone().unwrap_or_else(|| self.replication.unwrap_or(usual).policy())
    }

    /// What the mapper needs of them.
    pub(crate) fn settings_on(&self, chip: &Chip) -> Settings {
        Settings {
            objective: self.objective,
            policy: self.policy_on(chip),
            depthwise: self.depthwise,
            max_layout_loss_db: self.max_layout_loss_db,
            times_few_copy_counts: false,
            without: self.without.clone(),
            chips: self.chips,
            batch: self.batch,
            monitor: self.monitor.clone(),
        }
    }
}

/// Leaving a policy out would let another process compile with the wrong one, and say nothing.
mod policy_name {
    use crate::spatial::policy::MappingPolicy;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use std::sync::Arc;

    type Policy = Option<Arc<dyn MappingPolicy>>;

    pub fn serialize<S: Serializer>(policy: &Policy, serializer: S) -> Result<S::Ok, S::Error> {
        policy.as_ref().map(|policy| policy.name()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Policy, D::Error> {
        let name = String::deserialize(deserializer)?;
        Err(D::Error::custom(format!("the policy `{name}` runs only in the caller's process")))
    }
}
