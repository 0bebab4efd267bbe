//! Indexing, broadcasting and slicing of dense row-major tensors.
//!
//! An element has *coordinates*, one for each axis, and an *offset* in the row-major order. Most
//! kernels that move elements compute the offset that each result comes from, and call
//! [`gather_offsets`]. Each result's size is checked against the limits before it is allocated.

use crate::model::Stored;
use pimc_base::limits::checked_elements;
use pimc_base::strided::{self, dense_strides};
use pimc_base::{Result, invalid};

/// An index that may count from the end.
pub fn resolve_index(index: i64, size: usize) -> Result<usize> {
    match usize::try_from(if index < 0 { index + size as i64 } else { index }) {
        Ok(index) if index < size => Ok(index),
        _ => invalid!("index {index} is outside an axis of {size} elements"),
    }
}

pub fn offset_of(shape: &[usize], at: &[usize]) -> usize {
    shape.iter().zip(at).fold(0, |offset, (size, at)| offset * size + at)
}

pub fn coordinates_of(shape: &[usize], mut offset: usize) -> Vec<usize> {
    let mut at = vec![0; shape.len()];
    for (at, size) in at.iter_mut().zip(shape).rev() {
        *at = offset % size;
        offset /= size;
    }
    at
}

/// Those of every element, in row-major order.
pub fn all_coordinates(shape: &[usize]) -> Result<impl Iterator<Item = Vec<usize>>> {
    Ok((0..checked_elements(shape)?).map(|offset| coordinates_of(shape, offset)))
}

/// `shape`, with another size on one axis.
pub fn with_size(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    [&shape[..axis], &[size], &shape[axis + 1..]].concat()
}

/// The shape that all of these broadcast to, by NumPy's rules.
pub fn broadcast_shape(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
    let size = |from_end: usize| {
        let sizes = shapes.iter().filter_map(|shape| shape.iter().rev().nth(from_end));
        let mut sizes = sizes.filter(|&&size| size != 1);
        match sizes.next() {
            Some(first) if sizes.any(|size| size != first) => {
                invalid!("the shapes {shapes:?} do not broadcast together")
            }
            first => Ok(first.copied().unwrap_or(1)),
        }
    };
    (0..rank).rev().map(size).collect()
}

/// For each element of a tensor of shape `to`, the element of one of shape `from` that it repeats.
pub fn broadcast_offsets(from: &[usize], to: &[usize]) -> Result<Vec<usize>> {
    if broadcast_shape(&[from, to])? != to {
        invalid!("a tensor of shape {from:?} does not broadcast to {to:?}");
    }
    checked_elements(to)?;
    let own = from
        .iter()
        .zip(dense_strides(from))
        .map(|(&size, stride)| if size == 1 { 0 } else { stride });
    let strides: Vec<_> = std::iter::repeat_n(0, to.len() - from.len()).chain(own).collect();
    Ok(strided::offsets(to, &strides).collect())
}

/// The elements of `x`, broadcast to `shape`.
pub fn broadcast_reals(x: &Stored, shape: &[usize]) -> Result<Vec<f64>> {
    if x.shape == shape {
        return Ok(x.reals().collect());
    }
    Ok(broadcast_offsets(&x.shape, shape)?.into_iter().map(|at| x.real(at)).collect())
}

pub fn reshaped(x: &Stored, shape: Vec<usize>) -> Result<Stored> {
    if shape.iter().try_fold(1usize, |all, &size| all.checked_mul(size)) != Some(x.elements()) {
        invalid!("a tensor of shape {:?} cannot take the shape {shape:?}", x.shape);
    }
    // An empty tensor's other sizes could be anything, and overflow later.
    if x.elements() == 0 {
        checked_elements(&shape)?;
    }
    Ok(Stored { shape, ..x.clone() })
}

/// The tensor of this shape whose elements are those of `x` at `sources`.
pub fn gather_offsets(
    x: &Stored,
    shape: Vec<usize>,
    sources: impl IntoIterator<Item = usize>,
) -> Stored {
    let width = x.kind.bytes();
    let mut bytes = Vec::new();
    sources.into_iter().for_each(|at| bytes.extend_from_slice(&x.bytes[at * width..][..width]));
    Stored { kind: x.kind, shape, bytes: bytes.into() }
}

/// `x` with these indices of `axis`.
pub fn take_along(x: &Stored, axis: usize, indices: &[usize]) -> Result<Stored> {
    debug_assert!(indices.iter().all(|&index| index < x.shape[axis]), "indices lie in the axis");
    let shape = with_size(&x.shape, axis, indices.len());
    let mut bytes = Vec::with_capacity(checked_elements(&shape)? * x.kind.bytes());
    let run = dense_strides(&x.shape)[axis] * x.kind.bytes();
    for outer in 0..x.shape[..axis].iter().product() {
        for index in indices {
            bytes.extend_from_slice(&x.bytes[(outer * x.shape[axis] + index) * run..][..run]);
        }
    }
    Ok(Stored { kind: x.kind, shape, bytes: bytes.into() })
}

