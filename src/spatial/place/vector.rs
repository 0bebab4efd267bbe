//! Placing a layer that uses no crossbars. It may go on any cores of its stage: on those of a
//! neighbour if that is as quick, and otherwise on those with the least vector work so far.

use super::{Placer, mesh, no_tile};
use crate::spatial::cost::factors;
use crate::spatial::layout::tiles::{self, VectorTile};
use crate::spatial::{Head, Layer, LayerId, Lever, Placement, Tiling};
use pimc_base::{Error, Result};
use pimc_target::CoreId;

impl Placer<'_> {
    pub(super) fn on_vectors(&mut self, id: LayerId, stage: &[CoreId]) -> Result<Placement> {
        if let Some(placement) = self.with_state(id)? {
            return Ok(placement);
        }
        let layer = &self.network[id];
        let pin = &self.pins[id];
        let count = self.most_cores(id, stage)?;
        let pinned_cores = pin.cores.as_ref().map(|cores| cores[..count].to_vec());
        if matches!(layer.head, Head::Load(_)) {
            return Ok(self.load(id, stage, pinned_cores));
        }
        let waves = self.waves_of(id, layer.shape.elements() / count, factors::ELEMENTS);
        let own = match pin.tile {
            Some(tile) => VectorTile::timed(self.estimator, id, tile, count, None),
            None => tiles::vector_tile_with(self.estimator, id, count, waves, |tile| {
                self.exchange_time(id, tile, None)
            })
            .ok_or_else(|| no_tile(&layer.name))?,
        };
        let placement = if let Some(cores) = pinned_cores {
            Placement::Vectors { tile: own.tile, cores }
        } else if let Some(colocated) = self.best_colocated(id, stage)
            && colocated.time <= own.time
        {
            colocated.placement
        } else if self.network.is_step {
            let tiling = Tiling { shape: layer.shape, tile: own.tile };
            Placement::Vectors {
                tile: own.tile,
                cores: self.near_operands(id, tiling, stage, count),
            }
        } else {
            self.on_least_loaded(layer, own, stage, count)
        };
        Ok(self.fused_if_alike(id, placement))
    }

    /// A layer is fused exactly where it has its reader's tiles and cores, so a mapping file needs no
    /// key for that.
    pub(super) fn fused_if_alike(&self, id: LayerId, placement: Placement) -> Placement {
        let is_the_same = |fused: &Placement| {
            fused.tile() == placement.tile()
                && fused.cores(&self.residents) == placement.cores(&self.residents)
        };
        self.fused_into_reader(id).filter(is_the_same).unwrap_or(placement)
    }

    /// How many cores may share the layer.
    fn most_cores(&self, id: LayerId, stage: &[CoreId]) -> Result<usize> {
        let pin = &self.pins[id];
        let allowed = pin.cores.as_ref().map_or(stage.len(), Vec::len);
        let spreads = self.settings.uses(Lever::VectorSpreading) || pin.cores.is_some();
        let wanted = pin.copies.unwrap_or(if spreads { allowed } else { 1 });
        if wanted > allowed {
            return Err(Error::past_limit(format!(
                "the mapping spreads `{}` over {wanted} cores, but it has {allowed}",
                self.network[id].name
            )));
        }
        Ok(wanted)
    }

    fn on_least_loaded(
        &mut self,
        layer: &Layer,
        VectorTile { tile, time }: VectorTile,
        stage: &[CoreId],
        count: usize,
    ) -> Placement {
        let tiling = Tiling { shape: layer.shape, tile };
        let mut cores = stage.to_vec();
        cores.sort_by(|&a, &b| self.vector_load[a].total_cmp(&self.vector_load[b]));
        cores.truncate(count.min(tiling.count()));
        cores.iter().for_each(|&core| self.vector_load[core] += time);
        self.aligned(tiling, cores)
    }

    /// These tiles on these cores, in the order in which the mesh mirrors the image.
    pub(super) fn aligned(&self, tiling: Tiling, mut cores: Vec<CoreId>) -> Placement {
        if self.settings.uses(Lever::Placement) {
            mesh::align(self.target, &mut cores, |_| 0, tiling, 1);
        }
        Placement::Vectors { tile: tiling.tile, cores }
    }
}
