//! Temporary files and folders that Ctrl-C removes, and whose names no error shows, and writes that
//! neither it nor a power failure can leave half done.

mod replace;

pub use replace::{is_stream, place, replace_file, sync_folder, sync_tree};

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{fs, io};

static FIRST_REGISTRY: OnceLock<Box<Registry>> = OnceLock::new();

/// The temporary paths of one process. A fork adds a registry of its own, since it must not remove its
/// parent's files, and may have inherited their lock from a thread that it does not have.
struct Registry {
    process: u32,
    paths: Mutex<Vec<PathBuf>>,
    of_fork: OnceLock<Box<Registry>>,
}

fn temporary_paths() -> MutexGuard<'static, Vec<PathBuf>> {
    let process = std::process::id();
    let new = || Box::new(Registry { process, paths: Mutex::default(), of_fork: OnceLock::new() });
    let mut registry = FIRST_REGISTRY.get_or_init(new);
    while registry.process != process {
        registry = registry.of_fork.get_or_init(new);
    }
    registry.paths.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A file or folder that is removed when this is dropped, or by [`remove_all_and`].
#[derive(Debug)]
pub struct Temporary(PathBuf);

impl Temporary {
    pub fn folder(parent: &Path, prefix: &str) -> io::Result<Self> {
        Ok(Self::make(parent, prefix, |path| fs::create_dir(path))?.0)
    }

    /// In the system's temporary folder, where other users must not read it.
    pub fn scratch_folder() -> io::Result<Self> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        Ok(Self::make(&std::env::temp_dir(), ".pimc-", |path| builder.create(path))?.0)
    }

    /// tempfile's own constructors would put the name in their errors, and narrow the permissions.
    fn make<T>(
        parent: &Path,
        prefix: &str,
        create: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<(Self, T)> {
        let mut paths = temporary_paths();
        let made = tempfile::Builder::new().prefix(prefix).make_in(parent, create)?;
        let (handle, path) = made.keep().map_err(|failure| failure.error)?;
        paths.push(path.clone());
        Ok((Self(path), handle))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        temporary_paths().extract_if(.., |path| *path == self.0).for_each(|own| remove(&own));
    }
}

/// A path that has been renamed into place is gone already.
fn remove(path: &Path) {
    replace::remove_tree(path).ok();
}

/// Does `work` wholly before [`remove_all_and`], or not at all. It must not make or drop a
/// [`Temporary`].
pub fn undisturbed<T>(work: impl FnOnce() -> T) -> T {
    let _held = temporary_paths();
    work()
}

/// Whether the path lies in a [`Temporary`], so that no later run will read it.
pub fn is_temporary(path: &Path) -> bool {
    temporary_paths().iter().any(|temporary| path.starts_with(temporary))
}

/// For a program's signal handler: removes every [`Temporary`], and calls `exit` before any other
/// thread can make one or put one in place.
pub fn remove_all_and(exit: impl FnOnce()) {
    let paths = temporary_paths();
    paths.iter().for_each(|path| remove(path));
    exit();
}
