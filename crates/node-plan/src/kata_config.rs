//! A config of Kata's: how it is moved out of `/opt/kata`, and which files it names.
//!
//! Kata's release is built for one prefix. With each config moved into its own revision, a node can
//! have several Katas, and needs no writable `/opt`.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_containerd_config::tables;
use toml::{Table, Value};

use crate::launcher::LauncherFile;
use crate::program::shell_word;

/// The prefix that Kata's release is built for.
const PREFIX: &str = "/opt/kata";
/// What follows QEMU's name in the name of the script that starts it.
const QEMU_SCRIPT: &str = "-relocated";
/// The one key whose path is inside the guest and not on the node, and so must not be moved.
const IN_GUEST: &str = "guest_hook_path";
/// The keys of a hypervisor that name a file, or a list of files, on the node.
const FILE_KEYS: [&str; 8] =
    ["firmware", "firmware_volume", "image", "initrd", "jailer_path", "kernel", "path", "pflashes"];

/// A config whose paths lead into a revision.
#[derive(Debug)]
#[non_exhaustive]
pub struct Relocated {
    /// The config's new text.
    pub text: String,
    /// The scripts that the new text names in place of QEMU.
    pub scripts: Vec<LauncherFile>,
}

/// Moves each path under `/opt/kata` into `root`.
///
/// # Errors
///
/// If `text` is not TOML.
pub fn relocate(text: &str, root: &Utf8Path) -> Result<Relocated, toml::de::Error> {
    let mut config: Table = text.parse()?;
    let mut scripts = Vec::new();
    let mut pending = Vec::from_iter(config.iter_mut().map(|(_, value)| value));
    while let Some(value) = pending.pop() {
        match value {
            Value::Table(table) => {
                let on_node = table.iter_mut().filter(|(key, _)| key.as_str() != IN_GUEST);
                pending.extend(on_node.map(|(_, inner)| inner));
            }
            Value::Array(items) => pending.extend(items.iter_mut()),
            Value::String(path) => {
                let Ok(inside) = Utf8Path::new(path.as_str()).strip_prefix(PREFIX) else {
                    continue;
                };
                let script = qemu_script(root, inside);
                let moved = root.join(script.as_ref().map_or(inside, |own| own.path.as_path()));
                *path = moved.into_string();
                if let Some(script) = script
                    && !scripts.contains(&script)
                {
                    scripts.push(script);
                }
            }
            _ => {}
        }
    }
    Ok(Relocated { text: config.to_string(), scripts })
}

/// The script that starts `program`, if that is a QEMU. Kata builds QEMU to look for its firmware
/// under the prefix, in a folder for each variant: `qemu-system-x86_64-a` has `share/kata-qemu-a`.
fn qemu_script(root: &Utf8Path, program: &Utf8Path) -> Option<LauncherFile> {
    let machine_and_variant = program.file_name()?.strip_prefix("qemu-system-")?;
    let firmware = match machine_and_variant.split_once('-') {
        Some((_, variant)) => root.join(format!("share/kata-qemu-{variant}/qemu")),
        None => root.join("share/kata-qemu/qemu"),
    };
    let qemu = shell_word(root.join(program).as_str());
    Some(LauncherFile {
        path: Utf8PathBuf::from(format!("{program}{QEMU_SCRIPT}")),
        text: format!("#!/bin/sh\nexec {qemu} \"$@\" -L {}\n", shell_word(firmware.as_str())),
        mode: 0o755,
    })
}

/// A config as the shim reads it: one file, and then each file of the `config.d` beside it.
#[derive(Debug, Default)]
pub struct KataConfig {
    merged: Table,
}

impl KataConfig {
    /// Lays a file over those that were added before.
    ///
    /// # Errors
    ///
    /// If `text` is not TOML.
    pub fn add(&mut self, text: &str) -> Result<(), toml::de::Error> {
        let mut later: Table = text.parse()?;
        tables::fill_in(&mut later, &self.merged);
        self.merged = later;
        Ok(())
    }

