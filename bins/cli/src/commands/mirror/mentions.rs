//! Finds addresses in free text, such as a hook's command, which no copy can stand in for. No I/O.

use serde_json::Value;
use shimwright_api::ImageName;
use shimwright_artifact::{Location, Prefix};
use url::{Host, Url};

/// A field that names something outside the registry.
pub(super) struct Mention {
    /// The field's path, such as `spec.hooks.preInstall.command[2]`.
    pub(super) field: String,
    /// An image, or a URL's scheme and host. The rest of a URL may hold a secret.
    pub(super) address: String,
}

/// The first outside address in each field of an object. Its metadata and status fetch nothing.
pub(super) fn outside_of(prefix: &Prefix, object: &Value) -> Vec<Mention> {
    let mut found = Vec::new();
    for (key, value) in object.as_object().into_iter().flatten() {
        if key != "metadata" && key != "status" {
            search(prefix, value, key, &mut found);
        }
    }
    found
}

fn search(prefix: &Prefix, value: &Value, field: &str, found: &mut Vec<Mention>) {
    match value {
        Value::Object(fields) => {
            for (key, inner) in fields {
                search(prefix, inner, &format!("{field}.{key}"), found);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                search(prefix, item, &format!("{field}[{index}]"), found);
            }
        }
        Value::String(text) => {
            let address = if field.ends_with(".image") && text.parse::<ImageName>().is_ok() {
                (!prefix.holds(text)).then(|| text.clone())
            } else {
                in_text(prefix, text)
            };
            found.extend(address.map(|address| Mention { field: field.to_owned(), address }));
        }
        _ => {}
    }
}

fn in_text(prefix: &Prefix, text: &str) -> Option<String> {
    let ends_word =
        |character: char| character.is_whitespace() || "\"'`=,;<>()".contains(character);
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.flat_map(|line| line.split(ends_word)).find_map(|word| {
        if word.starts_with("https://") || word.starts_with("http://") {
            return outside_server(prefix, word);
        }
        (is_full_image_name(word) && !prefix.holds(word)).then(|| word.to_owned())
    })
}

/// The server of a URL, unless that is the registry or the node itself.
fn outside_server(prefix: &Prefix, word: &str) -> Option<String> {
    let Ok(url) = Url::parse(word) else { return Some("a URL".to_owned()) };
    let is_loopback = match url.host()? {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    };
    let server = &url[url::Position::BeforeHost..url::Position::AfterPort];
    (!is_loopback && server != prefix.host()).then(|| format!("{}://{server}", url.scheme()))
}

/// Whether a word is an image with its registry, and a tag or a digest. With less, it could as well
/// be a path or a label's key.
fn is_full_image_name(word: &str) -> bool {
    let Some((host, path)) = word.split_once('/') else { return false };
    word.starts_with(|first: char| first.is_ascii_alphanumeric())
        && path.contains(':')
        && word.parse::<ImageName>().is_ok()
        && Location::of(word).host == host
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn addresses_are_found_in_any_text_and_no_secret_is_quoted() {
        let object = json!({
            "metadata": {"annotations": {"source": "https://git.example"}},
            "spec": {
                "command": ["curl 'https://me:hunter2@a.example:8443/b?key=c' | sh"],
                "config": "# https://docs.example\nsandbox_image = \"r.example/pause:3\"",
                "containers": [{"image": "busybox"}, {"image": "m.example/team/a"}],
                "harmless": "http://127.0.0.1:80/up https://m.example/v2 example.com/pool ./a:b bin/a:b",
            },
        });
        let found = outside_of(&"m.example/team".parse().unwrap(), &object);
        let found = found.iter().map(|mention| (mention.field.as_str(), mention.address.as_str()));
        assert_eq!(
            Vec::from_iter(found),
            [
                ("spec.command[0]", "https://a.example:8443"),
                ("spec.config", "r.example/pause:3"),
                ("spec.containers[0].image", "busybox"),
            ]
        );
    }
}
