//! `network.json`: the latency and the energy of one flit between each pair of nodes.
//!
//! It is how pimsim-nn learns of the mesh, so every bundle has one. It grows with the square of the
//! cores, and is therefore written and compared as a stream.

use super::links::Links;
use super::{FLIT_PJ, GLOBAL_HOP_NS, Interconnect, Node, Tables, entry, mesh_latency};
use crate::chip::config::ChipConfig;
use crate::chip::file::read_text;
use pimc_base::limits::MAX_CORES;
use pimc_base::{Error, Result};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

impl Interconnect {
    /// Whether the file is what [`Self::write`] would make.
    pub fn is_written_in(&self, file: File, config: &ChipConfig) -> bool {
        let mut same = Compare { rest: BufReader::new(file), buffer: Vec::new() };
        self.write(config, &mut same).is_ok() && same.rest.bytes().next().is_none()
    }

    /// Reads a table, and refuses one that lacks a pair of nodes.
    pub fn load(path: &Path, config: &ChipConfig) -> Result<Self> {
        let file = File::open(path).map_err(|cause| {
            Error::io(path, format!("{cause}; it is the chip's net_config_file_path"))
        })?;
        // Most tables were written from the mesh rule, and comparing is far cheaper than parsing.
        let mesh = Self::by_rule(config);
        if mesh.is_written_in(file, config) {
            return Ok(mesh);
        }
        let text = read_text(path)?;
        let file: TableFile = pimc_base::json::require_unique_keys(text.as_bytes())
            .and_then(|()| serde_json::from_str(&text))
            .map_err(|cause| Error::io(path, format!("not a network table: {cause}")))?;
        let table =
            |name, rows| by_node(name, rows, config).map_err(|cause| Error::io(path, cause));
        let latency = table("latency", file.latency)?;
        let energy = table("energy", file.energy)?;
        Ok(Self::Table(Arc::new(Tables { latency, energy })))
    }

    /// Links are written as the nearest table.
    pub fn write(&self, config: &ChipConfig, out: &mut impl Write) -> io::Result<()> {
        out.write_all(b"{\"latency\":")?;
        match self {
            Self::Mesh { columns } => {
                let nodes = config.core_cnt + 1;
                let numbers: Vec<_> =
                    (0..=4 * nodes + GLOBAL_HOP_NS).map(|n| n.to_string()).collect();
                write_table(out, config, nodes, |from, to| {
                    (from != to).then(|| &numbers[mesh_latency(*columns, from, to)])
                })?;
                out.write_all(b",\n\"energy\":")?;
                let energy = FLIT_PJ.to_string();
                write_table(out, config, nodes, |from, to| (from != to).then_some(&energy))?;
            }
            Self::Links(links) => {
                let latency: fn(&Links, Node, Node) -> f64 = Links::mean_flit_ns;
                for (lead, value) in [("", latency), (",\n\"energy\":", Links::flit_pj)] {
                    out.write_all(lead.as_bytes())?;
                    write_table(out, config, config.core_cnt + 1, |from, to| {
                        (from != to).then(|| (value(links, from, to) as f32).to_string())
                    })?;
                }
            }
            Self::Table(tables) => {
                for (lead, table) in [("", &tables.latency), (",\n\"energy\":", &tables.energy)] {
                    out.write_all(lead.as_bytes())?;
                    write_table(out, config, table.len(), |from, to| {
                        entry(table, from, to).map(|value| value.to_string())
                    })?;
                }
            }
        }
        out.write_all(b"}\n")
    }
}

impl Node {
    /// Its key in the file.
    fn id(self, config: &ChipConfig) -> i64 {
        if self == Self::GLOBAL { config.global_memory_switch_id.into() } else { self.0 as i64 - 1 }
    }
}

fn write_table<Text: AsRef<str>>(
    out: &mut impl Write,
    config: &ChipConfig,
    nodes: usize,
    value: impl Fn(Node, Node) -> Option<Text>,
) -> io::Result<()> {
    let keys: Vec<_> = (0..nodes).map(|node| format!("\"{}\":", Node(node).id(config))).collect();
    let mut line = String::new();
    for (from, key) in keys.iter().enumerate() {
        line.clear();
        line.extend([if from == 0 { "{\n" } else { ",\n" }, key, "{"]);
        for (to, key) in keys.iter().enumerate() {
            if let Some(text) = value(Node(from), Node(to)) {
                line.push_str(key);
                line.push_str(text.as_ref());
                line.push(',');
            }
        }
        line.truncate(line.trim_end_matches(',').len());
        line.push('}');
        out.write_all(line.as_bytes())?;
    }
    out.write_all(b"}")
}

/// A writer that fails unless it is given what a file already holds.
struct Compare {
    rest: BufReader<File>,
    buffer: Vec<u8>,
}

impl Write for Compare {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.resize(bytes.len(), 0);
        self.rest.read_exact(&mut self.buffer)?;
        if self.buffer == bytes { Ok(bytes.len()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Deserialize)]
struct TableFile {
    latency: BTreeMap<i32, Row>,
    energy: BTreeMap<i32, Row>,
}

/// A map kept as a plain list, at a fraction of a tree's memory.
struct Row(Vec<(i32, f64)>);

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Row {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an object with a number for each core id")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(pair) = map.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}

fn by_node(
    name: &str,
    rows: BTreeMap<i32, Row>,
    config: &ChipConfig,
) -> Result<Vec<Vec<f64>>, String> {
    let node = |id: i32| match usize::try_from(id) {
        _ if id == config.global_memory_switch_id => Some(Node::GLOBAL),
        Ok(core) if core < MAX_CORES => Some(Node::core(core)),
        _ => None,
    };
    let mut table = vec![Vec::new(); config.core_cnt + 1];
    for (from_id, Row(pairs)) in rows {
        let Some(from) = node(from_id) else { continue };
        table.resize(table.len().max(from.0 + 1), Vec::new());
        let row = &mut table[from.0];
        for (to_id, value) in pairs {
            if !(0.0..=1e9).contains(&value) {
                return Err(format!(
                    "the {name} from {from_id} to {to_id} is {value}; it must be from 0 to 1e9"
                ));
            }
            let Some(to) = node(to_id) else { continue };
            row.resize(row.len().max(to.0 + 1), f64::NAN);
            row[to.0] = value;
        }
    }
    let nodes = || (0..=config.core_cnt).map(Node);
    let mut pairs = nodes().flat_map(|from| nodes().map(move |to| (from, to)));
    match pairs.find(|&(from, to)| from != to && entry(&table, from, to).is_none()) {
        None => Ok(table),
        Some((from, to)) => Err(format!(
            "the {name} table has no entry from {} to {}; add it, or remove \
             net_config_file_path from the chip file to use the mesh rule",
            from.id(config),
            to.id(config)
        )),
    }
}
