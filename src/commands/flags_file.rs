//! `--flags-file`: flags for some models only, written as on the command line.
//!
//! ```text
//! models/bert.onnx   --dim sequence=32    # a model,
//! models/vit*.onnx   --tolerance 1e-3     # a pattern, or a folder
//! ```

use super::Caller;
use super::typed::Typed;
use crate::files::Input;
use crate::{Error, Monitor, Result};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct FlagsFile {
    /// Flags for some models only: each line is a model, folder or pattern, then its flags
    #[arg(long, value_name = "FILE")]
    flags_file: Option<PathBuf>,
}

struct Line {
    /// From 1.
    number: usize,
    pattern: String,
    /// The files and folders that the pattern names.
    places: Vec<PathBuf>,
    words: Vec<OsString>,
}

impl FlagsFile {
    pub fn input(&self) -> Option<Input> {
        self.flags_file.as_ref().map(Input::plain)
    }

    /// Each model's flags: the common ones, then those of every line that names it. A later line
    /// overrides an earlier one, but lines for the very same models are one list of flags.
    pub fn flags_of<T: clap::Args>(
        &self,
        models: &[PathBuf],
        common: &Typed<T>,
        caller: &Caller,
    ) -> Result<Vec<Typed<T>>> {
        let file = self.flags_file.as_deref();
        let lines = file.map(|file| read(file, &caller.monitor)).transpose()?.unwrap_or_default();
        let wrong = |lines: &[&Line], cause: Error| match file {
            Some(file) => Error::io(file, format_args!("line {}: {cause}", numbers(lines))),
            None => cause,
        };
        let mut lists = BTreeMap::<_, Vec<&Line>>::new();
        for line in lines.iter().filter(|line| !line.places.is_empty()) {
            lists.entry(&line.places).or_default().push(line);
        }
        for list in lists.values() {
            Typed::<T>::refuse_repeats(&words_of(list)).map_err(|cause| wrong(list, cause))?;
        }
        let of_model = |model: &PathBuf| {
            let own: Vec<_> = lines.iter().filter(|line| line.names(model)).collect();
            let of_caller = caller.model_flags.get(model).cloned().unwrap_or_default();
            let flags = Typed::parse(&[common.words(), words_of(&own), of_caller].concat());
            flags.and_then(|flags| flags.overridden()).map_err(|cause| wrong(&own, cause))
        };
        models.iter().map(of_model).collect()
    }
}

fn words_of(lines: &[&Line]) -> Vec<OsString> {
    lines.iter().flat_map(|line| line.words.clone()).collect()
}

fn numbers(lines: &[&Line]) -> String {
    lines.iter().map(|line| line.number.to_string()).collect::<Vec<_>>().join(" or ")
}

fn read(file: &Path, monitor: &Monitor) -> Result<Vec<Line>> {
    let text = pimc_base::encoding::read_text(file).map_err(|cause| Error::io(file, cause))?;
    let texts = text.lines().flat_map(|line| line.split('\r'));
    let mut lines = Vec::new();
    for (text, number) in texts.zip(1..) {
        let wrong = |cause| Error::io(file, format_args!("line {number}: {cause}"));
        lines.extend(Line::parse(text, number).map_err(wrong)?);
    }
    if lines.is_empty() {
        monitor.notice(&format!("{}: it gives no model any flags", file.display()));
    }
    let idle: Vec<_> = lines.iter().filter(|line| line.places.is_empty()).collect();
    if let Some(first) = idle.first().filter(|_| idle.len() == lines.len()) {
        let cause = format!("neither `{}` nor any other line names a file", first.pattern);
        return Err(Error::io(file, cause + "; paths start from the current folder"));
    }
    for Line { number, pattern, .. } in idle {
        monitor.notice(&format!("{}: line {number}: no file is `{pattern}`", file.display()));
    }
    Ok(lines)
}

impl Line {
    /// `None` for a blank line or a comment.
    fn parse(text: &str, number: usize) -> Result<Option<Self>, String> {
        let words = shlex::split(text.trim()).ok_or(
            "a quote is left open, or the line ends in a backslash; \
             for more flags, name the model again on another line",
        )?;
        let Some((pattern, words)) = words.split_first() else { return Ok(None) };
        if pattern.starts_with('-') {
            return Err(format!("expected a model before `{pattern}`, or `.` for all models"));
        }
        let words = words.iter().map(Into::into).collect();
        Ok(Some(Self { number, pattern: pattern.clone(), places: places(pattern)?, words }))
    }

    fn names(&self, model: &Path) -> bool {
        place(model).is_some_and(|model| self.places.iter().any(|place| model.starts_with(place)))
    }
}

fn places(pattern: &str) -> Result<Vec<PathBuf>, String> {
    if Path::new(pattern).exists() {
        return Ok(place(pattern.as_ref()).into_iter().collect());
    }
    let found = glob::glob(pattern).map_err(|cause| format!("`{pattern}`: {cause}"))?;
    Ok(found.filter_map(|path| place(&path.ok()?)).collect())
}

/// The same however a path is spelled. A link to a model is a model of its own.
fn place(path: &Path) -> Option<PathBuf> {
    if path.is_dir() {
        return path.canonicalize().ok();
    }
    let folder = std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?;
    Some(folder.join(path.file_name()?))
}
