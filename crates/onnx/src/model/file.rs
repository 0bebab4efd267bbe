//! Opening a model's files, and saying what a file is when it is not a model.

use super::Maps;
use super::proto::{ModelProto, NodeCount};
use bytes::Bytes;
use pimc_base::limits::MAX_NODES;
use pimc_base::{Error, Result, invalid, too_large};
use prost::Message;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Maps a model's file and decodes it.
pub fn open(path: &Path, maps: &mut Maps) -> Result<ModelProto> {
    if path.is_dir() {
        invalid!("this is a folder; name the .onnx file in it");
    }
    decode(map(path, maps).map_err(|cause| Error::Invalid(cause.to_string()))?)
}

/// The size of the largest protobuf message.
const MAX_PIPED_BYTES: u64 = 1 << 31;

/// The bytes of a file, mapped if it can be.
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

/// Counts the nodes first, so that a model with too many is refused before they are stored.
pub fn decode(bytes: Bytes) -> Result<ModelProto> {
    let count = NodeCount::decode(bytes.clone()).ok().and_then(|count| count.graph);
    if count.is_some_and(|graph| graph.node.len() > MAX_NODES) {
        too_large!("the model has more than the limit of {MAX_NODES} nodes");
    }
    match ModelProto::decode(bytes.clone()) {
        Ok(model) if model.graph.is_some() => Ok(model),
        _ => invalid!("{}", identify(&bytes)),
    }
}

/// Says what a file is that does not decode as a model, and what to do about it.
pub fn identify(bytes: &[u8]) -> &'static str {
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
