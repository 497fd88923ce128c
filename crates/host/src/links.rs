//! A runtime's symbolic links outside its own directory.

use std::collections::BTreeMap;

use camino::Utf8PathBuf;

use crate::journal::Swap;
use crate::record::Record;
use crate::{Change, Error, Host};

impl Host {
    /// Gives the runtime the links of its new payload, and notes them in `next`.
    pub(crate) fn relink(&self, next: &mut Record, change: &Change) -> Result<Vec<Swap>, Error> {
        let (mut wanted, mut adopted) = (BTreeMap::<Utf8PathBuf, _>::new(), Vec::new());
        if let Some(payload) = change.payload() {
            let placement = self.place(next, change.name(), payload)?;
            let links = payload.links.iter().map(|it| {
                (placement.inside(it.path.as_str()), placement.inside(it.target.as_str()))
            });
            wanted.extend(links);
            adopted.extend(
                payload
                    .links
                    .iter()
                    .filter(|it| it.adopt)
                    .map(|it| placement.inside(it.path.as_str())),
            );
            // It would be swept away, or end up among another runtime's files.
            let top = placement.directory.parent().and_then(|it| self.root.real(it).ok());
            let folder = |path: &Utf8PathBuf| self.root.real(path.parent()?).ok();
            for (path, top) in wanted.keys().filter_map(|it| Some((it, top.as_ref()?))) {
                if folder(path).is_some_and(|it| it.starts_with(top) && it != *top) {
                    return Err(Error::Files(
                        path.to_string(),
                        format!("the link is inside {top}; choose a path outside it"),
                    ));
                }
            }
        }
        let others = next.directories.iter().filter(|it| it.0 != change.name());
        if let Some(path) =
            others.flat_map(|it| it.1.links.keys()).find(|it| wanted.contains_key(*it))
        {
            return Err(Error::Taken(path.clone()));
        }
        let directory = next.directories.get_mut(change.name());
        let old = directory
            .map(|it| std::mem::replace(&mut it.links, wanted.clone()))
            .unwrap_or_default();
        let mut swaps = Vec::new();
        for path in old.keys().filter(|it| !wanted.contains_key(*it)).chain(wanted.keys()) {
            let (before, after) = (self.root.link(path), wanted.get(path).cloned());
            let is_ours = match &before {
                Some(target) => old.get(path) == Some(target) || before == after,
                None => !self.root.exists(path),
            };
            match after {
                _ if is_ours => swaps.push(Swap::Link { path: path.clone(), before, after }),
                Some(_) if adopted.contains(path) => {
                    let to = Utf8PathBuf::from(format!("{path}.before-shimwright"));
                    if self.root.has_entry(&to) {
                        return Err(Error::Taken(to));
                    }
                    swaps.push(Swap::Aside { path: path.clone(), to });
                    swaps.push(Swap::Link { path: path.clone(), before: None, after });
                }
                Some(_) => return Err(Error::Taken(path.clone())),
                None => {}
            }
        }
        Ok(swaps)
    }
}
