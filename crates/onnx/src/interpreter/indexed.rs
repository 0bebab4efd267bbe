//! Operators that read or write the elements that another tensor names.

use super::arrays::{
    all_coordinates, gather_offsets, offset_of, reshaped, resolve_index, take_along, with_size,
};
use super::call::{KernelCall, axis, require_elements};
use super::elementwise::{ADD, Binary, MAX, MIN, MUL};
use super::kernel::{Kernel, kernel};
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::{Result, invalid, unsupported};

pub const KERNELS: &[Kernel] = &[
    kernel("Gather", gather),
    kernel("GatherElements", gather_elements),
    kernel("GatherND", gather_slices),
    kernel("Scatter", scatter_elements),
    kernel("ScatterElements", scatter_elements),
    kernel("ScatterND", scatter_slices),
    kernel("ArrayFeatureExtractor", extract_features),
    kernel("TensorScatter", write_cache),
    kernel("OneHot", one_hot),
    kernel("ReverseSequence", reverse_sequences),
];

fn looked_up(x: &Stored, axis: usize, indices: &Stored) -> Result<Stored> {
    let indices = indices.ints().map(|index| resolve_index(index, x.shape[axis]));
    take_along(x, axis, &indices.collect::<Result<Vec<_>>>()?)
}

fn gather(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let indices = call.input(1)?;
    let axis = call.axis(0)?;
    let shape = [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat();
    reshaped(&looked_up(x, axis, indices)?, shape)
}

fn extract_features(call: &KernelCall) -> Result<Stored> {
    let x = match call.input(0)? {
        list if list.shape.len() < 2 => reshaped(list, vec![1, list.elements()])?,
        x => x.clone(),
    };
    looked_up(&x, x.shape.len() - 1, call.input(1)?)
}

/// The element of the data that each index of GatherElements or ScatterElements names.
fn element_offsets(call: &KernelCall) -> Result<Vec<usize>> {
    let x = call.input(0)?;
    let indices = call.input(1)?;
    let axis = call.axis(0)?;
    let fits = |other: usize| other == axis || indices.shape[other] <= x.shape[other];
    if indices.shape.len() != x.shape.len() || !(0..x.shape.len()).all(fits) {
        invalid!("indices of shape {:?} do not fit data of shape {:?}", indices.shape, x.shape);
    }
    let offset = |(mut at, index): (Vec<usize>, i64)| {
        at[axis] = resolve_index(index, x.shape[axis])?;
        Ok(offset_of(&x.shape, &at))
    };
    all_coordinates(&indices.shape)?.zip(indices.ints()).map(offset).collect()
}

fn gather_elements(call: &KernelCall) -> Result<Stored> {
    Ok(gather_offsets(call.input(0)?, call.input(1)?.shape.clone(), element_offsets(call)?))
}

/// The elements of the data that the index tuples of GatherND or ScatterND name.
struct Slices {
    shape: Vec<usize>,
    offsets: Vec<usize>,
}

fn slices(call: &KernelCall) -> Result<Slices> {
    let x = call.input(0)?;
    let indices = call.input(1)?;
    let batch = usize::try_from(call.int("batch_dims").unwrap_or(0)).unwrap_or(usize::MAX);
    let fits = |&(&depth, tuples): &(&usize, &[usize])| {
        batch <= tuples.len()
            && batch + depth <= x.shape.len()
            && tuples[..batch] == x.shape[..batch]
    };
    let Some((&depth, tuples)) = indices.shape.split_last().filter(fits) else {
        invalid!("indices of shape {:?} do not fit data of shape {:?}", indices.shape, x.shape);
    };
    let (named, rest) = x.shape.split_at(batch + depth);
    let shape = [tuples, rest].concat();
    let run = rest.iter().product::<usize>();
    let mut offsets = Vec::with_capacity(checked_elements(&shape)?);
    for (tuple, mut at) in all_coordinates(tuples)?.enumerate() {
        at.truncate(batch);
        for (position, &size) in named[batch..].iter().enumerate() {
            at.push(resolve_index(indices.int(tuple * depth + position), size)?);
        }
        offsets.extend((offset_of(named, &at) * run..).take(run));
    }
    Ok(Slices { shape, offsets })
}

fn gather_slices(call: &KernelCall) -> Result<Stored> {
    let Slices { shape, offsets } = slices(call)?;
    Ok(gather_offsets(call.input(0)?, shape, offsets))
}

fn scatter_elements(call: &KernelCall) -> Result<Stored> {
    scattered(call, call.input(2)?, &element_offsets(call)?)
}

fn scatter_slices(call: &KernelCall) -> Result<Stored> {
    scattered(call, call.input(2)?, &slices(call)?.offsets)
}

/// TensorScatter.
fn write_cache(call: &KernelCall) -> Result<Stored> {
    let cache = call.input(0)?;
    let update = call.input(1)?;
    let axis = call.axis(-2)?;
    if update.shape.len() != cache.shape.len()
        || with_size(&update.shape, axis, cache.shape[axis]) != cache.shape
    {
        invalid!("an update of shape {:?} does not fit a cache of {:?}", update.shape, cache.shape);
    }
    require_elements(call.optional(2), "write_indices", cache.shape[0])?;
    let wraps = call.choice("mode", &["linear", "circular"])? == "circular";
    let target = |mut at: Vec<usize>| {
        let start = call.optional(2).map_or(0, |starts| starts.int(at[0]));
        let position = start.saturating_add(at[axis] as i64);
        let size = cache.shape[axis];
        at[axis] = resolve_index(
            if wraps { position.rem_euclid(size.max(1) as i64) } else { position },
            size,
        )?;
        Ok(offset_of(&cache.shape, &at))
    };
    scattered(
        call,
        update,
        &all_coordinates(&update.shape)?.map(target).collect::<Result<Vec<_>>>()?,
    )
}

fn scattered(call: &KernelCall, updates: &Stored, targets: &[usize]) -> Result<Stored> {
    let x = call.input(0)?;
    if updates.elements() != targets.len() {
        invalid!("it has {} updates for {} places", updates.elements(), targets.len());
    }
    if call.text("reduction") == Some("mean") {
        unsupported!("its reduction \"mean\" is not supported");
    }
    let join = match call.choice("reduction", &["none", "add", "mul", "max", "min"])? {
        "add" => ADD,
        "mul" => MUL,
        "max" => MAX,
        "min" => MIN,
        _ => Binary { real: |_, new| new, whole: |_, new| Some(new) },
    };
    if x.kind.is_float() {
        let mut values: Vec<_> = x.reals().collect();
        for (&at, new) in targets.iter().zip(updates.reals()) {
            values[at] = (join.real)(values[at], new);
        }
        return Ok(x.like(values));
    }
    let mut values: Vec<_> = x.ints().collect();
    for (&at, new) in targets.iter().zip(updates.ints()) {
        values[at] = (join.whole)(values[at], new).unwrap_or(new);
    }
    Ok(Stored::from_ints(x.kind, x.shape.clone(), values))
}

fn one_hot(call: &KernelCall) -> Result<Stored> {
    let indices = call.input(0)?;
    let values = call.input(2)?;
    let depth = call.scalar(1).unwrap_or(0.0) as usize;
    if depth == 0 || values.elements() != 2 {
        invalid!("it needs a positive depth and two values");
    }
    let mut shape = indices.shape.clone();

    let added = axis(call.int("axis").unwrap_or(-1), shape.len() + 1)?;
    shape.insert(added, depth);
    let is_hot = |mut at: Vec<usize>| {
        let class = at.remove(added);
        let index = indices.int(offset_of(&indices.shape, &at));
        // A negative index counts from the end, and one outside the depth marks nothing.
        usize::from(index == class as i64 || index == class as i64 - depth as i64)
    };
    Ok(gather_offsets(values, shape.clone(), all_coordinates(&shape)?.map(is_hot)))
}

fn reverse_sequences(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let lengths = call.input(1)?;
    let batch = axis(call.int("batch_axis").unwrap_or(1), x.shape.len())?;
    let time = axis(call.int("time_axis").unwrap_or(0), x.shape.len())?;
    let fits = |length| (0..=x.shape[time] as i64).contains(&length);
    if lengths.elements() != x.shape[batch] || !lengths.ints().all(fits) {
        invalid!("its lengths do not fit a tensor of shape {:?}", x.shape);
    }
    let source = |mut at: Vec<usize>| {
        let length = lengths.int(at[batch]) as usize;
        at[time] = length.checked_sub(at[time] + 1).unwrap_or(at[time]);
        offset_of(&x.shape, &at)
    };
    Ok(gather_offsets(x, x.shape.clone(), all_coordinates(&x.shape)?.map(source)))
}
