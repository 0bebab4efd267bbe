//! Turning the bytes of a user's file into text.

use std::borrow::Cow;
use std::io;
use std::path::Path;

/// Reads a text file, as [`decode`] does.
pub fn read_text(path: &Path) -> io::Result<String> {
    decode(&std::fs::read(path)?).map(Cow::into_owned)
}

/// UTF-8, or the encoding that a byte-order mark names. The mark is no part of the text.
pub fn decode(bytes: &[u8]) -> io::Result<Cow<'_, str>> {
    let (text, is_malformed) = decode_lossy(bytes);
    if is_malformed {
        let sound_part = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line = sound_part.matches('\n').count() + 1;
        let cause = format!("the encoding of line {line} is not UTF-8; save the file as UTF-8");
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }
    Ok(text)
}

/// As [`decode`], for bytes that need not be text. Also says whether any became U+FFFD.
pub fn decode_lossy(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (text, is_malformed)
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn a_byte_order_mark_names_the_encoding_and_is_dropped() {
        for bytes in [&b"5 \xc2\xb5s"[..], b"\xef\xbb\xbf5 \xc2\xb5s", b"\xff\xfe5\0 \0\xb5\0s\0"] {
            assert_eq!(decode(bytes).unwrap(), "5 µs");
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        let cause = decode(b"one\n5 \xb5s\nthree").unwrap_err().to_string();
        assert!(cause.contains("line 2 is not UTF-8"), "{cause}");
    }
}
