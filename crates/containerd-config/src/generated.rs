//! Configs that are written anew at each start, so that a lasting edit must go elsewhere.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::config::File;
use crate::handler::built_in_runc;
use crate::layout::{DROP_IN, Plugin, Target};
use crate::settings::Setting;
use crate::{
    Config, Edit, Error, FileChange, Files, Footprint, MAX_FILE_BYTES, Wanted, render, tables,
    template,
};

const K3S_V3: &str = "config-v3.toml.tmpl";
const K3S_V2: &str = "config.toml.tmpl";
/// All of the built-in template, in whichever release of k3s renders it.
const K3S_BASE: &str = "{{ template \"base\" . }}\n";
/// k3s defines these by itself once it finds their binaries, and a second table would be fatal.
const K3S_OWN_HANDLERS: [&str; 11] = [
    "crun",
    "lunatic",
    "nvidia",
    "nvidia-cdi",
    "nvidia-experimental",
    "slight",
    "spin",
    "wasmedge",
    "wasmer",
    "wasmtime",
    "wws",
];
const MICROK8S_TEMPLATE: &str = "containerd-template.toml";
const OWNED: &str = "# Written by Shimwright, which will undo any edit, and also remove it.\n";

/// What writes a config that cannot be edited where it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Generator {
    /// k3s or RKE2. It gets a drop-in if it imports any, and else a block in its template.
    K3s,
    /// MicroK8s. It gets a block in its template.
    MicroK8s,
    /// k0s. It gets a drop-in.
    K0s,
    /// The OS image. It is copied to this path, which the caller must have containerd load.
    Image(Utf8PathBuf),
}

/// The file that holds our handlers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Carrier {
    /// All of it is ours.
    File(Utf8PathBuf),
    /// One block of it is ours.
    Template { path: Utf8PathBuf, created: bool },
}

impl Generator {
    /// The generator of the config at `path`, by the files that are there.
    pub fn of(path: &Utf8Path, files: &impl Files) -> Result<Option<Self>, Error> {
        let is_managed = |text: String| text.starts_with("# k0s_managed=true");
        Ok(if path.ends_with("agent/etc/containerd/config.toml") {
            Some(Self::K3s)
        } else if path.ends_with("args/containerd.toml") {
            read(files, &path.with_file_name(MICROK8S_TEMPLATE))?.map(|_| Self::MicroK8s)
        } else {
            read(files, path)?.is_some_and(is_managed).then_some(Self::K0s)
        })
    }

    /// The files and folders that the config at `path` is generated from.
    pub fn sources(&self, path: &Utf8Path) -> Vec<Utf8PathBuf> {
        match self {
            Self::K3s => vec![path.with_file_name(K3S_V3), path.with_file_name(K3S_V2)],
            Self::MicroK8s => vec![path.with_file_name(MICROK8S_TEMPLATE)],
            Self::K0s => vec![k0s_drop_in(path)],
            Self::Image(copy) => vec![copy.clone()],
        }
    }
}

fn k0s_drop_in(config: &Utf8Path) -> Utf8PathBuf {
    config.with_file_name("containerd.d").join(DROP_IN)
}

impl Footprint {
    /// Takes all that is ours out of a generated config's sources, with no need of the config.
    pub fn withdraw(&self, files: &impl Files) -> Result<Vec<FileChange>, Error> {
        changes(self.withdrawn(files)?, files)
    }

    /// The text that the carrier has without us.
    fn withdrawn(&self, files: &impl Files) -> Result<Texts, Error> {
        Ok(match &self.carrier {
            None => Texts::new(),
            Some(Carrier::File(path)) => [(path.clone(), None)].into(),
            Some(Carrier::Template { path, created }) => {
                let rest = read(files, path)?.map(|text| template::with_block(path, &text, None));
                [(path.clone(), rest.transpose()?.filter(|it| !(*created && it == K3S_BASE)))]
                    .into()
            }
        })
    }
}

/// What files are to hold. `None` is their absence.
type Texts = BTreeMap<Utf8PathBuf, Option<String>>;

