//! Placing a layer that loads a tensor from global memory. There is one port, so a few cores are
//! enough, unless handing the tensor on takes them longer than loading it.

use super::Placer;
use crate::spatial::cost::factors;
use crate::spatial::{Layer, LayerId, Lever, Placement, Tile, Tiling};
use pimc_target::CoreId;

impl Placer<'_> {
    pub(super) fn load(
        &self,
        id: LayerId,
        stage: &[CoreId],
        pinned_cores: Option<Vec<CoreId>>,
    ) -> Placement {
        let layer = &self.network[id];
        let pin = &self.pins[id];
        let reads = self.reads_of_an_element(id);
        if reads > factors::FEW_READS
            && pin.is_empty()
            && self.settings.uses(Lever::VectorSpreading)
        {
            return self.widely_loaded(id, stage, factors::LOADERS * reads);
        }
        let tile = pin
            .tile
            .unwrap_or_else(|| self.load_tile(layer, pinned_cores.as_deref().unwrap_or(stage)));
        let tiles = Tiling { shape: layer.shape, tile }.count();
        let usual = factors::LOADERS.min(stage.len().div_ceil(2));
        let loaders = pin.copies.unwrap_or(usual).min(tiles);
        // The last cores make the image's last rows, so they have the longest to wait anyway.
        let last_cores = || stage[stage.len().saturating_sub(loaders)..].to_vec();
        Placement::Vectors { tile, cores: pinned_cores.unwrap_or_else(last_cores) }
    }

    /// By all the layer's readers, each of which may broadcast it.
    fn reads_of_an_element(&self, id: LayerId) -> usize {
        let positions = |id: LayerId| self.network[id].shape.positions();
        self.readers[id].iter().map(|&reader| (positions(reader) / positions(id)).max(1)).sum()
    }

    /// On up to `loaders` cores, spaced evenly over the stage. The layer's id shifts them, so that
    /// two such loads use different ones.
    fn widely_loaded(&self, id: LayerId, stage: &[CoreId], loaders: usize) -> Placement {
        let layer = &self.network[id];
        let loaders = loaders.min(stage.len());
        let usual = self.load_tile(layer, stage);
        let positions_each = layer.shape.positions().div_ceil(loaders);
        let rows = (positions_each / layer.shape.w).clamp(1, usual.rows);
        let columns = positions_each.min(usual.columns);
        let mut channels = usual.channels;
        if self.network.is_step {
            // A token's mask has one position, and is as long as the cache.
            let word =
                (self.estimator.core.word_bytes() / self.network.bytes_of(layer.element)).max(1);
            let pieces = (loaders / layer.shape.positions()).max(1);
            channels = channels.min(layer.shape.c.div_ceil(pieces).next_multiple_of(word));
        }
        let tiling = Tiling { shape: layer.shape, tile: Tile { rows, columns, channels } };
        let count = tiling.count().min(loaders);
        let core = |nth: usize| stage[(nth * stage.len() / count + id.index()) % stage.len()];
        self.aligned(tiling, (0..count).map(core).collect())
    }

    /// Whole rows where they fit these cores: an input is loaded once, in the order in which it is needed.
    fn load_tile(&self, layer: &Layer, cores: &[CoreId]) -> Tile {
        let shape = layer.shape;
        let element_bytes = self.network.bytes_of(layer.element);
        let most_bytes = self.scratchpad(cores) / factors::LOADS_PER_SCRATCHPAD;
        let most = (most_bytes / element_bytes).clamp(1, factors::MOST_LOADED_ELEMENTS);
        let wanted = (factors::LOAD_BYTES / element_bytes).min(most);
        let channels = shape.c.min(most);
        let columns = if shape.w * channels <= most { shape.w } else { (wanted / channels).max(1) };
        Tile { rows: (wanted / (shape.w * shape.c)).clamp(1, shape.h), columns, channels }
    }
}
