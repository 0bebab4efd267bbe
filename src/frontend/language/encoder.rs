//! All that an encoder-decoder does once for each input, as one model.
//!
//! An exporter puts the layers that make the keys and values of cross-attention into a decoder for
//! the first token. They depend only on the encoder's results, so here they are cut out and joined
//! to the encoder. Every token then takes the same step.

use super::{branch_switch, fix_masks, read_unsized};
use crate::frontend::builder::Value;
use crate::frontend::import::{ShapeSurvey, survey, unrolled};
use crate::frontend::{LoadOptions, Model, load};
use crate::tokens::is_context;
use bytes::Bytes;
use pimc_base::error::Context;
use pimc_base::tensor::{Array, Input};
use pimc_base::{Result, unsupported, usage};
use pimc_onnx::{NodeExt, NodeProto, Onnx};
use rustc_hash::FxHashSet;
use std::path::{Path, PathBuf};

/// An encoder's file.
pub struct EncoderFile {
    path: PathBuf,
    onnx: Onnx,
    /// The input that has the text or the sound.
    pub source: Input,
}

impl EncoderFile {
    /// What the joined model is called.
    pub const JOINED: &str = "encoder.onnx";

    pub fn read(path: &Path, options: &LoadOptions) -> Result<Self> {
        let onnx = read_unsized(path, options)?;
        let sources = Vec::from_iter(onnx.inputs.iter().filter(|own| !own.name.contains("mask")));
        let [source] = sources[..] else {
            let names = Vec::from_iter(sources.iter().map(|input| &input.name));
            unsupported!(
                "{}: an encoder takes one input and its mask, not {names:?}",
                path.display()
            );
        };
        Ok(Self { path: path.into(), source: source.clone(), onnx })
    }

    /// The file of a model that takes an input like `source`, and gives the step's `context`. Also
    /// gives the positions that it has.
    /// `first_step` is the file that makes the keys and values.
    pub fn joined(
        &self,
        source: &Array,
        first_step: &Path,
        context: &[&str],
        options: &LoadOptions,
    ) -> Result<(Bytes, usize)> {
        let place = || self.path.display().to_string();
        let mut encoder = self.sized(source).at(place)?;
        let hidden = encoder.outputs[0].clone();
        let found = surveyed(&encoder, options).at(place)?.1;
        let Some(shape) = found.shapes.get(&hidden) else {
            unsupported!("{}: the shape of {hidden} depends on its input's values", place());
        };
        let decoder = read_unsized(first_step, options)?;
        let cross = cross_attention(decoder, shape, context, options);
        let cross = cross.at(|| first_step.display().to_string())?;
        if cross.opset != encoder.opset {
            unsupported!("{}: its opset is not the decoder's; export both anew", place());
        }
        append(&mut encoder, cross, &hidden);
        encoder.drop_unused()?;
        encoder.maps.require_unchanged()?;
        Ok((encoder.to_file().into(), shape.get(1).copied().unwrap_or(1)))
    }

    /// Loads what [`Self::joined`] gave.
    pub fn load(joined: &Bytes, options: &LoadOptions) -> Result<Model> {
        let mut options = options.clone();
        options.memory.insert(Self::JOINED, joined.clone());
        Model::load(Self::JOINED, &options)
    }

    fn sized(&self, source: &Array) -> Result<Onnx> {
        let own = &self.source;
        let suits =
            |axis: usize| own.symbol(axis).is_some() || own.shape[axis] == source.shape[axis];
        if own.shape.len() != source.shape.len() || !(0..own.shape.len()).all(suits) {
            let size =
                |axis: usize| own.symbol(axis).map_or(own.shape[axis].to_string(), Into::into);
            let wanted = Vec::from_iter((0..own.shape.len()).map(size)).join(", ");
            usage!("{} has the shape [{wanted}], and the input {:?}", own.name, source.shape);
        }
        let mut onnx = self.onnx.clone();
        for input in &mut onnx.inputs {
            for (axis, symbol) in input.symbols.iter().enumerate().filter(|(_, own)| own.is_some())
            {
                let named = own.symbols.iter().position(|other| other == symbol);
                let like = if input.name == own.name { axis } else { named.unwrap_or(axis) };
                input.shape[axis] = source.shape.get(like).copied().unwrap_or(1);
            }
        }
        fix_masks(&mut onnx, |_| true)?;
        Ok(onnx)
    }
}

