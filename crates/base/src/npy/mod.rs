//! NumPy's `.npy` and `.npz` files, and arrays in memory that stand in for one.

mod samples;
mod source;

pub use samples::{Samples, Wanted, read_samples, stack};
pub use source::ArraySource;

use crate::Result;
use crate::strided::offsets;
use crate::tensor::{Array, ArrayData, Arrays};
use npyz::{DType, NpyFile, TypeChar, WriterBuilder};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::path::Path;

const NPY_MAGIC: &[u8] = b"\x93NUMPY";
const ZIP_MAGIC: &[u8] = b"PK";
/// NumPy's own limit. The parser's time grows steeply with a header's length and nesting.
const MAX_HEADER_BYTES: usize = 10_000;
const MAX_HEADER_BRACKETS: usize = 2;

/// The arrays that are `wanted`, or else the only one. That of an `.npy` file has an empty name.
fn read(source: &ArraySource, wanted: impl Fn(&str) -> bool) -> Result<Contents<'_>> {
    let contents = match source {
        ArraySource::File(path) => read_file(path, wanted),
        ArraySource::Memory(arrays) => select(arrays, wanted),
    };
    contents.map_err(|cause| source.invalid(cause))
}

/// Its extension does not matter.
fn read_file(path: &Path, wanted: impl Fn(&str) -> bool) -> io::Result<Contents<'static>> {
    let bytes = std::fs::read(path)?;
    if bytes.starts_with(NPY_MAGIC) {
        Ok(Contents { arrays: [(String::new(), Cow::Owned(decode_npy(&bytes)?))].into(), count: 1 })
    } else if bytes.starts_with(ZIP_MAGIC) {
        decode_npz(&bytes, wanted)
    } else {
        Err(io::Error::other("not a NumPy file; write it with numpy.save or numpy.savez"))
    }
}

/// Anyone can build an [`Array`], so its shape is checked as that of a file is.
fn select(given: &Arrays, wanted: impl Fn(&str) -> bool) -> io::Result<Contents<'_>> {
    let mut arrays = BTreeMap::new();
    for (name, array) in given.iter().filter(|(name, _)| given.len() == 1 || wanted(name)) {
        let Array { shape, data } = array;
        let held = match data {
            ArrayData::F32(values) => values.len(),
            ArrayData::I64(values) => values.len(),
        };
        if shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size)) != held {
            let label = if name.is_empty() { String::new() } else { format!(" {name:?}") };
            let cause = format!("the array{label} has the shape {shape:?}, but {held} elements");
            return Err(io::Error::other(cause));
        }
        arrays.insert(name.clone(), Cow::Borrowed(array));
    }
    Ok(Contents { arrays, count: given.len() })
}

struct Contents<'a> {
    arrays: BTreeMap<String, Cow<'a, Array>>,
    /// With those that were not read.
    count: usize,
}

impl Contents<'_> {
    fn only(&self) -> Option<&Array> {
        self.arrays.values().next().filter(|_| self.count == 1).map(Cow::as_ref)
    }
}

/// Those of the arrays whose names are `wanted`.
pub fn read_named(source: impl Into<ArraySource>, wanted: impl Fn(&str) -> bool) -> Result<Arrays> {
    let source = source.into();
    let arrays = read(&source, &wanted)?.arrays.into_iter().filter(|(name, _)| wanted(name));
    Ok(arrays.map(|(name, array)| (name, array.into_owned())).collect())
}

/// The only array, which must not be empty.
pub fn read_one(source: impl Into<ArraySource>) -> Result<Array> {
    let source = &source.into();
    let contents = read(source, |_| false)?;
    let Some(array) = contents.only() else {
        return Err(source.invalid(format!("holds {} arrays, where one is needed", contents.count)));
    };
    require_elements(source, array).cloned()
}

fn require_elements<'a>(source: &ArraySource, array: &'a Array) -> Result<&'a Array> {
    if array.shape.contains(&0) {
        return Err(source.invalid(format!("the array is empty: its shape is {:?}", array.shape)));
    }
    Ok(array)
}

pub fn encode_npy(array: &Array) -> io::Result<Vec<u8>> {
    fn encode<T: npyz::AutoSerialize + Copy>(shape: &[u64], values: &[T]) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let options = npyz::WriteOptions::new().default_dtype().shape(shape);
        let mut writer = options.writer(&mut bytes).begin_nd()?;
        writer.extend(values.iter().copied())?;
        writer.finish()?;
        Ok(bytes)
    }
    let shape: Vec<_> = array.shape.iter().map(|&size| size as u64).collect();
    match &array.data {
        ArrayData::F32(values) => encode(&shape, values),
        ArrayData::I64(values) => encode(&shape, values),
    }
}

