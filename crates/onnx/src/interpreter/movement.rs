//! Operators that make tensors, or reshape and reorder them by fixed rules.

use super::layout::{
    common_shape, flat, joined, picked, positions, repeated, reshaped, resized, taken, transposed,
};
use super::step::{Step, axes, axis, sizes};
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};

pub fn shape(step: &Step) -> Result<Stored> {
    let sizes = Vec::from_iter(step.input(0)?.shape.iter().map(|&size| size as i64));
    let rank = sizes.len() as i64;
    let [start, end] = [step.int("start").unwrap_or(0), step.int("end").unwrap_or(rank)]
        .map(|at| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize);
    Ok(Stored::from_list(&sizes[start..end.max(start)]))
}

pub fn reshape(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let mut wanted = step.required_list(1, "shape")?;
    for (size, &old) in wanted.iter_mut().zip(&x.shape) {
        if *size == 0 && !step.flag("allowzero") {
            *size = old as i64;
        }
    }
    if let Some(free) = wanted.iter().position(|&size| size == -1) {
        let others = wanted.iter().fold(-1i64, |all, &size| all.saturating_mul(size));
        wanted[free] = x.elements() as i64 / others.max(1);
    }
    reshaped(x, sizes(wanted)?)
}

pub fn flatten(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let is_at_end = step.int("axis").unwrap_or(1) == x.shape.len() as i64;
    let (rows, columns) = x.shape.split_at(if is_at_end { x.shape.len() } else { step.axis(1)? });
    reshaped(x, vec![rows.iter().product(), columns.iter().product()])
}

pub fn squeeze(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let gone = match step.list(1, "axes").filter(|list| !list.is_empty()) {
        Some(list) => axes(&list, x.shape.len())?,
        None => (0..x.shape.len()).filter(|&axis| x.shape[axis] == 1).collect(),
    };
    let kept = (0..x.shape.len()).filter(|axis| !gone.contains(axis));
    reshaped(x, kept.map(|axis| x.shape[axis]).collect())
}

pub fn unsqueeze(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let list = step.required_list(1, "axes")?;
    let mut shape = x.shape.clone();
    let mut added = axes(&list, x.shape.len() + list.len())?;
    added.sort_unstable();
    added.into_iter().for_each(|axis| shape.insert(axis, 1));
    reshaped(x, shape)
}

fn broadcast(x: &Stored, shape: Vec<usize>) -> Result<Stored> {
    let sources = repeated(&x.shape, &shape)?;
    Ok(picked(x, shape, sources))
}

pub fn expand(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    broadcast(x, common_shape(&[&x.shape, &sizes(step.input(1)?.ints())?])?)
}

pub fn constant_of_shape(step: &Step) -> Result<Stored> {
    let fill = match step.attribute("value").and_then(|value| value.t.clone()) {
        Some(tensor) => reshaped(&Stored::from_proto(tensor)?, vec![])?,
        None => Stored::from_floats(vec![], [0.0]),
    };
    broadcast(&fill, sizes(step.input(0)?.ints())?)
}

pub fn range(step: &Step) -> Result<Stored> {
    let [Some(start), Some(end), Some(delta)] = [0, 1, 2].map(|place| step.filled(place)) else {
        invalid!("it needs a start, a limit and a step");
    };
    if delta.real(0) == 0.0 {
        invalid!("its step is 0");
    }
    let distance = if start.kind.is_float() {
        end.real(0) - start.real(0)
    } else {
        end.int(0).saturating_sub(start.int(0)) as f64
    };
    let count = checked_elements(&[(distance / delta.real(0)).ceil() as usize])?;
    Ok(match start.kind {
        kind if kind.is_float() => {
            let values = (0..count).map(|i| start.real(0) + i as f64 * delta.real(0));
            Stored::from_reals(kind, vec![count], values)
        }
        kind => Stored::from_ints(
            kind,
            vec![count],
            (0..count as i64).map(|i| start.int(0) + i * delta.int(0)),
        ),
    })
}

pub fn eye_like(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let kind = step.int("dtype").map_or(Ok(x.kind), DataType::from_code)?;
    if x.shape.len() != 2 {
        invalid!("a tensor of shape {:?} is no matrix", x.shape);
    }
    let is_on =
        |at: Vec<usize>| f64::from(at[1] as i64 - at[0] as i64 == step.int("k").unwrap_or(0));
    Ok(Stored::from_reals(kind, x.shape.clone(), positions(&x.shape)?.map(is_on)))
}

