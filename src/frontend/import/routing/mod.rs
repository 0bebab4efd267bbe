//! Mixtures of experts, whose nodes follow indices that the chip itself computes.
//!
//! A *router* is a TopK or an ArgMax between layers. Programs have no branches and no indirect
//! addresses, so its indices never exist as numbers. The chip computes a mask of zeros and ones in
//! their place, runs every expert on every token, and multiplies by the mask.
//!
//! The nodes after a router are not matched against patterns. Each tensor that the chip cannot hold
//! as the model defines it gets a [`Mark`], which says what stands for it, and a node that reads one
//! is either done on those stand-ins or refused.
//!
//! | Module | Job |
//! |---|---|
//! | `picks` | Routers, and the nodes that read their indices |
//! | `counts` | Masks that the model holds as integers |
//! | `lists` | NonZero, which lists an expert's tokens |
//! | `rows` | The nodes that work on such a list row by row, as the expert itself does |
//! | `dispatch` | Gathering the listed tokens, and scattering their results |
//! | `experts` | Finds the experts' layers, for the report |

mod counts;
mod dispatch;
mod experts;
mod lists;
mod picks;
mod rows;

pub use experts::Experts;

use super::Importer;
use super::tensors::Side;
use crate::frontend::builder::Value;
use crate::frontend::operators::{Operator, Scope};
use lists::{List, ListId};
use picks::Router;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid, unsupported};
use pimc_onnx::{NodeExt, NodeProto, Stored};
use rows::Rows;
use rustc_hash::FxHashMap;

/// The operators that only move the elements of their first input, or of all for a Concat.
const MOVES: &str =
    "Concat Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile Transpose Unsqueeze";

/// What the importer knows of the routers so far.
#[derive(Default)]
pub struct Routing {
    routers: Vec<Router>,
    lists: Vec<List>,
    /// By the model's names.
    marks: FxHashMap<String, Mark>,
}

/// What a tensor's binding stands for.
#[derive(Clone)]
enum Mark {
    /// A router's indices. The binding is a constant that numbers them, as [`Router`] says.
    Picks,
    /// Integers on the chip, which holds them as floats.
    Count,
    /// A tensor with a row for each entry of a list. The binding has one for each possible entry.
    Rows(Rows),
    /// A shape that holds a list's length. The binding is for the longest list, and `if_empty` for
    /// an empty one.
    Length { list: ListId, if_empty: Stored },
}

impl Routing {
    /// Whether the tensor's binding only stands in for it, even if that is a constant.
    pub fn is_stand_in(&self, name: &str) -> bool {
        self.marks.contains_key(name)
    }

    /// Whether the tensor is bound as for the longest list, and so is not the model's own.
    pub fn is_padded(&self, name: &str) -> bool {
        matches!(self.marks.get(name), Some(Mark::Rows(_) | Mark::Length { .. }))
    }
}

