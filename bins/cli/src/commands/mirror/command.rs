//! Reads the files, has what they need copied, and prints the result.

use std::io;

use serde_json::Value;
use shimwright_api::{ManifestError, parse_manifests};
use shimwright_inputs::{Files, Input, read_named_and_runtimes};

use super::copies::Copies;
use super::rewrite::Rewrite;
use crate::args::{Format, MirrorFlags};
use crate::error::{Error, Exit};
use crate::manifests::digests::DigestFinder;
use crate::manifests::{self, artifacts};
use crate::{output, yaml};

pub(crate) async fn run(
    files: &Files,
    flags: MirrorFlags,
    finder: DigestFinder<'_>,
    format: Format,
) -> Result<Exit, Error> {
    let stream = read_stream(files)?;
    let runtimes = manifests::parse(std::slice::from_ref(&stream))?;
    let mut documents = manifests::documents(&stream)?;

    let rewrite = Rewrite::new(Copies::new(finder, flags.to), flags.secret_ref);
    let left = rewrite.documents(&mut documents, &runtimes).await?;

    let printed = render(&stream.text, &documents, format)?;
    parse_manifests(&printed).map_err(Error::Mirrored)?;
    output::write(&printed)?;
    if left.is_empty() {
        return Ok(Exit::Success);
    }
    left.iter().for_each(output::note);
    output::note(
        "the manifest may still need something outside the registry, as named above; see to that before you apply it",
    );
    Ok(Exit::Stalled)
}

/// The files as one YAML stream. A file with only other objects, such as the ConfigMap of a build,
/// is taken if `-f` names that file itself, and not just its folder.
fn read_stream(files: &Files) -> Result<Input, Error> {
    let mut texts = Vec::new();
    for input in read_named_and_runtimes(files)? {
        match parse_manifests(&input.text) {
            Ok(_) | Err(ManifestError::Empty) => texts.push(input.text),
            Err(cause) => return Err(Error::Manifest(input.path, cause)),
        }
    }
    Ok(Input::named(&files.to_string(), as_stream(&texts)))
}

/// Of several texts, the first gets a `---` too: kubectl takes a stream that starts with `{` for
/// JSON throughout.
fn as_stream(texts: &[String]) -> String {
    if let [only] = texts {
        return only.clone();
    }
    let mut stream = String::new();
    for text in texts {
        stream.push_str("---\n");
        stream.push_str(text);
        if !stream.ends_with('\n') {
            stream.push('\n');
        }
    }
    stream
}

/// The text for `documents`, in the layout of `original` if that can be kept.
fn render(original: &str, documents: &Value, format: Format) -> io::Result<String> {
    let objects = artifacts::objects(documents).into_iter().map(|(_, object)| object);
    if format == Format::Json {
        return manifests::as_json(&Value::Array(objects.cloned().collect()));
    }
    if let Some(edited) = yaml::reshape(original, documents) {
        return Ok(edited);
    }
    output::note("this layout cannot be edited in place, so its comments are left out");
    output::yaml_stream(objects)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn several_files_give_one_stream() {
        let texts = [r#"{"a": 1}"#, "# Mine.\nb: 2\n"].map(str::to_owned);
        assert_eq!(as_stream(&texts), "---\n{\"a\": 1}\n---\n# Mine.\nb: 2\n");
    }

    #[test]
    fn a_layout_that_cannot_be_edited_gives_clean_documents() {
        let original = "a: &shared {image: x} # Mine.\nb: *shared\n";
        let wanted = json!([{"a": {"image": "x"}, "b": {"image": "z"}}]);
        let printed = render(original, &wanted, Format::Text).unwrap();
        assert_eq!(yaml::documents(&printed).unwrap(), wanted);
    }
}
