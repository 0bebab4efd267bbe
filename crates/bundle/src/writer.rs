//! Writing a bundle so that it appears whole or not at all.

use crate::programs::Config;
use crate::staging::Staging;
use crate::{CONFIG, DEBUG, DebugInfo, MANIFEST, Manifest, contents};
use pimc_base::error::Context;
use pimc_base::{Error, Monitor, Result};
use pimc_target::isa::Instruction;
use pimc_target::{Target, isa};
use serde::Serialize;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const BUFFER_BYTES: usize = 1 << 16;

/// Collects files out of sight until [`Writer::commit`]. Dropping it leaves no trace.
pub struct Writer {
    /// As the user spelled it.
    dir: PathBuf,
    staging: Arc<Staging>,
    /// What the names of its files start with: nothing, or a segment's folder.
    prefix: String,
}

/// Close it: dropping it would hide a full disk.
pub struct ProgramFile<'a> {
    writer: &'a Writer,
    name: String,
    out: BufWriter<File>,
}

impl ProgramFile<'_> {
    pub fn append(&mut self, instructions: &[Instruction]) -> Result<()> {
        isa::encode_records(instructions, &mut self.out)
            .map_err(|e| self.writer.failed(&self.name, e))
    }

    pub fn close(mut self) -> Result<()> {
        self.out.flush().map_err(|e| self.writer.failed(&self.name, e))
    }
}

impl Writer {
    /// Refuses a place that holds anything but a bundle or an empty folder. Writes nothing.
    pub fn check(dir: &Path) -> Result<()> {
        let refuse = |what| Err(Error::io(dir, format!("{what}; choose another folder with -o")));
        match fs::metadata(dir) {
            Ok(found) if !found.is_dir() => refuse("is a file, which pimc will not overwrite"),
            Ok(_) if contents::is_replaceable(dir).map_err(|e| Error::io(dir, e))? => Ok(()),
            Ok(_) => refuse("is a folder that is not a bundle, which pimc will not overwrite"),
            Err(_) if dir.is_symlink() => refuse("is a link to nothing"),
            Err(e) if e.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(e) => Err(Error::io(dir, e)),
        }
    }

    pub fn create(dir: &Path) -> Result<Self> {
        Self::check(dir)?;
        let staging = Staging::create(dir).map_err(|e| Error::io(dir, e))?;
        Ok(Self { dir: dir.to_owned(), staging: Arc::new(staging), prefix: String::new() })
    }

    /// For the files of a folder within the bundle. They appear with the rest, at its commit.
    pub fn within(&self, folder: &str) -> Self {
        let prefix = format!("{}{folder}/", self.prefix);
        Self { dir: self.dir.join(folder), staging: self.staging.clone(), prefix }
    }

