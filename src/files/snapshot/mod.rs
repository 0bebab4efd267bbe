//! Inputs as they were when a study began, for jobs that read them again and again.
//!
//! Each input is copied once into a private folder, with its companions beside it, and jobs read
//! the copy. One that is too large to copy, or cannot be moved, is read where it lies. Either way
//! the files that jobs read are stamped before they are hashed, and a result counts only if the
//! stamps still hold after it. So every result is of the contents that the hashes name.
//!
//! An input in memory is written to such a folder. `inbox.rs` takes a snapshot to another machine.

mod inbox;

pub(crate) use inbox::Inbox;

use super::input::{Companion, Input};
use pimc_base::relative_path::stays_in_folder;
use pimc_base::temporary::Temporary;
use pimc_base::{Error, MemoryFiles, Result};
use pimc_bundle::read_blocks;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::SystemTime;

/// Of all copies together. The temporary folder is often in memory, which the workers need.
const MAX_COPIED_BYTES: u64 = 256 << 20;

/// Takes each input once. The copies are removed when this is dropped.
#[derive(Default)]
pub(crate) struct Snapshotter {
    taken: BTreeMap<Input, TakenInput>,
    folders: Vec<Temporary>,
    copied_bytes: u64,
}

/// Some inputs, and where to read them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot(Vec<TakenInput>);

/// Paths are kept as `OsString`, which JSON can hold whatever its encoding.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct TakenInput {
    original: OsString,
    source: OsString,
    /// Whether `original` is only the name of something in memory.
    is_from_memory: bool,
    /// The input's own, and then its companions.
    files: Vec<WatchedFile>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct WatchedFile {
    path: OsString,
    stamp: Option<Stamp>,
    fingerprint: Fingerprint,
}

/// A file, by all its contents.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint {
    /// As the user would name it.
    pub path: String,
    /// As `sha256sum` prints it. `None` for a file that is missing or unreadable.
    pub sha256: Option<String>,
}

/// What any write to a file, or any replacement of it, changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Stamp {
    bytes: u64,
    modified: Option<std::time::Duration>,
    /// A copy can restore the time of modification, but not that of the inode's last change.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

impl Snapshotter {
    /// Those that `memory` has are not looked for on disk.
    pub fn take(
        &mut self,
        inputs: impl IntoIterator<Item = Input>,
        memory: &MemoryFiles,
    ) -> Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        for input in inputs {
            if !self.taken.contains_key(&input) {
                let taken = match memory.bytes(&input.path)? {
                    Some(bytes) => self.write(&input, &bytes).map_err(cannot_copy(&input))?,
                    None => self.copy_or_watch(&input)?,
                };
                self.taken.insert(input.clone(), taken.hashed());
            }
            snapshot.0.push(self.taken[&input].clone());
        }
        Ok(snapshot)
    }

    fn copy_or_watch(&mut self, input: &Input) -> Result<TakenInput> {
        if input.is_pipe() {
            let copy = self.copy(input, &[]).map_err(cannot_copy(input))?;
            return Ok(TakenInput::at(input, &copy).0);
        }
        let (original, companions) = TakenInput::at(input, input);
        let bytes = original.bytes();
        let has_room = self.copied_bytes + bytes <= MAX_COPIED_BYTES;
        if has_room
            && input.path.is_file()
            && companions.iter().all(can_move)
            && let Ok(copy) = self.copy(input, &companions)
        {
            original.require_unchanged()?;
            self.copied_bytes += bytes;
            return Ok(TakenInput::at(input, &copy).0);
        }
        Ok(original)
    }

    /// Its name need not be one that a file can have.
    fn write(&mut self, input: &Input, bytes: &[u8]) -> io::Result<TakenInput> {
        let folder = Temporary::scratch_folder()?;
        let copy = folder.path().join("input");
        fs::write(&copy, bytes)?;
        self.folders.push(folder);
        Ok(TakenInput { is_from_memory: true, ..TakenInput::at(input, &Input::plain(copy)).0 })
    }

    /// The copy keeps the file's name, which a model's name comes from.
    fn copy(&mut self, input: &Input, companions: &[Companion]) -> io::Result<Input> {
        let folder = Temporary::scratch_folder()?;
        let copy = folder.path().join(input.path.file_name().unwrap_or_default());
        copy_file(&input.path, &copy)?;
        for Companion { name, path } in companions {
            if let Some(path) = path.as_ref().filter(|path| path.exists()) {
                copy_file(path, &folder.path().join(name))?;
            }
        }
        self.folders.push(folder);
        Ok(input.moved_to(copy))
    }
}

fn cannot_copy(input: &Input) -> impl FnOnce(io::Error) -> Error {
    |cause| {
        let folder = std::env::temp_dir();
        Error::io(&input.path, format_args!("cannot copy to {}: {cause}", folder.display()))
    }
}

