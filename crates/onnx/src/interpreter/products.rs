//! Matrix products, Einsum and determinants.

use super::activations::fused;
use super::arrays::{broadcast_offsets, broadcast_shape, reshaped, transposed};
use super::call::KernelCall;
use super::elementwise::{ADD, MUL, SUB};
use super::kernel::{Kernel, kernel};
use crate::equation::Equation;
use crate::model::{NodeExt, Stored};
use ndarray::ArrayView2;
use pimc_base::limits::checked_elements;
use pimc_base::strided::{dense_strides, offsets};
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid, too_large};

pub const KERNELS: &[Kernel] = &[
    kernel("MatMul", |call| matmul(call.input(0)?, call.input(1)?)),
    kernel("Gemm", gemm),
    kernel("FusedGemm", |call| fused(call, gemm(call)?)),
    kernel("Einsum", einsum),
    kernel("Det", determinant),
    kernel("MatMulInteger", |call| {
        matmul(&less_zero_point(call, 0, 1)?, &less_zero_point(call, 1, 0)?)
    }),
];

pub fn matrix(values: &[f64], rows: usize, columns: usize) -> ArrayView2<'_, f64> {
    ArrayView2::from_shape((rows, columns), &values[..rows * columns]).expect("the length fits")
}

/// NumPy's `matmul`.
pub fn matmul(left: &Stored, right: &Stored) -> Result<Stored> {
    let (left_batch, rows, inner) = match &*left.shape {
        [batch @ .., rows, inner] => (batch, Some(*rows), *inner),
        [inner] => (&[][..], None, *inner),
        [] => invalid!("a matrix product needs at least one axis in each operand"),
    };
    let (right_batch, columns) = match &*right.shape {
        [batch @ .., depth, columns] if *depth == inner => (batch, Some(*columns)),
        [depth] if *depth == inner => (&[][..], None),
        _ => invalid!("shapes {:?} and {:?} cannot be multiplied", left.shape, right.shape),
    };
    let batch = broadcast_shape(&[left_batch, right_batch])?;
    let shape: Vec<_> = batch.iter().copied().chain(rows).chain(columns).collect();
    let mut values = Vec::with_capacity(checked_elements(&shape)?);
    let rows = rows.unwrap_or(1);
    let columns = columns.unwrap_or(1);
    let [a, b] = [left, right].map(|operand| Vec::from_iter(operand.reals()));
    for (first, second) in broadcast_offsets(left_batch, &batch)?
        .into_iter()
        .zip(broadcast_offsets(right_batch, &batch)?)
    {
        let first = matrix(&a[first * rows * inner..], rows, inner);
        values.extend(first.dot(&matrix(&b[second * inner * columns..], inner, columns)));
    }
    Ok(Stored::from_reals(left.kind, shape, values))
}

fn gemm(call: &KernelCall) -> Result<Stored> {
    let operand = |position, flag| match call.input(position)? {
        x if x.shape.len() != 2 && call.opset < 29 => {
            invalid!("a tensor of shape {:?} is no matrix", x.shape)
        }
        x if call.flag(flag)
            && let rank @ 2.. = x.shape.len() =>
        {
            Ok(transposed(x, &Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2]))))
        }
        x => Ok(x.clone()),
    };
    let times = |x: &Stored, name| {
        MUL.apply(x, &Stored::from_floats(vec![], [call.float_or(name, 1.0) as f32]))
    };
    let product = times(&matmul(&operand(0, "transA")?, &operand(1, "transB")?)?, "alpha")?;
    match call.optional(2) {
        Some(bias) => reshaped(&ADD.apply(&product, &times(bias, "beta")?)?, product.shape),
        None => Ok(product),
    }
}

/// Multiplications that one Einsum may take.
const MAX_TERMS: usize = 1 << 36;

/// A sum over every value of every label.
fn einsum(call: &KernelCall) -> Result<Stored> {
    let inputs = call.all_inputs()?;
    let shapes: Vec<_> = inputs.iter().map(|input| &*input.shape).collect();
    let equation = Equation::parse(call.text("equation").unwrap_or_default(), &shapes)?;
    let summed = equation.sizes.keys().filter(|label| !equation.output.contains(label));
    let labels: Vec<_> = equation.output.iter().chain(summed).collect();
    let space: Vec<_> = labels.iter().map(|label| equation.sizes[label]).collect();
    if space.iter().fold(1usize, |all, &size| all.saturating_mul(size)) > MAX_TERMS {
        too_large!("its sum is past the limit of {MAX_TERMS} terms");
    }
    let strides = |(input, own): (&&Stored, &Vec<_>)| {
        let axes = || own.iter().zip(&input.shape).zip(dense_strides(&input.shape));
        let along = |label| {
            axes()
                .filter(|&((own, &size), _)| own == label && size > 1)
                .map(|(_, stride)| stride)
                .sum()
        };
        Vec::<usize>::from_iter(labels.iter().map(|&label| along(label)))
    };
    let strides: Vec<_> = inputs.iter().zip(&equation.inputs).map(strides).collect();
    let mut cursors: Vec<_> = strides.iter().map(|strides| offsets(&space, strides)).collect();
    let values: Vec<Vec<_>> = inputs.iter().map(|input| input.reals().collect()).collect();
    let mut term = || -> f64 {
        cursors
            .iter_mut()
            .zip(&values)
            .filter_map(|(cursor, values)| Some(values[cursor.next()?]))
            .product()
    };
    let (shape, inner) = space.split_at(equation.output.len());
    let sums = (0..checked_elements(shape)?)
        .map(|_| (0..inner.iter().product()).map(|_: usize| term()).sum());
    Ok(Stored::from_reals(inputs[0].kind, shape.into(), sums))
}

fn determinant(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let (batch, size) = match &*x.shape {
        [batch @ .., rows, columns] if rows == columns && *rows > 0 => (batch, *rows),
        _ => invalid!("a tensor of shape {:?} holds no square matrices", x.shape),
    };
    let values = Vec::from_iter(x.reals());
    let each =
        values.chunks(size * size).map(|one| eliminated(one.chunks(size).map(Vec::from).collect()));
    Ok(Stored::from_reals(x.kind, batch.into(), each))
}

/// The product of the pivots of Gaussian elimination.
fn eliminated(mut rows: Vec<Vec<f64>>) -> f64 {
    let mut product = 1.0;
    for column in 0..rows.len() {
        let size = |row: &usize| rows[*row][column].abs();
        let best = (0..rows.len()).max_by(|a, b| size(a).total_cmp(&size(b))).unwrap_or(0);
        let pivot = rows.remove(best);
        product *= if best % 2 == 0 { pivot[column] } else { -pivot[column] };
        for row in rows.iter_mut().filter(|_| pivot[column] != 0.0) {
            let factor = row[column] / pivot[column];
            row.iter_mut().zip(&pivot).for_each(|(value, above)| *value -= factor * above);
        }
    }
    product
}

/// An integer operand less its zero point, a list of which runs along the axis `from_end`.
pub fn less_zero_point(call: &KernelCall, position: usize, from_end: usize) -> Result<Stored> {
    let x = call.input(position)?.cast(DataType::I32);
    match call.non_empty(position + 2) {
        Some(list) if list.shape.len() == 1 => {
            SUB.apply(&x, &reshaped(list, [&*list.shape, &vec![1; from_end]].concat())?)
        }
        Some(zero_points) => SUB.apply(&x, zero_points),
        None => Ok(x),
    }
}
