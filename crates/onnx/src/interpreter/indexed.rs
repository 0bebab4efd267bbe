//! Operators that read or write the elements that another tensor names.

use super::elementwise::{ADD, Binary, MAX, MIN, MUL};
use super::layout::{flat, picked, positions, reshaped, resized, taken, wrapped};
use super::step::{Step, axis};
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::{Result, invalid, unsupported};

fn looked_up(x: &Stored, axis: usize, indices: &Stored) -> Result<Stored> {
    let indices = indices.ints().map(|index| wrapped(index, x.shape[axis]));
    taken(x, axis, &indices.collect::<Result<Vec<_>>>()?)
}

pub fn gather(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let indices = step.input(1)?;
    let axis = step.axis(0)?;
    let shape = [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat();
    reshaped(&looked_up(x, axis, indices)?, shape)
}

pub fn extract_features(step: &Step) -> Result<Stored> {
    let x = match step.input(0)? {
        list if list.shape.len() < 2 => reshaped(list, vec![1, list.elements()])?,
        x => x.clone(),
    };
    looked_up(&x, x.shape.len() - 1, step.input(1)?)
}

/// The element of the data that each index of GatherElements or ScatterElements names.
fn element_offsets(step: &Step) -> Result<Vec<usize>> {
    let x = step.input(0)?;
    let indices = step.input(1)?;
    let axis = step.axis(0)?;
    let fits = |other: usize| other == axis || indices.shape[other] <= x.shape[other];
    if indices.shape.len() != x.shape.len() || !(0..x.shape.len()).all(fits) {
        invalid!("indices of shape {:?} do not fit data of shape {:?}", indices.shape, x.shape);
    }
    let offset = |(mut at, index): (Vec<usize>, i64)| {
        at[axis] = wrapped(index, x.shape[axis])?;
        Ok(flat(&x.shape, &at))
    };
    positions(&indices.shape)?.zip(indices.ints()).map(offset).collect()
}

pub fn gather_elements(step: &Step) -> Result<Stored> {
    Ok(picked(step.input(0)?, step.input(1)?.shape.clone(), element_offsets(step)?))
}

/// The elements of the data that the index tuples of GatherND or ScatterND name.
struct Slices {
    shape: Vec<usize>,
    offsets: Vec<usize>,
}

fn slices(step: &Step) -> Result<Slices> {
    let x = step.input(0)?;
    let indices = step.input(1)?;
    let batch = usize::try_from(step.int("batch_dims").unwrap_or(0)).unwrap_or(usize::MAX);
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
    for (tuple, mut at) in positions(tuples)?.enumerate() {
        at.truncate(batch);
        for (place, &size) in named[batch..].iter().enumerate() {
            at.push(wrapped(indices.int(tuple * depth + place), size)?);
        }
        offsets.extend((flat(named, &at) * run..).take(run));
    }
    Ok(Slices { shape, offsets })
}

pub fn gather_slices(step: &Step) -> Result<Stored> {
    let Slices { shape, offsets } = slices(step)?;
    Ok(picked(step.input(0)?, shape, offsets))
}

pub fn scatter_elements(step: &Step) -> Result<Stored> {
    scattered(step, step.input(2)?, &element_offsets(step)?)
}

pub fn scatter_slices(step: &Step) -> Result<Stored> {
    scattered(step, step.input(2)?, &slices(step)?.offsets)
}

/// TensorScatter.
pub fn write_cache(step: &Step) -> Result<Stored> {
    let cache = step.input(0)?;
    let update = step.input(1)?;
    let axis = step.axis(-2)?;
    if update.shape.len() != cache.shape.len()
        || resized(&update.shape, axis, cache.shape[axis]) != cache.shape
    {
        invalid!("an update of shape {:?} does not fit a cache of {:?}", update.shape, cache.shape);
    }
    let wraps = step.choice("mode", &["linear", "circular"])? == "circular";
    let target = |mut at: Vec<usize>| {
        let place = step.optional(2).map_or(0, |starts| starts.int(at[0])) + at[axis] as i64;
        let size = cache.shape[axis];
        at[axis] = wrapped(if wraps { place.rem_euclid(size.max(1) as i64) } else { place }, size)?;
        Ok(flat(&cache.shape, &at))
    };
    scattered(step, update, &positions(&update.shape)?.map(target).collect::<Result<Vec<_>>>()?)
}

fn scattered(step: &Step, updates: &Stored, targets: &[usize]) -> Result<Stored> {
    let x = step.input(0)?;
    if updates.elements() != targets.len() {
        invalid!("it has {} updates for {} places", updates.elements(), targets.len());
    }
    if step.text("reduction") == Some("mean") {
        unsupported!("its reduction \"mean\" is not supported");
    }
    let join = match step.choice("reduction", &["none", "add", "mul", "max", "min"])? {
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

pub fn one_hot(step: &Step) -> Result<Stored> {
    let indices = step.input(0)?;
    let values = step.input(2)?;
    let (Some(depth @ 1.0..), 2) = (step.scalar(1), values.elements()) else {
        invalid!("it needs a positive depth and two values");
    };
    let mut shape = indices.shape.clone();
    let depth = depth as usize;
    let added = axis(step.int("axis").unwrap_or(-1), shape.len() + 1)?;
    shape.insert(added, depth);
    let is_hot = |mut at: Vec<usize>| {
        let class = at.remove(added);
        usize::from(
            wrapped(indices.int(flat(&indices.shape, &at)), depth).is_ok_and(|hot| hot == class),
        )
    };
    Ok(picked(values, shape.clone(), positions(&shape)?.map(is_hot)))
}

pub fn reverse_sequences(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let lengths = step.input(1)?;
    let batch = axis(step.int("batch_axis").unwrap_or(1), x.shape.len())?;
    let time = axis(step.int("time_axis").unwrap_or(0), x.shape.len())?;
    let fits = |length| (0..=x.shape[time] as i64).contains(&length);
    if lengths.elements() != x.shape[batch] || !lengths.ints().all(fits) {
        invalid!("its lengths do not fit a tensor of shape {:?}", x.shape);
    }
    let source = |mut at: Vec<usize>| {
        let length = lengths.int(at[batch]) as usize;
        at[time] = length.checked_sub(at[time] + 1).unwrap_or(at[time]);
        flat(&x.shape, &at)
    };
    Ok(picked(x, x.shape.clone(), positions(&x.shape)?.map(source)))
}