/// Whether the input's copy would find it in the copy's own folder.
fn can_move(Companion { name, path }: &Companion) -> bool {
    stays_in_folder(name.as_ref())
        && path.as_ref().is_some_and(|path| path.is_file() || !path.exists())
}

/// `fs::copy` refuses a pipe.
fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    io::copy(&mut File::open(from)?, &mut File::create(to)?).map(drop)
}

impl Snapshot {
    pub fn joined_with(&self, other: &Self) -> Self {
        Self([&self.0[..], &other.0].concat())
    }

    /// Where to read what the user named. Any other path stays as it is.
    pub fn source<'a>(&'a self, original: &'a Path) -> &'a Path {
        self.find(original).map_or(original, |taken| taken.source.as_ref())
    }

    /// Of the files of one input.
    pub fn fingerprints_of(&self, original: &Path) -> impl Iterator<Item = &Fingerprint> {
        self.find(original).into_iter().flat_map(TakenInput::fingerprints)
    }

    pub fn fingerprints(&self) -> impl Iterator<Item = &Fingerprint> {
        self.0.iter().flat_map(TakenInput::fingerprints)
    }

    pub fn has_input_from_memory(&self) -> bool {
        self.0.iter().any(|taken| taken.is_from_memory)
    }

    /// To be called after the last read, and before anything that was read is trusted.
    pub fn require_unchanged(&self) -> Result<()> {
        self.0.iter().try_for_each(TakenInput::require_unchanged)
    }

    /// The text with each copy's folder turned back into the one that the user gave.
    pub fn with_original_paths(&self, text: &str) -> String {
        let folder = |path: &OsString| Path::new(path).with_file_name("").display().to_string();
        let copies = self.0.iter().filter(|taken| taken.source != taken.original);
        copies.fold(text.into(), |text, taken| {
            let text =
                text.replace(&*taken.source.to_string_lossy(), &taken.original.to_string_lossy());
            text.replace(&folder(&taken.source), &folder(&taken.original))
        })
    }

    /// The same for the text of an error.
    pub fn blame_original(&self, error: Error) -> Error {
        error.map_text(|text| self.with_original_paths(text))
    }

    fn find(&self, original: &Path) -> Option<&TakenInput> {
        self.0.iter().find(|taken| Path::new(&taken.original) == original)
    }
}

impl TakenInput {
    /// Stamps the files of `source`, which is `original` or its copy. Also gives its companions.
    fn at(original: &Input, source: &Input) -> (Self, Vec<Companion>) {
        // Before the companions are looked up, which reads it.
        let mut files = vec![WatchedFile::new(&source.path, &original.path)];
        let companions = source.companions();
        for Companion { name, path } in &companions {
            let shown = original.path.with_file_name(name);
            files.extend(path.as_ref().map(|path| WatchedFile::new(path, &shown)));
        }
        let taken = Self {
            original: original.path.clone().into(),
            source: source.path.clone().into(),
            is_from_memory: false,
            files,
        };
        (taken, companions)
    }

    fn bytes(&self) -> u64 {
        self.files.iter().flat_map(|file| &file.stamp).map(|stamp| stamp.bytes).sum()
    }

    fn hashed(mut self) -> Self {
        for file in self.files.iter_mut().filter(|file| file.stamp.is_some()) {
            file.fingerprint.sha256 = sha256(file.path.as_ref()).ok();
        }
        self
    }

    fn fingerprints(&self) -> impl Iterator<Item = &Fingerprint> {
        self.files.iter().map(|file| &file.fingerprint)
    }

    fn require_unchanged(&self) -> Result<()> {
        match self.files.iter().find(|file| Stamp::of(file.path.as_ref()) != file.stamp) {
            None => Ok(()),
            Some(file) => Err(Error::io(
                file.fingerprint.path.as_ref(),
                "the file has changed since this command began; run again once it is written",
            )),
        }
    }
}

impl WatchedFile {
    fn new(path: &Path, shown: &Path) -> Self {
        let fingerprint = Fingerprint { path: shown.display().to_string(), sha256: None };
        Self { path: path.into(), stamp: Stamp::of(path), fingerprint }
    }
}

impl Stamp {
    /// `None` for anything but a regular file.
    fn of(path: &Path) -> Option<Self> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        let file = path.metadata().ok().filter(fs::Metadata::is_file)?;
        let since_epoch = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok();
        Some(Self {
            bytes: file.len(),
            modified: file.modified().ok().and_then(since_epoch),
            #[cfg(unix)]
            inode: (file.ino(), file.ctime(), file.ctime_nsec()),
        })
    }
}

/// A file's SHA-256, in hexadecimal.
pub(crate) fn sha256(path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    read_blocks(path, |block| hasher.update(block))?;
    Ok(hex(&hasher.finalize()))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
