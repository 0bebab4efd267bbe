//! A file that a command reads, and the other files that it names.

use pimc_target::Chip;
use std::path::{Path, PathBuf};

/// A file that a command reads, and so must not overwrite.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Input {
    pub(super) path: PathBuf,
    format: Format,
    /// The flag of the one output that may take its place.
    pub(super) updated_by: Option<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Format {
    Model,
    Chip,
    /// It names no other file.
    Plain,
}

/// A model's external data, or a chip's network table.
pub(super) struct Companion {
    /// As the input spells it, starting from the input's folder.
    pub name: String,
    /// `None` if it would not be read.
    pub path: Option<PathBuf>,
}

impl Input {
    /// A file that names no other.
    pub fn plain(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), format: Format::Plain, updated_by: None }
    }

    /// An ONNX model, with its external data.
    pub fn model(path: impl Into<PathBuf>) -> Self {
        Self { format: Format::Model, ..Self::plain(path) }
    }

    /// A chip file, with its network table. `None` for the name of a preset.
    pub fn chip(path: &Path) -> Option<Self> {
        let is_preset = path.to_str().is_some_and(|name| Chip::preset(name).is_ok());
        (!is_preset).then(|| Self { format: Format::Chip, ..Self::plain(path) })
    }

    /// Lets the output of this flag replace it, as a saved state replaces the one before.
    pub fn updated_by(self, flag: &'static str) -> Self {
        Self { updated_by: Some(flag), ..self }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Whether only this process can read it, or only once, as with `--chip <(jq ...)`.
    pub(crate) fn is_pipe(&self) -> bool {
        self.path == Path::new("/dev/stdin") || is_fifo(&self.path)
    }

    pub(super) fn moved_to(&self, path: PathBuf) -> Self {
        Self { path, ..self.clone() }
    }

    /// A pipe is not looked into, since that would use it up.
    pub(super) fn companions(&self) -> Vec<Companion> {
        if !self.path.is_file() {
            return Vec::new();
        }
        match self.format {
            Format::Model => {
                let files = pimc_onnx::data_files(&self.path).into_iter();
                files.map(|(name, path)| Companion { name, path }).collect()
            }
            Format::Chip => {
                let table = |name| Companion { path: Some(self.path.with_file_name(&name)), name };
                Vec::from_iter(Chip::table_name(&self.path).map(table))
            }
            Format::Plain => Vec::new(),
        }
    }

    /// Its own path, and those of its companions.
    pub(super) fn files(&self) -> impl Iterator<Item = PathBuf> {
        let companions = self.companions().into_iter().flat_map(|companion| companion.path);
        std::iter::once(self.path.clone()).chain(companions)
    }
}

#[cfg(unix)]
fn is_fifo(path: &Path) -> bool {
    use std::os::unix::fs::FileTypeExt;
    path.metadata().is_ok_and(|file| file.file_type().is_fifo())
}

#[cfg(not(unix))]
fn is_fifo(_: &Path) -> bool {
    false
}
