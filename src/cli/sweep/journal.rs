//! `--resume`: a file to which each finished point is added as a line of JSON.
//!
//! A point is known by its flags, and by the contents of pimc and of every file that it reads.
//! So a sweep that has grown reuses its old points, and a changed model reuses none.

use super::is_result;
use crate::cli::batch::Jobs;
use crate::cli::job::{Answer, Job};
use crate::cli::output;
use crate::files::{JOURNAL_HEADER as HEADER, sha256};
use pimc_base::text::counted;
use pimc_base::{Error, Result, json};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;

pub struct Journal {
    path: PathBuf,
    file: File,
    kept: BTreeMap<Key, Answer>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Key {
    arguments: Vec<String>,
    /// Of pimc, and then of each file. Earlier releases wrote none, so their points match nothing.
    #[serde(default)]
    sha256: Vec<Option<String>>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    key: Key,
    answer: Answer,
}

impl Journal {
    /// Makes the file if there is none. The guard has refused one of another kind.
    pub fn open(path: &Path) -> Result<Self> {
        let (file, text) = open_or_start(path).map_err(|cause| Error::io(path, cause))?;
        let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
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
    pub fn run(&self, jobs: &[Job], runner: &Jobs) -> Result<Vec<Answer>> {
        let keys = keys(jobs)?;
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
        let path = self.path.display();
        let all = counted(all, "point");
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
        (&self.file).write_all((entry + "\n").as_bytes())?;
        self.file.sync_data()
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
        file.write_all(format!("{HEADER}\n").as_bytes())?;
    } else if !text.ends_with(b"\n") {
        file.write_all(b"\n")?;
    }
    Ok((file, text))
}

fn keys(jobs: &[Job]) -> Result<Vec<Key>> {
    let pimc = std::env::current_exe().and_then(|path| sha256(&path));
    let pimc = pimc.map_err(|cause| Error::io(Path::new("pimc"), cause))?;
    let key = |job: &Job| {
        let words = std::iter::once(&job.model).chain(&job.flags);
        let files = job.snapshot.fingerprints().map(|file| file.sha256.clone());
        Key {
            arguments: words.map(|word| word.to_string_lossy().into_owned()).collect(),
            sha256: std::iter::once(Some(pimc.clone())).chain(files).collect(),
        }
    };
    Ok(jobs.iter().map(key).collect())
}
