//! `chip.json`, in pimsim-nn's format.

use super::{Chip, check, keys};
use crate::mesh;
use crate::mesh::Interconnect;
use pimc_base::{Error, Result};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

const CHIP_FILE: &str = "chip.json";
const NETWORK_FILE: &str = "network.json";

/// A chip file is a few kilobytes; anything past this is some other file.
const MAX_FILE_BYTES: u64 = 16 << 20;

type Fill<'a> = &'a dyn Fn(&mut BufWriter<File>) -> std::io::Result<()>;

#[derive(Clone, Copy, PartialEq)]
enum MissingTable {
    MeshRule,
    Refuse,
}

impl Chip {
    /// Reads a pimsim-nn configuration file, and the network table that it names.
    /// A table that does not exist is made from the mesh rule, with a notice.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&read_chip_text(path)?, path)
    }

    /// As [`Self::load`], if the file at `path` held this text.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut chip = Self::read(text, path, MissingTable::MeshRule)?;
        check::topology(&chip.config).map_err(|cause| Error::io(path, cause))?;
        chip.note_file_keys();
        Ok(chip)
    }

    /// A preset or a file, as `--chip` names them. A bare word is a preset, unless only a file has
    /// that name.
    pub fn named(name: impl AsRef<Path>) -> Result<Self> {
        let path = name.as_ref();
        let word = path.to_str().filter(|text| !text.contains(['.', '/', '\\']));
        match word.map(Self::preset) {
            Some(preset) if preset.is_ok() || !path.exists() => preset,
            _ => Self::load(path),
        }
    }

    /// A bundle's chip, whose table was written with it.
    #[doc(hidden)]
    pub fn load_written(path: &Path) -> Result<Self> {
        Self::read(&read_chip_text(path)?, path, MissingTable::Refuse)
    }

    /// The name that a chip file gives its network table, which starts from the file's folder.
    #[doc(hidden)]
    pub fn table_name(chip_file: &Path) -> Option<String> {
        let file = parse_tree(&read_chip_text(chip_file).ok()?, chip_file).ok()?;
        let name = file["chip_config"]["network_config"]["net_config_file_path"].as_str()?;
        (!name.is_empty()).then(|| name.into())
    }

    fn read(text: &str, path: &Path, missing: MissingTable) -> Result<Self> {
        let mut file = parse_tree(text, path)?;
        let Some(tree) = file.get_mut("chip_config").filter(|tree| tree.is_object()) else {
            return Err(Error::io(
                path,
                "not a chip file: it has no `chip_config` section (`pimc chips reference` prints one)",
            ));
        };
        let omits_dac_count = tree.pointer("/core_config/matrix_config/dac_count").is_none();
        let mut unknown = Vec::new();
        let config = keys::from_tree(tree.take(), |key| unknown.push(format!("chip_config.{key}")))
            .map_err(|cause| Error::io(path, cause))?;
        let sections = file.as_object().into_iter().flat_map(|file| file.keys());
        unknown
            .extend(sections.filter(|key| *key != "chip_config" && *key != "sim_config").cloned());
        let place = format!("{}: ", path.display());
        check::check(&config).map_err(|fault| fault.into_error(&place, Error::Invalid))?;

        let mut chip = Self { omits_dac_count, ..Self::on_mesh(config) };
        chip.keep_a_dac_for_each_row();
        chip.notices
            .extend(unknown.iter().map(|key| format!("{place}unknown key `{key}` is ignored")));
        chip.load_network(path, missing)?;
        Ok(chip)
    }

    fn load_network(&mut self, chip_file: &Path, missing: MissingTable) -> Result<()> {
        let place = chip_file.display();
        let [columns, rows] = self.mesh();
        let section = &self.config.network_config;
        if section.layout.is_some_and(|layout| layout != [columns, rows]) {
            self.notices.push(format!(
                "{place}: the layout has no room for {} cores, so they are placed {columns}x{rows}",
                self.config.core_cnt
            ));
        }
        let table = chip_file.with_file_name(&section.net_config_file_path);
        if section.links.is_some() {
            let is_other = |file| !self.network.is_written_in(file, &self.config);
            if table.is_file() && File::open(&table).is_ok_and(is_other) {
                self.notices
                    .push(format!("{place} has `links`, so {} is not used", table.display()));
            }
        } else if section.net_config_file_path.is_empty() {
            self.note_new_table(&format!("{place} has no net_config_file_path"));
        } else if missing == MissingTable::MeshRule && matches!(table.try_exists(), Ok(false)) {
            self.note_new_table(&format!("{place} names {}, which is missing", table.display()));
        } else {
            self.network = Interconnect::load(&table, &self.config)?;
        }
        Ok(())
    }

    /// Writes `chip.json` and `network.json` into a folder, which must have neither. The chip needs
    /// a core count.
    pub fn write_files(&self, dir: impl AsRef<Path>) -> Result<()> {
        let dir = dir.as_ref();
        for path in [CHIP_FILE, NETWORK_FILE].map(|name| dir.join(name)) {
            if path.symlink_metadata().is_ok() {
                return Err(Error::io(&path, "already exists; remove it or choose another folder"));
            }
        }
        fs::create_dir_all(dir).map_err(|cause| Error::io(dir, cause))?;
        self.write_with(|name, fill| {
            let path = dir.join(name);
            let write = || {
                let mut file = BufWriter::new(File::create(&path)?);
                fill(&mut file)?;
                file.into_inner()?.sync_all()
            };
            write().map_err(|cause: std::io::Error| Error::io(&path, cause))
        })
    }

    /// Has `save` create each of the two files by name, and fill it.
    #[doc(hidden)]
    pub fn write_with(&self, save: impl Fn(&str, Fill) -> Result<()>) -> Result<()> {
        if self.open {
            return Err(Error::Usage("a chip with no core count cannot be written".into()));
        }
        save(CHIP_FILE, &|out| out.write_all(self.to_json(Some(NETWORK_FILE)).as_bytes()))?;
        save(NETWORK_FILE, &|out| self.network.write(&self.config, out))
    }

    /// The text of a chip file. Without a table's name it stands alone, on the mesh rule.
    pub fn to_json(&self, network_file: Option<&str>) -> String {
        let mut config = self.config.clone();
        config.core_config.local_memory_config.memory_size = Some(self.local_bytes());
        config.network_config.layout = Some(mesh::layout(&self.config));
        config.network_config.net_config_file_path = network_file.unwrap_or_default().to_owned();
        // Whatever the user's file asked of pimsim-nn, a bundle asks for one sample's latency.
        let run = json!({ "sim_mode": 1, "sim_time": 200, "report_verbose_level": 0 });
        let mut file = json!({ "chip_config": config, "sim_config": run });
        pimc_base::json::make_whole(&mut file);
        drop_unset(&mut file);
        format!("{file:#}\n")
    }
}

fn read_chip_text(path: &Path) -> Result<String> {
    if fs::metadata(path).is_ok_and(|file| file.len() > MAX_FILE_BYTES) {
        return Err(Error::io(path, "too large to be a chip file"));
    }
    read_text(path)
}

fn parse_tree(text: &str, path: &Path) -> Result<Value> {
    pimc_base::json::parse(text.as_bytes()).map_err(|cause| {
        let line = text.lines().nth(cause.line().saturating_sub(1)).unwrap_or_default();
        let start = line.floor_char_boundary(cause.column().saturating_sub(40));
        let near: String = line[start..].trim().chars().take(60).collect();
        Error::io(path, format!("not valid JSON: {cause}, near `{near}`"))
    })
}

fn drop_unset(value: &mut Value) {
    if let Value::Object(section) = value {
        section.retain(|_, value| !value.is_null() && *value != "");
        section.values_mut().for_each(drop_unset);
    }
}

/// The text of a file that must have some.
pub fn read_text(path: &Path) -> Result<String> {
    let text = pimc_base::encoding::read_text(path).map_err(|cause| Error::io(path, cause))?;
    if text.trim().is_empty() {
        return Err(Error::io(path, "the file is empty"));
    }
    Ok(text)
}
