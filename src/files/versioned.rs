//! Reading back the JSON files that pimc writes, in any released format.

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

/// The keys of `given` that were lost in reading it and writing it again as `kept`. One that is
/// null or false does not count, since known keys are left out when they have those values.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_key_is_found_at_any_depth_unless_it_says_nothing() {
        let given = json!({ "models": [{ "path": "a", "stauts": "ok", "known": false }], "x": 1 });
        let kept = json!({ "models": [{ "path": "a" }] });
        assert_eq!(keys_not_kept(&given, &kept), BTreeSet::from(["stauts", "x"]));
    }
}
