//! `pin --check`: compares each digest with its source.

use std::fmt;

use console::style;
use serde::Serialize;
use shimwright_inputs::{Files, read_runtimes};

use crate::args::Format;
use crate::error::{Error, Exit};
use crate::manifests;
use crate::manifests::artifacts::{self, Artifact, redacted};
use crate::manifests::digests::{DigestFinder, why_uncheckable};
use crate::output::{self, sanitize};

#[derive(Serialize)]
struct Report {
    artifacts: Vec<Comparison>,
}

#[derive(Serialize)]
struct Comparison {
    file: String,
    source: String,
    /// The digest in the file.
    digest: Option<String>,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(tag = "result", rename_all = "camelCase")]
enum Outcome {
    Matches,
    Differs { found: String },
    Unreachable { reason: String },
    Skipped { reason: String },
}

pub(crate) async fn check(
    files: &Files,
    mut finder: DigestFinder<'_>,
    format: Format,
) -> Result<Exit, Error> {
    let inputs = read_runtimes(files)?;
    manifests::parse(&inputs)?;
    let mut comparisons = Vec::new();
    for input in &inputs {
        for artifact in artifacts::all(&manifests::documents(input)?) {
            if !artifact.is_pinned_by_sibling {
                comparisons.push(Comparison {
                    file: input.path.display().to_string(),
                    source: redacted(&artifact.source),
                    outcome: compare(&artifact, &mut finder).await,
                    digest: artifact.digest,
                });
            }
        }
    }
    let exit = comparisons.iter().map(|comparison| comparison.outcome.exit()).max();
    output::print(&Report { artifacts: comparisons }, format)?;
    Ok(exit.unwrap_or(Exit::Success))
}

async fn compare(artifact: &Artifact, finder: &mut DigestFinder<'_>) -> Outcome {
    if artifact.digest.is_none() {
        return Outcome::Skipped {
            reason: "it has no digest; `shimwright pin` adds one".to_owned(),
        };
    }
    if let Some(reason) = why_uncheckable(artifact) {
        return Outcome::Skipped { reason };
    }
    match finder.digest_of(artifact).await {
        Ok(found) if artifact.has_digest(&found) => Outcome::Matches,
        Ok(found) => Outcome::Differs { found },
        // The report names the source beside the reason.
        Err(Error::Digest(_, cause)) => Outcome::Unreachable { reason: cause.to_string() },
        Err(other) => Outcome::Unreachable { reason: other.to_string() },
    }
}

impl Outcome {
    fn exit(&self) -> Exit {
        match self {
            Self::Matches | Self::Skipped { .. } => Exit::Success,
            Self::Unreachable { .. } => Exit::Error,
            Self::Differs { .. } => Exit::Stalled,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.artifacts.is_empty() {
            return writeln!(out, "there is no artifact, and so no digest to check");
        }
        for Comparison { file, source, digest, outcome } in &self.artifacts {
            let (word, detail) = match outcome {
                Outcome::Matches => (style("matches").green(), None),
                Outcome::Differs { found } => {
                    let pinned = digest.as_deref().unwrap_or_default();
                    let detail = format!(
                        "the file has {pinned}\nthe source has {found}\nif you trust the change, run `shimwright pin --update`"
                    );
                    (style("differs").red(), Some(detail))
                }
                Outcome::Unreachable { reason } => {
                    (style("unreachable").red(), Some(reason.clone()))
                }
                Outcome::Skipped { reason } => (style("skipped").yellow(), Some(reason.clone())),
            };
            writeln!(out, "{word:13}{file}: {}", sanitize(source, 0))?;
            if let Some(detail) = detail {
                writeln!(out, "{:13}{}", "", sanitize(&detail, 13))?;
            }
        }
        Ok(())
    }
}
