//! Operators that make tensors, or reshape and reorder them by fixed rules.

use super::arrays::{
    all_coordinates, broadcast_offsets, broadcast_shape, concatenated, gather_offsets, offset_of,
    reshaped, take_along, transposed, with_size,
};
use super::call::{KernelCall, axes, axis, require_rank, sizes};
use super::kernel::{Kernel, kernel, kernel_many};
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};

pub const KERNELS: &[Kernel] = &[
    kernel("Shape", shape),
    kernel("Size", |call| Ok(Stored::from_int(call.input(0)?.elements() as i64))),
    kernel("ConstantOfShape", constant_of_shape),
    kernel("Range", range),
    kernel("EyeLike", eye_like),
    kernel("Reshape", reshape),
    kernel("Flatten", flatten),
    kernel("Squeeze", squeeze),
    kernel("Unsqueeze", unsqueeze),
    kernel("Expand", expand),
    kernel("Transpose", transpose),
    kernel("Concat", |call| concatenated(&call.all_inputs()?, call.axis(1)?)),
    kernel_many("Split", split),
    kernel("Slice", slice),
    kernel("Tile", tile),
    kernel("Pad", pad),
    kernel("CenterCropPad", center_crop_pad),
    kernel("DepthToSpace", blocks),
    kernel("SpaceToDepth", blocks),
    kernel("Trilu", triangle),
];

fn shape(call: &KernelCall) -> Result<Stored> {
    let sizes = Vec::from_iter(call.input(0)?.shape.iter().map(|&size| size as i64));
    let rank = sizes.len() as i64;
    let [start, end] = [call.int("start").unwrap_or(0), call.int("end").unwrap_or(rank)]
        .map(|at| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize);
    Ok(Stored::from_list(&sizes[start..end.max(start)]))
}

fn reshape(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let mut wanted = call.required_list(1, "shape")?;
    for (size, &old) in wanted.iter_mut().zip(&x.shape) {
        if *size == 0 && !call.flag("allowzero") {
            *size = old as i64;
        }
    }
    if let Some(free) = wanted.iter().position(|&size| size == -1) {
        let others = wanted.iter().fold(-1i64, |all, &size| all.saturating_mul(size));
        wanted[free] = x.elements() as i64 / others.max(1);
    }
    reshaped(x, sizes(wanted)?)
}

fn flatten(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let is_at_end = call.int("axis").unwrap_or(1) == x.shape.len() as i64;
    let (rows, columns) = x.shape.split_at(if is_at_end { x.shape.len() } else { call.axis(1)? });
    reshaped(x, vec![rows.iter().product(), columns.iter().product()])
}

fn squeeze(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let gone = match call.list(1, "axes").filter(|list| !list.is_empty()) {
        Some(list) => axes(&list, x.shape.len())?,
        None => (0..x.shape.len()).filter(|&axis| x.shape[axis] == 1).collect(),
    };
    let kept = (0..x.shape.len()).filter(|axis| !gone.contains(axis));
    reshaped(x, kept.map(|axis| x.shape[axis]).collect())
}

fn unsqueeze(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let list = call.required_list(1, "axes")?;
    let mut shape = x.shape.clone();
    let mut added = axes(&list, x.shape.len() + list.len())?;
    added.sort_unstable();
    added.into_iter().for_each(|axis| shape.insert(axis, 1));
    reshaped(x, shape)
}

fn broadcast(x: &Stored, shape: Vec<usize>) -> Result<Stored> {
    let sources = broadcast_offsets(&x.shape, &shape)?;
    Ok(gather_offsets(x, shape, sources))
}

fn expand(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    broadcast(x, broadcast_shape(&[&x.shape, &sizes(call.input(1)?.ints())?])?)
}

fn constant_of_shape(call: &KernelCall) -> Result<Stored> {
    let fill = match call.attribute("value").and_then(|value| value.t.clone()) {
        Some(tensor) => reshaped(&Stored::from_proto(tensor)?, vec![])?,
        None => Stored::from_floats(vec![], [0.0]),
    };
    broadcast(&fill, sizes(call.input(0)?.ints())?)
}

fn range(call: &KernelCall) -> Result<Stored> {
    let [Some(start), Some(end), Some(delta)] = [0, 1, 2].map(|position| call.non_empty(position))
    else {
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
            (0..count as i64).map(|i| start.int(0).wrapping_add(i.wrapping_mul(delta.int(0)))),
        ),
    })
}

