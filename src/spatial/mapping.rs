//! Where every layer runs.

use super::{ByLayer, Convolution, LayerId, Layout, Network, Tile, Tiling};
use index_vec::{IndexVec, index_vec};
use pimc_base::{Error, Result};
use pimc_target::{Cells, CoreId, Target};

index_vec::define_index_type! {
pub struct ResidentId = u32;
}

#[derive(Debug, Clone, PartialEq)]
pub struct Mapping {
    pub residents: IndexVec<ResidentId, Resident>,
    pub layers: ByLayer<Placement>,
    /// The cores of each stage.
    pub stages: Vec<Vec<CoreId>>,
}

/// Weights on crossbars. Several layers may use them.
#[derive(Debug, Clone, PartialEq)]
pub struct Resident {
    /// The first layer that does.
    pub owner: LayerId,
    pub layout: Layout,
    pub copies: usize,
    /// The core of each lane: the slices of the first copy, then those of the second, and so on.
    pub cores: Vec<CoreId>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Placement {
    Crossbars {
        resident: ResidentId,
        tile: Tile,
    },
    /// The cores take tiles in turn.
    Vectors {
        tile: Tile,
        cores: Vec<CoreId>,
    },
    /// Fused ahead of the crossbar layer that reads it: on that layer's tiles and cores.
    Ahead {
        reader: LayerId,
        resident: ResidentId,
        tile: Tile,
    },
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

    /// For a layer with no crossbars, the cores that share its work.
    pub fn copies(&self, id: LayerId) -> usize {
        self.resident(id).map_or(self.cores(id).len(), |resident| resident.copies)
    }

    pub fn crossbars(&self, network: &Network, cells: Cells) -> Result<usize> {
        let of = |resident: &Resident| {
            let slices = resident.layout.slice_crossbars(resident.weights(network)?, cells);
            Ok(resident.copies * slices.iter().sum::<usize>())
        };
        self.residents.iter().map(of).sum()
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
            let sizes = resident
                .layout
                .slice_crossbars(resident.weights(network)?, target.plain_core().cells());
            if resident.cores.len() != sizes.len() * resident.copies {
                return Err(broken(format!("`{name}` has a lane with no core")));
            }
            for (&core, size) in resident.cores.iter().zip(sizes.iter().cycle()) {
                held[core] += size;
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

pub fn distinct(cores: &[CoreId]) -> Vec<CoreId> {
    let mut cores = cores.to_vec();
    cores.sort_unstable();
    cores.dedup();
    cores
}