    /// The files that the shim needs on the node to start a guest.
    pub fn named_files(&self) -> Vec<&Utf8Path> {
        let mut values: Vec<&Value> = Vec::new();
        let hypervisors = self.merged.get("hypervisor").and_then(Value::as_table);
        for hypervisor in hypervisors.into_iter().flat_map(Table::values) {
            values.extend(FILE_KEYS.into_iter().filter_map(|key| hypervisor.get(key)));
            let extensions = hypervisor.get("guest_extension_images").and_then(Value::as_array);
            values.extend(extensions.into_iter().flatten().filter_map(|image| image.get("path")));
            // A config names the virtiofs daemon even if it shares no files. The release then comes
            // without that daemon, so the file counts only where it is used.
            let shared_fs = hypervisor.get("shared_fs").and_then(Value::as_str);
            if matches!(shared_fs, Some("virtio-fs" | "virtio-fs-nydus")) {
                values.extend(hypervisor.get("virtio_fs_daemon"));
            }
        }
        let mut files = Vec::new();
        for value in values {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            for path in items.iter().filter_map(Value::as_str) {
                // An empty value stands for no file.
                if path.starts_with('/') {
                    files.push(Utf8Path::new(path));
                    files.extend(path.strip_suffix(QEMU_SCRIPT).map(Utf8Path::new));
                }
            }
        }
        files
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = r#"
        [hypervisor.qemu]
        path = "/opt/kata/bin/qemu-system-x86_64-no-shared-fs"
        valid_hypervisor_paths = ["/opt/kata/bin/qemu-system-x86_64-no-shared-fs"]
        kernel = "/opt/kata/share/vmlinuz"
        image = "/opt/katana/image"
        firmware = ""
        shared_fs = "none"
        virtio_fs_daemon = "/opt/kata/libexec/virtiofsd"
        guest_hook_path = "/opt/kata/hooks"
        [[hypervisor.qemu.guest_extension_images]]
        path = "/opt/kata/share/gpu.img"
    "#;

    fn named_files(drop_in: &str) -> Vec<String> {
        let mut config = KataConfig::default();
        config.add(&relocate(CONFIG, Utf8Path::new("/a\"b")).unwrap().text).unwrap();
        config.add(drop_in).unwrap();
        config.named_files().into_iter().map(Utf8Path::to_string).collect()
    }

    #[test]
    fn only_the_nodes_paths_under_the_prefix_move() {
        let expected = [
            "/opt/katana/image",
            "/a\"b/share/vmlinuz",
            "/a\"b/bin/qemu-system-x86_64-no-shared-fs-relocated",
            "/a\"b/bin/qemu-system-x86_64-no-shared-fs",
            "/a\"b/share/gpu.img",
        ];
        assert_eq!(named_files(""), expected);
        assert!(relocate(CONFIG, Utf8Path::new("/r")).unwrap().text.contains("/opt/kata/hooks"));
    }

    #[test]
    fn qemu_is_told_where_the_firmware_of_its_variant_is() {
        let scripts = relocate(CONFIG, Utf8Path::new("/r")).unwrap().scripts;
        let expected = "#!/bin/sh\nexec '/r/bin/qemu-system-x86_64-no-shared-fs' \"$@\" \
                        -L '/r/share/kata-qemu-no-shared-fs/qemu'\n";
        assert_eq!(Vec::from_iter(scripts.iter().map(|script| script.text.as_str())), [expected]);
    }

    #[test]
    fn a_drop_in_decides_which_files_are_needed() {
        let files = named_files("[hypervisor.qemu]\nkernel = '/mine'\nshared_fs = 'virtio-fs'");
        let has = |end: &str| files.iter().any(|file| file.ends_with(end));
        assert!(has("/mine") && has("/virtiofsd") && has("/gpu.img") && !has("/vmlinuz"));
    }
}