/// The model in plain nodes, and their shapes.
fn surveyed(onnx: &Onnx, options: &LoadOptions) -> Result<(Onnx, ShapeSurvey)> {
    let settings = load::import_options(options, &[]);
    let plain = unrolled(onnx, settings)?.into_owned();
    let found = survey(&plain, settings)?;
    Ok((plain, found))
}

/// The part of a decoder that makes `context` from an encoder's results of this shape. They are its
/// only input.
fn cross_attention(
    mut onnx: Onnx,
    shape: &[usize],
    context: &[&str],
    options: &LoadOptions,
) -> Result<Onnx> {
    if let Some(switch) = branch_switch(&onnx) {
        onnx.fix_inputs(&[(&*switch, 0.0)].into())?;
    }
    let is_hidden = |input: &&Input| {
        is_context(&input.name) && input.kind.is_float() && input.shape.len() == shape.len()
    };
    let Some(hidden) = onnx.inputs.iter().find(is_hidden).cloned() else {
        unsupported!("it has no input for the encoder's results");
    };
    for input in &mut onnx.inputs {
        for (axis, symbol) in input.symbols.iter().enumerate().filter(|(_, own)| own.is_some()) {
            let named = hidden.symbols.iter().position(|other| other == symbol);
            input.shape[axis] = named.map_or(1, |axis| shape[axis]);
        }
    }
    let (mut part, found) = surveyed(&onnx, options)?;
    // A shape that is read off the tokens' side would bring the whole decoder along.
    for node in part.nodes.extract_if(.., |node| node.is("Shape")).collect::<Vec<_>>() {
        match found.constants.get(&node.output[0]).and_then(Value::stored) {
            Some(shape) => _ = part.constants.insert(node.output[0].clone(), shape),
            None => part.nodes.push(node),
        }
    }
    for &name in context.iter().filter(|name| **name != hidden.name) {
        // `present.0.encoder.key` becomes `past_key_values.0.encoder.key`.
        let ending = name.find('.').map_or(name, |dot| &name[dot..]);
        let Some(made) = onnx.outputs.iter().find(|output| output.ends_with(ending)) else {
            unsupported!("it has no output that would be the next step's {name}");
        };
        part.nodes.push(NodeProto::new("Identity", &[made], name));
    }
    part.inputs.retain(|input| input.name == hidden.name || !context.contains(&&*input.name));
    part.outputs = context.iter().map(|&name| name.into()).collect();
    part.drop_unused()?;
    if let Some(other) = part.inputs.iter().find(|input| input.name != hidden.name) {
        unsupported!("the keys and values of its cross-attention depend on {}", other.name);
    }
    Ok(part)
}

/// Has `next` go on from the tensor `hidden`, and takes its outputs.
fn append(onnx: &mut Onnx, next: Onnx, hidden: &str) {
    let names = onnx.nodes.iter().flat_map(|node| node.writes().chain([&*node.name]));
    let names = names.chain(onnx.constants.keys().map(String::as_str));
    let taken = FxHashSet::from_iter(names.map(String::from));
    let renamed =
        |name: &String| if taken.contains(name) { format!("{name}.cross") } else { name.clone() };
    for input in &next.inputs {
        onnx.nodes.push(NodeProto::new("Identity", &[hidden], &renamed(&input.name)));
    }
    onnx.nodes.extend(next.nodes.into_iter().map(|node| NodeProto {
        name: renamed(&node.name),
        input: node.input.iter().map(renamed).collect(),
        output: node.output.iter().map(renamed).collect(),
        ..node
    }));
    onnx.constants.extend(next.constants.into_iter().map(|(name, own)| (renamed(&name), own)));
    onnx.outputs = next.outputs.iter().map(renamed).collect();
}
