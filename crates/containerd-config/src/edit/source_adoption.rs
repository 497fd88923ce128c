//! Adoption where the config is generated: the handler is taken out of the generator's sources.
//!
//! Other installers write to those sources too. A handler that is in none of them is the
//! distribution's own, which would write it again, so that one is not adopted.

use camino::Utf8PathBuf;

use super::generator::{Generator, MICROK8S_TEMPLATE, k0s_drop_in, read};
use crate::config::layout::DROP_IN;
use crate::config::model::Config;
use crate::error::Error;
use crate::files::{Files, expand};
use crate::plugin::Plugin;
use crate::tables;
use crate::text::file::File;
use crate::text::template;

/// Someone else's definition of a handler, in a file that outlasts the next start.
pub(super) struct SourceDefinition {
    pub(super) source: Utf8PathBuf,
    plugin: Plugin,
    handler: String,
}

impl SourceDefinition {
    /// The source's `text` without the definition. `None` if the text has none that can be taken out.
    pub(super) fn remove_from(&self, text: &str) -> Option<String> {
        template::without_handler(text, &self.plugin.handler(&self.handler))
    }
}

impl Config {
    /// The definitions that must go for `handler` to be adopted. Empty if this config lacks the
    /// handler, or if the handler cannot be adopted. Call this on a config with nothing of ours.
    pub(super) fn definitions_in_sources(
        &self,
        generator: &Generator,
        handler: &str,
        files: &impl Files,
    ) -> Result<Vec<SourceDefinition>, Error> {
        // A removal must put the default handler back, and can do that only in a loaded file.
        if [self.default_handler(), "runc"].contains(&handler) {
            return Ok(Vec::new());
        }
        let mut definitions = Vec::new();
        for file in &self.files {
            let plugin = self.plugin_of(file);
            if tables::get(&file.values, &plugin.handler(handler)).is_none() {
                continue;
            }
            let count_before = definitions.len();
            for source in self.sources_of(file, generator, files)? {
                let text = read(files, &source)?.unwrap_or_default();
                let definition = SourceDefinition { source, plugin, handler: handler.to_owned() };
                if definition.remove_from(&text).is_some() {
                    definitions.push(definition);
                }
            }
            if definitions.len() == count_before {
                return Ok(Vec::new());
            }
        }
        Ok(definitions)
    }

    /// The writable files that a loaded file may have its handlers from.
    fn sources_of(
        &self,
        file: &File,
        generator: &Generator,
        files: &impl Files,
    ) -> Result<Vec<Utf8PathBuf>, Error> {
        Ok(match generator {
            Generator::K3s | Generator::MicroK8s if file.path != self.root => {
                vec![file.path.clone()]
            }
            Generator::K3s => vec![self.k3s_template(files)?],
            Generator::MicroK8s => vec![self.root.with_file_name(MICROK8S_TEMPLATE)],
            // k0s merges its drop-ins into a file of its own, which the root imports.
            Generator::K0s => {
                let pattern = k0s_drop_in(&self.root).with_file_name("*.toml");
                let mut drop_ins =
                    expand(&pattern, files).map_err(|cause| Error::Read(pattern.clone(), cause))?;
                drop_ins.retain(|path| !path.ends_with(DROP_IN));
                drop_ins
            }
            Generator::Image(_) => Vec::new(),
        })
    }
}
