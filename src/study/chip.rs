//! The chip of a job: where it comes from, and what is changed in it.

use crate::files::{Input, Snapshot};
use pimc_base::{Result, os_path};
use pimc_target::Chip;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// A chip, as the steps that make it. Start from a [`Chip`], a [`ChipSource`] or the default.
///
/// A study reads the chip's file itself, so that it can record the file's hash.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChipChoice {
    /// The chip that supplies all other values. Without one: [`Chip::default`].
    pub base: Option<ChipSource>,
    /// The count of cores.
    pub cores: Option<usize>,
    /// A crossbar's rows and columns.
    pub crossbar: Option<[usize; 2]>,
    /// The count of crossbars in each core.
    pub crossbars_per_core: Option<usize>,
    /// The bytes of each core's scratchpad.
    pub local_memory: Option<u64>,
    /// Keys of the chip file and their values, as [`Chip::with_value`] takes them. They come last.
    pub set: Vec<(String, String)>,
}

/// Where a chip comes from.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ChipSource {
    /// A preset or a chip file. See [`Chip::named`].
    Named(#[serde(with = "os_path")] PathBuf),
    /// A chip that the caller has built.
    Built {
        /// What a sweep's results call it.
        name: String,
        /// The chip.
        chip: Box<Chip>,
    },
}

impl ChipChoice {
    /// Reads the base, and makes the changes.
    pub fn build(&self) -> Result<Chip> {
        self.applied_to(self.load_base(&Snapshot::default())?)
    }

    /// The file that it reads, if any.
    pub(super) fn input(&self) -> Option<Input> {
        self.base.as_ref()?.input()
    }

    /// As [`Self::build`], reading the file from its snapshot.
    pub(super) fn build_from(&self, snapshot: &Snapshot) -> Result<Chip> {
        self.applied_to(self.load_base(snapshot)?)
    }

    pub(super) fn load_base(&self, snapshot: &Snapshot) -> Result<Chip> {
        match &self.base {
            None => Ok(Chip::default()),
            Some(ChipSource::Built { chip, .. }) => Ok((**chip).clone()),
            Some(ChipSource::Named(path)) => {
                Chip::named(snapshot.source(path)).map_err(|error| snapshot.blame_original(error))
            }
        }
    }

    pub(super) fn applied_to(&self, mut chip: Chip) -> Result<Chip> {
        if let Some(cores) = self.cores {
            chip = chip.with_cores(cores)?;
        }
        if let Some([rows, cols]) = self.crossbar {
            chip = chip.with_crossbar(rows, cols)?;
        }
        if let Some(count) = self.crossbars_per_core {
            chip = chip.with_crossbars_per_core(count)?;
        }
        if let Some(bytes) = self.local_memory {
            chip = chip.with_local_memory(bytes)?;
        }
        self.set.iter().try_fold(chip, |chip, (key, value)| chip.with_value(key, value))
    }
}

impl ChipSource {
    pub(super) fn name(&self) -> String {
        match self {
            Self::Named(path) => path.to_string_lossy().into_owned(),
            Self::Built { name, .. } => name.clone(),
        }
    }

    pub(super) fn input(&self) -> Option<Input> {
        match self {
            Self::Named(path) => Input::chip(path),
            Self::Built { .. } => None,
        }
    }
}

impl From<Chip> for ChipSource {
    fn from(chip: Chip) -> Self {
        Self::Built { name: "custom".into(), chip: chip.into() }
    }
}

impl From<&str> for ChipSource {
    fn from(preset_or_file: &str) -> Self {
        Self::Named(preset_or_file.into())
    }
}

impl<Source: Into<ChipSource>> From<Source> for ChipChoice {
    fn from(base: Source) -> Self {
        Self { base: Some(base.into()), ..Self::default() }
    }
}
