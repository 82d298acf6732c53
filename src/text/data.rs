//! JSON and YAML that are safe to show in a terminal. What [`super::printable`] would replace is escaped, so a program
//! still reads the same data.

use std::fmt::Write;

use serde::Serialize;
use serde_json::Value;

use super::is_unprintable;

/// A serializer leaves a line break or a tab unescaped only where it is layout, or harmless.
fn needs_escape(character: char) -> bool {
    is_unprintable(character) && !matches!(character, '\n' | '\t')
}

/// Escapes what `serde_json` leaves as it is. Those characters can stand only inside strings.
pub(crate) fn escaped_json(json: String) -> String {
    // Testing bytes is many times faster, and settles it for nearly every record.
    let is_plain = json.is_ascii()
        && !json
            .bytes()
            .fold(false, |found, byte| found | byte.is_ascii_control());
    if is_plain || !json.contains(needs_escape) {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if needs_escape(character) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

pub(crate) fn json(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(value).map(escaped_json)
}

pub(crate) fn pretty_json(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string_pretty(value).map(escaped_json)
}

/// Writes no block scalars, because kustomize cannot read one that begins with a tab.
pub(crate) fn yaml(value: &impl Serialize) -> Result<String, serde_saphyr::ser::Error> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    let text = serde_saphyr::to_string_with_options(value, options)?;
    if !text.contains(needs_escape) {
        return Ok(text);
    }
    // The library cannot be told to escape more, but JSON is YAML too. The outermost level stays in block style, so
    // that texts can still be joined.
    let lines: Vec<_> = match serde_json::to_value(value).map_err(serde::ser::Error::custom) {
        Ok(Value::Array(items)) => items.iter().map(|item| format!("- {item}\n")).collect(),
        Ok(Value::Object(fields)) => fields
            .into_iter()
            .map(|(key, value)| format!("{}: {value}\n", Value::from(key)))
            .collect(),
        Ok(scalar) => vec![format!("{scalar}\n")],
        Err(error) => return Err(error),
    };
    Ok(escaped_json(lines.concat()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    fn documents<T: serde::de::DeserializeOwned>(
        text: &str,
    ) -> Result<Vec<T>, serde_saphyr::Error> {
        serde_saphyr::from_multiple(text)
    }

    #[test]
    fn what_could_steer_a_terminal_is_escaped_and_reads_back() {
        for odd in "\u{1b}\u{7f}\u{85}\u{9b}\u{61c}\u{200f}\u{2028}\u{202e}\u{2066}".chars() {
            let name = format!("a{odd}\n\\{odd}é");
            for value in [
                json!({&name: [&name]}),
                json!([{"name": name}, 1]),
                json!(name),
            ] {
                let [compact, pretty] = [json(&value).unwrap(), pretty_json(&value).unwrap()];
                let yaml = yaml(&value).unwrap();
                for text in [&compact, &pretty, &yaml] {
                    assert!(!text.contains(odd) && text.contains('é'), "{text:?}");
                }
                assert_eq!(serde_json::from_str::<Value>(&compact).unwrap(), value);
                assert_eq!(serde_json::from_str::<Value>(&pretty).unwrap(), value);
                assert_eq!(documents::<Value>(&yaml).unwrap(), [value]);
            }
        }
    }
}
