//! What a mapping file can say of a layer.

mod entry;
mod file;
mod names;

pub use entry::Entry;
pub use file::{Pins, mapping_file, parse};

use super::{Layer, Network, SliceSize, Tile, Unfolding};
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
    pub unfolding: Option<Form>,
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
    /// It says nothing of the layer's own form, so [`parse`] moves it out.
    #[serde(skip_serializing)]
    stage: Option<usize>,
    /// Only written. A width changes the model, and is taken out of a file before it is parsed.
    #[serde(skip_serializing_if = "Option::is_none")]
    weight_bits: Option<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    Im2col,
    Rows,
    Columns,
    Taps,
    Vector,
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
            Form::Im2col => Some(Unfolding::Im2col),
            Form::Rows => Some(Unfolding::Rows),
            Form::Columns => Some(Unfolding::Columns),
            Form::Taps => Some(Unfolding::Taps),
            Form::Vector => None,
        }
    }

    pub fn asks_for_crossbars(&self) -> bool {
        self.crossbar_unfolding().is_some()
            || self.shift.is_some()
            || self.in_core_copies.is_some()
            || self.slice.is_some()
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether both say the same of the crossbars. Their tiles may differ.
    pub fn has_crossbars_of(&self, other: &Self) -> bool {
        *self == Self { tile: self.tile, ..other.clone() }
    }

    /// With what it leaves open taken from `other`.
    fn or(self, other: Self) -> Self {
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
    fn for_no_weights(&self) -> Self {
        Self { tile: self.tile, cores: self.cores.clone(), stage: self.stage, ..Self::default() }
    }

    fn check(&self, layer: &Layer, network: &Network) -> Result<(), String> {
        self.check_ranges(layer)?;
        let Some(conv) = layer.convolution() else {
            return if self.asks_for_crossbars() {
                Err("it has no weights, so only `copies`, `tile`, `cores` and `stage` apply".into())
            } else {
                Ok(())
            };
        };
        let users = network.users[conv.weights].iter();
        let positions =
            || users.clone().map(|&user| network[user].shape.positions()).fold(0, usize::max);
        let is_vector = self.unfolding == Some(Form::Vector);
        let x = conv.linear.window.x;
        if self.copies.is_some_and(|copies| copies > positions()) && !layer.is_depthwise() {
            Err(format!("it has {} output positions, so it cannot use more copies", positions()))
        } else if is_vector && !layer.is_depthwise() {
            Err("only a depthwise convolution can run on the vector unit".into())
        } else if is_vector && self.asks_for_crossbars() {
            Err("`shift`, `in_core_copies` and `slice` do not apply on the vector unit".into())
        } else if self.unfolding == Some(Form::Columns)
            && Unfolding::Columns.overlap(x, self.shift.unwrap_or(1)) == 0
        {
            Err("`columns` needs windows that overlap along a row with no dilation, and a `shift` that divides (kernel columns - 1) / stride".into())
        } else if self.unfolding == Some(Form::Taps)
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