pub fn transpose(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let rank = step.input(0)?.shape.len();
    match step.ints("perm") {
        Some(order) if order.len() == rank => Ok(transposed(x, &axes(order, rank)?)),
        Some(order) => invalid!("its perm {order:?} does not fit a tensor of {rank} axes"),
        None => Ok(transposed(x, &Vec::from_iter((0..rank).rev()))),
    }
}

pub fn split(step: &Step) -> Result<Vec<Stored>> {
    let x = step.input(0)?;
    let axis = step.axis(0)?;
    match step.list(1, "split").filter(|list| !list.is_empty()) {
        Some(lengths) => cut(x, axis, &sizes(lengths)?),
        None => {
            let each = x.shape[axis].div_ceil(step.output.len());
            let length = |part: usize| x.shape[axis].saturating_sub(part * each).min(each);
            cut(x, axis, &Vec::from_iter((0..step.output.len()).map(length)))
        }
    }
}

pub fn cut(x: &Stored, axis: usize, lengths: &[usize]) -> Result<Vec<Stored>> {
    if lengths.iter().try_fold(0usize, |all, &one| all.checked_add(one)) != Some(x.shape[axis]) {
        invalid!("its split {lengths:?} does not add up to {}", x.shape[axis]);
    }
    let mut indices = 0..;
    lengths.iter().map(|&n| taken(x, axis, &Vec::from_iter(indices.by_ref().take(n)))).collect()
}

pub fn slice(step: &Step) -> Result<Stored> {
    let mut x = step.input(0)?.clone();
    let starts = step.required_list(1, "starts")?;
    let ends = step.required_list(2, "ends")?;
    let listed = step.list(3, "axes").unwrap_or((0..starts.len() as i64).collect());
    let strides = step.list(4, "steps").unwrap_or(vec![1; starts.len()]);
    if [&ends, &listed, &strides].iter().any(|list| list.len() != starts.len())
        || strides.contains(&0)
    {
        invalid!("its starts, ends, axes and steps differ in length, or a step is 0");
    }
    for (place, axis) in axes(&listed, x.shape.len())?.into_iter().enumerate() {
        let size = x.shape[axis] as i64;
        let stride = strides[place];
        let [start, end] =
            [starts[place], ends[place]].map(|at| if at < 0 { at + size } else { at });
        let indices: Vec<_> = match stride {
            1.. => (start.max(0)..end.min(size)).collect(),
            _ => (end.max(-1).saturating_add(1)..=start.max(0).min(size - 1)).rev().collect(),
        };
        x = taken(&x, axis, &sizes(indices.into_iter().step_by(stride.unsigned_abs() as usize))?)?;
    }
    Ok(x)
}

pub fn tile(step: &Step) -> Result<Stored> {
    let mut x = step.input(0)?.clone();
    let repeats = sizes(step.input(1)?.ints())?;
    if repeats.len() != x.shape.len() {
        invalid!("its repeats {repeats:?} do not fit a tensor of {} axes", x.shape.len());
    }
    for (axis, times) in repeats.into_iter().enumerate() {
        let count = checked_elements(&[x.shape[axis], times])?;
        x = taken(&x, axis, &Vec::from_iter((0..count).map(|at| at % x.shape[axis])))?;
    }
    Ok(x)
}

pub fn pad(step: &Step) -> Result<Stored> {
    let mut x = step.input(0)?.clone();
    let pads = step.required_list(1, "pads")?;
    let rank = x.shape.len();
    let padded = axes(&step.list(3, "axes").unwrap_or((0..rank as i64).collect()), rank)?;
    if pads.len() != 2 * padded.len() {
        invalid!("its pads {pads:?} should have {} values", 2 * padded.len());
    }
    let stated = Stored::from_reals(x.kind, vec![], [step.real("value", 0.0)]);
    let fill = step.filled(2).map_or(stated, |fill| picked(fill, vec![], [0]));
    let mode = step.choice("mode", &["constant", "edge", "reflect", "wrap"])?;
    for (place, &axis) in padded.iter().enumerate() {
        let margins = Margins { before: pads[place], after: pads[padded.len() + place] };
        x = margins.around(&x, axis, mode, &fill)?;
    }
    Ok(x)
}

