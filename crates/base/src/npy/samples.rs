//! Splitting a file's arrays into a model's samples, and joining the results in the same way.

use super::ArraySource;
use crate::tensor::{Array, ArrayData, Arrays};
use crate::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};

pub struct Samples {
    /// At least one.
    pub samples: Vec<Arrays>,
    pub notices: Vec<String>,
    layout: Layout,
}

/// How a file holds its samples.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Single,
    /// Along an extra leading axis.
    Stacked,
    /// Along the model's own leading axis, whose size this is.
    Batched(usize),
}

/// The inputs that a file of samples is to give.
pub struct Wanted<'a> {
    pub shapes: &'a BTreeMap<String, Vec<usize>>,
    /// Those whose values no result depends on. They are zeros, whatever the file holds.
    pub unread: BTreeSet<String>,
}

/// Reads an array for each input. A model's only input takes a file's only array, whatever its
/// name. An empty input may be left out.
pub fn read_samples(source: impl Into<ArraySource>, wanted: &Wanted) -> Result<Samples> {
    let source = &source.into();
    let refuse = |cause: String| Error::Usage(format!("{source}: {cause}"));
    let contents = super::read(source, |name| wanted.shapes.contains_key(name))?;
    let needed = Vec::from_iter(wanted.needed().map(|(name, _)| name.as_str()));
    let mut agreed = None;
    let mut notices = Vec::new();
    let mut samples = vec![Arrays::new()];
    for (name, shape) in wanted.needed() {
        let named = contents.arrays.get(name).map(AsRef::as_ref);
        let array = named.or(contents.only().filter(|_| needed.len() == 1));
        let array = array.ok_or_else(|| {
            let names = needed.join(", ");
            refuse(format!("has no array {name}; give an .npz file with the arrays {names}"))
        })?;
        let found = &super::require_elements(source, array)?.shape;
        let (layout, count) =
            layout_of(found, shape).ok_or_else(|| refuse(wrong_shape(name, found, shape)))?;
        let (first, _, expected) = *agreed.get_or_insert((name, layout, count));
        if count != expected {
            return Err(refuse(format!("{first} has {expected} samples, but {name} has {count}")));
        }
        samples.resize(count, Arrays::new());
        for (index, sample) in samples.iter_mut().enumerate() {
            sample.insert(name.clone(), part(array, shape, index));
        }
    }
    for (name, shape) in wanted.shapes.iter().filter(|(name, _)| !needed.contains(&name.as_str())) {
        match contents.arrays.get(name).map(|array| &array.shape) {
            Some(found) if layout_of(found, shape).is_some() => {}
            Some(found) if shape.contains(&0) => {
                return Err(refuse(wrong_shape(name, found, shape)));
            }
            Some(found) => notices.push(format!(
                "no result depends on the values of {name}, so its array of shape {found:?} is \
                 ignored; the model was compiled for {shape:?}"
            )),
            None => {}
        }
        let zeros = Array::zeros(shape.clone());
        samples.iter_mut().for_each(|sample| _ = sample.insert(name.clone(), zeros.clone()));
    }
    Ok(Samples { samples, notices, layout: agreed.map_or(Layout::Single, |(_, layout, _)| layout) })
}

fn wrong_shape(name: &str, found: &[usize], shape: &[usize]) -> String {
    format!(
        "input {name} has shape {found:?}, but the model was compiled for {shape:?}; an extra \
         leading axis may hold several samples"
    )
}

impl Wanted<'_> {
    fn needed(&self) -> impl Iterator<Item = (&String, &Vec<usize>)> {
        self.shapes
            .iter()
            .filter(|(name, shape)| !self.unread.contains(*name) && !shape.contains(&0))
    }
}

impl Samples {
    /// Joins each sample's results along the axis that the inputs were split on.
    pub fn join(&self, results: impl IntoIterator<Item = Arrays>) -> Arrays {
        join(results.into_iter().collect(), self.layout)
    }
}

/// Joins arrays of the same name along a new leading axis.
pub fn stack(parts: Vec<Arrays>) -> Arrays {
    join(parts, Layout::Stacked)
}

/// Arrays whose shapes differ, as detections do, stay apart as `NAME.0`, `NAME.1` and so on.
fn join(parts: Vec<Arrays>, layout: Layout) -> Arrays {
    let count = parts.len();
    let mut joined = Arrays::new();
    let is_ragged = |name: &String| {
        let mut shapes = parts.iter().map(|part| part.get(name).map(|array| &array.shape));
        shapes.next().is_some_and(|first| shapes.any(|shape| shape != first))
    };
    let ragged: BTreeSet<_> =
        parts.iter().flatten().map(|(name, _)| name.clone()).filter(is_ragged).collect();
    let numbered = parts.into_iter().enumerate();
    let arrays =
        numbered.flat_map(|(index, part)| part.into_iter().map(move |named| (index, named)));
    for (index, (name, mut array)) in arrays {
        if ragged.contains(&name) {
            joined.insert(format!("{name}.{index}"), array);
            continue;
        }
        match (joined.get_mut(&name).map(|whole| &mut whole.data), &array.data) {
            (Some(ArrayData::F32(whole)), ArrayData::F32(more)) => whole.extend(more),
            (Some(ArrayData::I64(whole)), ArrayData::I64(more)) => whole.extend(more),
            _ => {
                match (layout, array.shape.first_mut()) {
                    (Layout::Single, _) => {}
                    (Layout::Batched(batch), Some(size)) if *size == batch => *size *= count,
                    _ => array.shape.insert(0, count),
                }
                joined.insert(name, array);
            }
        }
    }
    joined
}

fn layout_of(found: &[usize], wanted: &[usize]) -> Option<(Layout, usize)> {
    match (found, wanted) {
        _ if found == wanted => Some((Layout::Single, 1)),
        ([count, each @ ..], _) if each == wanted => Some((Layout::Stacked, *count)),
        ([all, each @ ..], [batch, rest @ ..]) if each == rest && all.is_multiple_of(*batch) => {
            Some((Layout::Batched(*batch), all / batch.max(&1)))
        }
        _ => None,
    }
}

fn part(array: &Array, shape: &[usize], index: usize) -> Array {
    let size: usize = shape.iter().product();
    let range = index * size..(index + 1) * size;
    match &array.data {
        ArrayData::F32(values) => Array::floats(shape.to_vec(), values[range].to_vec()),
        ArrayData::I64(values) => Array::integers(shape.to_vec(), values[range].to_vec()),
    }
}
