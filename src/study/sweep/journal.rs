//! Resuming a sweep from its *journal*: a file to which each finished point is added as a line of
//! JSON.
//!
//! A point is known by its settings, and by the contents of pimc and of every file that it reads.
//! So a sweep that has grown reuses its old points, and a changed model reuses none.

use super::SweepOptions;
use super::result::is_result;
use crate::files::{JOURNAL_HEADER as HEADER, Kind, Output, guard, sha256};
use crate::study::executor::run_jobs;
use crate::study::{Job, Outcome};
use pimc_base::text::counted;
use pimc_base::{Error, Monitor, Result, json};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;

pub(super) struct Journal {
    path: PathBuf,
    file: File,
    kept: BTreeMap<Key, Outcome>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Key {
    arguments: Vec<String>,
    /// Of pimc, and then of each file. A point that has none is another pimc's, and matches nothing.
    #[serde(default)]
    sha256: Vec<Option<String>>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    key: Key,
    #[serde(rename = "answer")]
    outcome: Outcome,
}

impl Journal {
    /// Makes the file if there is none, and refuses one of another kind.
    pub fn open(path: &Path, monitor: &Monitor) -> Result<Self> {
        guard(&[], [&Output::new("--resume", path, Kind::Journal)])?;
        let (file, text) = open_or_start(path).map_err(|cause| Error::io(path, cause))?;
        let mut kept = BTreeMap::new();
        let mut damaged = 0;
        for line in text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
            // Shards that start together may each write the header.
            if line.is_empty() || line == HEADER.as_bytes() {
                continue;
            }
            match json::parse(line) {
                Ok(Entry { key, outcome }) => drop(kept.insert(key, outcome)),
                Err(_) => damaged += 1,
            }
        }
        if damaged > 0 {
            let lines = counted(damaged, "line");
            monitor.notice(&format!("{}: passed over {lines} cut short", path.display()));
        }
        Ok(Self { path: path.into(), file, kept })
    }

    /// The outcomes of all `jobs`, of which only those that are not kept are run. `arguments` has
    /// the words of each.
    pub fn run(
        &self,
        jobs: Vec<Job>,
        arguments: impl Iterator<Item = Vec<String>>,
        SweepOptions { executor, monitor, program, .. }: &SweepOptions,
    ) -> Result<Vec<Outcome>> {
        let keys = keys(&jobs, arguments, program.as_deref())?;
        let (new_jobs, new_keys): (Vec<Job>, Vec<&Key>) =
            jobs.into_iter().zip(&keys).filter(|(_, key)| !self.kept.contains_key(key)).unzip();
        if !self.kept.is_empty() {
            monitor.notice(&self.reuse_notice(keys.len() - new_jobs.len(), keys.len()));
        }
        let warning = Once::new();
        let finished = |index: usize, outcome: &Outcome| {
            if let Err(cause) = self.keep(new_keys[index], outcome) {
                let path = self.path.display();
                warning.call_once(|| monitor.notice(&format!("{path}: cannot add: {cause}")));
            }
        };
        let mut fresh = run_jobs(&**executor, &new_jobs, monitor, finished)?.into_iter();
        let outcome = |key| self.kept.get(key).cloned().or_else(|| fresh.next());
        Ok(keys.iter().filter_map(outcome).collect())
    }

    fn reuse_notice(&self, reused: usize, all: usize) -> String {
        let all = counted(all, "point");
        let others = match self.kept.len().saturating_sub(reused) {
            0 => String::new(),
            others => format!(", and {others} made with other flags or files, or by another pimc"),
        };
        format!("{} has {reused} of the {all}{others}", self.path.display())
    }

    /// A failure is not kept, since its cause may pass.
    fn keep(&self, key: &Key, outcome: &Outcome) -> io::Result<()> {
        if !is_result(outcome.status) {
            return Ok(());
        }
        let entry = serde_json::to_string(&Entry { key: key.clone(), outcome: outcome.clone() })?;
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

fn keys(
    jobs: &[Job],
    arguments: impl Iterator<Item = Vec<String>>,
    program: Option<&Path>,
) -> Result<Vec<Key>> {
    let pimc = program.map_or_else(|| sha256(&std::env::current_exe()?), sha256);
    let pimc = pimc.map_err(|cause| Error::io(Path::new("pimc"), cause))?;
    let key = |(job, arguments): (&Job, _)| {
        let files = job.snapshot.fingerprints().map(|file| file.sha256.clone());
        Key { arguments, sha256: std::iter::once(Some(pimc.clone())).chain(files).collect() }
    };
    Ok(jobs.iter().zip(arguments).map(key).collect())
}
