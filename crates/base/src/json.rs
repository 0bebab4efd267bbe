//! Reading JSON as scripts write it: a count may be `8.0`, and no key may come twice.

use rustc_hash::FxHashSet;
use serde::de::{DeserializeOwned, Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Error, Value};
use std::borrow::Cow;

/// Whole numbers up to this are exact in an `f64`.
const LARGEST_EXACT: f64 = 9e15;

/// Reads any JSON file's bytes. An error names its line or its key.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let text = crate::encoding::decode(bytes).map_err(Error::custom)?;
    let text = text.as_bytes();
    require_unique_keys(text)?;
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

/// serde keeps the last value of a repeated key, and the user may have edited the first.
pub fn require_unique_keys(text: &[u8]) -> Result<(), Error> {
    serde_json::from_slice(text).map(|UniqueKeys| ())
}

/// Any JSON value in which no object repeats a key.
struct UniqueKeys;

#[derive(PartialEq, Eq, Hash, Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self, A::Error> {
        let mut seen = FxHashSet::<Key>::default();
        while let Some(key) = object.next_key()? {
            if let Some(Key(key)) = seen.replace(key) {
                return Err(A::Error::custom(format_args!("duplicate key `{key}`")));
            }
            object.next_value::<Self>()?;
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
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
