//! A manifest or an index with its bytes, which a copy must not change.

use serde_json::{Value, json};

use crate::digest::{Digest, Hasher};
use crate::error::Error;
use crate::registry::endpoint::Endpoint;
use crate::registry::manifest::{DOWNLOAD, Descriptor, EMPTY, Manifest, TITLE};

const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
/// The config of an artifact that needs none.
pub(super) const EMPTY_CONFIG: &[u8] = b"{}";

pub(super) struct RawManifest {
    pub(super) bytes: Vec<u8>,
    pub(super) digest: Digest,
    pub(super) fields: Manifest,
    json: Value,
}

impl RawManifest {
    fn parse(bytes: Vec<u8>) -> Result<Self, Error> {
        let fields = Manifest::parse(&bytes)?;
        let json: Value = serde_json::from_slice(&bytes).map_err(Error::BadManifest)?;
        if !json.is_object() {
            return Err(Error::BadImage("its manifest is no JSON object".to_owned()));
        }
        Ok(Self { digest: Digest::sha256(&bytes), bytes, fields, json })
    }

    /// A manifest of our own. Its keys are sorted, so that every build gives it the same digest.
    fn of(mut json: Value) -> Result<Self, Error> {
        json.sort_all_objects();
        Self::parse(json.to_string().into_bytes())
    }

    /// The manifest that a tag leads to.
    pub(super) async fn tagged(endpoint: &mut Endpoint, tag: &str) -> Result<Self, Error> {
        Self::parse(endpoint.read_manifest(tag).await?)
    }

    /// The manifest with this digest, which is checked.
    pub(super) async fn with_digest(
        endpoint: &mut Endpoint,
        digest: &Digest,
    ) -> Result<Self, Error> {
        let bytes = endpoint.read_manifest(&digest.to_string()).await?;
        let mut hasher = Hasher::for_digest(digest);
        hasher.update(&bytes);
        let found = hasher.finish();
        if found != *digest {
            return Err(Error::DigestMismatch { expected: digest.clone(), found });
        }
        Ok(Self { digest: found, ..Self::parse(bytes)? })
    }

    /// The artifact whose one layer is the file of a URL. The URL is left out, since it may hold a
    /// signature.
    pub(super) fn for_download(
        name: Option<&str>,
        digest: &Digest,
        size: u64,
    ) -> Result<Self, Error> {
        let mut layer = json!({"mediaType": DOWNLOAD, "digest": digest.to_string(), "size": size});
        if let Some(name) = name {
            layer["annotations"] = json!({TITLE: name});
        }
        let config = Digest::sha256(EMPTY_CONFIG).to_string();
        Self::of(json!({
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "artifactType": DOWNLOAD,
            "config": {"mediaType": EMPTY, "digest": config, "size": EMPTY_CONFIG.len()},
            "layers": [layer],
        }))
    }

    /// The index of referrers for a registry that keeps none itself: the entries of `existing`, and
    /// then `added`.
    pub(super) fn of_referrers(existing: Option<&Self>, added: &[&Self]) -> Result<Self, Error> {
        let mut entries =
            existing.map(|index| index.list("manifests").to_vec()).unwrap_or_default();
        entries.extend(added.iter().map(|referrer| referrer.as_referrer()));
        Self::of(json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries}))
    }

    /// This manifest's entry in an index of referrers.
    fn as_referrer(&self) -> Value {
        let mut entry = json!({
            "mediaType": self.media_type(),
            "digest": self.digest.to_string(),
            "size": self.bytes.len(),
        });
        let config_type = self.json["config"]["mediaType"].as_str();
        if let Some(kind) = self.json["artifactType"].as_str().or(config_type) {
            entry["artifactType"] = json!(kind);
        }
        if let Some(annotations) = self.json.get("annotations") {
            entry["annotations"] = annotations.clone();
        }
        entry
    }

    /// Whether this manifest has every layer of `other`, with the same annotations.
    pub(super) fn has_layers_of(&self, other: &Self) -> bool {
        other.list("layers").iter().all(|layer| self.list("layers").contains(layer))
    }

    /// This manifest, with the layers that only `other` has after its own.
    pub(super) fn with_layers_of(&self, other: &Self) -> Result<Self, Error> {
        let own = self.list("layers");
        let added = other.list("layers").iter().filter(|layer| !own.contains(layer));
        let mut json = self.json.clone();
        json["layers"] = own.iter().chain(added).cloned().collect();
        Self::of(json)
    }

    /// The media type, which only OCI's own formats may leave out.
    pub(super) fn media_type(&self) -> &str {
        let implied = if self.json["manifests"].is_array() { OCI_INDEX } else { OCI_MANIFEST };
        self.json["mediaType"].as_str().unwrap_or(implied)
    }

    /// The config and the layers. The base layers of Windows are left out: no registry has them,
    /// and no node of ours needs them.
    pub(super) fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        let all = self.fields.config.iter().chain(&self.fields.layers);
        all.filter(|blob| {
            !blob.media_type.contains(".foreign.")
                && !blob.media_type.contains(".nondistributable.")
        })
    }

    fn list(&self, key: &str) -> &[Value] {
        self.json[key].as_array().map_or(&[], Vec::as_slice)
    }
}
