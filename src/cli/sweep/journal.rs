//! `--resume`: a file to which each finished point is added as a line of JSON.
//!
//! A point is known by its flags, and by the contents of pimc and of the files that the flags
//! name. So a sweep that has grown reuses its old points, and a changed model reuses none.

use super::is_result;
use crate::cli::batch::Jobs;
use crate::cli::job::{Answer, Job};
use crate::cli::output;
use crate::cli::streams::Streams;
use crate::report::text::counted;
use crate::{Error, Result, json};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;

const HEADER: &str = r#"{"format_version":1,"holds":"finished points of pimc sweep --resume"}"#;

pub struct Journal {
    path: PathBuf,
    file: File,
    kept: BTreeMap<Key, Answer>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Key {
    arguments: Vec<String>,
    /// Of pimc, and then of each argument that is a file.
    checksums: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    key: Key,
    answer: Answer,
}

impl Journal {
    /// Makes the file if there is none, and refuses to add to one of another kind.
    pub fn open(path: &Path) -> Result<Self> {
        let (file, text) = open_or_start(path).map_err(|cause| Error::io(path, cause))?;
        let mut lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        if lines.next() != Some(HEADER.as_bytes()) {
            let cause = "not a file that this pimc's --resume wrote; name one that does not exist";
            return Err(Error::io(path, cause));
        }
        // Shards that start together may each write the header.
        let lines: Vec<_> = lines.filter(|l| !l.is_empty() && *l != HEADER.as_bytes()).collect();
        let entries: Vec<Entry> = lines.iter().flat_map(|l| json::parse(l)).collect();
        if entries.len() < lines.len() {
            let damaged = counted(lines.len() - entries.len(), "line");
            output::notice(format_args!("{}: passed over {damaged} cut short", path.display()));
        }
        let kept = entries.into_iter().map(|entry| (entry.key, entry.answer)).collect();
        Ok(Self { path: path.into(), file, kept })
    }

    /// The answers to `jobs`, of which only those that are not kept are run.
    pub fn run(&self, jobs: &[Job], runner: &Jobs, streams: &Streams) -> Result<Vec<Answer>> {
        let keys = keys(jobs, streams)?;
        let to_do: Vec<_> =
            (0..jobs.len()).filter(|&i| !self.kept.contains_key(&keys[i])).collect();
        if !self.kept.is_empty() {
            self.tell(jobs.len() - to_do.len(), jobs.len());
        }
        let warning = Once::new();
        let finished = |number: usize, answer: &Answer| {
            if let Err(cause) = self.keep(&keys[to_do[number]], answer) {
                let path = self.path.display();
                warning.call_once(|| output::notice(format_args!("{path}: cannot add: {cause}")));
            }
        };
        let pending: Vec<_> = to_do.iter().map(|&index| &jobs[index]).collect();
        let mut fresh = runner.run(&pending, finished).into_iter();
        Ok(keys
            .iter()
            .filter_map(|key| self.kept.get(key).cloned().or_else(|| fresh.next()))
            .collect())
    }

    fn tell(&self, reused: usize, all: usize) {
        let (path, all) = (self.path.display(), counted(all, "point"));
        let others = match self.kept.len().saturating_sub(reused) {
            0 => String::new(),
            others => format!(", and {others} made with other flags or files, or by another pimc"),
        };
        output::notice(format_args!("{path} has {reused} of the {all}{others}"));
    }

    /// A failure is not kept, since its cause may pass.
    fn keep(&self, key: &Key, answer: &Answer) -> io::Result<()> {
        if !is_result(answer.status) {
            return Ok(());
        }
        let entry = serde_json::to_string(&Entry { key: key.clone(), answer: answer.clone() })?;
        // One write, so that lines never mix.
        (&self.file).write_all((entry + "\n").as_bytes())
    }
}

/// The file, ready for another line, and what it holds.
fn open_or_start(path: &Path) -> io::Result<(File, Vec<u8>)> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut text = Vec::new();
    file.read_to_end(&mut text)?;
    if text.is_empty() {
        text = format!("{HEADER}\n").into();
        file.write_all(&text)?;
    } else if text.starts_with(HEADER.as_bytes()) && !text.ends_with(b"\n") {
        file.write_all(b"\n")?;
    }
    Ok((file, text))
}

fn keys(jobs: &[Job], streams: &Streams) -> Result<Vec<Key>> {
    let pimc = std::env::current_exe().and_then(|path| checksum(&path));
    let pimc = pimc.map_err(|cause| Error::io(Path::new("pimc"), cause))?;
    // What cannot be read fails its points, which are then not kept.
    let of_file = |path: &Path| path.is_file().then(|| checksum(path).ok()).flatten();
    let mut known = BTreeMap::<&OsStr, Option<u32>>::new();
    let mut keys = Vec::new();
    for job in jobs {
        let words = || std::iter::once(&job.model).chain(&job.flags);
        let files = words().flat_map(|w| *known.entry(w).or_insert_with(|| of_file(w.as_ref())));
        let checksums = std::iter::once(pimc).chain(files).collect();
        let arguments = words().map(|word| streams.as_typed(&word.to_string_lossy())).collect();
        keys.push(Key { arguments, checksums });
    }
    Ok(keys)
}

fn checksum(path: &Path) -> io::Result<u32> {
    let (mut file, mut hasher) = (BufReader::new(File::open(path)?), crc32fast::Hasher::new());
    loop {
        let chunk = file.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hasher.finalize());
        }
        hasher.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
}
