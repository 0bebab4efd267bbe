//! What differs in placing the layers of a step, which has one token or a few.
//!
//! Such a layer has little work, and nothing overlaps it, so its time goes on messages. A tile for
//! each core would have every reader collect its operand from all of them, one after another. So a
//! tile is charged for that, and lies on the core nearest to its operand.

use super::{Placer, mesh};
use crate::spatial::{Block, Head, LayerId, Placement, Read, Tile, Tiling, reduction_parts};
use pimc_target::CoreId;

impl Placer<'_> {
    /// The time of the messages that a layer with this tile waits for in turn, or makes its readers
    /// wait for. The source that is `local` needs none.
    pub(super) fn exchange_time(&self, id: LayerId, tile: Tile, local: Option<usize>) -> f64 {
        if !self.network.is_step {
            return 0.0;
        }
        let layer = &self.network[id];
        let tiling = Tiling { shape: layer.shape, tile };
        let (reads, _) = layer.reads_and_picks(tiling.typical_block());
        let remote = reads.iter().filter(|read| Some(read.source) != local);
        let fetching: f64 = remote.map(|read| self.fetch_time(id, tiling.count(), read)).sum();
        let pieces = self.width_read_at_once(id).div_ceil(tile.channels);
        fetching + pieces as f64 * self.handshake()
    }

    /// For one of the reads of each of a layer's `tiles`.
    fn fetch_time(&self, id: LayerId, tiles: usize, read: &Read) -> f64 {
        let source = &self.network[id].sources[read.source];
        let Some(inside) = read.block.intersect(Block::whole(source.shape)) else { return 0.0 };
        let mut wanted = 0;
        let mut made = 0;
        for part in source.parts_in(inside.channels) {
            let Some(theirs) = self.tiling_of(part.layer) else { continue };
            let each = self.pieces_of_a_tile(part.layer, theirs);
            let share = part.share_of(inside);
            let of_a_tile = (each * share.channels.len).div_ceil(theirs.tile.channels).min(each);
            wanted += theirs.overlapping(share).count() * of_a_tile;
            made += theirs.count() * each;
        }
        // Tiles that need the same block pass it on, and the others are served by its makers.
        let copies = (tiles * inside.elements()) as f64 / source.shape.elements() as f64;
        let served = (tiles * wanted) as f64 / made.max(1) as f64 / copies.max(1.0);
        let bytes = inside.elements() * self.network.bytes_of(source.element);
        served.max(wanted as f64) * self.handshake()
            + copies.max(1.0).log2() * self.estimator.message(bytes)
    }

    /// The time for which even the shortest message holds up a core.
    fn handshake(&self) -> f64 {
        self.estimator.message(1)
    }

    /// The most channels of a position that one task needs of the layer, or of an element-wise
    /// layer after it, which is best cut alike.
    fn width_read_at_once(&self, id: LayerId) -> usize {
        let channels = self.network[id].shape.c;
        let of_reader = |&reader: &LayerId| match (&self.network[reader].head, &self.placed[reader])
        {
            (_, Some(Placement::Crossbars { resident, .. })) => {
                let is_input =
                    self.network[reader].sources[0].parts.iter().any(|own| own.layer == id);
                if is_input { self.residents[*resident].layout.slice.inputs } else { 1 }
            }
            (Head::ReduceChannels { span, .. }, _) => *span,
            (Head::Product, _) => self.network[reader].sources[0].shape.c,
            (Head::Elementwise, _) => self.widths_read[reader],
            _ => 1,
        };
        self.readers[id].iter().map(of_reader).fold(1, usize::max).min(channels)
    }

    /// Fills in `widths_read`, once the layers on crossbars have been placed.
    pub(super) fn find_widths_read(&mut self) {
        for id in self.network.ids().rev() {
            self.widths_read[id] = self.width_read_at_once(id);
        }
    }

    fn tiling_of(&self, id: LayerId) -> Option<Tiling> {
        Some(Tiling { shape: self.network[id].shape, tile: self.placed[id].as_ref()?.tile() })
    }

    /// More than one where several lanes each add up a part of a tile.
    fn pieces_of_a_tile(&self, id: LayerId, tiling: Tiling) -> usize {
        reduction_parts(tiling.block(0), self.lanes_of_a_tile(id, tiling)).len()
    }

    fn lanes_of_a_tile(&self, id: LayerId, tiling: Tiling) -> usize {
        let Some(Placement::Crossbars { resident, .. }) = self.placed[id] else { return 1 };
        let resident = &self.residents[resident];
        (resident.cores.len() / (resident.copies * tiling.grid().channels)).max(1)
    }

    /// For each of the first `count` tiles, the core of the `stage` that is nearest to the middle of
    /// its largest operand, and that no earlier tile has.
    pub(super) fn near_operands(
        &self,
        id: LayerId,
        tiling: Tiling,
        stage: &[CoreId],
        count: usize,
    ) -> Vec<CoreId> {
        let mut free = stage.to_vec();
        let nearest = |tile: usize| {
            let home = self.home_of(id, tiling.block(tile)).unwrap_or(stage[0]);
            let distance = |&at: &usize| mesh::distance(self.target, free[at], home);
            let at =
                free.binary_search(&home).ok().or_else(|| (0..free.len()).min_by_key(distance));
            Some(free.remove(at?))
        };
        (0..count.min(tiling.count())).map_while(nearest).collect()
    }

    /// The core that makes the middle of a block's largest operand.
    fn home_of(&self, id: LayerId, block: Block) -> Option<CoreId> {
        let layer = &self.network[id];
        let (reads, _) = layer.reads_and_picks(block);
        let read = reads.iter().rev().max_by_key(|read| read.block.elements())?;
        let source = &layer.sources[read.source];
        let inside = read.block.intersect(Block::whole(source.shape))?;
        let parts = source.parts_in(inside.channels);
        let part = parts.iter().max_by_key(|part| part.share_of(inside).elements())?;
        let theirs = self.tiling_of(part.layer)?;
        let tiles = Vec::from_iter(theirs.overlapping(part.share_of(inside)));
        let lane = tiles.get(tiles.len() / 2)? * self.lanes_of_a_tile(part.layer, theirs);
        let cores = self.placed[part.layer].as_ref()?.cores(&self.residents);
        cores.get(lane % cores.len()).copied()
    }

    /// A core in the middle of the last layer on crossbars that leads to the first operand of `id`.
    pub(super) fn last_crossbars_before(&self, id: LayerId) -> Option<CoreId> {
        let mut earlier =
            std::iter::successors(Some(id), |&id| self.network[id].producers().next());
        earlier.find_map(|id| match self.placed[id] {
            Some(Placement::Crossbars { resident, .. }) => {
                let cores = &self.residents[resident].cores;
                cores.get(cores.len() / 2).copied()
            }
            _ => None,
        })
    }
}
