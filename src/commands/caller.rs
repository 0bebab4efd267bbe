//! What the command line or Python brings to a command, besides its flags.

use super::Answer;
use crate::study::{ChipSource, Executor};
use crate::{Chip, CrossbarModel, Device, MappingPolicy, MemoryFiles, Model, Monitor, Result};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Whoever has asked for a command.
pub struct Caller<'a> {
    /// Takes the results.
    pub audience: &'a dyn Audience,
    /// Hears of activities, progress and notices, and can cancel.
    pub monitor: Monitor,
    /// Stands in for the files that flags name. An output of such a name is not saved.
    pub memory: MemoryFiles,
    /// The command's model, if that is loaded already.
    pub model: Option<Arc<Model>>,
    /// Flags for single models of a study, as the lines of a flags file give them.
    pub model_flags: BTreeMap<PathBuf, Vec<OsString>>,
    /// Takes the place of `--replication`.
    pub policy: Option<Arc<dyn MappingPolicy>>,
    /// Takes the place of the worker processes.
    pub executor: Option<Arc<dyn Executor>>,
    /// Where this pimc is.
    pub installation: Installation,
}

/// Takes the results of a command as they come. One that fails may have had some before.
pub trait Audience {
    /// `as_json` is the command's `--json`.
    fn receive(&self, answer: Answer, as_json: bool) -> Result<()>;

    /// One of the command's files is going to be written to standard output.
    fn give_up_stdout(&self) {}
}

/// Where pimc's code is. The default is the running executable.
#[derive(Debug, Clone, Default)]
pub struct Installation {
    /// The file that holds the code.
    pub code: Option<PathBuf>,
    /// The words that start its command line in another process.
    pub launcher: Option<Vec<OsString>>,
}

impl<'a> Caller<'a> {
    /// One that has only flags to give.
    pub fn new(audience: &'a dyn Audience, monitor: Monitor, installation: Installation) -> Self {
        Self {
            audience,
            monitor,
            memory: MemoryFiles::default(),
            model: None,
            model_flags: BTreeMap::new(),
            policy: None,
            executor: None,
            installation,
        }
    }

    /// A preset, a file, or a chip in memory.
    pub(super) fn chip(&self, name: &Path) -> Result<Chip> {
        if self.memory.contains(name) {
            Chip::parse(&self.memory.text(name)?, name)
        } else {
            Chip::named(name)
        }
    }

    /// The same for a study, which reads a file itself.
    pub(super) fn chip_source(&self, name: &Path) -> Result<ChipSource> {
        if !self.memory.contains(name) {
            return Ok(ChipSource::Named(name.into()));
        }
        Ok(ChipSource::Built { name: name.display().to_string(), chip: self.chip(name)?.into() })
    }

    pub(super) fn device(&self, path: &Path) -> Result<Device> {
        match self.memory.bytes(path)? {
            Some(bytes) => Device::parse(&bytes, path),
            None => Device::load(path),
        }
    }

    /// As `--device` and `--exact` choose them.
    pub(super) fn crossbars(&self, device: Option<&Path>, is_exact: bool) -> Result<CrossbarModel> {
        Ok(match device {
            Some(path) => CrossbarModel::Device(self.device(path)?),
            None if is_exact => CrossbarModel::Exact,
            None => CrossbarModel::OfChip,
        })
    }

    /// The path of an output, unless that is only to be answered with.
    pub(super) fn on_disk<'p>(&self, path: Option<&'p Path>) -> Option<&'p Path> {
        path.filter(|path| !self.memory.contains(path))
    }
}
