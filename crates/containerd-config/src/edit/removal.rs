//! Takes all that a footprint lists out of a config.

use super::footprint::{Footprint, Scaffolding};
use crate::config::model::Config;
use crate::error::Error;
use crate::plugin::{Plugin, built_in_runc, runs};
use crate::tables;
use crate::text::file::File;
use crate::text::render;

impl Config {
    /// The config without what `ours` lists. Every file and every plugin id is searched, since
    /// other tools copy and migrate whole configs.
    ///
    /// # Errors
    ///
    /// Fails if something of ours cannot be taken out without changing other settings.
    pub fn without(&self, ours: &Footprint) -> Result<Self, Error> {
        let mut files = Vec::new();
        for file in &self.files {
            files.extend(ours.remove_from(file.clone())?);
        }
        Ok(Self { root: self.root.clone(), release: self.release, files, node: self.node.clone() })
    }
}

impl Footprint {
    /// Undoes our edits to one file, the last one first. `None` if the file itself should go.
    fn remove_from(&self, mut file: File) -> Result<Option<File>, Error> {
        for setting in self.settings.iter().rev() {
            file = setting.remove_from(file)?;
        }
        for plugin in Plugin::NEWEST_FIRST {
            for (name, binary) in &self.handlers {
                let path = plugin.handler(name);
                if tables::get_table(&file.values, &path).is_some_and(|entry| runs(entry, binary)) {
                    file = file.without(&path)?;
                }
            }
        }
        if let Some(scaffolding) = &self.scaffolding
            && scaffolding.file == file.path
        {
            let Some(rest) = scaffolding.remove_from(file)? else { return Ok(None) };
            file = rest;
        }
        for displaced in self.displaced.iter().rev() {
            file = displaced.return_to(file)?;
        }
        Ok(Some(file))
    }
}

impl Scaffolding {
    /// Removes the parts that nobody else has come to rely on. `None` if the file itself should go.
    fn remove_from(&self, mut file: File) -> Result<Option<File>, Error> {
        let runtimes = self.plugin.runtimes();
        // Our runc must stay beside someone else's handler, since CRI would not load without it.
        let only_our_runc = toml::Table::from_iter([("runc".to_owned(), built_in_runc().into())]);
        if self.added_runc && tables::get_table(&file.values, &runtimes) == Some(&only_our_runc) {
            file = file.without(&self.plugin.handler("runc"))?;
        }
        let file = file.pruned(&runtimes, self.tables_found)?;
        let is_as_created =
            self.created_with_version.is_some_and(|version| file.text == render::new_file(version));
        Ok(if is_as_created { None } else { Some(file) })
    }
}
