//! Layers, weights and cores as a policy sees them: plain data, which refers to each by its index.

use super::{LayoutOption, ReplicatedLayout};
use crate::spatial::candidates::WeightGroupId;
use crate::spatial::{Candidates, Convolution, LayerId};
use pimc_target::{Cells, CoreId, Target};
use serde::Serialize;

/// One operator, with the element-wise work that is fused after it.
#[derive(Debug, Serialize)]
pub struct LayerInfo {
    /// As in the report, and in a mapping file.
    pub name: String,
    /// The report's `op`, such as `conv`, `depthwise`, `matmul`, `max pool` or `load`.
    pub kind: &'static str,
    /// The images, rows, columns and channels of its result.
    pub shape: [usize; 4],
    /// The same of its first operand, if it has one.
    pub input_shape: Option<[usize; 4]>,
    /// For one sample.
    pub multiply_adds: u64,
    /// The layers that read its result, in order.
    pub readers: Vec<usize>,
    /// Its weight group, if it can run on crossbars.
    pub group: Option<usize>,
    /// Whether it is a plain matrix product: a 1×1 kernel on an image of one row.
    pub is_fully_connected: bool,
    /// The size of its weights, if it has any.
    pub dense: Option<DenseSize>,
    /// What the mapping file fixes.
    pub pin: PinInfo,
    #[serde(skip)]
    pub(super) id: LayerId,
}

/// One copy of some weights in the textbook layout, in which each position of the kernel has
/// crossbars of its own, and a grouped convolution counts as a dense one.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct DenseSize {
    /// All that it takes.
    pub crossbars: usize,
    /// How many crossbars lie side by side to hold the outputs.
    pub across: usize,
    /// How many lie one above another to hold the inputs.
    pub down: usize,
}

/// What a mapping file fixes of a layer. A policy must obey it.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct PinInfo {
    /// The count of copies.
    pub copies: Option<usize>,
    /// The core of each lane or, if the count differs, the cores that the lanes may use.
    pub cores: Option<Vec<usize>>,
    /// The stage, from 0.
    pub stage: Option<usize>,
    /// The count of shifted kernels. Only layouts that have it are listed.
    pub shift: Option<usize>,
    /// The count of copies inside a core. Only layouts that have it are listed.
    pub in_core_copies: Option<usize>,
}

/// Layers that have the same weights, and so can share crossbars. Most groups have one layer; the
/// steps of an unrolled recurrent layer make a larger one.
#[derive(Debug, Serialize)]
pub struct GroupInfo {
    /// Its layers, in order. Their pins agree.
    pub layers: Vec<usize>,
    /// The one with the most positions, for which `options` are timed.
    pub largest: usize,
    /// Of all its layers.
    pub multiply_adds: u64,
    /// False for a depthwise layer that may run on vector units instead.
    pub needs_crossbars: bool,
    /// The most copies that it can use: one for each position of its result.
    pub most_copies: usize,
    /// The ways to lay out one copy that a core can hold and the pins allow.
    #[serde(skip)]
    pub layouts: Vec<LayoutOption>,
    /// Those layouts at the counts of copies that are worth a look, timed, in no particular order.
    /// One is left out if another is as quick with no more crossbars and no more lanes.
    #[serde(skip)]
    pub options: Vec<ReplicatedLayout>,
    #[serde(skip)]
    pub(super) id: WeightGroupId,
}

/// A core that a policy may use.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct CoreInfo {
    /// Its number on the chip. That is also its index, if the whole chip is offered.
    pub id: usize,
    /// How many crossbars it has.
    pub crossbars: usize,
    /// The size of its scratchpad.
    pub scratchpad_bytes: u64,
    /// Its column and row on the mesh.
    pub position: [usize; 2],
}

impl LayerInfo {
    /// For each layer of the network.
    pub(crate) fn all(candidates: &Candidates) -> Vec<Self> {
        let network = candidates.network;
        let info = |(id, mut readers): (LayerId, Vec<LayerId>)| {
            let layer = &network[id];
            let pin = &candidates.pins[id];
            readers.dedup();
            Self {
                name: layer.name.clone(),
                kind: layer.kind(),
                shape: layer.shape.dims(),
                input_shape: layer.sources.first().map(|source| source.shape.dims()),
                multiply_adds: layer.multiply_adds(),
                readers: readers.into_iter().map(LayerId::index).collect(),
                group: candidates.weight_group_of[id].map(WeightGroupId::index),
                is_fully_connected: layer.is_fully_connected(),
                dense: layer.convolution().map(|conv| DenseSize::of(conv, candidates.core.cells())),
                pin: PinInfo {
                    copies: pin.copies,
                    cores: pin.core_numbers(),
                    stage: candidates.stage_pins[id],
                    shift: pin.shift,
                    in_core_copies: pin.in_core_copies,
                },
                id,
            }
        };
        network.readers().into_iter_enumerated().map(info).collect()
    }

    /// Those of its result: images times rows times columns.
    pub fn positions(&self) -> usize {
        self.shape[..3].iter().product()
    }
}

impl DenseSize {
    fn of(conv: Convolution, widest: Cells) -> Self {
        let cells = conv.cells(widest);
        let array_groups = conv.linear.window.taps() * cells.groups(conv.input().shape.c);
        let outputs = conv.layer.shape.c;
        Self {
            crossbars: cells.crossbars_taken(array_groups, outputs),
            across: cells.crossbars(outputs),
            down: cells.crossbars_taken(array_groups, 1),
        }
    }
}

impl GroupInfo {
    pub(super) fn new(
        candidates: &Candidates,
        id: WeightGroupId,
        options: Vec<ReplicatedLayout>,
    ) -> Self {
        let group = &candidates.weight_groups[id];
        let network = candidates.network;
        Self {
            layers: group.layers.iter().map(|layer| layer.index()).collect(),
            largest: group.largest_id.index(),
            multiply_adds: group.layers.iter().map(|&layer| network[layer].multiply_adds()).sum(),
            needs_crossbars: !candidates.may_use_vector[group.layers[0]],
            most_copies: group.largest.layer.shape.positions(),
            layouts: group.layout_options.clone(),
            options,
            id,
        }
    }
}

impl CoreInfo {
    pub(super) fn new(target: &Target, id: CoreId) -> Self {
        let core = target.core(id);
        Self {
            id: id.index(),
            crossbars: core.crossbars(),
            scratchpad_bytes: core.local_bytes(),
            position: target.position(id),
        }
    }
}
