//! Reading JSON as scripts write it: a count may be `8.0`.

use serde::de::{DeserializeOwned, Error as _};
use serde_json::{Error, Value};

/// Whole numbers up to this are exact in an `f64`.
const LARGEST_EXACT: f64 = 9e15;

/// Reads any JSON file's bytes, less a byte-order mark. An error names its line or its key.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    match serde_json::from_slice(text) {
        // A tree costs several times as much, so only a file that needs one gets it.
        Err(cause) if cause.is_data() => from_value(serde_json::from_slice(text)?),
        outcome => outcome,
    }
}

pub fn from_value<T: DeserializeOwned>(mut tree: Value) -> Result<T, Error> {
    make_whole(&mut tree);
    serde_path_to_error::deserialize(tree).map_err(Error::custom)
}

/// Turns each number that has no fraction into an integer.
pub fn make_whole(value: &mut Value) {
    match value {
        Value::Object(section) => section.values_mut().for_each(make_whole),
        Value::Array(items) => items.iter_mut().for_each(make_whole),
        Value::Number(number) if number.is_f64() => {
            let is_whole = |x: &f64| x.fract() == 0.0 && x.abs() < LARGEST_EXACT;
            if let Some(whole) = number.as_f64().filter(is_whole) {
                *value = (whole as i64).into();
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::parse;
    use std::collections::BTreeMap;

    #[test]
    fn a_count_may_have_a_point_but_no_fraction() {
        let read = |text: &str| parse::<BTreeMap<String, Vec<u32>>>(text.as_bytes());
        assert_eq!(read("\u{feff}{\"n\": [8.0, 1e2, 3]}").unwrap()["n"], [8, 100, 3]);
        assert!(read("{\"n\": [8.0, 8.5]}").unwrap_err().to_string().starts_with("n[1]: "));
    }
}