    /// Starts the file of a core's `count` instructions.
    pub fn program(&self, core: usize, count: u32) -> Result<ProgramFile<'_>> {
        let name = format!("core_{core}.pim");
        let mut out = self.file(&name)?;
        isa::encode_header(count, &mut out).map_err(|e| self.failed(&name, e))?;
        Ok(ProgramFile { writer: self, name, out })
    }

    /// `name` may have folders in it. Flush the file: dropping it would hide a full disk.
    fn file(&self, name: &str) -> Result<BufWriter<File>> {
        let file = self
            .staging
            .create_file(&format!("{}{name}", self.prefix))
            .map_err(|e| self.failed(name, e))?;
        Ok(BufWriter::with_capacity(BUFFER_BYTES, file))
    }

    /// Creates a file, has `fill` write it, and flushes it.
    pub fn write(
        &self,
        name: &str,
        fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<()> {
        let mut out = self.file(name)?;
        fill(&mut out).and_then(|()| out.flush()).map_err(|e| self.failed(name, e))
    }

    pub fn json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, |out| {
            serde_json::to_writer_pretty(&mut *out, value)?;
            writeln!(out)
        })
    }

    /// Writes what it takes to time programs: `manifest.json`, `config.json`, `chip.json`,
    /// `network.json` and `debug.json`.
    pub fn describe(&self, target: &Target, manifest: &Manifest, debug: &DebugInfo) -> Result<()> {
        self.json(MANIFEST, manifest)?;
        let groups =
            manifest.groups.iter().zip(target.cores()).map(|(own, (_, core))| {
                own.iter().map(|group| group.crossbars(core) as u32).collect()
            });
        self.json(CONFIG, &Config::new(groups.collect()))?;
        target.chip().write_with(|name, fill| self.write(name, fill))?;
        self.write(DEBUG, |out| Ok(serde_json::to_writer(out, debug)?))
    }

    /// Takes the files that pimc wrote into the bundle in `dir`, and none of its user's.
    pub fn copy_from(&self, dir: &Path, monitor: &Monitor) -> Result<()> {
        for name in contents::own_files(dir).map_err(|e| Error::io(dir, e))? {
            monitor.check()?;
            let path = dir.join(&name);
            let mut file = File::open(&path).map_err(|e| Error::io(&path, e))?;
            self.write(&name.to_string_lossy(), |out| io::copy(&mut file, out).map(drop))?;
        }
        Ok(())
    }

    /// Where the files can be read until the commit.
    pub fn draft(&self) -> PathBuf {
        self.staging.path().join(&self.prefix)
    }

    pub fn manifest(&self, manifest: &Manifest) -> Result<()> {
        self.json(MANIFEST, manifest)
    }

    /// Puts the bundle in place. Files that the user added to an earlier one are kept.
    ///
    /// `last_check` runs once the files are on the disk. If it fails, the folder stays as it was.
    pub fn commit(self, last_check: impl FnOnce() -> Result<()>) -> Result<()> {
        // The place may have changed while the model was compiled.
        Self::check(&self.dir)?;
        let listed = contents::record(self.staging.path());
        listed.and_then(|()| self.staging.sync()).map_err(|e| Error::io(&self.dir, e))?;
        last_check().at(|| self.dir.display().to_string())?;
        self.staging.commit().map_err(|e| Error::io(&self.dir, e))
    }

    fn failed(&self, name: &str, cause: io::Error) -> Error {
        Error::io(&self.dir.join(name), cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    fn write(dir: &Path, files: &[(&str, &str)]) -> Result<Writer> {
        let writer = Writer::create(dir)?;
        for (name, text) in files {
            writer.write(name, |out| out.write_all(text.as_bytes()))?;
        }
        Ok(writer)
    }

    #[track_caller]
    fn assert_holds(dir: &Path, expected: &[(&str, &str)]) {
        let files = walkdir::WalkDir::new(dir).into_iter().map(|entry| entry.unwrap().into_path());
        let files = files.filter(|path| path.is_file() && !path.ends_with(contents::MARKER));
        let found = files.map(|path| (path.clone(), fs::read_to_string(path).unwrap()));
        let expected = expected.iter().map(|(name, text)| (dir.join(name), text.to_string()));
        assert_eq!(BTreeMap::from_iter(found), BTreeMap::from_iter(expected));
    }

    #[test]
    fn nothing_shows_until_the_commit() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("out/b");
        let first = write(&dir, &[("data.bin", "first")]).unwrap();
        assert!(!dir.exists());
        first.commit(|| Ok(())).unwrap();

        let abandoned = write(&dir, &[("data.bin", "second")]).unwrap();
        assert_holds(&dir, &[("data.bin", "first")]);
        drop(abandoned);
        assert_holds(root.path(), &[("out/b/data.bin", "first")]);
    }

    #[test]
    fn stale_files_go_and_the_users_stay() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("b");
        let old = [("core_7.pim", ""), ("asm/7.s", ""), ("graph.txt", ""), ("mapping.json", "")];
        write(&dir, &old).unwrap().commit(|| Ok(())).unwrap();
        for name in ["notes.txt", "asm/mine.s", "graph.txt", "mapping.json"] {
            fs::write(dir.join(name), "mine").unwrap();
        }
        write(&dir, &[("core_0.pim", "new"), ("mapping.json", "new")])
            .unwrap()
            .commit(|| Ok(()))
            .unwrap();
        let kept =
            ["notes.txt", "asm/mine.s", "graph.txt", "mapping.json.old"].map(|n| (n, "mine"));
        assert_holds(
            &dir,
            &[&kept[..], &[("core_0.pim", "new"), ("mapping.json", "new")]].concat(),
        );
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_that_fills_during_the_compile_is_not_overwritten() {
        let root = tempfile::tempdir().unwrap();
        let writer = write(&root.path().join("b"), &[("config.json", "new")]).unwrap();
        fs::create_dir(root.path().join("b")).unwrap();
        fs::write(root.path().join("b/config.json"), "mine").unwrap();
        assert!(writer.commit(|| Ok(())).unwrap_err().to_string().contains("not a bundle"));
        assert_holds(root.path(), &[("b/config.json", "mine")]);
    }

    #[test]
    #[cfg(unix)]
    fn what_a_killed_compile_left_is_removed_but_a_live_one_is_spared() {
        let root = tempfile::tempdir().unwrap();
        let live = write(&root.path().join("a"), &[("data.bin", "live")]).unwrap();
        let dead = root.path().join(".pimc-partial-dead");
        fs::create_dir(&dead).unwrap();
        for folder in [&dead, live.staging.path()] {
            File::open(folder).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        drop(write(&root.path().join("b"), &[]).unwrap());
        assert!(!dead.exists());
        live.commit(|| Ok(())).unwrap();
        assert_holds(root.path(), &[("a/data.bin", "live")]);
    }
}
