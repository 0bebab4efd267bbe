//! Refusing, before any work is done, an output that would destroy something.

use super::{Input, Kind};
use pimc_base::temporary::{is_stream, place, replace_file};
use pimc_base::{Error, Result};
use pimc_bundle as bundle;
use same_file::Handle;
use std::path::{Path, PathBuf};

/// A file that a command is asked to write.
#[derive(Debug)]
pub struct Output {
    flag: &'static str,
    path: PathBuf,
    kind: Kind,
}

/// No output may replace an input, another output, a part of a bundle or a file of another kind.
pub fn guard<'a>(inputs: &[Input], outputs: impl IntoIterator<Item = &'a Output>) -> Result<()> {
    let outputs = Vec::from_iter(outputs.into_iter().filter(|output| !is_stream(&output.path)));
    if outputs.is_empty() {
        return Ok(());
    }
    for input in inputs {
        for file in input.files() {
            let mut rivals = outputs.iter().filter(|output| input.updated_by != Some(output.flag));
            if let Some(output) = rivals.find(|output| output.is_at(&file)) {
                return Err(overwrites_input(output.flag, &file, "name another file"));
            }
        }
    }
    for (index, output) in outputs.iter().enumerate() {
        outputs[..index].iter().try_for_each(|earlier| output.require_apart(earlier))?;
        output.require_not_printed_to()?;
        require_outside_bundles(output.flag, &output.path)?;
        output.require_replaceable()?;
    }
    Ok(())
}

/// The same for a bundle, which is about to be written to `dir` with these views. Gives the names
/// of the inputs that lie in it and that it does not need, which must then be kept.
pub fn guard_bundle(inputs: &[Input], dir: &Path, views: &[&str]) -> Result<Vec<PathBuf>> {
    require_outside_bundles("-o", dir)?;
    let folder = place(dir);
    let mut kept = Vec::new();
    if !folder.exists() {
        return Ok(kept);
    }
    for file in inputs.iter().flat_map(Input::files) {
        let Ok(name) = place(&file).strip_prefix(&folder).map(Path::to_owned) else { continue };
        if bundle::is_standard(&name) || views.iter().any(|view| name.ends_with(view)) {
            let advice = "copy it out of the bundle, or choose another folder";
            return Err(overwrites_input("-o", &file, advice));
        }
        kept.push(name);
    }
    Ok(kept)
}

impl Output {
    /// `flag` is what messages call it.
    pub fn new(flag: &'static str, path: impl Into<PathBuf>, kind: Kind) -> Self {
        Self { flag, path: path.into(), kind }
    }

    /// `None` without a path.
    pub fn if_asked(flag: &'static str, path: Option<&Path>, kind: Kind) -> Option<Self> {
        Some(Self::new(flag, path?, kind))
    }

    /// Whether it is that file, however either path is spelled or linked, and whether or not the file exists yet.
    pub fn is_at(&self, other: &Path) -> bool {
        let own = place(&self.path);
        // Only regular files are opened, since a pipe would wait for a writer.
        let are_files = own.is_file() && other.is_file();
        own == place(other) || are_files && same_file::is_same_file(own, other).unwrap_or(false)
    }

    /// Whether it names standard output.
    pub fn is_stdout(&self) -> bool {
        ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"]
            .iter()
            .any(|own| self.path == Path::new(own))
    }

    /// Writes it whole or not at all.
    pub fn save(&self, contents: impl AsRef<[u8]>) -> Result<()> {
        if !is_stream(&self.path) {
            // The work since `guard` may have taken hours.
            self.require_replaceable()?;
        }
        replace_file(&self.path, contents.as_ref()).map_err(|cause| Error::io(&self.path, cause))
    }

    fn require_apart(&self, other: &Self) -> Result<()> {
        let own = place(&self.path);
        let others = place(&other.path);
        if self.is_at(&others) || own.starts_with(&others) || others.starts_with(&own) {
            return Err(self.shared_with(other.flag));
        }
        Ok(())
    }

    fn require_not_printed_to(&self) -> Result<()> {
        let is_stdout = || Some(Handle::from_path(&self.path).ok()? == Handle::stdout().ok()?);
        if self.path.is_file() && is_stdout() == Some(true) {
            return Err(self.shared_with("standard output"));
        }
        Ok(())
    }

    fn shared_with(&self, other: &str) -> Error {
        Error::Usage(format!(
            "{other} and {} would both write {}; give each a file of its own",
            self.flag,
            self.path.display()
        ))
    }

    fn require_replaceable(&self) -> Result<()> {
        let Self { flag, path, kind } = self;
        let existing = place(path);
        if existing.is_dir() {
            return Err(Error::io(path, format_args!("is a folder, and {flag} writes a file")));
        }
        if !existing.is_file() || kind.may_replace(&existing).map_err(|e| Error::io(path, e))? {
            return Ok(());
        }
        let noun = kind.noun();
        Err(Error::io(
            path,
            format_args!(
                "is not {noun}, so {flag} will not overwrite it; name another file, or remove it"
            ),
        ))
    }
}

fn overwrites_input(flag: &str, file: &Path, advice: &str) -> Error {
    Error::Usage(format!("{flag} would overwrite {}, which is read; {advice}", file.display()))
}

fn require_outside_bundles(flag: &str, path: &Path) -> Result<()> {
    if bundle::is_part_of_one(&place(path)) {
        return Err(Error::Usage(format!(
            "{flag} would overwrite {}, which is part of a bundle; choose another name",
            path.display()
        )));
    }
    Ok(())
}