impl Config {
    /// Like [`Self::edit`], for a config that `generator` wrote. It changes what that reads.
    pub fn edit_generated(
        &self,
        generator: &Generator,
        ours: &Footprint,
        wanted: &Wanted,
        files: &impl Files,
    ) -> Result<Edit, Error> {
        if self.files.is_empty() {
            return Err(Error::NotGenerated(self.root.clone()));
        }
        // Someone else's handler would be generated again.
        let mut wanted = wanted.clone();
        wanted.handlers.iter_mut().for_each(|handler| handler.adopt = false);
        let mut edit = self.edit(ours, &wanted)?;
        let mut texts = ours.withdrawn(files)?;
        if wanted != Wanted::default() {
            let is_copied = matches!(generator, Generator::Image(_));
            let mut settings = edit.footprint.settings.iter().filter(|_| !is_copied);
            if let Some(overruled) = settings.find(|it| Some(&it.file) != edit.footprint.file()) {
                return Err(self.unsettable(overruled));
            }
            let (carrier, text) = match generator {
                Generator::K3s => match self.stripped(ours)?.target() {
                    Target::New { path, .. } => drop_in(path, &edit)?,
                    Target::Present(file)
                        if file.path != self.root && file.path.ends_with(DROP_IN) =>
                    {
                        drop_in(file.path.clone(), &edit)?
                    }
                    Target::Present(_) => {
                        self.block_in(self.k3s_template(files)?, generator, ours, &edit, files)?
                    }
                },
                Generator::MicroK8s => self.block_in(
                    self.root.with_file_name(MICROK8S_TEMPLATE),
                    generator,
                    ours,
                    &edit,
                    files,
                )?,
                Generator::K0s => drop_in(k0s_drop_in(&self.root), &edit)?,
                Generator::Image(copy) => {
                    let text = edit.config.files().map(|(_, text)| text).next().unwrap_or_default();
                    (Carrier::File(copy.clone()), format!("{OWNED}{text}"))
                }
            };
            let (Carrier::File(path) | Carrier::Template { path, .. }) = &carrier;
            let is_new = matches!(carrier, Carrier::File(_)) && !texts.contains_key(path);
            if is_new && read(files, path)?.is_some_and(|text| !text.starts_with(OWNED)) {
                return Err(Error::Foreign(path.clone()));
            }
            texts.insert(path.clone(), Some(text));
            edit.footprint.carrier = Some(carrier);
        }
        edit.changes = changes(texts, files)?;
        if let Generator::Image(_) = generator {
            // Only the root is read-only: an import that the edit went to is changed for real.
            edit.changes.extend(edit.preview.iter().filter(|it| it.path != self.root).cloned());
            edit.outdates_daemon |= edit.changes.iter().any(outdates_copy);
        }
        Ok(edit)
    }

    /// The file that holds our handlers, by our comments in it.
    pub(crate) fn carrier(
        &self,
        generator: &Generator,
        files: &impl Files,
    ) -> Result<Option<Carrier>, Error> {
        let imported = self.files().skip(1).map(|(path, _)| path.to_owned());
        for path in generator.sources(&self.root).into_iter().chain(imported) {
            let Some(text) = read(files, &path)? else { continue };
            if text.starts_with(OWNED) {
                return Ok(Some(Carrier::File(path)));
            }
            let rest = template::with_block(&path, &text, None)?;
            if rest != text {
                return Ok(Some(Carrier::Template { path, created: rest == K3S_BASE }));
            }
        }
        Ok(None)
    }

    fn unsettable(&self, setting: &Setting) -> Error {
        let (key, value) = (tables::display(&setting.path()), setting.value.to_string());
        Error::Unsettable { file: self.root.clone(), key, value }
    }

    /// The template that k3s reads, or else the one that keeps the config's version.
    fn k3s_template(&self, files: &impl Files) -> Result<Utf8PathBuf, Error> {
        let (v3, v2) = (self.root.with_file_name(K3S_V3), self.root.with_file_name(K3S_V2));
        let has_v3 = self.release.merges_imports() && read(files, &v3)?.is_some();
        Ok(if has_v3 || self.version() >= 3 && read(files, &v2)?.is_none() { v3 } else { v2 })
    }