fn eye_like(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let kind = call.int("dtype").map_or(Ok(x.kind), DataType::from_code)?;
    if x.shape.len() != 2 {
        invalid!("a tensor of shape {:?} is no matrix", x.shape);
    }
    let is_on =
        |at: Vec<usize>| f64::from(at[1] as i64 - at[0] as i64 == call.int("k").unwrap_or(0));
    Ok(Stored::from_reals(kind, x.shape.clone(), all_coordinates(&x.shape)?.map(is_on)))
}

fn transpose(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let rank = call.input(0)?.shape.len();
    match call.ints("perm") {
        Some(order) if order.len() == rank => Ok(transposed(x, &axes(order, rank)?)),
        Some(order) => invalid!("its perm {order:?} does not fit a tensor of {rank} axes"),
        None => Ok(transposed(x, &Vec::from_iter((0..rank).rev()))),
    }
}

fn split(call: &KernelCall) -> Result<Vec<Stored>> {
    let x = call.input(0)?;
    let axis = call.axis(0)?;
    match call.list(1, "split").filter(|list| !list.is_empty()) {
        Some(lengths) => cut(x, axis, &sizes(lengths)?),
        None if call.output.is_empty() => invalid!("it has no outputs"),
        None => {
            let each = x.shape[axis].div_ceil(call.output.len());
            let length = |part: usize| x.shape[axis].saturating_sub(part * each).min(each);
            cut(x, axis, &Vec::from_iter((0..call.output.len()).map(length)))
        }
    }
}

pub fn cut(x: &Stored, axis: usize, lengths: &[usize]) -> Result<Vec<Stored>> {
    if lengths.iter().try_fold(0usize, |all, &one| all.checked_add(one)) != Some(x.shape[axis]) {
        invalid!("its split {lengths:?} does not add up to {}", x.shape[axis]);
    }
    let mut indices = 0..;
    lengths
        .iter()
        .map(|&n| take_along(x, axis, &Vec::from_iter(indices.by_ref().take(n))))
        .collect()
}

fn slice(call: &KernelCall) -> Result<Stored> {
    let mut x = call.input(0)?.clone();
    let starts = call.required_list(1, "starts")?;
    let ends = call.required_list(2, "ends")?;
    let listed = call.list(3, "axes").unwrap_or((0..starts.len() as i64).collect());
    let strides = call.list(4, "steps").unwrap_or(vec![1; starts.len()]);
    if [&ends, &listed, &strides].iter().any(|list| list.len() != starts.len())
        || strides.contains(&0)
    {
        invalid!("its starts, ends, axes and steps differ in length, or a step is 0");
    }
    for (position, axis) in axes(&listed, x.shape.len())?.into_iter().enumerate() {
        let size = x.shape[axis] as i64;
        let stride = strides[position];
        let [start, end] =
            [starts[position], ends[position]].map(|at| if at < 0 { at + size } else { at });
        let indices: Vec<_> = match stride {
            1.. => (start.max(0)..end.min(size)).collect(),
            _ => (end.max(-1).saturating_add(1)..=start.max(0).min(size - 1)).rev().collect(),
        };
        x = take_along(
            &x,
            axis,
            &sizes(indices.into_iter().step_by(stride.unsigned_abs() as usize))?,
        )?;
    }
    Ok(x)
}

fn tile(call: &KernelCall) -> Result<Stored> {
    let mut x = call.input(0)?.clone();
    let repeats = sizes(call.input(1)?.ints())?;
    if repeats.len() != x.shape.len() {
        invalid!("its repeats {repeats:?} do not fit a tensor of {} axes", x.shape.len());
    }
    for (axis, times) in repeats.into_iter().enumerate() {
        let count = checked_elements(&[x.shape[axis], times])?;
        x = take_along(&x, axis, &Vec::from_iter((0..count).map(|at| at % x.shape[axis])))?;
    }
    Ok(x)
}

