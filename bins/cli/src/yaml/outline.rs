//! Reads a text's documents, and finds the line and the bytes of each of their values.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, StructureStyle};
use shimwright_api::pointer;

/// Why a text is neither YAML nor JSON.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SyntaxError {
    #[error(transparent)]
    Scan(Box<ScanError>),
    #[error(transparent)]
    Value(Box<serde_saphyr::Error>),
    #[error("a key in line {0} is not plain text")]
    Key(usize),
}

impl SyntaxError {
    /// The line of the mistake, counted from 1.
    pub(crate) fn line(&self) -> Option<usize> {
        match self {
            Self::Scan(error) => Some(error.marker().line()),
            Self::Value(error) => usize::try_from(error.location()?.line()).ok(),
            Self::Key(line) => Some(*line),
        }
    }
}

/// The documents of a text, as one list. An empty document is null.
pub(crate) fn documents(text: &str) -> Result<Value, SyntaxError> {
    // kubectl reads 0755 as an octal number. An excerpt of the text could put a secret in a log.
    let options = || serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    let mut documents = Vec::new();
    for range in Outline::of(text)?.documents {
        match serde_saphyr::from_str_with_options::<Value>(&text[range], options()) {
            Ok(document) => documents.push(document),
            Err(in_document) => {
                // That error counts lines from the document's start, and this one from the text's.
                let whole: Result<Vec<Value>, _> =
                    serde_saphyr::from_str_multiple_with_options(text, options());
                return Err(SyntaxError::Value(Box::new(whole.err().unwrap_or(in_document))));
            }
        }
    }
    Ok(Value::Array(documents))
}

/// Where the documents and the values of a text are.
#[derive(Default)]
pub(crate) struct Outline {
    documents: Vec<Range<usize>>,
    /// By JSON pointer. What an alias or a merge key brings in has no node.
    pub(super) nodes: BTreeMap<String, Node>,
}

/// A value, as the text has it.
pub(super) struct Node {
    /// The line of the key or, with no key, of the value.
    line: usize,
    pub(super) key: Option<Key>,
    /// The value's bytes. Of a list or a map, only the start is known.
    pub(super) range: Range<usize>,
    pub(super) content: Content,
}

pub(super) enum Content {
    Scalar { value: String, is_plain: bool },
    Alias,
    Collection { first_key: Option<Key> },
}

#[derive(Clone)]
pub(super) struct Key {
    pub(super) range: Range<usize>,
    line: usize,
    pub(super) column: usize,
    pub(super) is_quoted: bool,
    pub(super) is_in_flow: bool,
}

/// A list or a map whose end has not been read yet.
struct OpenCollection {
    pointer: String,
    next: Next,
    is_flow: bool,
}

/// The role that the parser's next YAML node has in the open collection.
enum Next {
    Item(usize),
    Key,
    Value(String, Key),
}

impl Outline {
    pub(crate) fn of(text: &str) -> Result<Self, SyntaxError> {
        let mut outline = Self::default();
        let mut open =
            vec![OpenCollection { pointer: String::new(), next: Next::Item(0), is_flow: false }];
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| SyntaxError::Scan(Box::new(error)))?;
            let range = span.byte_range().unwrap_or_default();
            let line = span.start.line();
            let Some(parent) = open.last_mut() else { break };
            let collection = Content::Collection { first_key: None };
            let (content, opened) = match event {
                Event::DocumentStart(..) => {
                    outline.start_document(range.start, text.len());
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    open.pop();
                    continue;
                }
                Event::Scalar(name, style, ..) if matches!(parent.next, Next::Key) => {
                    let key = Key {
                        range,
                        line,
                        column: span.start.col(),
                        is_quoted: style != ScalarStyle::Plain,
                        is_in_flow: parent.is_flow,
                    };
                    outline.note_key(&parent.pointer, &key);
                    parent.next = Next::Value(pointer::escape(&name), key);
                    continue;
                }
                Event::Scalar(value, style, ..) => {
                    let is_plain = style == ScalarStyle::Plain;
                    (Content::Scalar { value: value.into_owned(), is_plain }, None)
                }
                Event::Alias(_) => (Content::Alias, None),
                Event::SequenceStart(style, ..) => (collection, Some((Next::Item(0), style))),
                Event::MappingStart(style, ..) => (collection, Some((Next::Key, style))),
                _ => continue,
            };
            let (pointer, key) = match std::mem::replace(&mut parent.next, Next::Key) {
                Next::Item(index) => {
                    parent.next = Next::Item(index + 1);
                    (format!("{}/{index}", parent.pointer), None)
                }
                Next::Value(name, key) => (format!("{}/{name}", parent.pointer), Some(key)),
                Next::Key => return Err(SyntaxError::Key(line)),
            };
            let line = key.as_ref().map_or(line, |key| key.line);
            outline.nodes.insert(pointer.clone(), Node { line, key, range, content });
            if let Some((next, style)) = opened {
                open.push(OpenCollection { pointer, next, is_flow: style == StructureStyle::Flow });
            }
        }
        Ok(outline)
    }

    /// The line, counted from 1, of the value at `pointer`. For a value that the text does not spell
    /// out there, it is the line of the nearest one around it.
    pub(crate) fn line_of(&self, mut pointer: &str) -> Option<usize> {
        loop {
            if let Some(node) = self.nodes.get(pointer) {
                return Some(node.line);
            }
            pointer = pointer.rsplit_once('/')?.0;
        }
    }

    /// Ends the last document at `start`. The first document also takes what stands before it.
    fn start_document(&mut self, start: usize, text_end: usize) {
        match self.documents.last_mut() {
            Some(last) => {
                last.end = start;
                self.documents.push(start..text_end);
            }
            None => self.documents.push(0..text_end),
        }
    }

    fn note_key(&mut self, map: &str, key: &Key) {
        if let Some(Node { content: Content::Collection { first_key }, .. }) =
            self.nodes.get_mut(map)
        {
            first_key.get_or_insert_with(|| key.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_count_from_the_start_of_the_text() {
        let text = "a: 1\n---\n# b\nlist:\n  - x/y: &z {c: 1}\n  - *z\n";
        for text in [text.to_owned(), text.replace('\n', "\r\n")] {
            let outline = Outline::of(&text).unwrap();
            let lines =
                ["/1/list", "/1/list/0/x~1y/c", "/1/list/1/c"].map(|at| outline.line_of(at));
            assert_eq!(lines, [Some(4), Some(5), Some(6)]);
        }
        assert_eq!(documents("a: 1\n---\nb: 1\nb: 2\n").unwrap_err().line(), Some(4));
    }
}
