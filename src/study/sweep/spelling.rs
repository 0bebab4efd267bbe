//! A point's settings as words.
//!
//! Words have three uses. They give a point the command that compiles it alone, they are its key in
//! a journal, and their checksum tells the shards of one sweep from those of another. For that last
//! use they are made *portable*: each file's hash stands for its path, which may differ from one
//! machine to the next.

use super::axes::Combination;
use crate::files::Snapshot;
use crate::study::{ChipSource, Settings};
use sha2::{Digest, Sha256};
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// The flags that gave a model its settings. They must say all that the settings do, since they
/// stand for them when a sweep is resumed or merged.
#[derive(Debug, Clone, Default)]
pub struct Spelling {
    /// Every flag and value, each a word.
    pub all: Vec<OsString>,
    /// Those that a single compile takes, which leaves out the ones for accuracy.
    pub compile: Vec<OsString>,
}

/// `--name value`, as one word where the value could be taken for a flag.
pub fn flag_words(name: &str, value: impl AsRef<OsStr>) -> Vec<OsString> {
    let value = value.as_ref();
    if value.as_encoded_bytes().starts_with(b"-") {
        let mut word = OsString::from(format!("--{name}="));
        word.push(value);
        vec![word]
    } else {
        vec![format!("--{name}").into(), value.into()]
    }
}

/// Some settings as they were given, and in portable form.
pub(super) struct Words {
    pub given: Vec<OsString>,
    pub portable: Vec<OsString>,
}

/// The order of a design's flags in the checksum that shards store.
const PORTABLE_ORDER: [&str; 10] = [
    "chip",
    "cores",
    "xbar",
    "xbars-per-core",
    "local-memory",
    "set",
    "chips",
    "batch",
    "weight-bits",
    "dim",
];

impl Words {
    /// Settings that no command line spelled are one word: their JSON.
    pub fn of_model(settings: &Settings, spelling: Option<&Spelling>, files: &Snapshot) -> Self {
        let Some(Spelling { all, .. }) = spelling else {
            let portable = settings.with_paths(|path| contents_of(path, files).into());
            return Self {
                given: vec![json(settings).into()],
                portable: vec![json(&portable).into()],
            };
        };
        let is_input = |word: &OsString| settings.inputs().iter().any(|input| input.path() == word);
        let portable = |word: &OsString| {
            if is_input(word) { contents_of(word.as_ref(), files) } else { word.clone() }
        };
        Self { given: all.clone(), portable: all.iter().map(portable).collect() }
    }

    /// `base` stands for the base chip, as [`base_word`] gives it.
    pub fn of_design(combination: &Combination, base: Option<&OsStr>, files: &Snapshot) -> Self {
        let words = |flags: Vec<(&str, OsString)>| {
            flags.into_iter().flat_map(|(name, value)| flag_words(name, value)).collect()
        };
        let portable_base = base.map(|base| contents_of(base.as_ref(), files));
        let mut portable = flags(combination, portable_base.as_deref());
        portable.sort_by_key(|(name, _)| PORTABLE_ORDER.iter().position(|other| other == name));
        Self { given: words(flags(combination, base)), portable: words(portable) }
    }
}

/// A chip's name or path or, if the caller built it, a hash of all its values.
pub(super) fn base_word(source: &ChipSource) -> OsString {
    match source {
        ChipSource::Named(path) => path.into(),
        ChipSource::Built { .. } => crate::files::hex(&Sha256::digest(json(source))).into(),
    }
}

/// Each flag's name and value, in the order of the axes.
fn flags(combination: &Combination, base: Option<&OsStr>) -> Vec<(&'static str, OsString)> {
    fn spelled(value: Option<impl ToString>) -> Option<OsString> {
        value.map(|value| value.to_string().into())
    }
    let Combination { dims, weight_bits, chip, chips, batch } = combination;
    let mut flags = Vec::new();
    flags.extend(dims.iter().map(|(name, size)| ("dim", format!("{name}={size}").into())));
    for (name, value) in [
        ("weight-bits", spelled(*weight_bits)),
        ("chip", base.map(Into::into)),
        ("cores", spelled(chip.cores)),
        ("xbar", spelled(chip.crossbar.map(|[rows, cols]| format!("{rows}x{cols}")))),
        ("xbars-per-core", spelled(chip.crossbars_per_core)),
        ("local-memory", spelled(chip.local_memory.map(size))),
        ("chips", spelled(*chips)),
        ("batch", spelled(*batch)),
    ] {
        flags.extend(value.map(|value| (name, value)));
    }
    flags.extend(chip.set.iter().map(|(key, value)| ("set", format!("{key}={value}").into())));
    flags
}

fn size(bytes: u64) -> String {
    if bytes.is_multiple_of(1024) { format!("{}KiB", bytes / 1024) } else { bytes.to_string() }
}

/// The hashes of an input and of the files that it names. A preset is no file, and keeps its name.
fn contents_of(path: &Path, files: &Snapshot) -> OsString {
    let hashes: String =
        files.fingerprints_of(path).flat_map(|file| file.sha256.as_deref()).collect();
    if hashes.is_empty() { path.into() } else { hashes.into() }
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("settings and chips have only string keys")
}
