//! `validate`: every fault in some files, found with no cluster.

use std::fmt;
use std::path::Path;

use console::style;
use serde::Serialize;
use serde_json::Value;
use shimwright_api::{ManifestError, Name, Review, pointer, review_document};
use shimwright_inputs::{Error as InputError, Files, Input, read_each};
use shimwright_node_state::fleet::{self, certain_conflicts};

use crate::args::Format;
use crate::error::{Error, Exit};
use crate::output::{self, sanitize};
use crate::yaml::{self, Outline, SyntaxError};

#[derive(Serialize)]
struct Report {
    runtimes: Vec<Listed>,
    faults: Vec<Fault>,
}

#[derive(Serialize)]
struct Listed {
    name: Option<Name>,
    file: String,
}

#[derive(Serialize)]
struct Fault {
    file: String,
    line: Option<usize>,
    runtime: Option<Name>,
    field: Option<String>,
    message: String,
}

/// A file that could be parsed.
struct Parsed {
    name: String,
    documents: Value,
    outline: Outline,
}

/// A NodeRuntime in a file.
struct Found<'a> {
    file: &'a Parsed,
    /// The NodeRuntime's JSON pointer in the file's documents.
    pointer: String,
    review: Review,
}

pub(crate) fn run(files: &Files, format: Format) -> Result<Exit, Error> {
    let mut faults = Vec::new();
    let mut parsed = Vec::new();
    for input in read_each(files)? {
        match input {
            Ok(input) => match Parsed::of(&input) {
                Ok(file) => parsed.push(file),
                Err(error) => {
                    let line = error.line();
                    faults.push(Fault::of_file(
                        &input.path,
                        line,
                        ManifestError::Syntax(error.into()),
                    ));
                }
            },
            Err(InputError::Read(path, cause)) => {
                faults.push(Fault::of_file(&path, None, format!("it cannot be read: {cause}")));
            }
            Err(InputError::Manifest(path, cause)) => {
                faults.push(Fault::of_file(&path, None, cause))
            }
            Err(other) => return Err(other.into()),
        }
    }
    let report = Report::new(&parsed, faults);
    output::print(&report, format)?;
    Ok(if report.faults.is_empty() { Exit::Success } else { Exit::BadInput })
}

impl Report {
    /// Reviews the files. `faults` are those of the files that could not be parsed.
    fn new(files: &[Parsed], mut faults: Vec<Fault>) -> Self {
        let mut all = Vec::new();
        for file in files {
            let found = file.runtimes();
            if found.is_empty() {
                faults.push(Fault::of_file(Path::new(&file.name), None, ManifestError::Empty));
            }
            all.extend(found);
        }

        let mut firsts: Vec<&Found<'_>> = Vec::new();
        for found in &all {
            let own = found.review.faults.iter();
            faults.extend(own.map(|fault| found.fault(&fault.pointer, fault.message.clone())));
            let Some(name) = &found.review.name else { continue };
            match firsts.iter().find(|first| first.review.name.as_ref() == Some(name)) {
                Some(first) => {
                    let message =
                        format!("{} has that name too; keep one, or rename one", first.place());
                    faults.push(found.fault("/metadata/name", message));
                }
                None => firsts.push(found),
            }
        }
        faults.extend(conflicts(&firsts));
        faults.sort_by(|one, other| (&one.file, one.line).cmp(&(&other.file, other.line)));

        let runtimes = all
            .iter()
            .map(|found| Listed { name: found.review.name.clone(), file: found.file.name.clone() });
        Self { runtimes: runtimes.collect(), faults }
    }
}

/// The certain conflicts among those of `all` that have no fault of their own.
fn conflicts(all: &[&Found<'_>]) -> Vec<Fault> {
    let mut valid = Vec::new();
    let mut runtimes = Vec::new();
    for found in all {
        if let Some(manifest) = &found.review.manifest {
            valid.push(*found);
            runtimes.push(fleet::Runtime::new(manifest.name.clone(), Ok(manifest.spec.clone())));
        }
    }
    let mut faults = Vec::new();
    for conflict in certain_conflicts(&runtimes) {
        let message = format!("{} (see {})", conflict.message, valid[conflict.other].place());
        faults.push(valid[conflict.runtime].fault(&conflict.pointer, message));
    }
    faults
}

impl Parsed {
    fn of(input: &Input) -> Result<Self, SyntaxError> {
        Ok(Self {
            name: input.path.display().to_string(),
            documents: yaml::documents(&input.text)?,
            outline: Outline::of(&input.text)?,
        })
    }

    fn runtimes(&self) -> Vec<Found<'_>> {
        let mut found = Vec::new();
        for (index, document) in self.documents.as_array().into_iter().flatten().enumerate() {
            for review in review_document(document) {
                found.push(Found {
                    file: self,
                    pointer: format!("/{index}{}", review.pointer),
                    review,
                });
            }
        }
        found
    }
}

impl Found<'_> {
    /// A fault at the JSON pointer `field` of this NodeRuntime.
    fn fault(&self, field: &str, message: String) -> Fault {
        let object = self.file.documents.pointer(&self.pointer).unwrap_or(&Value::Null);
        Fault {
            file: self.file.name.clone(),
            line: self.file.outline.line_of(&format!("{}{field}", self.pointer)),
            runtime: self.review.name.clone(),
            field: if field.is_empty() { None } else { Some(pointer::spell(field, object)) },
            message,
        }
    }

    fn place(&self) -> String {
        place(&self.file.name, self.file.outline.line_of(&self.pointer))
    }
}

impl Fault {
    fn of_file(path: &Path, line: Option<usize>, message: impl fmt::Display) -> Self {
        let file = path.display().to_string();
        Self { file, line, runtime: None, field: None, message: message.to_string() }
    }
}

/// `file:line`, which editors and CI systems turn into a link.
fn place(file: &str, line: Option<usize>) -> String {
    line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}"))
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Fault { file, line, runtime, field, message } in &self.faults {
            let parts =
                [runtime.as_ref().map(Name::as_str), field.as_deref(), Some(message.as_str())];
            let text = Vec::from_iter(parts.into_iter().flatten()).join(": ");
            writeln!(out, "{}: {}", style(place(file, *line)).bold(), sanitize(&text, 2))?;
        }
        match (self.faults.len(), self.runtimes.len()) {
            (0, 1) => writeln!(out, "1 NodeRuntime is valid"),
            (0, count) => writeln!(out, "{count} NodeRuntimes are valid"),
            (count, _) => writeln!(out, "{}", style(output::counted(count, "fault")).red()),
        }
    }
}
