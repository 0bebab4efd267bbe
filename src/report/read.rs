//! Reading back the JSON files that pimc writes.

use super::Report;
use super::data::Tensor;
use pimc_base::{Error, Monitor, Result, json};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::Path;

/// A JSON file with a `format_version`.
pub(crate) trait Versioned: Serialize + DeserializeOwned {
    /// The one that is written. Every earlier one is read too.
    const VERSION: u32;
    /// What the file should be, for the user who gave another.
    const ORIGIN: &str;

    /// Turns the JSON of an earlier version into that of the present one.
    fn migrate(_json: &mut Value) {}

    fn read(path: &Path) -> Result<Self> {
        parse(path, &text_of::<Self>(path)?)
    }

    /// As [`Self::read`], with a notice for each key that means nothing to this pimc.
    fn read_noting_unknown_keys(path: &Path, monitor: &Monitor) -> Result<Self> {
        let text = text_of::<Self>(path)?;
        let file: Self = parse(path, &text)?;
        let given = json::parse(text.as_bytes()).map_err(|cause| wrong::<Self>(path, cause))?;
        for key in keys_not_kept(&given, &json!(file)) {
            monitor.notice(&format!("{}: unknown key `{key}`", path.display()));
        }
        Ok(file)
    }
}

fn wrong<T: Versioned>(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::io(path, format_args!("{cause}; expected {}", T::ORIGIN))
}

fn text_of<T: Versioned>(path: &Path) -> Result<String> {
    pimc_base::encoding::read_text(path).map_err(|cause| wrong::<T>(path, cause))
}

fn parse<T: Versioned>(path: &Path, text: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format_version: u32,
    }
    let Header { format_version } =
        json::parse(text.as_bytes()).map_err(|e| wrong::<T>(path, e))?;
    if !(1..=T::VERSION).contains(&format_version) {
        let known = T::VERSION;
        let cause =
            format!("format_version is {format_version}, and this pimc reads up to {known}");
        return Err(Error::io(path, cause + "; upgrade pimc, or make the file again"));
    }
    let file = if format_version == T::VERSION {
        json::parse(text.as_bytes())
    } else {
        json::parse(text.as_bytes()).and_then(|mut old: Value| {
            T::migrate(&mut old);
            json::from_value(old)
        })
    };
    file.map_err(|cause| wrong::<T>(path, cause))
}

/// A key that is null or false says nothing, and known ones are left out when they are.
fn keys_not_kept<'a>(given: &'a Value, kept: &Value) -> BTreeSet<&'a str> {
    let of_entry = |(key, value): (&'a String, &'a Value)| match (kept.get(key), value) {
        (Some(kept), _) => keys_not_kept(value, kept),
        (None, Value::Null | Value::Bool(false)) => BTreeSet::new(),
        (None, _) => BTreeSet::from([key.as_str()]),
    };
    match (given, kept) {
        (Value::Object(given), _) => given.iter().flat_map(of_entry).collect(),
        (Value::Array(given), Value::Array(kept)) => {
            given.iter().zip(kept).flat_map(|(given, kept)| keys_not_kept(given, kept)).collect()
        }
        _ => BTreeSet::new(),
    }
}

impl Versioned for Report {
    const VERSION: u32 = 1;
    const ORIGIN: &str = "the report in a folder that `pimc MODEL.onnx` wrote";
}

impl Report {
    /// Reads a bundle's report, and checks the indices that views follow.
    pub(crate) fn of_bundle(dir: &Path) -> Result<Self> {
        let path = dir.join("report.json");
        let mut report = Self::read(&path)?;
        let units = report.cores.iter().flat_map(|core| &core.units).map(|unit| unit.layer);
        let mut layers = units.chain(report.tensors.iter().map(|tensor| tensor.layer));
        let links = report.traffic.iter().flat_map(|link| [link.from, link.to]);
        let mut cores = links.chain(report.layers.iter().flat_map(|layer| layer.cores.clone()));
        let listed = |id| report.cores.binary_search_by_key(&id, |core| core.id).is_ok();
        let is_linked = |tensor: &Tensor| {
            tensor.flow.iter().flat_map(|stop| &stop.from).all(|&from| from < tensor.flow.len())
        };
        if layers.all(|layer| layer < report.layers.len())
            && cores.all(listed)
            && report.tensors.iter().all(is_linked)
        {
            report.tensors.iter_mut().for_each(put_ddr_first);
            Ok(report)
        } else {
            Err(Error::io(
                &path,
                "refers to a layer, core or stop that it lacks; compile the model again",
            ))
        }
    }
}

/// A report from pimc 0.1.0 lists a loaded tensor's DDR stop second, after the stop that it feeds.
fn put_ddr_first(tensor: &mut Tensor) {
    let [landed, ddr, ..] = &tensor.flow[..] else { return };
    if ddr.level != "DDR" || !ddr.from.is_empty() || !landed.from.contains(&1) {
        return;
    }
    tensor.flow.swap(0, 1);
    for from in tensor.flow.iter_mut().flat_map(|stop| &mut stop.from).filter(|from| **from < 2) {
        *from = 1 - *from;
    }
}