fn pad(call: &KernelCall) -> Result<Stored> {
    let mut x = call.input(0)?.clone();
    let pads = call.required_list(1, "pads")?;
    let rank = x.shape.len();
    let padded = axes(&call.list(3, "axes").unwrap_or((0..rank as i64).collect()), rank)?;
    if pads.len() != 2 * padded.len() {
        invalid!("its pads {pads:?} should have {} values", 2 * padded.len());
    }
    let stated = Stored::from_reals(x.kind, vec![], [call.float_or("value", 0.0)]);
    let fill = call.non_empty(2).map_or(stated, |fill| gather_offsets(fill, vec![], [0]));
    let mode = call.choice("mode", &["constant", "edge", "reflect", "wrap"])?;
    for (position, &axis) in padded.iter().enumerate() {
        let margins = Margins { before: pads[position], after: pads[padded.len() + position] };
        x = margins.around(&x, axis, mode, &fill)?;
    }
    Ok(x)
}

/// The padding of one axis. A negative amount crops.
struct Margins {
    before: i64,
    after: i64,
}

impl Margins {
    fn around(&self, x: &Stored, axis: usize, mode: &str, fill: &Stored) -> Result<Stored> {
        let whole = x.shape[axis] as i64;
        let kept = self.before.min(0).saturating_neg()..whole.saturating_add(self.after.min(0));
        let x = take_along(x, axis, &sizes(kept)?)?;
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
                [before, after].map(|n| broadcast(fill, with_size(&x.shape, axis, n as usize)));
            return concatenated(&[&before?, &x, &after?], axis);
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
        take_along(&x, axis, &sizes((-before..size + after).map(source))?)
    }
}

fn center_crop_pad(call: &KernelCall) -> Result<Stored> {
    let mut x = call.input(0)?.clone();
    let all: Vec<_> = (0..x.shape.len() as i64).collect();
    let zero = Stored::from_reals(x.kind, vec![], [0.0]);
    let axes = axes(call.ints("axes").unwrap_or(&all), all.len())?;
    for (axis, size) in axes.into_iter().zip(call.input(1)?.ints()) {
        let added = size.saturating_sub(x.shape[axis] as i64);
        x = Margins { before: added / 2, after: added - added / 2 }
            .around(&x, axis, "constant", &zero)?;
    }
    Ok(x)
}

/// DepthToSpace and SpaceToDepth.
fn blocks(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let side = call.positive("blocksize")?;
    let [n, c, h, w] = require_rank(x, "input")?;
    let area = side * side;
    let spreads = call.is("DepthToSpace");
    let divides = if spreads { c % area == 0 } else { h % side == 0 && w % side == 0 };
    if !divides {
        invalid!("its blocksize {side} does not divide a tensor of shape {:?}", x.shape);
    }
    // The same elements, with the blocks in the channels and with the blocks in the image.
    let deep =
        if spreads { x.shape.clone() } else { vec![n, c.saturating_mul(area), h / side, w / side] };
    let wide = if spreads { vec![n, c / area, h * side, w * side] } else { x.shape.clone() };
    checked_elements(&deep)?;
    let is_depth_first = call.choice("mode", &["DCR", "CRD"])? == "DCR";
    let deep_offsets = all_coordinates(&wide)?.map(|at| {
        let cell = at[2] % side * side + at[3] % side;
        let channel = if is_depth_first { cell * wide[1] + at[1] } else { at[1] * area + cell };
        offset_of(&deep, &[at[0], channel, at[2] / side, at[3] / side])
    });
    if spreads {
        return Ok(gather_offsets(x, wide.clone(), deep_offsets));
    }
    let mut sources = vec![0; x.elements()];
    deep_offsets.enumerate().for_each(|(source, target)| sources[target] = source);
    Ok(gather_offsets(x, deep.clone(), sources))
}

fn triangle(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let shift = call.integer(1).unwrap_or(0);
    let row = axis(-2, x.shape.len())?;
    let zero = Stored::from_reals(x.kind, vec![1], [0.0]);
    let with_zero = concatenated(&[&reshaped(x, vec![x.elements()])?, &zero], 0)?;
    let source = |(offset, at): (usize, Vec<usize>)| {
        let above = at[row + 1] as i64 - at[row] as i64;
        let is_kept = if call.int("upper") == Some(0) { above <= shift } else { above >= shift };
        if is_kept { offset } else { x.elements() }
    };
    Ok(gather_offsets(
        &with_zero,
        x.shape.clone(),
        all_coordinates(&x.shape)?.enumerate().map(source),
    ))
}
