//! Which servers are trusted, and which client certificate is shown to a server that asks for one.

use std::fmt;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::error::Error;

/// What a node's config says of TLS with one server.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Tls {
    /// More certificates to trust, in PEM form.
    pub certificates: Vec<u8>,
    /// A client certificate and its key, in PEM form.
    pub identity: Option<Vec<u8>>,
    /// Whether the server's certificate is accepted without any check.
    pub skips_verification: bool,
}

impl fmt::Debug for Tls {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tls").finish_non_exhaustive()
    }
}

pub(super) fn config(
    ca_certificates: &[CertificateDer<'static>],
    tls: &Tls,
) -> Result<ClientConfig, Error> {
    #[allow(deprecated, reason = "kube uses this provider, and a binary needs only one")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let more = CertificateDer::pem_slice_iter(&tls.certificates).flatten();
    let trusted = ca_certificates.iter().cloned().chain(more).collect();
    let mut verifier = Verifier::new(trusted, provider.signature_verification_algorithms);
    verifier.skips_verification = tls.skips_verification;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Download(error.into()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(pem) = &tls.identity else { return Ok(builder.with_no_client_auth()) };
    // The parser's error is dropped, because it could quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(pem).map_err(|_| Error::BadIdentity(None))?;
    let chain = CertificateDer::pem_slice_iter(pem).flatten().collect();
    builder
        .with_client_auth_cert(chain, key)
        .map_err(|cause| Error::BadIdentity(Some(cause.into())))
}

/// Verifies as rustls does, but also accepts a server certificate that is itself among the trusted
/// ones, as Go does.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    skips_verification: bool,
}

impl Verifier {
    fn new(trusted: Vec<CertificateDer<'static>>, algorithms: WebPkiSupportedAlgorithms) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        Self { trusted, roots, algorithms, skips_verification: false }
    }
}

/// Whether the certificate's issuer is all that is wrong with it. webpki reports either of these
/// errors only after it has checked the dates.
fn is_about_the_issuer(error: &rustls::Error) -> bool {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        // `openssl req -x509` marks its self-signed certificates as CAs.
        rustls::Error::InvalidCertificate(CertificateError::Other(other)) => {
            other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
        }
        _ => false,
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.skips_verification {
            let parsed = ParsedCertificate::try_from(end_entity)?;
            let chain = verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            );
            match chain {
                Err(error) if is_about_the_issuer(&error) => {
                    if !self.trusted.contains(end_entity) {
                        return Err(CertificateError::UnknownIssuer.into());
                    }
                }
                other => other?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// A certificate from `openssl req -x509` for registry.example.com, valid for ten years from
    /// December 2026.
    const SELF_SIGNED: &[u8] = include_bytes!("../../tests/fixtures/self-signed.crt");

    #[test]
    fn a_self_signed_certificate_counts_if_it_is_trusted_in_date_and_for_that_name() {
        let certificate = CertificateDer::from_pem_slice(SELF_SIGNED).unwrap();
        let is_accepted = |trusted: &[&CertificateDer<'static>], name: &str, year: u64| {
            #[allow(deprecated, reason = "as in `config`")]
            let provider = rustls::crypto::ring::default_provider();
            let trusted = trusted.iter().copied().cloned().collect();
            let verifier = Verifier::new(trusted, provider.signature_verification_algorithms);
            let now = UnixTime::since_unix_epoch(Duration::from_secs((year - 1970) * 31_557_600));
            let name = name.try_into().unwrap();
            verifier.verify_server_cert(&certificate, &[], &name, &[], now).is_ok()
        };
        assert!(is_accepted(&[&certificate], "registry.example.com", 2030));
        assert!(!is_accepted(&[], "registry.example.com", 2030));
        assert!(!is_accepted(&[&certificate], "other.example.com", 2030));
        assert!(!is_accepted(&[&certificate], "registry.example.com", 2020));
        assert!(!is_accepted(&[&certificate], "registry.example.com", 2040));
    }
}
