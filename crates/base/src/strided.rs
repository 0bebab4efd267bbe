//! Walking a strided view of an array.

/// Those of a row-major array.
pub fn dense_strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|next| shape[next..].iter().product()).collect()
}

/// The offset of each element of a view, in row-major order.
pub fn offsets(shape: &[usize], strides: &[usize]) -> impl Iterator<Item = usize> {
    let mut index = vec![0; shape.len()];
    let mut next = 0;
    (0..shape.iter().product()).map(move |_: usize| {
        let offset = next;
        for axis in (0..shape.len()).rev() {
            if index[axis] + 1 < shape[axis] {
                index[axis] += 1;
                next += strides[axis];
                break;
            }
            next -= index[axis] * strides[axis];
            index[axis] = 0;
        }
        offset
    })
}
