//! Matrix products, Einsum and determinants.

use super::elementwise::{ADD, MUL};
use super::layout::{common_shape, repeated, reshaped, strides, transposed};
use super::step::Step;
use crate::equation::Equation;
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::strided::offsets;
use pimc_base::{Result, invalid, too_large};
use tract_onnx::prelude::tract_ndarray::ArrayView2;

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
    let batch = common_shape(&[left_batch, right_batch])?;
    let shape: Vec<_> = batch.iter().copied().chain(rows).chain(columns).collect();
    let mut values = Vec::with_capacity(checked_elements(&shape)?);
    let rows = rows.unwrap_or(1);
    let columns = columns.unwrap_or(1);
    let [a, b] = [left, right].map(|operand| Vec::from_iter(operand.reals()));
    for (first, second) in
        repeated(left_batch, &batch)?.into_iter().zip(repeated(right_batch, &batch)?)
    {
        let first = matrix(&a[first * rows * inner..], rows, inner);
        values.extend(first.dot(&matrix(&b[second * inner * columns..], inner, columns)));
    }
    Ok(Stored::from_reals(left.kind, shape, values))
}

pub fn gemm(step: &Step) -> Result<Stored> {
    let operand = |place, flag| match step.input(place)? {
        x if x.shape.len() != 2 && step.opset < 29 => {
            invalid!("a tensor of shape {:?} is no matrix", x.shape)
        }
        x if step.flag(flag)
            && let rank @ 2.. = x.shape.len() =>
        {
            Ok(transposed(x, &Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2]))))
        }
        x => Ok(x.clone()),
    };
    let times = |x: &Stored, name| {
        MUL.apply(x, &Stored::from_floats(vec![], [step.real(name, 1.0) as f32]))
    };
    let product = times(&matmul(&operand(0, "transA")?, &operand(1, "transB")?)?, "alpha")?;
    match step.optional(2) {
        Some(bias) => reshaped(&ADD.apply(&product, &times(bias, "beta")?)?, product.shape),
        None => Ok(product),
    }
}

/// Multiplications that one Einsum may take.
const MAX_TERMS: usize = 1 << 36;

/// A sum over every value of every label.
pub fn einsum(step: &Step) -> Result<Stored> {
    let inputs = step.all_inputs()?;
    let shapes: Vec<_> = inputs.iter().map(|input| &*input.shape).collect();
    let equation = Equation::parse(step.text("equation").unwrap_or_default(), &shapes)?;
    let summed = equation.sizes.keys().filter(|label| !equation.output.contains(label));
    let labels: Vec<_> = equation.output.iter().chain(summed).collect();
    let space: Vec<_> = labels.iter().map(|label| equation.sizes[label]).collect();
    if space.iter().fold(1usize, |all, &size| all.saturating_mul(size)) > MAX_TERMS {
        too_large!("its sum is past the limit of {MAX_TERMS} terms");
    }
    let steps = |(input, own): (&&Stored, &Vec<_>)| {
        let axes = || own.iter().zip(&input.shape).zip(strides(&input.shape));
        let along = |label| {
            axes().filter(|&((own, &size), _)| own == label && size > 1).map(|(_, step)| step).sum()
        };
        Vec::<usize>::from_iter(labels.iter().map(|&label| along(label)))
    };
    let steps: Vec<_> = inputs.iter().zip(&equation.inputs).map(steps).collect();
    let mut walks: Vec<_> = steps.iter().map(|steps| offsets(&space, steps)).collect();
    let values: Vec<Vec<_>> = inputs.iter().map(|input| input.reals().collect()).collect();
    let mut term = || -> f64 {
        walks
            .iter_mut()
            .zip(&values)
            .filter_map(|(walk, values)| Some(values[walk.next()?]))
            .product()
    };
    let (shape, inner) = space.split_at(equation.output.len());
    let sums = (0..checked_elements(shape)?)
        .map(|_| (0..inner.iter().product()).map(|_: usize| term()).sum());
    Ok(Stored::from_reals(inputs[0].kind, shape.into(), sums))
}

pub fn determinant(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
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
