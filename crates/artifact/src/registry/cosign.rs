//! Signatures that `cosign sign --key` made: under a `.sig` tag, or as a Sigstore bundle.
//!
//! Only the user's key is trusted, so no transparency log is consulted.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use serde_json::Value;
use webpki::{RawPublicKeyEntity, ring};

use super::endpoint::Endpoint;
use super::manifest::Manifest;
use crate::digest::Digest;
use crate::disk::store::Store;
use crate::error::Error;

const SIGNATURE: &str = "dev.cosignproject.cosign/signature";
pub(super) const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const IN_TOTO: &str = "application/vnd.in-toto+json";
/// The predicate type of a signature. An attestation by the same key, such as a scan's report, has
/// another type and approves nothing.
const APPROVAL: &str = "https://sigstore.dev/cosign/sign/v1";
static ALGORITHMS: [&dyn SignatureVerificationAlgorithm; 5] = [
    ring::ECDSA_P256_SHA256,
    ring::ECDSA_P384_SHA256,
    ring::ECDSA_P384_SHA384,
    ring::ED25519,
    ring::RSA_PKCS1_2048_8192_SHA256,
];

/// The ASN.1 identifiers of the kinds of key, each with its tag and length.
const P256: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
const P384: &[u8] = b"\x06\x05\x2b\x81\x04\x00\x22";
const P521: &[u8] = b"\x06\x05\x2b\x81\x04\x00\x23";
const ED25519: &[u8] = b"\x06\x03\x2b\x65\x70";
const RSA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01";
/// A key names its kind within this many bytes.
const KEY_HEADER: usize = 24;
/// The fewest bytes that an RSA key of 2048 bits has in DER. A shorter encoding is of a weaker key.
const SHORTEST_RSA: usize = 292;

/// A public key of a kind whose signatures can be checked.
pub(super) struct Key {
    der: SubjectPublicKeyInfoDer<'static>,
}

/// The tag under which cosign 2 keeps the signatures of `digest`.
pub(super) fn signature_tag(digest: &Digest) -> String {
    format!("{}.sig", digest.with_dash())
}

/// Treats a manifest that does not exist as one that lists nothing.
pub(super) fn or_empty(found: Result<Manifest, Error>) -> Result<Manifest, Error> {
    match found {
        Err(Error::NotFound) => Ok(Manifest::default()),
        other => other,
    }
}

fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Key {
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        // YAML may have indented the lines, or folded them into one.
        let lines =
            text.replace("-----BEGIN PUBLIC KEY-----", "").replace("-----END PUBLIC KEY-----", "");
        let key = STANDARD
            .decode(String::from_iter(lines.split_whitespace()))
            .ok()
            .map(SubjectPublicKeyInfoDer::from);
        let key = key.filter(|key| RawPublicKeyEntity::try_from(key).is_ok());
        let key = key.map(|der| Self { der }).ok_or(Error::BadKey)?;
        let kind =
            match [P256, P384, ED25519, RSA, P521].into_iter().find(|kind| key.is_of_kind(kind)) {
                Some(P521) => "an ECDSA P-521 key",
                Some(RSA) if key.der.len() < SHORTEST_RSA => "an RSA key of less than 2048 bits",
                Some(_) => return Ok(key),
                None => "neither an ECDSA P-256 or P-384, an RSA nor an Ed25519 key",
            };
        Err(Error::UncheckableKey(kind))
    }

    fn is_of_kind(&self, kind: &[u8]) -> bool {
        self.der.windows(kind.len()).take(KEY_HEADER).any(|bytes| bytes == kind)
    }

    /// Looks for a signature of `digest` by this key, first under the `.sig` tag and then among the
    /// referrers.
    pub(super) async fn verify(
        &self,
        endpoint: &mut Endpoint,
        digest: &Digest,
        store: &mut Store,
    ) -> Result<(), Error> {
        let mut others = 0;
        let tag = signature_tag(digest);
        for layer in or_empty(endpoint.tagged(&tag).await.map(|tagged| tagged.manifest))?.layers {
            let Some(signature) = layer.annotations.get(SIGNATURE) else { continue };
            if self.approves_payload(
                &endpoint.small_blob(&layer.digest, store).await?,
                signature,
                digest,
            ) {
                return Ok(());
            }
            others += 1;
        }
        // Every referrer is read, since an index may give the wrong type for what it lists.
        for referrer in or_empty(endpoint.referrers(digest).await)?.manifests {
            let layers = or_empty(endpoint.manifest(&referrer.digest, store).await)?.layers;
            for layer in layers.iter().filter(|layer| layer.media_type.starts_with(BUNDLE)) {
                if self.approves_bundle(
                    &json(&endpoint.small_blob(&layer.digest, store).await?),
                    digest,
                ) {
                    return Ok(());
                }
                others += 1;
            }
        }
        // cosign signs with an Ed25519 key in one of two ways, and only one can be checked here.
        // The key does not tell which was used.
        if others > 0 && self.is_of_kind(ED25519) {
            return Err(Error::UncheckableKey(
                "an Ed25519 key that has made no plain signature of it. By default cosign signs with Ed25519ph",
            ));
        }
        Err(Error::Unsigned { digest: digest.clone(), others })
    }

    fn approves_payload(&self, payload: &[u8], signature: &str, digest: &Digest) -> bool {
        let claim = &json(payload)["critical"];
        self.has_signed(payload, signature)
            && claim["type"] == "cosign container image signature"
            && claim["image"]["docker-manifest-digest"] == digest.to_string()
    }

    fn approves_bundle(&self, bundle: &Value, digest: &Digest) -> bool {
        let envelope = &bundle["dsseEnvelope"];
        let Some(Ok(payload)) =
            envelope["payload"].as_str().map(|encoded| STANDARD.decode(encoded))
        else {
            return false;
        };
        let signed =
            [format!("DSSEv1 {} {IN_TOTO} {} ", IN_TOTO.len(), payload.len()).as_bytes(), &payload]
                .concat();
        let statement = json(&payload);
        let mut subjects =
            items(&statement["subject"]).filter_map(|subject| subject["digest"]["sha256"].as_str());
        items(&envelope["signatures"])
            .filter_map(|entry| entry["sig"].as_str())
            .any(|signature| self.has_signed(&signed, signature))
            && statement["predicateType"] == APPROVAL
            && subjects.any(|hex| format!("sha256:{hex}") == digest.to_string())
    }

    fn has_signed(&self, message: &[u8], signature: &str) -> bool {
        let Ok(key) = RawPublicKeyEntity::try_from(&self.der) else { return false };
        let Ok(signature) = STANDARD.decode(signature) else { return false };
        ALGORITHMS
            .iter()
            .any(|algorithm| key.verify_signature(*algorithm, message, &signature).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// cosign 3.1.1 made the key below, and signed this digest in both forms.
    const DIGEST: &str = "sha256:f1565d520eaf7ddd2fc26bce69e4454ce5bbdc3b2dda9745514a80bb8b78e5b3";
    const KEY: &str = include_str!("../../tests/fixtures/cosign.pub");
    const PAYLOAD: &[u8] = include_bytes!("../../tests/fixtures/payload.json");
    const PAYLOAD_SIGNATURE: &str = "MEYCIQCUKyyXcnfMa3i/KX20ZEFogQr4C202IyXJUCZzAEedlgIhAJbzojigMthl3roez6AxS+/Shs6/kQ0eVXT0zKZYdilm";
    const SIGNED_BUNDLE: &[u8] = include_bytes!("../../tests/fixtures/bundle.json");

    #[test]
    fn a_signature_approves_its_own_digest_alone() {
        let key = Key::parse(KEY).unwrap();
        for (digest, expected) in
            [(DIGEST.parse().unwrap(), true), (Digest::sha256(b"other"), false)]
        {
            assert_eq!(key.approves_payload(PAYLOAD, PAYLOAD_SIGNATURE, &digest), expected);
            assert_eq!(key.approves_bundle(&json(SIGNED_BUNDLE), &digest), expected);
        }
    }

    #[test]
    fn a_claim_that_was_altered_approves_nothing() {
        let key = Key::parse(KEY).unwrap();
        let other = Digest::sha256(b"other");
        let alter = |bytes: &[u8]| {
            String::from_utf8_lossy(bytes).replace(&DIGEST[7..], &other.to_string()[7..])
        };
        assert!(!key.approves_payload(alter(PAYLOAD).as_bytes(), PAYLOAD_SIGNATURE, &other));
        let mut bundle = json(SIGNED_BUNDLE);
        let payload = &mut bundle["dsseEnvelope"]["payload"];
        *payload =
            STANDARD.encode(alter(&STANDARD.decode(payload.as_str().unwrap()).unwrap())).into();
        assert!(!key.approves_bundle(&bundle, &other));
    }

    #[test]
    fn a_key_that_cannot_be_checked_is_refused_by_its_kind() {
        for (key, words) in [
            (include_str!("../../tests/fixtures/p-521.pub"), "P-521"),
            (include_str!("../../tests/fixtures/rsa-1024.pub"), "less than 2048 bits"),
            (include_str!("../../tests/fixtures/secp256k1.pub"), "neither"),
        ] {
            let refusal = Key::parse(key).err().unwrap().to_string();
            assert!(refusal.contains(words), "{refusal}");
        }
        Key::parse(include_str!("../../tests/fixtures/rsa-2048.pub")).ok().unwrap();
    }

    #[test]
    fn a_key_is_read_however_yaml_laid_it_out() {
        for text in [KEY.replace('\n', " "), KEY.replace('\n', "\r\n  ")] {
            assert_eq!(Key::parse(&text).unwrap().der, Key::parse(KEY).unwrap().der);
        }
        assert!(Key::parse(&KEY.replace("MFkw", "AAAA")).is_err());
    }
}
