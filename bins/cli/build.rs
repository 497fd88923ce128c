//! Makes an entry of each file in `catalog`, for `src/catalog.rs` to include.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::{env, fs};

const CATALOG: &str = "catalog";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={CATALOG}");
    let mut entries = BTreeMap::new();
    for file in fs::read_dir(CATALOG)? {
        let file = file?;
        let file_name = file.file_name().to_string_lossy().into_owned();
        // An editor may keep a hidden file beside the one that is open.
        let name = file_name.strip_suffix(".yaml").filter(|name| !name.starts_with('.'));
        let Some(name) = name else { continue };
        let text = fs::read_to_string(file.path())?;
        let entry = entry(name, &text).ok_or_else(|| {
            format!(
                "deploy/catalog/{file_name} must start with the lines `# about: <one short line>` and `# version: <version>`"
            )
        })?;
        entries.insert(name.to_owned(), entry);
    }
    let list = format!("&[{}]", Vec::from_iter(entries.into_values()).join(",\n"));
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("catalog.rs"), list)?)
}

/// The Rust source of an `Entry`. `None` if the file lacks its `about` and `version` lines.
fn entry(name: &str, file: &str) -> Option<String> {
    let mut parts = file.trim_start_matches('\u{feff}').splitn(3, '\n');
    let about = value_of("about:", parts.next()?)?;
    let version = value_of("version:", parts.next()?)?;
    let text = parts.next()?;
    Some(format!(
        "Entry {{ name: {name:?}, version: {version:?}, about: {about:?}, text: {text:?} }}"
    ))
}

fn value_of<'a>(key: &str, comment: &'a str) -> Option<&'a str> {
    let value = comment.strip_prefix('#')?.trim_start().strip_prefix(key)?.trim();
    if value.is_empty() { None } else { Some(value) }
}
