//! `network.json`: the latency and energy of one flit between each pair of nodes.

pub mod links;

use crate::CoreId;
use crate::chip::config::ChipConfig;
use crate::chip::file::read_text;
use links::Links;
use pimc_base::limits::MAX_CORES;
use pimc_base::{Error, Result};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

pub const MESH_RULE: &str = "a flit takes 2 + 2 ns a hop, 15 ns to global memory, and 46 pJ";
const GLOBAL_HOP_NS: usize = 15;
const FLIT_PJ: usize = 46;

/// A core, or global memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node(usize);

impl Node {
    pub const GLOBAL: Self = Self(0);

    pub fn core(id: usize) -> Self {
        Self(id + 1)
    }

    /// `None` for global memory.
    #[inline]
    pub(crate) fn as_core(self) -> Option<usize> {
        self.0.checked_sub(1)
    }

    fn id(self, config: &ChipConfig) -> i64 {
        if self == Self::GLOBAL { config.global_memory_switch_id.into() } else { self.0 as i64 - 1 }
    }
}

impl From<CoreId> for Node {
    #[inline]
    fn from(core: CoreId) -> Self {
        Self::core(core.index())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Network {
    /// Needs no table, which at the core limit would have 33 million entries.
    Mesh {
        columns: usize,
    },
    Table(#[serde(with = "crate::serde_arc")] Arc<Tables>),
    Links(Links),
}

type Entry = fn(&Links, Node, Node) -> f64;

/// Indexed by node twice. An absent pair has NaN, or lies past the end.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tables {
    #[serde(deserialize_with = "null_as_nan")]
    latency: Vec<Vec<f64>>,
    #[serde(deserialize_with = "null_as_nan")]
    energy: Vec<Vec<f64>>,
}

/// JSON has no NaN, and serde writes null in its place.
fn null_as_nan<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Vec<f64>>, D::Error> {
    let row = |row: Vec<Option<f64>>| row.into_iter().map(|x| x.unwrap_or(f64::NAN)).collect();
    Ok(Vec::deserialize(from)?.into_iter().map(row).collect())
}

/// Columns and rows.
pub fn near_square(cores: usize) -> [usize; 2] {
    let columns = cores.saturating_sub(1).isqrt() + 1;
    [columns, cores.div_ceil(columns).max(1)]
}

/// The chip's own layout if its cores fit in that.
pub fn layout(config: &ChipConfig) -> [usize; 2] {
    let given = config.network_config.layout;
    given
        .filter(|[columns, rows]| columns * rows >= config.core_cnt)
        .unwrap_or_else(|| near_square(config.core_cnt))
}

impl Network {
    /// The chip's links, or without them the mesh rule.
    pub fn by_rule(config: &ChipConfig) -> Self {
        match &config.network_config.links {
            Some(links) => Self::Links(Links::new(config, links)),
            None => Self::Mesh { columns: layout(config)[0] },
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Mesh { .. } => "mesh rule",
            Self::Table(_) => "own table",
            Self::Links(_) => "links",
        }
    }

    /// Of a core that sends to its neighbour all the time, in mW.
    pub fn busy_power(&self) -> f64 {
        let from = Node::core(0);
        let to = Node::core(1);
        match (self, self.latency_ns(from, to)) {
            (Self::Links(links), _) => links.busy_power(),
            (_, 0.0) => 0.0,
            (_, flit_ns) => self.energy_pj(from, to) / flit_ns,
        }
    }

    /// Whether the file is what [`Self::write`] would make.
    pub fn is_written_in(&self, file: File, config: &ChipConfig) -> bool {
        let mut same = Compare { rest: BufReader::new(file), buffer: Vec::new() };
        self.write(config, &mut same).is_ok() && same.rest.bytes().next().is_none()
    }

    #[inline]
    pub fn latency_ns(&self, from: Node, to: Node) -> f64 {
        match self {
            Self::Mesh { columns } => mesh_latency(*columns, from, to) as f64,
            Self::Table(tables) => entry(&tables.latency, from, to).unwrap_or(0.0),
            Self::Links(links) => links.mean_flit_ns(from, to),
        }
    }

    #[inline]
    pub fn energy_pj(&self, from: Node, to: Node) -> f64 {
        match self {
            Self::Mesh { .. } if from == to => 0.0,
            Self::Mesh { .. } => FLIT_PJ as f64,
            Self::Table(tables) => entry(&tables.energy, from, to).unwrap_or(0.0),
            Self::Links(links) => links.flit_pj(from, to),
        }
    }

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
                let (latency, energy): (Entry, Entry) = (Links::mean_flit_ns, Links::flit_pj);
                for (lead, value) in [("", latency), (",\n\"energy\":", energy)] {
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

#[inline]
fn mesh_latency(columns: usize, from: Node, to: Node) -> usize {
    if from == to {
        0
    } else if from == Node::GLOBAL || to == Node::GLOBAL {
        GLOBAL_HOP_NS
    } else {
        let a = from.0 as u32 - 1;
        let b = to.0 as u32 - 1;
        let columns = columns as u32;
        let hops = (a % columns).abs_diff(b % columns) + (a / columns).abs_diff(b / columns);
        2 + 2 * hops as usize
    }
}

fn entry(table: &[Vec<f64>], from: Node, to: Node) -> Option<f64> {
    table.get(from.0)?.get(to.0).copied().filter(|value| !value.is_nan())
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
