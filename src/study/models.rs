//! Finding and naming the models of a study.

use pimc_base::{Error, Result};
use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use walkdir::WalkDir;

/// The given files, and the `.onnx` files under the given folders: each once, in the order of the
/// arguments and then by name. Hidden folders, virtual environments and bundles are passed over.
pub fn find_models(roots: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for root in roots {
        if root.is_dir() {
            found.extend(models_under(root)?);
        } else {
            found.push(root.clone());
        }
    }
    let mut seen = BTreeSet::new();
    found.retain(|path| seen.insert(portable_name(path)));
    Ok(found)
}

fn models_under(folder: &Path) -> Result<Vec<PathBuf>> {
    // A virtual environment holds thousands of test models, and a bundle holds its host parts.
    let is_skipped = |entry: &walkdir::DirEntry| {
        let holds = |name| entry.path().join(name).exists();
        entry.file_name().as_encoded_bytes().starts_with(b".")
            || holds("pyvenv.cfg")
            || holds("manifest.json") && holds("core_0.pim")
    };
    let walk = WalkDir::new(folder).sort_by_file_name().into_iter();
    let mut found = Vec::new();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_skipped(entry)) {
        let path = entry.map_err(|cause| Error::io(folder, cause))?.into_path();
        if path.extension().is_some_and(|e| e.eq_ignore_ascii_case("onnx")) && !path.is_dir() {
            found.push(path);
        }
    }
    if found.is_empty() {
        return Err(Error::Usage(format!("{}: no .onnx file is in this folder", folder.display())));
    }
    Ok(found)
}

pub(super) fn require_models(count: usize) -> Result<()> {
    if count == 0 {
        return Err(Error::Usage("a study needs at least one model".into()));
    }
    Ok(())
}

/// The same for `./a//b.onnx` as for `a/b.onnx`, on any system.
pub(super) fn portable_name(path: &Path) -> String {
    let plain: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    plain.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}
