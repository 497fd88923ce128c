//! Decides whether a default class is needed, by the version of the node's own runc that it would
//! replace.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Payload;

use super::rules::{LeftOut, Narrowed, requirements};
use crate::record::Version;
use crate::refusal::Refusal;

/// Whether a payload can be judged only with the node's [`OwnRuntime`].
pub fn asks_for_runc(payload: &Payload) -> bool {
    requirements(payload).any(|requires| requires.runc.is_some())
}

/// The OCI runtime that would run the pods of no class without Shimwright.
#[derive(Debug)]
pub struct OwnRuntime {
    /// Its path, or the name that the config gives if it was not found.
    pub program: Utf8PathBuf,
    /// `None` if the program is not runc, or could not be asked.
    pub version: Option<Version>,
}

impl OwnRuntime {
    /// Whether `program` is runc, and not a wrapper or another runtime.
    pub fn is_runc(program: &Utf8Path) -> bool {
        program.file_name() == Some("runc")
    }

    /// Leaves the default class out if the node's runc is outside the class's `requires.runc`. The
    /// runtime stays installed, since the node's own runc already has what the class was to give
    /// it. A runc whose version is not known counts as needing the class.
    ///
    /// # Errors
    ///
    /// With [`Refusal::Unmet`], if the node's pods do not run under runc at all.
    pub fn narrow(&self, narrowed: Narrowed) -> Result<Narrowed, Refusal> {
        let Some(class) = narrowed.payload.default_handler() else { return Ok(narrowed) };
        let Some(range) = &class.requires.runc else { return Ok(narrowed) };
        if !Self::is_runc(&self.program) {
            return Err(Refusal::Unmet(format!(
                "{} stands in for runc, and the node's pods run under {}",
                class.name, self.program
            )));
        }
        let Some(version) = self.version.filter(|version| !class.requires.admits_runc(version.0))
        else {
            return Ok(narrowed);
        };
        let why = format!("the node's own runc is {version}, and it stands in only for {range}");
        let aside = LeftOut { handler: class.name.clone(), why };
        let Narrowed { payload, mut left_out } = narrowed;
        left_out.push(aside);
        let payload =
            payload.meeting(|handler| left_out.iter().all(|left| left.handler != handler.name));
        Ok(Narrowed { payload, left_out })
    }
}
