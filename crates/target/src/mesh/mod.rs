//! The network on the chip: what it takes a flit to get from one node to another.
//!
//! A chip gives that in one of three ways, the kinds of [`Interconnect`]. Two are tables of a latency and
//! an energy for each pair of nodes, as in pimsim-nn, in which messages never meet: one follows a rule, and
//! one comes from a file. The third describes the [`links`], which contend. [`file`] reads and writes the
//! table's file, `network.json`.

mod file;
pub mod links;

use crate::CoreId;
use crate::chip::config::ChipConfig;
use links::Links;
use serde::{Deserialize, Deserializer, Serialize};
use std::sync::Arc;

pub const MESH_RULE: &str = "a flit takes 2 + 2 ns a hop, 15 ns to global memory, and 46 pJ";
const GLOBAL_HOP_NS: usize = 15;
const FLIT_PJ: usize = 46;

/// A core, or global memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node(usize);

impl Node {
    /// Global memory.
    pub const GLOBAL: Self = Self(0);

    /// The core of this number.
    pub fn core(id: usize) -> Self {
        Self(id + 1)
    }

    /// `None` for global memory.
    #[inline]
    pub(crate) fn as_core(self) -> Option<usize> {
        self.0.checked_sub(1)
    }
}

impl From<CoreId> for Node {
    #[inline]
    fn from(core: CoreId) -> Self {
        Self::core(core.index())
    }
}

/// What gives the costs of messages.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Interconnect {
    /// [`MESH_RULE`]. It needs no table, which at the core limit would have 33 million entries.
    Mesh { columns: usize },
    /// The chip's own table.
    Table(#[serde(with = "crate::serde_arc")] Arc<Tables>),
    /// Links that contend.
    Links(Links),
}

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

/// The columns and the rows of the squarest mesh for so many cores.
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

impl Interconnect {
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

    /// Of one flit.
    #[inline]
    pub fn latency_ns(&self, from: Node, to: Node) -> f64 {
        match self {
            Self::Mesh { columns } => mesh_latency(*columns, from, to) as f64,
            Self::Table(tables) => entry(&tables.latency, from, to).unwrap_or(0.0),
            Self::Links(links) => links.mean_flit_ns(from, to),
        }
    }

    /// Of one flit.
    #[inline]
    pub fn energy_pj(&self, from: Node, to: Node) -> f64 {
        match self {
            Self::Mesh { .. } if from == to => 0.0,
            Self::Mesh { .. } => FLIT_PJ as f64,
            Self::Table(tables) => entry(&tables.energy, from, to).unwrap_or(0.0),
            Self::Links(links) => links.flit_pj(from, to),
        }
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
