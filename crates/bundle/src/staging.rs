//! A hidden folder that takes the place of a bundle in one step.
//!
//! A new bundle is written into a staging folder beside the old one. The user's own files are linked
//! into it, and the two folders are then exchanged by one atomic rename, so a reader or a crash
//! meets one whole bundle or the other. Two fallbacks are weaker: two renames, where the file system
//! cannot exchange, and moving file by file, where the old folder cannot be renamed at all.

use crate::contents::MARKER;
use crate::{CONFIG, MANIFEST, contents};
use pimc_base::temporary::{Temporary, is_temporary, sync_folder, sync_tree, undisturbed};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

const PREFIX: &str = ".pimc-partial-";
/// A younger staging folder may belong to a process that is just about to lock it.
const GRACE: Duration = Duration::from_secs(2);

pub struct Staging {
    folder: Temporary,
    target: PathBuf,
    /// Held while this process lives, so that others can tell abandoned folders from live ones.
    _lock: Option<File>,
}

pub fn is_staging(name: &OsStr) -> bool {
    name.to_string_lossy().starts_with(PREFIX)
}

impl Staging {
    pub fn create(target: &Path) -> io::Result<Self> {
        let target = target.canonicalize().or_else(|_| std::path::absolute(target))?;
        let folder = match target.parent().filter(|_| can_be_renamed(&target)).map(fresh_folder) {
            Some(Ok(beside)) => beside,
            Some(Err(e)) if !target.is_dir() => return Err(e),
            _ => fresh_folder(&target)?,
        };
        let lock = File::open(folder.path()).ok().filter(|handle| handle.try_lock().is_ok());
        Ok(Self { folder, target, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// `name` may have folders in it.
    pub fn create_file(&self, name: &str) -> io::Result<File> {
        let path = self.path().join(name);
        undisturbed(|| {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::create(&path)
        })
    }

    /// The new files reach the disk before the old ones go, so a power failure leaves one or the other.
    pub fn sync(&self) -> io::Result<()> {
        if is_temporary(&self.target) { Ok(()) } else { sync_tree(self.path()) }
    }

    /// To be called after [`Self::sync`].
    pub fn commit(&self) -> io::Result<()> {
        undisturbed(|| self.put_in_place())?;
        if !is_temporary(&self.target) {
            self.path().parent().map_or(Ok(()), sync_folder)?;
        }
        Ok(())
    }

    fn put_in_place(&self) -> io::Result<()> {
        let new = self.path();
        let old = &self.target;
        if new.starts_with(old) {
            return replace_files(new, old);
        }
        if !old.exists() {
            return fs::rename(new, old);
        }
        let mut folders = BTreeSet::new();
        for name in contents::survey(old)?.foreign {
            carry_over(&old.join(&name), &new.join(&name))?;
            folders.extend(new.join(name).parent().map(Path::to_owned));
        }
        folders.iter().try_for_each(|folder| sync_folder(folder))?;
        fs::set_permissions(new, old.metadata()?.permissions())?;
        // Dropping the staging folder then removes the old bundle.
        exchange(new, old).or_else(|_| replace_folder(new, old))
    }
}

/// A mount point cannot be renamed, and renaming the working folder would strand the user's shell.
fn can_be_renamed(target: &Path) -> bool {
    #[cfg(unix)]
    if let (Ok(own), Ok(parent)) = (target.metadata(), target.join("..").metadata()) {
        use std::os::unix::fs::MetadataExt;
        if own.dev() != parent.dev() {
            return false;
        }
    }
    !Path::new(".").canonicalize().is_ok_and(|current| current.starts_with(target))
}

fn fresh_folder(parent: &Path) -> io::Result<Temporary> {
    fs::create_dir_all(parent)?;
    remove_abandoned(parent);
    Temporary::folder(parent, PREFIX)
}

/// Clears up after compiles that were killed. Failing to is no reason to stop this one.
fn remove_abandoned(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| is_staging(&entry.file_name())) {
        let changed = entry.metadata().ok().filter(|m| m.is_dir()).and_then(|m| m.modified().ok());
        let is_old = changed.and_then(|time| time.elapsed().ok()).is_some_and(|age| age > GRACE);
        if is_old && File::open(entry.path()).is_ok_and(|handle| handle.try_lock().is_ok()) {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}

/// Links rather than moves, so that the old bundle keeps the file until it is replaced.
fn carry_over(from: &Path, to: &Path) -> io::Result<()> {
    if from.symlink_metadata()?.is_dir() {
        return fs::create_dir_all(to);
    }
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    let to = free_name(to);
    fs::hard_link(from, &to).or_else(|_| {
        fs::copy(from, &to)?;
        File::open(&to)?.sync_all()
    })
}

/// `path`, with `.old` added until nothing has that name.
fn free_name(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    while path.symlink_metadata().is_ok() {
        path.as_mut_os_string().push(".old");
    }
    path
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn exchange(new: &Path, old: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    Ok(renameat_with(CWD, new, CWD, old, RenameFlags::EXCHANGE)?)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn exchange(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// For file systems that cannot exchange two names. A crash leaves the old bundle as `NAME.old`.
fn replace_folder(new: &Path, old: &Path) -> io::Result<()> {
    let aside = free_name(old);
    fs::rename(old, &aside)?;
    match fs::rename(new, old) {
        Ok(()) => fs::rename(&aside, new),
        Err(e) => fs::rename(&aside, old).and(Err(e)),
    }
}

/// For a folder that must stay where it is. Readers need `config.json`, so it goes first and
/// comes back last: a crash in between leaves no mixture that could pass for a bundle.
fn replace_files(new: &Path, old: &Path) -> io::Result<()> {
    // `None` sorts first, so these two sort last.
    let rank = |name: &PathBuf| [MANIFEST, CONFIG].iter().position(|last| name == Path::new(last));
    let mut leaving = contents::survey(old)?.own;
    let mut arriving = contents::survey(new)?.own;
    leaving.sort_by_key(rank);
    arriving.sort_by_key(rank);
    for name in leaving.iter().rev().filter(|&name| name != Path::new(MARKER)) {
        // A folder that still holds a user's file stays.
        match old.join(name) {
            path if path.is_dir() => drop(fs::remove_dir(path)),
            path => fs::remove_file(path)?,
        }
    }
    fs::rename(new.join(MARKER), old.join(MARKER))?;
    for name in arriving.iter().filter(|name| new.join(name).is_file()) {
        let to = old.join(name);
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        if to.symlink_metadata().is_ok() {
            fs::rename(&to, free_name(&to))?;
        }
        fs::rename(new.join(name), to)?;
    }
    let mut folders = arriving.iter().map(|name| old.join(name)).filter(|path| path.is_dir());
    folders.try_for_each(|folder| sync_folder(&folder))
}