/// A negative one crops.
struct Margins {
    before: i64,
    after: i64,
}

impl Margins {
    fn around(&self, x: &Stored, axis: usize, mode: &str, fill: &Stored) -> Result<Stored> {
        let whole = x.shape[axis] as i64;
        let kept = self.before.min(0).saturating_neg()..whole.saturating_add(self.after.min(0));
        let x = taken(x, axis, &sizes(kept)?)?;
        // A crop that is longer than the axis goes on into the other side's margin.
        let rest = |margin: i64, other: i64| {
            margin.saturating_add(whole.saturating_add(other).min(0)).max(0)
        };
        let size = x.shape[axis] as i64;
        let before = rest(self.before, self.after);
        let after = rest(self.after, self.before);
        let total =
            checked_elements(&[size.saturating_add(before).saturating_add(after) as usize])?;
        if mode == "constant" {
            let [before, after] =
                [before, after].map(|n| broadcast(fill, resized(&x.shape, axis, n as usize)));
            return joined(&[&before?, &x, &after?], axis);
        }
        if size == 0 && total > 0 {
            invalid!("an empty axis has nothing to pad with");
        }
        let source = |at: i64| match mode {
            "edge" => at.clamp(0, size - 1),
            "wrap" => at.rem_euclid(size),
            _ => {
                let period = (2 * size - 2).max(1);
                at.rem_euclid(period).min((-at).rem_euclid(period))
            }
        };
        taken(&x, axis, &sizes((-before..size + after).map(source))?)
    }
}

pub fn center_crop_pad(step: &Step) -> Result<Stored> {
    let mut x = step.input(0)?.clone();
    let all: Vec<_> = (0..x.shape.len() as i64).collect();
    let zero = Stored::from_reals(x.kind, vec![], [0.0]);
    for (axis, size) in
        axes(step.ints("axes").unwrap_or(&all), all.len())?.into_iter().zip(step.input(1)?.ints())
    {
        let added = size.saturating_sub(x.shape[axis] as i64);
        x = Margins { before: added / 2, after: added - added / 2 }
            .around(&x, axis, "constant", &zero)?;
    }
    Ok(x)
}

/// DepthToSpace and SpaceToDepth.
pub fn blocks(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let side = step.count("blocksize")?;
    let (&[n, c, h, w], area) = (&*x.shape, side.saturating_mul(side)) else {
        invalid!("its input has the shape {:?}, and must have 4 axes", x.shape);
    };
    let (deep, wide) = match step.is("DepthToSpace") {
        true if c % area == 0 => (x.shape.clone(), vec![n, c / area, h * side, w * side]),
        false if h % side == 0 && w % side == 0 => {
            (vec![n, c * area, h / side, w / side], x.shape.clone())
        }
        _ => invalid!("its blocksize {side} does not divide a tensor of shape {:?}", x.shape),
    };
    let is_depth_first = step.choice("mode", &["DCR", "CRD"])? == "DCR";
    let deep_offsets = positions(&wide)?.map(|at| {
        let cell = at[2] % side * side + at[3] % side;
        let channel = if is_depth_first { cell * wide[1] + at[1] } else { at[1] * area + cell };
        flat(&deep, &[at[0], channel, at[2] / side, at[3] / side])
    });
    if step.is("DepthToSpace") {
        return Ok(picked(x, wide.clone(), deep_offsets));
    }
    let mut sources = vec![0; x.elements()];
    deep_offsets.enumerate().for_each(|(source, target)| sources[target] = source);
    Ok(picked(x, deep.clone(), sources))
}

pub fn triangle(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let shift = step.filled(1).map_or(0, |k| k.int(0));
    let row = axis(-2, x.shape.len())?;
    let zero = Stored::from_reals(x.kind, vec![1], [0.0]);
    let with_zero = joined(&[&reshaped(x, vec![x.elements()])?, &zero], 0)?;
    let source = |(offset, at): (usize, Vec<usize>)| {
        let above = at[row + 1] as i64 - at[row] as i64;
        let is_kept = if step.int("upper") == Some(0) { above <= shift } else { above >= shift };
        if is_kept { offset } else { x.elements() }
    };
    Ok(picked(&with_zero, x.shape.clone(), positions(&x.shape)?.enumerate().map(source)))
}
