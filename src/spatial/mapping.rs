//! The mapper's result: where every layer runs, and in which tiles.

use super::{ByLayer, Convolution, LayerId, Layout, Network, Tile, Tiling};
use index_vec::{IndexVec, index_vec};
use pimc_base::{Error, Result};
use pimc_target::{CoreId, Target};

index_vec::define_index_type! {
    pub struct ResidentId = u32;
}

/// All that later stages need to know of where a network runs.
#[derive(Debug, Clone, PartialEq)]
pub struct Mapping {
    pub residents: IndexVec<ResidentId, Resident>,
    pub layers: ByLayer<Placement>,
    /// The cores of each stage.
    pub stages: Vec<Vec<CoreId>>,
}

/// Weights that are resident on crossbars, with all their copies. Several layers may use them.
#[derive(Debug, Clone, PartialEq)]
pub struct Resident {
    /// The first layer that uses them.
    pub owner: LayerId,
    pub layout: Layout,
    pub copies: usize,
    /// The core of each lane: the slices of the first copy, then those of the second, and so on.
    pub cores: Vec<CoreId>,
}

/// Where one layer runs.
#[derive(Debug, Clone, PartialEq)]
pub enum Placement {
    /// The resident's copies take tiles in turn.
    Crossbars { resident: ResidentId, tile: Tile },
    /// On vector units. The cores take tiles in turn.
    Vectors { tile: Tile, cores: Vec<CoreId> },
    /// Done in the input buffer of the crossbar layer that reads it, just ahead of that layer's own
    /// work, and so on its tiles and cores.
    Ahead { reader: LayerId, resident: ResidentId, tile: Tile },
}

impl Placement {
    pub fn tile(&self) -> Tile {
        let (Self::Crossbars { tile, .. } | Self::Vectors { tile, .. } | Self::Ahead { tile, .. }) =
            self;
        *tile
    }

    /// The core of each lane.
    pub fn cores<'a>(&'a self, residents: &'a IndexVec<ResidentId, Resident>) -> &'a [CoreId] {
        match self {
            Self::Crossbars { resident, .. } | Self::Ahead { resident, .. } => {
                &residents[*resident].cores
            }
            Self::Vectors { cores, .. } => cores,
        }
    }
}

impl Resident {
    pub fn weights<'a>(&self, network: &'a Network) -> Result<Convolution<'a>> {
        network[self.owner].convolution().ok_or_else(|| broken("a resident has no weights".into()))
    }

    /// Those of all its lanes, each as its own core counts them.
    pub fn crossbars(&self, conv: Convolution, target: &Target) -> usize {
        let slices = self.layout.slices(conv);
        let of_lane =
            |(&core, slice)| self.layout.crossbars(conv, slice, target.core(core).cells());
        self.cores.iter().zip(slices.iter().cycle()).map(of_lane).sum()
    }
}

impl Mapping {
    pub fn tiling(&self, network: &Network, id: LayerId) -> Tiling {
        Tiling { shape: network[id].shape, tile: self.layers[id].tile() }
    }

    /// The crossbars that a layer multiplies on.
    pub fn resident(&self, id: LayerId) -> Option<&Resident> {
        match self.layers[id] {
            Placement::Crossbars { resident, .. } => Some(&self.residents[resident]),
            _ => None,
        }
    }

    pub fn cores(&self, id: LayerId) -> &[CoreId] {
        self.layers[id].cores(&self.residents)
    }

    /// Those of its weights or, for a layer with no crossbars, the cores that share its work.
    pub fn copies(&self, id: LayerId) -> usize {
        self.resident(id).map_or(self.cores(id).len(), |resident| resident.copies)
    }

    /// Those that hold weights.
    pub fn crossbars(&self, network: &Network, target: &Target) -> Result<usize> {
        self.residents.iter().map(|one| Ok(one.crossbars(one.weights(network)?, target))).sum()
    }

    /// Checks that:
    /// - every layer has a placement, and its cores are the chip's;
    /// - a layer on crossbars finds its own weights there;
    /// - a resident has a core for each slice of each copy;
    /// - no core holds more crossbars than it has.
    pub fn verify(&self, network: &Network, target: &Target) -> Result<()> {
        if self.layers.len() != network.layers.len() {
            return Err(broken("a layer has no placement".into()));
        }
        let mut held: IndexVec<CoreId, usize> = index_vec![0; target.core_count()];
        for (id, layer) in network.layers.iter_enumerated() {
            if self.cores(id).iter().any(|core| core.index() >= held.len()) {
                return Err(broken(format!("`{}` is on a core that the chip lacks", layer.name)));
            }
            if let Some(resident) = self.resident(id)
                && layer.convolution().map(|c| c.weights)
                    != Some(resident.weights(network)?.weights)
            {
                return Err(broken(format!("`{}` is on another layer's weights", layer.name)));
            }
        }
        for resident in &self.residents {
            let name = &network[resident.owner].name;
            let conv = resident.weights(network)?;
            let slices = resident.layout.slices(conv);
            if resident.cores.len() != slices.len() * resident.copies {
                return Err(broken(format!("`{name}` has a lane with no core")));
            }
            for (&core, slice) in resident.cores.iter().zip(slices.iter().cycle()) {
                held[core] += resident.layout.crossbars(conv, slice, target.core(core).cells());
                if held[core] > target.core(core).crossbars() {
                    return Err(broken(format!("{core} cannot hold its lane of `{name}`")));
                }
            }
        }
        Ok(())
    }
}

fn broken(what: String) -> Error {
    Error::Internal(format!("mapping: {what}"))
}

/// Each value once, in ascending order.
pub fn distinct<T: Ord + Clone>(values: &[T]) -> Vec<T> {
    let mut values = values.to_vec();
    values.sort_unstable();
    values.dedup();
    values
}