pub fn encode_npz(arrays: &Arrays) -> io::Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored = zip::write::SimpleFileOptions::default()
        .compression_method(zip::CompressionMethod::Stored)
        .last_modified_time(zip::DateTime::default());
    for (name, array) in arrays {
        let bytes = encode_npy(array)?;
        let options = stored.large_file(bytes.len() >= u32::MAX as usize);
        archive.start_file(format!("{name}.npy"), options)?;
        io::Write::write_all(&mut archive, &bytes)?;
    }
    Ok(archive.finish()?.into_inner())
}

fn decode_npz(bytes: &[u8], wanted: impl Fn(&str) -> bool) -> io::Result<Contents<'static>> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
    let mut arrays = BTreeMap::new();
    let count = archive.len();
    for index in 0..count {
        let mut entry = archive.by_index(index)?;
        let file = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let name = file.strip_suffix(".npy").unwrap_or(&file);
        if count == 1 || wanted(name) {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            let array = decode_npy(&bytes).map_err(|e| io::Error::other(format!("{file}: {e}")))?;
            arrays.insert(name.to_owned(), Cow::Owned(array));
        }
    }
    Ok(Contents { arrays, count })
}

fn decode_npy(bytes: &[u8]) -> io::Result<Array> {
    let data_bytes = bytes.len() - header_end(bytes)?;
    let file = NpyFile::new(bytes)?;
    let shape: Vec<_> = file.shape().iter().map(|&size| size as usize).collect();
    let strides: Vec<_> = file.strides().iter().map(|&stride| stride as usize).collect();
    let unsupported = format!("its elements are {}, not numbers", file.dtype().descr());
    let DType::Plain(element) = file.dtype() else { return Err(io::Error::other(unsupported)) };
    let needed = shape.iter().fold(element.size_field(), |n, &size| n.saturating_mul(size as u64));
    if needed > data_bytes as u64 {
        let cause = format!("cut short: shape {shape:?} needs {needed} bytes, not {data_bytes}");
        return Err(io::Error::other(cause));
    }
    macro_rules! read {
        ($variant:ident, $stored:ty, $convert:expr) => {{
            let stored = file.into_vec::<$stored>()?;
            ArrayData::$variant(
                offsets(&shape, &strides).map(|at| stored[at]).map($convert).collect(),
            )
        }};
    }
    let data = match (element.type_char(), element.size_field()) {
        (TypeChar::Float, 2) => read!(F32, half::f16, f32::from),
        (TypeChar::Float, 4) => read!(F32, f32, f32::from),
        (TypeChar::Float, 8) => read!(F32, f64, |value| value as f32),
        (TypeChar::Int, 1) => read!(I64, i8, i64::from),
        (TypeChar::Int, 2) => read!(I64, i16, i64::from),
        (TypeChar::Int, 4) => read!(I64, i32, i64::from),
        (TypeChar::Int, 8) => read!(I64, i64, i64::from),
        (TypeChar::Uint, 1) => read!(I64, u8, i64::from),
        (TypeChar::Uint, 2) => read!(I64, u16, i64::from),
        (TypeChar::Uint, 4) => read!(I64, u32, i64::from),
        (TypeChar::Uint, 8) => read!(I64, u64, |value| value.min(i64::MAX as u64) as i64),
        (TypeChar::Bool, 1) => read!(I64, bool, i64::from),
        _ => return Err(io::Error::other(unsupported)),
    };
    Ok(Array { shape, data })
}

/// Checks what npyz takes on trust: that the header is all there, and is a plain array's.
fn header_end(bytes: &[u8]) -> io::Result<usize> {
    let (start, length) = match bytes.strip_prefix(NPY_MAGIC) {
        Some(&[1, _, a, b, ..]) => (10, u32::from_le_bytes([a, b, 0, 0]) as usize),
        Some(&[_, _, a, b, c, d, ..]) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => return Err(io::Error::other("not a NumPy array")),
    };
    let header = bytes.get(start..start + length).filter(|_| length <= MAX_HEADER_BYTES);
    let header = header.ok_or_else(|| io::Error::other("its header is damaged or cut short"))?;
    if header.iter().filter(|byte| b"{[(".contains(byte)).count() > MAX_HEADER_BRACKETS {
        return Err(io::Error::other("its elements are records, not numbers"));
    }
    if String::from_utf8_lossy(header).contains("|O") {
        return Err(io::Error::other(
            "its elements are Python objects, not numbers; stack them into one numeric array",
        ));
    }
    Ok(start + length)
}
