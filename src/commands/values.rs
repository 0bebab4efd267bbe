//! Parsers for the values of flags.

/// `128` or `256x64`, as rows and columns.
pub fn crossbar(text: &str) -> Result<[usize; 2], String> {
    match dimensions(text).as_deref() {
        Some(&[side]) => Ok([side, side]),
        Some(&[rows, cols]) => Ok([rows, cols]),
        _ => Err("expected a size such as 128, or rows and columns such as 256x64".into()),
    }
}

/// `65536`, `64KiB` or `1.5MiB`. As is usual for memories, `K` and `KB` also mean 1,024.
pub fn bytes(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return Err("expected bytes, or a size in KiB, MiB or GiB such as 256KiB".into()),
    };
    let bytes = number.trim().parse::<f64>().map(|number| number * f64::from(1 << shift));
    match bytes {
        Ok(bytes) if bytes.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&bytes) => {
            Ok(bytes as u64)
        }
        _ => Err("expected a whole number of bytes, such as 65536 or 256KiB".into()),
    }
}

/// `NAME=VALUE`. A name from a model may itself hold an equals sign.
pub fn assignment(text: &str) -> Result<(String, String), String> {
    match text.rsplit_once('=') {
        Some((name, value)) if !name.is_empty() && !value.is_empty() => {
            Ok((name.to_owned(), value.to_owned()))
        }
        _ => Err("expected NAME=VALUE".into()),
    }
}

/// `batch=4`.
pub fn named_size(text: &str) -> Result<(String, usize), String> {
    let (name, value) = assignment(text)?;
    match dimensions(&value).as_deref() {
        Some(&[size]) => Ok((name, size)),
        _ => Err("expected a name and a size above zero, such as sequence_length=32".into()),
    }
}

/// `image=1x3x224x224`.
pub fn named_shape(text: &str) -> Result<(String, Vec<usize>), String> {
    let (name, value) = assignment(text)?;
    let shape = dimensions(&value)
        .ok_or("expected a name and sizes above zero, such as image=1x3x224x224")?;
    Ok((name, shape))
}

/// `2.5` or `2.5%`.
pub fn percent(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or_else(|| "expected a percentage of 0 or more, such as 2".into())
}

/// `97` or `97%`. A bare `0.97` is more likely a share, and as a percentage would pass anything.
pub fn accuracy(text: &str) -> Result<f64, String> {
    match percent(text) {
        Ok(number) if number > 0.0 && number <= 1.0 && !text.ends_with('%') => {
            Err(format!("expected a percentage such as 97; write {text}% if that is meant"))
        }
        Ok(number) if number <= 100.0 => Ok(number),
        _ => Err("expected a percentage from 0 to 100, such as 97".into()),
    }
}

/// `rob_size=1,4,16`. Commas inside brackets belong to one value: `xbar_size=[64,64],[128,32]`.
pub fn choices(text: &str) -> Result<(String, Vec<String>), String> {
    let (key, list) = assignment(text)?;
    let mut depth = 0;
    let values = list.split(|c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        c == ',' && depth == 0
    });
    Ok((key, values.map(|value| value.trim().to_owned()).collect()))
}

fn dimensions(text: &str) -> Option<Vec<usize>> {
    text.split(['x', 'X', '×']).map(|size| size.parse().ok().filter(|&size| size > 0)).collect()
}

pub fn count_up_to(most: usize) -> clap::builder::RangedU64ValueParser<usize> {
    (1..=most as u64).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units() {
        assert_eq!(bytes("65536"), Ok(65536));
        assert_eq!(bytes("256KiB"), Ok(256 << 10));
        assert_eq!(bytes("1.5 mb"), Ok(3 << 19));
        for wrong in ["", "KiB", "-1", "0.5", "1e3", "64 kilos", "inf", "99999999999999999999"] {
            assert!(bytes(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_crossbar_has_one_or_two_sides() {
        assert_eq!(crossbar("128"), Ok([128, 128]));
        assert_eq!(crossbar("256x64"), Ok([256, 64]));
        for wrong in ["", "0", "128x", "1x2x3", "-4"] {
            assert!(crossbar(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_pair_is_one_choice() {
        assert_eq!(choices("k=[1,2],3").unwrap().1, ["[1,2]", "3"]);
    }

    #[test]
    fn a_name_may_hold_an_equals_sign() {
        assert_eq!(named_shape("a=b=1x3"), Ok(("a=b".into(), vec![1, 3])));
        assert!(named_size("n=1x3").is_err());
    }
}
