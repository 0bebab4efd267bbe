//! Opening a model's files, and saying what a file is when it is not a model.

use super::Maps;
use super::proto::{Census, ModelProto, StringStringEntryProto};
use bytes::Bytes;
use pimc_base::limits::MAX_NODES;
use pimc_base::{Error, Result, invalid, too_large};
use prost::Message;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

/// The size of the largest protobuf message.
const MAX_PIPED_BYTES: u64 = 1 << 31;

pub fn map(path: &Path, maps: &mut Maps) -> std::io::Result<Bytes> {
    let file = File::open(path)?;
    if !file.metadata()?.is_file() {
        // A pipe cannot be mapped, and a device may never end, so it must start as a model does.
        let mut bytes = Vec::new();
        (&file).take(512).read_to_end(&mut bytes)?;
        if bytes.first() == Some(&MODEL_START) {
            file.take(MAX_PIPED_BYTES).read_to_end(&mut bytes)?;
        }
        return Ok(bytes.into());
    }
    maps.add(file, path)
}

/// The tag of `ir_version`, which every exporter writes first.
const MODEL_START: u8 = 0x08;

pub fn decode(bytes: Bytes) -> Result<ModelProto> {
    let census = Census::decode(bytes.clone()).ok().and_then(|census| census.graph);
    if census.is_some_and(|graph| graph.node.len() > MAX_NODES) {
        too_large!("the model has more than the limit of {MAX_NODES} nodes");
    }
    match ModelProto::decode(bytes.clone()) {
        Ok(model) if model.graph.is_some() => Ok(model),
        _ => invalid!("{}", identify(&bytes)),
    }
}

fn identify(bytes: &[u8]) -> &'static str {
    let head = pimc_base::encoding::decode_lossy(&bytes[..bytes.len().min(512)]).0.to_lowercase();
    let text = head.trim_start();
    let after = |skip: usize, magic: &[u8]| bytes.get(skip..).is_some_and(|b| b.starts_with(magic));
    if bytes.is_empty() {
        "the file is empty; download or export the model again"
    } else if text.starts_with("version https://git-lfs") {
        "this is a Git LFS pointer, not the data; run `git lfs pull` to fetch it"
    } else if text.starts_with('<') && (text.contains("html") || text.contains("<head")) {
        "this is an HTML page, not an ONNX model; download the raw file, not the page that shows it"
    } else if (after(0, b"PK\x03\x04") && head.contains(".pkl")) || after(0, b"\x80\x02") {
        "this is a PyTorch checkpoint, not an ONNX model; export it with torch.onnx.export"
    } else if after(0, b"PK\x03\x04") {
        "this is a zip archive, such as a PyTorch checkpoint, not an ONNX model; \
         unpack it, or export the model with torch.onnx.export"
    } else if after(0, b"\x1f\x8b") {
        "this is a gzip archive, not an ONNX model; unpack it first"
    } else if after(4, b"\0\0\0\0{") {
        "this is a safetensors file, which holds weights only; export the model to ONNX"
    } else if after(0, b"\x89HDF") || after(4, b"TFL3") {
        "this is a Keras or TensorFlow Lite model; convert it to ONNX with tf2onnx"
    } else if bytes[0] == MODEL_START {
        "the ONNX file is cut short or damaged; download or export it again"
    } else {
        "this is not an ONNX model; export the model to ONNX first"
    }
}

/// The data files beside a model, each mapped once.
pub struct ExternalFiles {
    model: PathBuf,
    mapped: HashMap<String, Bytes>,
    pub maps: Maps,
}

pub fn entry<'a>(entries: &'a [StringStringEntryProto], key: &str) -> Option<&'a str> {
    entries.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
}

impl ExternalFiles {
    pub fn beside(model: &Path) -> Self {
        Self { model: model.into(), mapped: HashMap::new(), maps: Maps::default() }
    }

    pub fn read(&mut self, entries: &[StringStringEntryProto], wanted: usize) -> Result<Bytes> {
        let Some(location) = entry(entries, "location") else {
            invalid!("its external data has no location; export the model again")
        };
        let number = |key, default| match entry(entries, key) {
            None => Ok(default),
            Some(text) => text.parse::<usize>().map_err(|_| {
                Error::Invalid(format!("its external data's {key} {text:?} is not a number"))
            }),
        };
        let offset = number("offset", 0)?;
        let length = number("length", wanted)?;
        if !self.mapped.contains_key(location) {
            let bytes = self.open(location)?;
            self.mapped.insert(location.into(), bytes);
        }
        let file = &self.mapped[location];
        match offset.checked_add(length) {
            _ if file.starts_with(b"version https://git-lfs") => {
                invalid!("its external data file {location:?}: {}", identify(file))
            }
            Some(end) if end <= file.len() => Ok(file.slice(offset..end)),
            _ => invalid!(
                "its external data file {location:?} is too short: it has {} bytes, and {length} \
                 are needed from offset {offset}; download or export it again",
                file.len()
            ),
        }
    }

    fn open(&mut self, location: &str) -> Result<Bytes> {
        map(&self.resolve(location)?, &mut self.maps).map_err(|cause| unreadable(location, cause))
    }

    pub fn resolve(&self, location: &str) -> Result<PathBuf> {
        let outside = || {
            Error::Invalid(format!(
                "its external data {location:?} is outside the model's folder; \
                 save the model with its data beside it"
            ))
        };
        let unreadable = |cause| unreadable(location, cause);
        let plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(plain) {
            return Err(outside());
        }
        let folder = self.model.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new(".")).canonicalize().map_err(unreadable)?;
        // In a Hugging Face cache the model and its data are both links into one other folder.
        let target = self.model.canonicalize().map_err(unreadable)?;
        let target_folder = target.parent().unwrap_or(&folder);
        let path = (folder.join(location).canonicalize())
            .or_else(|_| target_folder.join(location).canonicalize())
            .map_err(unreadable)?;
        if !path.starts_with(&folder) && path.parent() != Some(target_folder) {
            return Err(outside());
        }
        if !path.is_file() {
            invalid!("its external data {location:?} is not a regular file");
        }
        Ok(path)
    }
}

fn unreadable(location: &str, cause: std::io::Error) -> Error {
    Error::Invalid(format!(
        "its external data file {location:?} is missing or unreadable ({cause}); \
         put it beside the model"
    ))
}
