//! Where each config version has a key. A key's canonical path is the one of version 3.

use crate::plugin::{IMAGES, Plugin};

/// CRI's keys that version 3 moves to the images plugin.
const IMAGE_KEYS: [&str; 6] = [
    "image_decryption",
    "image_pull_progress_timeout",
    "image_pull_with_sync_fs",
    "max_concurrent_downloads",
    "registry",
    "stats_collect_period",
];
/// The keys that version 3 moves to the images plugin from CRI's `containerd` table.
const SNAPSHOT_KEYS: [&str; 3] =
    ["disable_snapshot_annotations", "discard_unpacked_layers", "snapshotter"];
/// CRI's keys that stay under the id of version 2.
const STREAMING_KEYS: [&str; 6] = [
    "disable_tcp_service",
    "enable_tls_streaming",
    "stream_idle_timeout",
    "stream_server_address",
    "stream_server_port",
    "x509_key_pair_streaming",
];
/// The tables that version 4 turns into plugins, and those plugins' ids.
const SERVERS: [(&str, &str); 4] = [
    ("debug", "io.containerd.server.v1.debug"),
    ("grpc", "io.containerd.server.v1.grpc"),
    ("metrics", "io.containerd.server.v1.metrics"),
    ("ttrpc", "io.containerd.server.v1.ttrpc"),
];

fn under<'a>(head: &[&'a str], rest: &[&'a str]) -> Vec<&'a str> {
    [head, rest].concat()
}

/// The canonical path of a key of any version.
pub(crate) fn canonical<'a>(path: &[&'a str]) -> Vec<&'a str> {
    let ["plugins", id, rest @ ..] = path else { return path.to_vec() };
    if let Some((table, _)) = SERVERS.into_iter().find(|(_, server)| server == id) {
        return under(&[table], rest);
    }
    if *id != Plugin::V1.id() && *id != Plugin::V2.id() {
        return path.to_vec();
    }
    match rest {
        ["sandbox_image"] => vec!["plugins", IMAGES, "pinned_images", "sandbox"],
        ["containerd", key] if SNAPSHOT_KEYS.contains(key) => vec!["plugins", IMAGES, *key],
        [key, ..] if IMAGE_KEYS.contains(key) => under(&["plugins", IMAGES], rest),
        [key, ..] if STREAMING_KEYS.contains(key) => under(&Plugin::V2.table(), rest),
        _ => under(&Plugin::V3.table(), rest),
    }
}

/// The facts about one config and one release that decide where a key must go to be read.
pub(crate) struct Dialect {
    pub(crate) version: i64,
    /// The id under which CRI's settings are read.
    pub(crate) plugin: Plugin,
    /// The id under which CRI's snapshotter settings are read.
    pub(crate) snapshot_plugin: Plugin,
    /// Whether the release knows the ids of version 3.
    pub(crate) knows_new_ids: bool,
}

impl Dialect {
    /// Where the key with this canonical path goes.
    pub(crate) fn place<'a>(&self, path: &[&'a str]) -> Vec<&'a str> {
        let cri = self.plugin.table();
        match path {
            // Of the `debug` table, version 4 moves only the socket's keys to a plugin.
            ["debug", "level" | "format"] => path.to_vec(),
            ["plugins", IMAGES, key] if SNAPSHOT_KEYS.contains(key) => match self.snapshot_plugin {
                Plugin::V3 => path.to_vec(),
                older => vec!["plugins", older.id(), "containerd", *key],
            },
            ["plugins", ..] if self.plugin == Plugin::V3 => path.to_vec(),
            ["plugins", IMAGES, "pinned_images", "sandbox"] => under(&cri, &["sandbox_image"]),
            // containerd's migration drops an image key that version 2 never had, so such a key
            // stays under the new id.
            ["plugins", IMAGES, key, ..] if self.knows_new_ids && !IMAGE_KEYS.contains(key) => {
                path.to_vec()
            }
            ["plugins", id, rest @ ..] => {
                if [IMAGES, Plugin::V2.id(), Plugin::V3.id()].contains(id) {
                    under(&cri, rest)
                } else if self.plugin == Plugin::V1 && !self.knows_new_ids {
                    under(&["plugins", id.rsplit('.').next().unwrap_or_default()], rest)
                } else {
                    path.to_vec()
                }
            }
            [table, rest @ ..] if self.version >= 4 => {
                match SERVERS.into_iter().find(|(name, _)| name == table) {
                    Some((_, server)) => under(&["plugins", server], rest),
                    None => path.to_vec(),
                }
            }
            _ => path.to_vec(),
        }
    }
}