pub fn concatenated(parts: &[&Stored], axis: usize) -> Result<Stored> {
    let Some(first) = parts.iter().find(|part| part.elements() > 0).or(parts.first()) else {
        invalid!("it has nothing to join");
    };
    let parts: Vec<_> = parts.iter().map(|part| part.cast(first.kind.computed())).collect();
    let others = |x: &Stored| (axis < x.shape.len()).then(|| with_size(&x.shape, axis, 0));
    if let Some(odd) =
        parts.iter().find(|part| others(part).is_none() || others(part) != others(first))
    {
        invalid!("shapes {:?} and {:?} cannot be joined on axis {axis}", first.shape, odd.shape);
    }
    let shape = with_size(&first.shape, axis, parts.iter().map(|part| part.shape[axis]).sum());
    let kind = parts[0].kind;
    let mut bytes = Vec::with_capacity(checked_elements(&shape)? * kind.bytes());
    let rounds = shape[..axis].iter().product();
    for round in 0..rounds {
        for part in &parts {
            let run = part.bytes.len() / rounds;
            bytes.extend_from_slice(&part.bytes[round * run..][..run]);
        }
    }
    Ok(Stored { kind, shape, bytes: bytes.into() })
}

/// Joins tensors along a new axis.
pub fn stacked(parts: &[Stored], axis: usize) -> Result<Stored> {
    let raised = |part: &Stored| match part.shape.split_at_checked(axis) {
        Some((before, after)) => reshaped(part, [before, &[1], after].concat()),
        None => invalid!("tensors of different ranks cannot be stacked"),
    };
    let parts = parts.iter().map(raised).collect::<Result<Vec<_>>>()?;
    concatenated(&parts.iter().collect::<Vec<_>>(), axis)
}

fn permuted_offsets(shape: &[usize], order: &[usize]) -> Vec<usize> {
    let pick = |all: &[usize]| Vec::from_iter(order.iter().map(|&axis| all[axis]));
    strided::offsets(&pick(shape), &pick(&dense_strides(shape))).collect()
}

pub fn transposed(x: &Stored, order: &[usize]) -> Stored {
    assert_eq!(order.len(), x.shape.len(), "the order must name every axis");
    let shape = order.iter().map(|&axis| x.shape[axis]).collect();
    gather_offsets(x, shape, permuted_offsets(&x.shape, order))
}

/// A tensor's elements in *lanes*. A lane has all the elements along some axes, at fixed
/// coordinates on the others: the lanes of a matrix along axis 1 are its rows.
pub struct Lanes {
    offsets: Vec<usize>,
    count: usize,
}

impl Lanes {
    pub fn along(shape: &[usize], axes: &[usize]) -> Self {
        let kept: Vec<_> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
        let count = kept.iter().map(|&axis| shape[axis]).product();
        Self { offsets: permuted_offsets(shape, &[&kept, axes].concat()), count }
    }

    /// The offsets of each lane's elements.
    pub fn iter(&self) -> impl Iterator<Item = &[usize]> {
        let length = self.offsets.len() / self.count.max(1);
        (0..self.count).map(move |lane| &self.offsets[lane * length..][..length])
    }
}

/// `x` after `change` has been applied to each of its lanes along `axes`.
pub fn map_lanes(x: &Stored, axes: &[usize], change: impl Fn(&mut [f64])) -> Vec<f64> {
    let mut all: Vec<_> = x.reals().collect();
    for lane in Lanes::along(&x.shape, axes).iter() {
        let mut values: Vec<_> = lane.iter().map(|&at| all[at]).collect();
        change(&mut values);
        lane.iter().zip(values).for_each(|(&at, value)| all[at] = value);
    }
    all
}

/// Undoes [`stacked`].
pub fn unstacked(x: &Stored, axis: usize) -> Result<Vec<Stored>> {
    let shape = [&x.shape[..axis], &x.shape[axis + 1..]].concat();
    (0..x.shape[axis])
        .map(|index| reshaped(&take_along(x, axis, &[index])?, shape.clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_run_along_their_axes() {
        let lanes = |axes| Vec::from_iter(Lanes::along(&[2, 3], axes).iter().map(Vec::from));
        assert_eq!(lanes(&[1]), [[0, 1, 2], [3, 4, 5]]);
        assert_eq!(lanes(&[0]), [[0, 3], [1, 4], [2, 5]]);
        assert_eq!(Lanes::along(&[2, 0], &[1]).iter().count(), 2);
    }

    #[test]
    fn broadcasting_repeats_axes_of_one_element() {
        assert_eq!(broadcast_shape(&[&[2, 1], &[3]]).unwrap(), [2, 3]);
        assert_eq!(broadcast_offsets(&[2, 1], &[2, 3]).unwrap(), [0, 0, 0, 1, 1, 1]);
        assert_eq!(broadcast_offsets(&[3], &[2, 3]).unwrap(), [0, 1, 2, 0, 1, 2]);
        assert!(broadcast_offsets(&[2, 3], &[3]).is_err());
    }
}
