//! What a mapping file can say of a layer.

use crate::spatial::{Layer, Network, SliceSize, Tile, Unfolding};
use pimc_base::limits::MAX_CORES;
use pimc_target::CoreId;
use serde::{Deserialize, Serialize};

/// Above any useful count, and low enough that products of counts cannot overflow.
const LARGEST_COUNT: usize = 1 << 16;

/// The choices made for one layer. Those left out are the policy's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copies: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfolding: Option<PinnedUnfolding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shift: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_core_copies: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slice: Option<SliceSize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tile: Option<Tile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores: Option<Vec<CoreId>>,
    /// Only read. It is moved out when pins are resolved.
    #[serde(skip_serializing)]
    pub(super) stage: Option<usize>,
    /// Only written. A width changes the model, and is taken out as a file is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) weight_bits: Option<u8>,
}

/// An [`Unfolding`] on crossbars, or the vector unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PinnedUnfolding {
    Im2col,
    Rows,
    Columns,
    Taps,
    Vector,
}

impl From<Unfolding> for PinnedUnfolding {
    fn from(unfolding: Unfolding) -> Self {
        match unfolding {
            Unfolding::Im2col => Self::Im2col,
            Unfolding::Rows => Self::Rows,
            Unfolding::Columns => Self::Columns,
            Unfolding::Taps => Self::Taps,
        }
    }
}

/// In a file, a tile is its rows, columns and channels.
impl Serialize for Tile {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        [self.rows, self.columns, self.channels].serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Tile {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let [rows, columns, channels] = Deserialize::deserialize(deserializer)?;
        Ok(Self { rows, columns, channels })
    }
}

impl Pin {
    pub fn crossbar_unfolding(&self) -> Option<Unfolding> {
        match self.unfolding? {
            PinnedUnfolding::Im2col => Some(Unfolding::Im2col),
            PinnedUnfolding::Rows => Some(Unfolding::Rows),
            PinnedUnfolding::Columns => Some(Unfolding::Columns),
            PinnedUnfolding::Taps => Some(Unfolding::Taps),
            PinnedUnfolding::Vector => None,
        }
    }

    pub fn asks_for_crossbars(&self) -> bool {
        self.crossbar_unfolding().is_some()
            || self.shift.is_some()
            || self.in_core_copies.is_some()
            || self.slice.is_some()
    }

    pub fn core_numbers(&self) -> Option<Vec<usize>> {
        self.cores.as_ref().map(|cores| cores.iter().map(|core| core.index()).collect())
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether both say the same of the crossbars. Their tiles may differ.
    pub fn has_crossbars_of(&self, other: &Self) -> bool {
        *self == Self { tile: self.tile, ..other.clone() }
    }

    /// With what it leaves open taken from `other`.
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            copies: self.copies.or(other.copies),
            unfolding: self.unfolding.or(other.unfolding),
            shift: self.shift.or(other.shift),
            in_core_copies: self.in_core_copies.or(other.in_core_copies),
            slice: self.slice.or(other.slice),
            tile: self.tile.or(other.tile),
            cores: self.cores.or(other.cores),
            stage: self.stage.or(other.stage),
            weight_bits: None,
        }
    }

    /// Only what says where a layer runs, and not how its weights lie.
    pub(super) fn for_no_weights(&self) -> Self {
        Self { tile: self.tile, cores: self.cores.clone(), stage: self.stage, ..Self::default() }
    }

    /// An error says why it does not suit the layer.
    pub(super) fn check(&self, layer: &Layer, network: &Network) -> Result<(), String> {
        self.check_ranges(layer)?;
        let Some(conv) = layer.convolution() else {
            return if self.asks_for_crossbars() {
                Err("it has no weights, so only `copies`, `tile`, `cores` and `stage` apply".into())
            } else {
                Ok(())
            };
        };
        // Copies serve every layer that has these weights.
        let sharers = &network.users[conv.weights];
        let positions =
            || sharers.iter().map(|&id| network[id].shape.positions()).fold(0, usize::max);
        let is_vector = self.unfolding == Some(PinnedUnfolding::Vector);
        let x = conv.linear.window.x;
        if self.copies.is_some_and(|copies| copies > positions()) && !layer.is_depthwise() {
            Err(format!("it has {} output positions, so it cannot use more copies", positions()))
        } else if is_vector && !layer.is_depthwise() {
            Err("only a depthwise convolution can run on the vector unit".into())
        } else if is_vector && self.asks_for_crossbars() {
            Err("`shift`, `in_core_copies` and `slice` do not apply on the vector unit".into())
        } else if self.unfolding == Some(PinnedUnfolding::Columns)
            && Unfolding::Columns.overlap(x, self.shift.unwrap_or(1)) == 0
        {
            Err("`columns` needs windows that overlap along a row with no dilation, and a `shift` that divides (kernel columns - 1) / stride".into())
        } else if self.unfolding == Some(PinnedUnfolding::Taps)
            && Unfolding::Taps.stacked(conv.linear.window, self.shift.unwrap_or(1)) == 1
        {
            Err("`taps` needs all that `columns` does, and a kernel of several rows with no stride or dilation down the image".into())
        } else if self.shift > Some(1) && x.dilation > 1 && x.taps > 1 {
            Err("a dilated kernel cannot be shifted".into())
        } else {
            Ok(())
        }
    }

    fn check_ranges(&self, layer: &Layer) -> Result<(), String> {
        let counts = [
            ("copies", self.copies),
            ("shift", self.shift),
            ("in_core_copies", self.in_core_copies),
        ];
        let is_unusable = |count: usize| count == 0 || count > LARGEST_COUNT;
        if let Some((key, _)) = counts.iter().find(|(_, count)| count.is_some_and(is_unusable)) {
            return Err(format!("`{key}` must be from 1 to {LARGEST_COUNT}"));
        }
        if self.slice.is_some_and(|s| [s.outputs, s.inputs, s.rows, s.columns].contains(&0)) {
            return Err("`slice` has a zero in it".into());
        }
        let rows = layer.shape.h;
        let channels = layer.shape.c;
        let columns = layer.shape.w.next_multiple_of(self.shift.unwrap_or(1));
        let is_inside = |tile: Tile| {
            (1..=rows).contains(&tile.rows)
                && (1..=columns).contains(&tile.columns)
                && (1..=channels).contains(&tile.channels)
        };
        if !self.tile.is_none_or(is_inside) {
            return Err(format!(
                "`tile` must be from [1, 1, 1] to [{rows}, {columns}, {channels}]"
            ));
        }
        let exist = |cores: &Vec<CoreId>| cores.iter().all(|core| core.index() < MAX_CORES);
        if self.cores.as_ref().is_some_and(|cores| cores.is_empty() || !exist(cores)) {
            return Err(format!("`cores` must list at least one core, each below {MAX_CORES}"));
        }
        Ok(())
    }
}