impl Importer<'_> {
    /// Does the node if it is a router, or needs what one has made. Says whether it has.
    pub(super) fn route(&mut self, node: &NodeProto, operator: &'static Operator) -> Result<bool> {
        let marks = Vec::from_iter(node.reads().filter_map(|name| self.routing.marks.get(name)));
        let has = |is_kind: fn(&Mark) -> bool| marks.iter().copied().any(is_kind);
        let has_picks = has(|mark| matches!(mark, Mark::Picks));
        let has_counts = has(|mark| matches!(mark, Mark::Count));
        let is_listed = has(|mark| matches!(mark, Mark::Rows(_) | Mark::Length { .. }));
        let mut hosted = node.reads().filter_map(|name| self.tensors.hosted(name));
        let is_after_chip = hosted.any(|source| source.side == Side::After);
        if !marks.is_empty() && is_after_chip || is_listed && (has_picks || has_counts) {
            return cannot_follow();
        }
        if is_listed {
            self.on_listed(node, operator)?;
        } else if is_one_of(node, "Shape Size") {
            return Ok(false);
        } else if has_picks {
            self.on_picks(node, operator)?;
        } else if has_counts || self.reads_routed_mask(node, operator) {
            self.on_counts(node, operator)?;
        } else if self.is_router(node, operator) {
            self.add_router(node)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Whether the node, after a router and before a layer, turns the chip's values into a mask or
    /// into integers.
    fn reads_routed_mask(&self, node: &NodeProto, operator: &Operator) -> bool {
        !self.routing.routers.is_empty()
            && (node.is("NonZero") || cast_target(node).is_some_and(|kind| !kind.is_float()))
            && self.is_between_layers(node, operator)
    }

    /// Whether the node reads from the chip, and the host can do it neither before nor afterwards.
    fn is_between_layers(&self, node: &NodeProto, operator: &Operator) -> bool {
        node.input.first().is_some_and(|name| self.tensors.is_on_chip(name))
            && !self.tensors.topology.can_finish(node)
            && self.host_prefix(node, operator).is_none()
    }

    fn mark(&mut self, name: &str, mark: Mark) -> Result<()> {
        if self.tensors.topology.is_output(name) {
            unsupported!(
                "its result {name:?} is an output, but the chip has only a mask in place of a \
                 router's indices; export the model without that output"
            );
        }
        self.routing.marks.insert(name.into(), mark);
        Ok(())
    }

    fn mark_results(&mut self, node: &NodeProto, mark: &Mark) -> Result<()> {
        node.writes().try_for_each(|name| self.mark(name, mark.clone()))
    }

    fn mark_of(&self, node: &NodeProto, place: usize) -> Option<&Mark> {
        self.routing.marks.get(node.input.get(place)?)
    }

    /// The binding of the input at `place`.
    fn operand(&mut self, node: &NodeProto, place: usize) -> Result<Value> {
        self.chip_value(node.input.get(place).map_or("", |name| name))
    }

    /// The input at `place`, which must be a constant of the model's.
    fn setting(&self, node: &NodeProto, place: usize) -> Result<Stored> {
        let value = node.input.get(place).and_then(|name| self.tensors.constant(name));
        match value.and_then(Value::stored) {
            Some(stored) if self.mark_of(node, place).is_none() => Ok(stored),
            _ => cannot_follow(),
        }
    }

    /// Does a node whose bindings are all constants.
    fn fold_stand_ins(&mut self, node: &NodeProto, operator: &'static Operator) -> Result<()> {
        let Some(values) = self.fold(node, operator)? else { return cannot_follow() };
        self.define_values(node, values)
    }

    /// Binds the node's only result to a value that the chip has as `kind`.
    fn define_as(&mut self, node: &NodeProto, value: Value, kind: DataType) -> Result<()> {
        self.define_values(node, vec![value])?;
        node.writes().for_each(|name| self.tensors.note_kind(name, Some(kind)));
        if kind.is_float() || kind == DataType::Bool {
            return Ok(());
        }
        self.mark_results(node, &Mark::Count)
    }

    fn kind_of(&self, node: &NodeProto, place: usize) -> Option<DataType> {
        self.tensors.kind(node.input.get(place)?)
    }
}

fn cannot_follow<T>() -> Result<T> {
    unsupported!(
        "it depends on the experts that a router picks, in a way that a program without branches \
         cannot follow; export the experts as a loop over all of them, each with the tokens that \
         a mask or torch.where selects"
    )
}

fn is_one_of(node: &NodeProto, operators: &str) -> bool {
    operators.split(' ').any(|operator| node.is(operator))
}

fn cast_target(node: &NodeProto) -> Option<DataType> {
    DataType::from_code(node.int("to").filter(|_| node.is("Cast"))?).ok()
}

/// The node's attribute `axis`, counted from the start.
fn axis_of(node: &NodeProto, default: i64, rank: usize) -> Result<usize> {
    let axis = node.int("axis").unwrap_or(default);
    if !(-(rank as i64)..rank as i64).contains(&axis) {
        invalid!("its axis {axis} is outside a tensor of {rank} axes");
    }
    Ok(axis.rem_euclid(rank as i64) as usize)
}

/// `value` with a new axis of size 1 at `axis`.
fn with_axis(value: &Value, axis: usize) -> Result<Value> {
    let (outer, inner) = value.shape().split_at(axis);
    value.reshape([outer, &[1], inner].concat())
}

/// The order that takes the last of `rank` axes to `axis`.
fn last_to(axis: usize, rank: usize) -> Vec<usize> {
    (0..axis).chain([rank - 1]).chain(axis..rank - 1).collect()
}
