//! Replacing a file so that a crash or a power failure leaves the old one or the new.

use super::Temporary;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

/// Linux's limit. More means a loop.
const MAX_LINKS: usize = 40;
/// Syncing a file, and removing one that is synced, wait for the disk and not for a processor.
const DISK_CALLS_AT_ONCE: usize = 16;

/// Writes a file whole or not at all. A link stays, and its target is replaced.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    if is_stream(path) {
        return File::options().append(true).open(path)?.write_all(contents);
    }
    let target = place(path);
    let folder = target.parent().unwrap_or(&target);
    fs::create_dir_all(folder)?;
    let (staged, mut file) = Temporary::make(folder, ".tmp", |path| File::create_new(path))?;
    if let Ok(old) = target.metadata() {
        // Some file systems have no permissions to keep.
        file.set_permissions(old.permissions()).ok();
    }
    file.write_all(contents)?;
    sync(&file)?;
    fs::rename(staged.path(), &target)?;
    sync_folder(folder)
}

/// A pipe, a device or one of the process's descriptors, which is added to and never replaced.
pub fn is_stream(path: &Path) -> bool {
    let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    descriptors.iter().any(|descriptor| path.starts_with(descriptor))
        || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// The absolute path without links or `..`. Unlike `canonicalize`, it needs no part to exist.
pub fn place(path: &Path) -> PathBuf {
    follow(&std::path::absolute(path).unwrap_or_else(|_| path.into()), &mut 0)
}

fn follow(path: &Path, links: &mut usize) -> PathBuf {
    let mut reached = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            reached.pop();
            continue;
        }
        reached.push(part);
        if *links < MAX_LINKS
            && let Ok(target) = reached.read_link()
        {
            *links += 1;
            reached = follow(&reached.with_file_name(target), links);
        }
    }
    reached
}

/// Waits until a folder and all that it holds are on the disk.
pub fn sync_tree(folder: &Path) -> io::Result<()> {
    for_each_entry(folder, |entry| {
        if entry.file_type().is_dir() {
            sync_folder(entry.path())
        } else {
            // Windows syncs only a file that is open for writing.
            sync(&File::options().read(true).write(cfg!(windows)).open(entry.path())?)
        }
    })
}

/// Removes a file, or a folder and all that it holds.
pub(super) fn remove_tree(path: &Path) -> io::Result<()> {
    let is_folder = |entry: &DirEntry| entry.file_type().is_dir();
    let files_removed =
        for_each_entry(
            path,
            |entry| {
                if is_folder(entry) { Ok(()) } else { fs::remove_file(entry.path()) }
            },
        );
    fs::remove_dir_all(path).or(files_removed)
}

/// Visits `root` and all that it holds in no order, and follows no link.
fn for_each_entry(
    root: &Path,
    visit: impl Fn(&DirEntry) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let walk = WalkDir::new(root).follow_root_links(false).into_iter();
    let entries: Vec<DirEntry> = walk.collect::<Result<_, _>>()?;
    std::thread::scope(|scope| {
        let shares = entries.chunks(entries.len().div_ceil(DISK_CALLS_AT_ONCE));
        let threads =
            Vec::from_iter(shares.map(|share| scope.spawn(|| share.iter().try_for_each(&visit))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no visit panics"))
    })
}

/// Waits until the names in a folder are on the disk. Not every system lets a folder be opened.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder).map_or(Ok(()), |folder| sync(&folder))
}

/// A file system that cannot sync is no reason to lose the result.
fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        Err(e) if matches!(e.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        outcome => outcome,
    }
}
