//! Placing the layers that use no crossbars, which may go on any core.

use crate::spatial::cost::factors;

use super::{Placer, mesh, no_tile};
use crate::spatial::layout::tiles;
use crate::spatial::layout::tiles::VectorTile;
use crate::spatial::{Head, Layer, LayerId, Placement, Planner, Tile, Tiling};
use pimc_target::CoreId;

use crate::options::Lever;
use pimc_base::{Error, Result};

impl Placer<'_> {
    pub fn on_vectors(&mut self, id: LayerId, home: &[CoreId]) -> Result<Placement> {
        if let Some(placement) = self.with_state(id)? {
            return Ok(placement);
        }
        let Planner { network, candidates, estimator, .. } = self.planner;
        let layer = &network[id];
        let pin = &candidates.pins[id];
        let crowd = self.crowd(id, home)?;
        let pinned_cores = pin.cores.as_ref().map(|cores| cores[..crowd].to_vec());
        if matches!(layer.head, Head::Load(_)) {
            let reads = self.reads_of_an_element(id);
            if reads > factors::FEW_READS && pin.is_empty() && self.uses(Lever::VectorSpreading) {
                return Ok(self.widely_loaded(id, home, factors::LOADERS * reads));
            }
            let tile = pin.tile.unwrap_or_else(|| self.load_tile(layer));
            let count = Tiling { shape: layer.shape, tile }.count();
            let loaders =
                pin.copies.unwrap_or(factors::LOADERS.min(home.len().div_ceil(2))).min(count);
            // The last cores make the image's last rows, so they have the longest to wait anyway.
            let cores =
                pinned_cores.unwrap_or_else(|| home[home.len().saturating_sub(loaders)..].to_vec());
            return Ok(Placement::Vectors { tile, cores });
        }
        let waves = self.waves_of(id, layer.shape.elements() / crowd, factors::ELEMENTS);
        let own = match pin.tile {
            Some(tile) => VectorTile::timed(estimator, id, tile, crowd, None),
            None => tiles::vector_tile(estimator, id, crowd, waves)
                .ok_or_else(|| no_tile(&layer.name))?,
        };
        let placement = match pinned_cores {
            Some(cores) => Placement::Vectors { tile: own.tile, cores },
            None => match self.best_beside(id, home).filter(|beside| beside.time <= own.time) {
                Some(beside) => beside.placement,
                None => self.on_least_loaded(layer, own, home, crowd),
            },
        };
        // A mapping file says that a layer is fused by giving it its reader's tiles and cores.
        let is_the_same = |ahead: &Placement| {
            (ahead.tile(), ahead.cores(&self.residents))
                == (placement.tile(), placement.cores(&self.residents))
        };
        Ok(self.ahead(id).filter(is_the_same).unwrap_or(placement))
    }

    /// How many cores may share the layer.
    fn crowd(&self, id: LayerId, home: &[CoreId]) -> Result<usize> {
        let pin = &self.planner.candidates.pins[id];
        let allowed = pin.cores.as_ref().map_or(home.len(), Vec::len);
        let spreads = self.uses(Lever::VectorSpreading) || pin.cores.is_some();
        match pin.copies.unwrap_or(if spreads { allowed } else { 1 }) {
            crowd if crowd <= allowed => Ok(crowd),
            crowd => Err(Error::past_limit(format!(
                "the mapping spreads `{}` over {crowd} cores, but it has {allowed}",
                self.planner.network[id].name
            ))),
        }
    }

    fn on_least_loaded(
        &mut self,
        layer: &Layer,
        VectorTile { tile, time }: VectorTile,
        home: &[CoreId],
        crowd: usize,
    ) -> Placement {
        let tiling = Tiling { shape: layer.shape, tile };
        let mut cores = home.to_vec();
        cores.sort_by(|&a, &b| self.load[a].total_cmp(&self.load[b]));
        cores.truncate(crowd.min(tiling.count()));
        cores.iter().for_each(|&core| self.load[core] += time);
        if self.uses(Lever::Placement) {
            mesh::align(self.planner.target, &mut cores, |_| 0, tiling, 1);
        }
        Placement::Vectors { tile, cores }
    }

    /// By all the layer's readers, each of which may broadcast it.
    fn reads_of_an_element(&self, id: LayerId) -> usize {
        let positions = |id: LayerId| self.planner.network[id].shape.positions();
        self.readers[id].iter().map(|&reader| (positions(reader) / positions(id)).max(1)).sum()
    }

    /// On up to `loaders` cores all over `home`, and for each load on other ones.
    fn widely_loaded(&self, id: LayerId, home: &[CoreId], loaders: usize) -> Placement {
        let layer = &self.planner.network[id];
        let loaders = loaders.min(home.len());
        let usual = self.load_tile(layer);
        let each = layer.shape.positions().div_ceil(loaders);
        let rows = (each / layer.shape.w).clamp(1, usual.rows);
        let columns = each.min(usual.columns);
        let tiling = Tiling { shape: layer.shape, tile: Tile { rows, columns, ..usual } };
        let count = tiling.count().min(loaders);
        let core = |nth: usize| home[(nth * home.len() / count + id.index()) % home.len()];
        let mut cores: Vec<CoreId> = (0..count).map(core).collect();
        if self.uses(Lever::Placement) {
            mesh::align(self.planner.target, &mut cores, |_| 0, tiling, 1);
        }
        Placement::Vectors { tile: tiling.tile, cores }
    }

    /// Whole rows where they fit: an input is loaded once, in the order in which it is needed.
    fn load_tile(&self, layer: &Layer) -> Tile {
        let width = self.planner.network.bytes_of(layer.element);
        let most = (self.planner.estimator.capacity / factors::LOADS_PER_SCRATCHPAD / width)
            .clamp(1, factors::MOST_LOADED_ELEMENTS);
        let shape = layer.shape;
        let wanted = (factors::LOAD_BYTES / width).min(most);
        let channels = shape.c.min(most);
        let columns = if shape.w * channels <= most { shape.w } else { (wanted / channels).max(1) };
        Tile { rows: (wanted / (shape.w * shape.c)).clamp(1, shape.h), columns, channels }
    }
}
