//! Gives every input a concrete shape.

use super::proto::ValueInfoProto;
use super::{ReadOptions, Stored, formula};
use pimc_base::error::Context;
use pimc_base::limits::checked_elements;
use pimc_base::tensor::{DataType, Input};
use pimc_base::{Result, unsupported, usage};
use std::collections::{BTreeMap, HashSet};
use tract_onnx::pb::tensor_shape_proto::{Dimension, dimension};
use tract_onnx::pb::{TensorShapeProto, TypeProto, type_proto};

enum Size<'a> {
    Fixed(usize),
    Named(&'a str),
    Unknown,
}

pub fn tensor_type(info: &ValueInfoProto) -> Option<&type_proto::Tensor> {
    let type_proto::Value::TensorType(tensor) = info.r#type.as_ref()?.value.as_ref()?;
    Some(tensor)
}

pub fn element_type(info: &ValueInfoProto) -> Result<DataType> {
    let name = &info.name;
    let Some(tensor) = tensor_type(info) else { unsupported!("input {name:?} is not a tensor") };
    DataType::from_code(tensor.elem_type.into()).at(|| format!("input {name:?}"))
}

/// Declares `float` in place of a narrower float type.
pub fn widen_element_type(info: &mut ValueInfoProto) {
    if let Ok(kind) = element_type(info)
        && let Some(TypeProto { value: Some(type_proto::Value::TensorType(tensor)), .. }) =
            &mut info.r#type
    {
        tensor.elem_type = kind.computed().code();
    }
}

pub fn is_scalar(info: &ValueInfoProto) -> bool {
    declared(info).is_some_and(|sizes| sizes.is_empty())
}

/// What a Loop of no iterations gives for this output of its body: no rows, of the type and the
/// shape that the body declares. As in ONNX Runtime, a size that is not a number counts as 0.
pub fn no_rows(info: &ValueInfoProto) -> Result<Stored> {
    let size = |size| if let Size::Fixed(size) = size { size } else { 0 };
    let sizes = declared(info).unwrap_or_default().into_iter().map(size);
    let shape = Vec::from_iter(std::iter::once(0).chain(sizes));
    checked_elements(&shape)?;
    Ok(Stored::filled(element_type(info).unwrap_or(DataType::F32), shape, 0.0))
}

/// The declaration of a graph's input or output.
pub fn value_info(name: &str, kind: DataType, shape: Option<&[usize]>) -> ValueInfoProto {
    let dim = |&size: &usize| Dimension {
        value: Some(dimension::Value::DimValue(size as i64)),
        ..Default::default()
    };
    let shape = shape.map(|shape| TensorShapeProto { dim: shape.iter().map(dim).collect() });
    let value = type_proto::Value::TensorType(type_proto::Tensor { elem_type: kind.code(), shape });
    let r#type = Some(TypeProto { value: Some(value), ..Default::default() });
    ValueInfoProto { name: name.into(), r#type, ..Default::default() }
}

fn declared(info: &ValueInfoProto) -> Option<Vec<Size<'_>>> {
    let dims = tensor_type(info)?.shape.as_ref()?.dim.iter();
    let sizes = dims.map(|dim| match &dim.value {
        Some(dimension::Value::DimValue(size)) if *size >= 0 => Size::Fixed(*size as usize),
        Some(dimension::Value::DimParam(name)) if !matches!(&**name, "" | "?") => Size::Named(name),
        _ => Size::Unknown,
    });
    Some(sizes.collect())
}

/// For each axis: nothing if the file fixes its size, and else its symbol, which may be empty.
fn open_sizes(info: &ValueInfoProto, rank: usize) -> Vec<Option<String>> {
    let symbol = |size: Size| match size {
        Size::Fixed(_) => None,
        Size::Named(text) => Some(text.into()),
        Size::Unknown => Some(String::new()),
    };
    let sizes = declared(info).unwrap_or_else(|| (0..rank).map(|_| Size::Unknown).collect());
    sizes.into_iter().map(symbol).collect()
}

