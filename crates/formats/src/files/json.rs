//! JSON as Python writes it, with `NaN` and `Infinity` for numbers.

use crate::value::NOT_FINITE;
use crate::{Result, Value, invalid};

const WORDS: [&str; 3] = ["-Infinity", "Infinity", "NaN"];

fn stand_in(word: &str) -> String {
    format!(r#"{{"{NOT_FINITE}":"{word}"}}"#)
}

pub(super) fn decode(bytes: &[u8]) -> Result<Value> {
    let (mut strict, mut rest, mut in_string) = (Vec::with_capacity(bytes.len()), bytes, false);
    while let [first, ..] = rest {
        if !in_string && let Some(word) = WORDS.into_iter().find(|word| rest.starts_with(word.as_bytes())) {
            strict.extend(stand_in(word).bytes());
            rest = &rest[word.len()..];
            continue;
        }
        in_string ^= *first == b'"';
        let (taken, left) = rest.split_at(if *first == b'\\' { rest.len().min(2) } else { 1 });
        strict.extend(taken);
        rest = left;
    }
    serde_json::from_slice(&strict).map_err(invalid)
}

/// Within a string a stand-in's quotes would be escaped, so only the real ones are replaced.
pub(super) fn encode(value: &Value) -> String {
    WORDS.into_iter().fold(value.to_string(), |text, word| text.replace(&stand_in(word), word))
}

#[cfg(test)]
mod tests {
    use crate::FromValue;

    #[test]
    fn numbers_that_are_not_finite_go_both_ways_and_strings_stay() {
        let text = r#"[-Infinity,Infinity,NaN,"NaN \" Infinity \\",-1]"#;
        let value = super::decode(text.as_bytes()).unwrap();
        assert_eq!(f64::from_value(&value[0]).unwrap(), f64::NEG_INFINITY);
        assert!(f32::from_value(&value[2]).unwrap().is_nan());
        assert_eq!(value[3], r#"NaN " Infinity \"#);
        assert_eq!(super::encode(&value), text);
    }
}
