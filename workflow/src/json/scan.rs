//! Looks at JSON text without building its values.

use std::ops::Range;

use super::number::survives_parsing;

/// The places of the strings, with their quotes, and of all else between them.
fn stretches(json: &str) -> impl Iterator<Item = Range<usize>> {
    let bytes = json.as_bytes();
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        let is_string = *bytes.get(start)? == b'"';
        end += 1;
        while end < bytes.len() && bytes[end] != b'"' {
            end += if is_string && bytes[end] == b'\\' { 2 } else { 1 };
        }
        end = bytes.len().min(end + usize::from(is_string));
        Some(start..end)
    })
}

/// Each number as it is written, in order.
pub fn numbers(json: &str) -> impl Iterator<Item = &str> {
    stretches(json)
        .map(|place| &json[place])
        .filter(|stretch| !stretch.starts_with('"'))
        .flat_map(|stretch| stretch.split(|c: char| c.is_ascii_whitespace() || ",:[]{}".contains(c)))
        .filter(|word| word.starts_with(|c: char| c == '-' || c.is_ascii_digit()))
}

/// Refuses all that parsing would, and builds nothing. Unlike skipping a value, it also bounds the depth.
pub fn check_syntax(json: &str) -> Result<(), serde_json::Error> {
    let mut whole = serde_json::Deserializer::from_str(json);
    serde_transcode::transcode(&mut whole, &mut serde_json::Serializer::new(std::io::sink()))?;
    whole.end()
}

/// Takes out the white space, and changes nothing else.
pub fn minify(json: &str) -> Result<String, serde_json::Error> {
    check_syntax(json)?;
    let mut minified = String::with_capacity(json.len());
    for stretch in stretches(json).map(|place| &json[place]) {
        if stretch.starts_with('"') {
            minified.push_str(stretch);
        } else {
            minified.extend(stretch.split_ascii_whitespace());
        }
    }
    Ok(minified)
}

#[derive(Debug, thiserror::Error)]
#[error("the number {0:.60} has more digits than 64 bits hold; write it in quotes, as a string")]
pub struct LostDigits(String);

/// For JSON that is about to become a `serde_json::Value`, which would round such a number.
pub fn check_digits(json: &str) -> Result<(), LostDigits> {
    match numbers(json).find(|number| !survives_parsing(number)) {
        Some(number) => Err(LostDigits(number.to_owned())),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_white_space_outside_strings_goes() {
        let json = "{ \"a \\\" 1\" : [ 1.10, -2e3,\r\n \"\\\\\", true, 123456789012345678901 ] }\n";
        assert_eq!(minify(json).unwrap(), r#"{"a \" 1":[1.10,-2e3,"\\",true,123456789012345678901]}"#);
        assert_eq!(numbers(json).collect::<Vec<_>>(), ["1.10", "-2e3", "123456789012345678901"]);
        for wrong in ["1 2", "", "\"\\é", &"[".repeat(200)] {
            assert!(minify(wrong).is_err() && check_digits(wrong).is_ok(), "{wrong}");
        }
    }

    #[test]
    fn a_number_that_would_be_rounded_is_refused() {
        let kept = "[18446744073709551615, -9223372036854775808, 0.1, 0.10000000000000001, 1.000000000000000056e-01, 0.0, 5e-324]";
        check_digits(kept).unwrap();
        for lost in ["18446744073709551616", "9007199254740993.0", "12345678901234567.89", "1e-400"] {
            assert!(check_digits(lost).unwrap_err().to_string().contains(lost));
        }
    }
}