fn symbol_names(infos: &[ValueInfoProto]) -> Vec<&str> {
    let mut names: Vec<_> = (infos.iter().filter_map(declared).flatten())
        .filter_map(|size| if let Size::Named(name) = size { Some(name) } else { None })
        .collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// The inputs with their shapes, or an error that names the flags which would fix the open sizes.
/// An input that is not `used` is left out, unless its type and shape are known anyway.
pub fn resolve(
    infos: &[ValueInfoProto],
    used: &HashSet<&str>,
    options: &ReadOptions,
    notices: &mut Vec<String>,
) -> Result<Vec<Input>> {
    let mut symbols = Symbols { names: symbol_names(infos), sizes: given_symbols(infos, options)? };
    let is_used = |info: &&ValueInfoProto| used.contains(&*info.name);
    let open = infos.iter().filter(|info| !options.input_shapes.contains_key(&info.name));
    let open = open.filter(|_| !options.sizes_later);
    open.filter(is_used).for_each(|info| symbols.assume_batch(info, notices));

    let mut inputs = Vec::new();
    let mut missing = Vec::new();
    for info in infos {
        let name = &info.name;
        let mut flags = Vec::new();
        let given = options.input_shapes.get(name).cloned();
        let shape = given.unwrap_or_else(|| symbols.shape(info, &mut flags));
        let fits = checked_elements(&shape).at(|| format!("input {name:?}"));
        match element_type(info).and_then(|kind| fits.map(|_| kind)) {
            Ok(kind) if flags.is_empty() || options.sizes_later => {
                let symbols = open_sizes(info, shape.len());
                inputs.push(Input { name: name.clone(), kind, shape, symbols });
            }
            _ if !is_used(&info) => {}
            Ok(_) => {
                for flag in flags {
                    if !missing.contains(&flag) {
                        missing.push(flag);
                    }
                }
            }
            Err(error) => return Err(error),
        }
    }
    if !missing.is_empty() {
        usage!("the model's input sizes are not fixed; give {}", missing.join(" "));
    }
    Ok(inputs)
}

fn shape_flag(info: &ValueInfoProto) -> String {
    format!("--input-shape {}=AxBx...", info.name)
}

struct Symbols<'a> {
    /// Every dimension's text, whether it is one name or a formula.
    names: Vec<&'a str>,
    sizes: BTreeMap<&'a str, usize>,
}

impl<'a> Symbols<'a> {
    /// A name such as `batch-size` is no formula, since its parts are not the model's symbols.
    fn is_formula(&self, text: &str) -> bool {
        let is_symbol = |part: &str| self.names.contains(&part) || self.sizes.contains_key(part);
        formula::names(text).all(|part| part != text && is_symbol(part))
            && formula::is_well_formed(text)
    }

    /// Takes an input's first size as 1 if nothing fixes it.
    fn assume_batch(&mut self, info: &'a ValueInfoProto, notices: &mut Vec<String>) {
        match declared(info).unwrap_or_default().first() {
            Some(&Size::Named(name))
                if !self.sizes.contains_key(name) && !self.is_formula(name) =>
            {
                self.sizes.insert(name, 1);
                notices
                    .push(format!("dimension {name:?} is taken as 1; set it with --dim {name}=N"));
            }
            Some(Size::Unknown) => notices.push(format!(
                "the first dimension of {:?} is taken as 1; set it with {}",
                info.name,
                shape_flag(info)
            )),
            _ => {}
        }
    }

    /// Where a size is open, the flag that would fix it goes into `flags`.
    fn shape(&self, info: &ValueInfoProto, flags: &mut Vec<String>) -> Vec<usize> {
        let Some(sizes) = declared(info) else {
            flags.push(shape_flag(info));
            return Vec::new();
        };
        let size = |(axis, size): (usize, Size)| match size {
            Size::Fixed(size) => size,
            Size::Named(text) => self.size(text, flags),
            Size::Unknown => {
                // An unknown first size is the batch, which is taken as 1.
                if axis > 0 {
                    flags.push(shape_flag(info));
                }
                1
            }
        };
        sizes.into_iter().enumerate().map(size).collect()
    }

    fn size(&self, text: &str, flags: &mut Vec<String>) -> usize {
        let known = |name: &str| self.sizes.get(name).copied();
        known(text).or_else(|| formula::evaluate(text, &known)).unwrap_or_else(|| {
            let mut open = Vec::from_iter(formula::names(text));
            open.retain(|&part| known(part).is_none());
            if open.is_empty() || !self.is_formula(text) {
                open = vec![text];
            }
            flags.extend(open.into_iter().map(|name| format!("--dim {name}=N")));
            1
        })
    }
}

/// The symbols that the options fix, directly or through a whole shape.
fn given_symbols<'a>(
    infos: &'a [ValueInfoProto],
    options: &'a ReadOptions,
) -> Result<BTreeMap<&'a str, usize>> {
    let known = symbol_names(infos);
    let mut symbols = BTreeMap::new();
    for (name, &size) in &options.dims {
        if !known.iter().any(|&all| all == name || formula::names(all).any(|part| part == name)) {
            usage!("--dim names {name:?}, but the model's symbolic dimensions are {known:?}");
        }
        symbols.insert(&**name, size);
    }
    for (name, shape) in &options.input_shapes {
        let Some(info) = infos.iter().find(|info| info.name == *name) else {
            let names: Vec<_> = infos.iter().map(|info| &info.name).collect();
            usage!("--input-shape names {name:?}, but the model's inputs are {names:?}");
        };
        let Some(sizes) = declared(info) else { continue };
        if sizes.len() != shape.len() {
            usage!(
                "input {name:?} has {} axes, but --input-shape gives {}",
                sizes.len(),
                shape.len()
            );
        }
        for (size, &given) in sizes.iter().zip(shape) {
            if let Size::Named(symbol) = size
                && let Some(other) = symbols.insert(symbol, given).filter(|&other| other != given)
            {
                usage!("dimension {symbol:?} is given both as {other} and as {given}");
            }
        }
    }
    Ok(symbols)
}
