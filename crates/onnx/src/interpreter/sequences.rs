//! Operators on sequences, which are lists of tensors.

use super::Item;
use super::arrays::{concatenated, resolve_index, stacked, unstacked};
use super::call::{KernelCall, axis, sizes};
use super::movement::cut;
use crate::model::{NodeExt, Stored};
use pimc_base::Result;

/// Takes the sequence that is the node's first input, or an empty one if that is none.
pub type SequenceKernel = fn(&KernelCall, Vec<Stored>) -> Result<Item>;

pub const KERNELS: &[(&str, SequenceKernel)] = &[
    ("SequenceEmpty", |_, _| Ok(Item::Sequence(Vec::new()))),
    ("SequenceConstruct", |call, _| {
        Ok(Item::Sequence(call.all_inputs()?.into_iter().cloned().collect()))
    }),
    ("SplitToSequence", |call, _| split_to_sequence(call).map(Item::Sequence)),
    ("SequenceInsert", insert),
    ("SequenceErase", erase),
    ("SequenceAt", element_at),
    ("SequenceLength", |_, list| Ok(Item::Tensor(Stored::from_int(list.len() as i64)))),
    ("ConcatFromSequence", |call, list| concat_from_sequence(call, &list).map(Item::Tensor)),
];

fn insert(call: &KernelCall, mut list: Vec<Stored>) -> Result<Item> {
    let index = match call.integer(2) {
        Some(index) if index != list.len() as i64 => resolve_index(index, list.len())?,
        _ => list.len(),
    };
    list.insert(index, call.input(1)?.clone());
    Ok(Item::Sequence(list))
}

fn erase(call: &KernelCall, mut list: Vec<Stored>) -> Result<Item> {
    list.remove(resolve_index(call.integer(1).unwrap_or(-1), list.len())?);
    Ok(Item::Sequence(list))
}

fn element_at(call: &KernelCall, mut list: Vec<Stored>) -> Result<Item> {
    Ok(Item::Tensor(list.remove(resolve_index(call.integer(1).unwrap_or(0), list.len())?)))
}

fn concat_from_sequence(call: &KernelCall, list: &[Stored]) -> Result<Stored> {
    let rank = list.first().map_or(1, |x| x.shape.len());
    let given = call.int("axis").unwrap_or(0);
    if call.flag("new_axis") {
        stacked(list, axis(given, rank + 1)?)
    } else {
        concatenated(&Vec::from_iter(list), axis(given, rank)?)
    }
}

fn split_to_sequence(call: &KernelCall) -> Result<Vec<Stored>> {
    let x = call.input(0)?;
    let axis = call.axis(0)?;
    let each = match call.optional(1) {
        None if call.int("keepdims") == Some(0) => return unstacked(x, axis),
        None => 1,
        Some(each) if each.shape.is_empty() => each.int(0).max(1) as usize,
        Some(lengths) => return cut(x, axis, &sizes(lengths.ints())?),
    };
    let starts = (0..x.shape[axis]).step_by(each);
    cut(x, axis, &Vec::from_iter(starts.map(|start| each.min(x.shape[axis] - start))))
}
