//! Telling pimc's own files from a user's, in a folder that a new bundle is about to replace.
//!
//! The files of the format are known by name. A *view* is any other file that pimc wrote, such as
//! `graph.txt`. The marker lists each with a checksum, so a view that was edited is the user's.

use crate::io::{read_blocks, read_json};
use crate::segments::is_segment_folder;
use crate::staging::is_staging;
use crate::{CHIP, CONFIG, DATA, DEBUG, MANIFEST};
use pimc_base::temporary::replace_file;
use serde::de::IgnoredAny;
use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

/// Marks a folder as written by pimc, and lists its views with their checksums.
pub const MARKER: &str = ".pimc-bundle";

type Checksums = BTreeMap<PathBuf, u32>;

/// Paths relative to a bundle, each folder before what it holds.
#[derive(Default)]
pub struct Contents {
    /// Written by pimc: the files of the format, and views that nobody has edited.
    pub own: Vec<PathBuf>,
    /// The user's.
    pub foreign: Vec<PathBuf>,
}

/// Whether the folder is a bundle, or holds nothing but staging folders.
pub fn is_replaceable(dir: &Path) -> io::Result<bool> {
    Ok(is_bundle(dir)
        || fs::read_dir(dir)?.all(|entry| entry.is_ok_and(|e| is_staging(&e.file_name()))))
}

/// Whether a bundle's format has a use for this absolute path, which need not exist.
pub fn is_part_of_one(path: &Path) -> bool {
    path.ancestors().skip(1).take(2).any(|dir| {
        let name = path.strip_prefix(dir).unwrap_or(path);
        (is_standard(name) || is_segment_folder(name)) && is_bundle(dir)
    })
}

/// A copy made with `cp *` has lost its marker, and is known by its keys.
fn is_bundle(dir: &Path) -> bool {
    let has_keys = |name, keys: &[&str]| {
        let object = read_json::<BTreeMap<String, IgnoredAny>>(&dir.join(name));
        object.is_ok_and(|object| keys.iter().all(|&key| object.contains_key(key)))
    };
    dir.join(MARKER).is_file()
        || has_keys(CONFIG, &["array_group_map"])
            && has_keys(MANIFEST, &["format_version", "numerics", "groups"])
}

/// Writes the marker of a freshly made bundle.
pub fn record(dir: &Path) -> io::Result<()> {
    let mut views = Checksums::new();
    for name in entries(dir)? {
        if !is_standard(&name) && dir.join(&name).is_file() {
            let sum = checksum(&dir.join(&name))?;
            views.insert(name, sum);
        }
    }
    fs::write(dir.join(MARKER), serde_json::to_vec(&views)?)
}

/// Lists a file that was just written into a bundle, so that it goes when the bundle is replaced.
pub fn record_view(dir: &Path, name: &str) -> io::Result<()> {
    let Ok(mut views) = read_json::<Checksums>(&dir.join(MARKER)) else { return Ok(()) };
    let path = dir.join(name);
    // A link or a pipe is the user's.
    if !path.symlink_metadata()?.is_file() {
        return Ok(());
    }
    views.insert(name.into(), checksum(&path)?);
    replace_file(&dir.join(MARKER), &serde_json::to_vec(&views)?)
}

/// Makes a view the user's own file, so that it stays when the bundle is replaced.
pub fn release_view(dir: &Path, name: &Path) -> io::Result<()> {
    let mut views: Checksums = read_json(&dir.join(MARKER)).unwrap_or_default();
    match views.remove(name) {
        Some(_) => replace_file(&dir.join(MARKER), &serde_json::to_vec(&views)?),
        None => Ok(()),
    }
}

/// The files that pimc wrote into a bundle, but for its marker.
pub fn own_files(dir: &Path) -> io::Result<Vec<PathBuf>> {
    if !is_bundle(dir) {
        return Err(io::Error::other("is not a bundle"));
    }
    let mut names = survey(dir)?.own;
    names.retain(|name| name != Path::new(MARKER) && dir.join(name).is_file());
    Ok(names)
}

/// Removes the files that pimc wrote into a bundle, and the folders that this leaves empty.
pub fn remove(dir: &Path) -> io::Result<()> {
    if !is_bundle(dir) {
        return Ok(());
    }
    let own = survey(dir)?.own.into_iter().rev().map(|name| dir.join(name));
    for path in own.chain([dir.into()]) {
        if !path.is_dir() {
            fs::remove_file(path)?;
        } else if fs::read_dir(&path)?.next().is_none() {
            fs::remove_dir(path)?;
        }
    }
    Ok(())
}

/// Without a readable marker no view counts as pimc's, so nothing of the user's is lost.
pub fn survey(dir: &Path) -> io::Result<Contents> {
    let views: Checksums = read_json(&dir.join(MARKER)).unwrap_or_default();
    let mut contents = Contents::default();
    for name in entries(dir)? {
        let path = dir.join(&name);
        let kind = path.symlink_metadata()?;
        let is_own = match views.get(&name) {
            _ if kind.is_dir() => {
                is_segment_folder(&name) || views.keys().any(|view| view.starts_with(&name))
            }
            Some(&sum) => kind.is_file() && checksum(&path)? == sum,
            None => is_standard(&name),
        };
        if is_own {
            contents.own.push(name);
        } else {
            contents.foreign.push(name);
        }
    }
    Ok(contents)
}

fn entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let walk = WalkDir::new(dir).min_depth(1).into_iter();
    let walk = walk.filter_entry(|entry| entry.depth() > 1 || !is_staging(entry.file_name()));
    walk.map(|entry| Ok(entry?.path().strip_prefix(dir).map_err(io::Error::other)?.to_owned()))
        .collect()
}

/// Whether the format has a file of this name, from the top of a bundle.
pub fn is_standard(name: &Path) -> bool {
    let in_segment = name.file_name().filter(|_| name.parent().is_some_and(is_segment_folder));
    let name = in_segment.unwrap_or(name.as_os_str()).to_string_lossy();
    let core = name.strip_prefix("core_").and_then(|rest| rest.strip_suffix(".pim"));
    let others = ["network.json", "report.json", "host_before.onnx", "host_after.onnx"];
    core.is_some_and(|id| id.parse::<u32>().is_ok())
        || [MARKER, CONFIG, CHIP, MANIFEST, DEBUG, DATA].contains(&&*name)
        || others.contains(&&*name)
}

fn checksum(path: &Path) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    read_blocks(path, |block| hasher.update(block))?;
    Ok(hasher.finalize())
}
