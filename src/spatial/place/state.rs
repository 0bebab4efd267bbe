//! Placing a state in the scratchpads, and the layers that work where it lies.
//!
//! A state never moves, so work goes to it. The layer that updates it runs on its tiles, and so does
//! a product with a key or value cache, whose other operand is small.

use super::{Placer, mesh};
use crate::graph::Shape;
use crate::spatial::cost::factors;
use crate::spatial::layout::tiles::{VectorTile, even_sizes};
use crate::spatial::{Block, Head, Layer, LayerId, Placement, Source, Tile, Tiling, state};
use pimc_base::{Error, Result, usage};
use pimc_target::CoreId;

impl Placer<'_> {
    /// `None` for a layer that is free to run elsewhere.
    pub(super) fn with_state(&mut self, id: LayerId) -> Result<Option<Placement>> {
        let network = self.network;
        match network[id].head {
            Head::ReadState(_) => self.place_state(id).map(Some),
            Head::WriteState { state, .. } => {
                self.place_update(id, network.states[state].read_layer).map(Some)
            }
            _ if self.pins[id].is_empty() => {
                Ok(self.on_cache(&network[id]).or_else(|| self.conversion_on_cache(id)))
            }
            _ => Ok(None),
        }
    }

    /// On the cores that hold the least state so far, whatever their stage: a step waits for the one
    /// before it, so stages do not run at the same time.
    fn place_state(&mut self, id: LayerId) -> Result<Placement> {
        let layer = &self.network[id];
        let pin = &self.pins[id];
        let mut cores = pin.cores.clone().unwrap_or_else(|| {
            let mut cores = self.offered.to_vec();
            cores.sort_by_key(|&core| self.state_bytes[core]);
            cores
        });
        cores.truncate(pin.copies.unwrap_or(cores.len()));
        let tile = pin.tile.unwrap_or_else(|| self.state_tile(id, &cores));
        let tiling = Tiling { shape: layer.shape, tile };
        if !Block::whole(layer.shape).holds_contiguously(tiling.block(0)) {
            usage!(
                "the state `{}` needs tiles of whole rows, of whole positions of a row, or of one position",
                layer.name
            );
        }
        if pin.cores.is_none()
            && let Some(product) = self.product_with(id)
        {
            cores = self.around_product(id, product, tiling, cores.len());
        }
        cores.truncate(tiling.count());
        let element_bytes = self.network.bytes_of(layer.element);
        for (nth, &core) in (0..tiling.count()).zip(cores.iter().cycle()) {
            self.state_bytes[core] += tiling.block(nth).elements() * element_bytes;
        }
        Ok(Placement::Vectors { tile, cores })
    }

    /// At most `count` cores for a cache's tiles. They lie near the layer that makes the queries, as
    /// far as those have room, and each head has a patch of the mesh.
    fn around_product(
        &self,
        cache: LayerId,
        product: LayerId,
        tiling: Tiling,
        count: usize,
    ) -> Vec<CoreId> {
        let count = count.min(tiling.count());
        let element = self.network[cache].element;
        let each = tiling.tile.elements()
            * self.network.bytes_of(element)
            * tiling.count().div_ceil(count);
        let share = self.network.state_bytes() / self.offered.len();
        let most = (factors::MOST_SHARES_OF_STATE * share.max(each))
            .min(state::state_bytes_of_a_core(self.scratchpad(self.offered)));
        let centre = self.last_crossbars_before(product);
        let mut cores = self.offered.to_vec();
        cores.sort_by_cached_key(|&core| {
            let excess = (self.state_bytes[core] + each).saturating_sub(most);
            (excess, centre.map(|centre| mesh::distance(self.target, centre, core)))
        });
        cores.truncate(count);
        mesh::in_patches(self.target, &mut cores);
        cores
    }

    fn product_with(&self, cache: LayerId) -> Option<LayerId> {
        let near = self.readers[cache].iter().copied();
        let mut readers =
            near.flat_map(|one| std::iter::once(one).chain(self.readers[one].iter().copied()));
        readers.find(|&one| self.cache_of(&self.network[one]) == Some(cache))
    }

    /// The largest that may stay on these cores or, for a cache, the one that makes its product quickest.
    fn state_tile(&self, id: LayerId, cores: &[CoreId]) -> Tile {
        let network = self.network;
        let shape = network[id].shape;
        let most_bytes = state::largest_tile(self.scratchpad(cores));
        let most = (most_bytes / network.bytes_of(network[id].element)).max(1);
        let largest = largest_contiguous_tile(shape, most);
        let Some(product) = self.product_with(id) else { return largest };
        let timed = |columns: usize| {
            let tile = Tile { rows: 1, columns, ..largest };
            let of_product = self.product_tile(&network[product], tile, cores)?;
            Some((self.product_time(product, of_product, cores.len()), tile))
        };
        let widths = even_sizes(shape.w).filter(|&columns| columns <= largest.columns);
        let quickest = widths.filter_map(timed).min_by(|a, b| a.0.total_cmp(&b.0));
        quickest.map_or(largest, |(_, tile)| tile)
    }

    /// Finer tiles share the work better, but each is sent the same left operand, one after another.
    fn product_time(&self, id: LayerId, tile: Tile, cores: usize) -> f64 {
        let product = &self.network[id];
        let left = product.reads(tile.at_origin())[0].block;
        let sending = self.estimator.fetch(&product.sources[0], left);
        let receivers = product.shape.c.div_ceil(tile.channels) as f64;
        VectorTile::timed(self.estimator, id, tile, cores, Some(1)).time
            + factors::SERIAL_SHARE_OF_CACHE_MESSAGES * receivers * sending
    }

    /// For a product with a cache, the cache's own tiles and cores.
    fn on_cache(&self, product: &Layer) -> Option<Placement> {
        let cache = self.placed[self.cache_of(product)?].as_ref()?;
        let cores = cache.cores(&self.residents);
        let tile = self.product_tile(product, cache.tile(), cores)?;
        Some(Placement::Vectors { tile, cores: cores.to_vec() })
    }

    /// For a layer that converts a cache for its product, the cache's own tiles and cores.
    fn conversion_on_cache(&self, id: LayerId) -> Option<Placement> {
        let cache = self.converted_state(id).filter(|&cache| self.product_with(cache).is_some())?;
        let placement = self.placed[cache].as_ref()?;
        let cores = placement.cores(&self.residents);
        self.fits_comfortably(&self.network[id], placement.tile(), cores).then(|| placement.clone())
    }

    /// The state of which the layer only converts each element, as for a product in 16 bits.
    fn converted_state(&self, id: LayerId) -> Option<LayerId> {
        let layer = &self.network[id];
        let (Head::Elementwise, [source]) = (&layer.head, &layer.sources[..]) else { return None };
        self.whole_layer(source)
            .filter(|&state| self.is_state(state) && source.shape == layer.shape)
    }

    fn whole_layer(&self, source: &Source) -> Option<LayerId> {
        let [part] = &source.parts[..] else { return None };
        (self.network[part.layer].shape == source.shape).then_some(part.layer)
    }

    fn is_state(&self, id: LayerId) -> bool {
        matches!(self.network[id].head, Head::ReadState(_))
    }

    /// The state that is all of a product's right operand, as it is or once converted.
    fn cache_of(&self, product: &Layer) -> Option<LayerId> {
        let (Head::Product, [_, right, ..]) = (&product.head, &product.sources[..]) else {
            return None;
        };
        let operand = self.whole_layer(right)?;
        if self.is_state(operand) { Some(operand) } else { self.converted_state(operand) }
    }

    /// The product's tile that reads just one tile of the cache, if it fits these cores.
    fn product_tile(&self, product: &Layer, cache: Tile, cores: &[CoreId]) -> Option<Tile> {
        let tile = Tile { rows: cache.rows, columns: product.shape.w, channels: cache.columns };
        let has_whole_dots = cache.channels == product.sources[1].shape.c;
        if has_whole_dots && self.fits_comfortably(product, tile, cores) {
            Some(tile)
        } else {
            None
        }
    }

    /// Only its own core can write a tile of state, so the update runs where the `state` layer does.
    fn place_update(&self, update: LayerId, state: LayerId) -> Result<Placement> {
        let network = self.network;
        let unplaced = || Error::Internal(format!("`{}` has no place", network[state].name));
        let placement = self.placed[state].clone().ok_or_else(unplaced)?;
        let pin = &self.pins[update];
        let cores = placement.cores(&self.residents);
        let agrees = pin.tile.is_none_or(|tile| tile == placement.tile())
            && pin.copies.is_none_or(|copies| copies == cores.len())
            && pin.cores.as_ref().is_none_or(|pinned| pinned.starts_with(cores));
        if !agrees {
            usage!(
                "`{}` runs where the state `{}` lies; pin the two alike, or only the state",
                network[update].name,
                network[state].name
            );
        }
        Ok(placement)
    }
}

/// With at most so many elements: whole rows, or whole positions of a row, or part of one position.
fn largest_contiguous_tile(shape: Shape, most: usize) -> Tile {
    Tile {
        rows: (most / (shape.w * shape.c)).clamp(1, shape.h),
        columns: (most / shape.c).clamp(1, shape.w),
        channels: most.min(shape.c),
    }
}