    fn block_in(
        &self,
        path: Utf8PathBuf,
        generator: &Generator,
        ours: &Footprint,
        edit: &Edit,
        files: &impl Files,
    ) -> Result<(Carrier, String), Error> {
        let mut content = String::new();
        for (name, block) in blocks(edit) {
            let block = template::inert(&block).ok_or_else(|| Error::Uneditable(path.clone()))?;
            content += &if *generator == Generator::K3s && K3S_OWN_HANDLERS.contains(&name) {
                format!(
                    "# {{{{ if not (index .ExtraRuntimes \"{name}\").RuntimeType }}}}\n{block}# {{{{ end }}}}\n"
                )
            } else {
                block
            };
        }
        // The block follows whatever the template renders to, which must leave room for it.
        let rendered = self.stripped(ours)?.files.swap_remove(0).text;
        let fits =
            |content: &str| File::parse(path.clone(), format!("{rendered}\n{content}")).is_ok();
        if let Some(setting) =
            edit.footprint.settings.iter().find(|it| !fits(&setting_blocks([*it])))
        {
            return Err(self.unsettable(setting));
        }
        let inert = template::inert(&setting_blocks(&edit.footprint.settings));
        let content = inert
            .map(|it| content + &it)
            .filter(|it| fits(it))
            .ok_or_else(|| Error::Uneditable(path.clone()))?;

        let present = read(files, &path)?;
        let created = present.is_none()
            || ours.carrier == Some(Carrier::Template { path: path.clone(), created: true });
        let text =
            template::with_block(&path, present.as_deref().unwrap_or(K3S_BASE), Some(&content))?;
        Ok((Carrier::Template { path, created }, text))
    }
}

/// Whether a daemon that runs from the copy would notice. It has its built-in runc already.
fn outdates_copy(change: &FileChange) -> bool {
    let Some(before) = &change.before else { return false };
    let runc = Plugin::V2.handler("runc");
    let parse = |text: &String| File::parse(change.path.clone(), text.clone()).ok();
    let with_runc = parse(before).and_then(|file| file.with(&runc, &built_in_runc()).ok());
    let after = change.after.as_ref().and_then(parse);
    with_runc.zip(after).is_none_or(|(with_runc, after)| with_runc.values != after.values)
}

/// Each entry that an edit added, as TOML that stands alone.
fn blocks(edit: &Edit) -> impl Iterator<Item = (&str, String)> {
    edit.footprint.entries().filter_map(|name| {
        Some((name, render::block(&edit.config.plugin().handler(name), edit.config.entry(name)?)))
    })
}

/// Values of one table share its header.
fn setting_blocks<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> String {
    let mut tables = BTreeMap::<_, toml::Table>::new();
    for setting in settings {
        let mut path = setting.path();
        let entry = match &setting.value {
            toml::Value::Table(entry) => entry.clone(),
            value => path.pop().map(|key| (key.to_owned(), value.clone())).into_iter().collect(),
        };
        tables.entry(path).or_default().extend(entry);
    }
    tables.iter().map(|(path, entry)| render::block(path, entry)).collect()
}

fn drop_in(path: Utf8PathBuf, edit: &Edit) -> Result<(Carrier, String), Error> {
    let head = format!("{OWNED}{}", render::new_file(edit.config.version()));
    let text = blocks(edit).fold(head, |text, (_, block)| text + &block)
        + &setting_blocks(&edit.footprint.settings);
    File::parse(path, text).map(|file| (Carrier::File(file.path), file.text))
}

fn read(files: &impl Files, path: &Utf8Path) -> Result<Option<String>, Error> {
    match files.read(path).map_err(|cause| Error::Read(path.to_owned(), cause))? {
        Some(text) if text.len() > MAX_FILE_BYTES => Err(Error::TooLarge(path.to_owned())),
        text => Ok(text),
    }
}

fn changes(texts: Texts, files: &impl Files) -> Result<Vec<FileChange>, Error> {
    let mut changes = Vec::new();
    for (path, after) in texts {
        let before = read(files, &path)?;
        changes.extend((before != after).then_some(FileChange { path, before, after }));
    }
    Ok(changes)
}
