//! The signature that the kernel looks for at the end of a module. No I/O.
//!
//! It is a detached PKCS #7 message with one signer, no certificate and no signed attribute, as the
//! kernel's `sign-file` makes it. The structs are those of RFC 5652, without the optional fields.

use der::asn1::{ObjectIdentifier, OctetString, SetOfVec};
use der::{Any, Decode, Encode, Sequence, Tag, Tagged};

/// How a signed module ends.
pub(crate) const MARKER: &[u8] = b"~Module signature appended~\n";
/// The kernel's `struct module_signature`, without its last field, which is the signature's length.
/// The one field that is set, `id_type`, says PKCS #7.
const DESCRIPTION: [u8; 8] = [0, 0, 2, 0, 0, 0, 0, 0];

const DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.1");
const SIGNED_DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.2");
const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const SHA_256: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.1");

#[derive(Sequence)]
struct ContentInfo {
    content_type: ObjectIdentifier,
    #[asn1(context_specific = "0", tag_mode = "EXPLICIT")]
    content: Any,
}

#[derive(Sequence)]
struct SignedData {
    version: u8,
    digest_algorithms: SetOfVec<Any>,
    content: DetachedContent,
    signer_infos: SetOfVec<Any>,
}

#[derive(Sequence)]
struct DetachedContent {
    content_type: ObjectIdentifier,
}

#[derive(Sequence)]
struct SignerInfo {
    version: u8,
    signer: IssuerAndSerialNumber,
    digest_algorithm: Algorithm,
    signature_algorithm: Algorithm,
    signature: OctetString,
}

#[derive(Sequence)]
struct Algorithm {
    id: ObjectIdentifier,
    parameters: Option<Any>,
}

/// The name by which the kernel finds a certificate's key. The kernel compares bytes, so both parts
/// stay as the certificate has them.
#[derive(Clone, Sequence)]
pub(crate) struct IssuerAndSerialNumber {
    issuer: Any,
    serial_number: Any,
}

/// Reads the issuer and the serial number of an X.509 certificate.
pub(crate) fn signer_of(certificate: &[u8]) -> Option<IssuerAndSerialNumber> {
    let parts = Vec::<Any>::from_der(certificate).ok()?;
    let fields = parts.first()?.decode_as::<Vec<Any>>().ok()?;
    // The version comes first, unless the certificate is of version 1.
    let mut fields = fields.into_iter().skip_while(|field| field.tag().is_context_specific());
    let serial_number = fields.next().filter(|field| field.tag() == Tag::Integer)?;
    let _algorithm = fields.next()?;
    let issuer = fields.next().filter(|field| field.tag() == Tag::Sequence)?;
    Some(IssuerAndSerialNumber { issuer, serial_number })
}

/// What is appended to a module, for its RSA `signature` over SHA-256.
pub(crate) fn trailer(signer: &IssuerAndSerialNumber, signature: &[u8]) -> der::Result<Vec<u8>> {
    let signer_info = SignerInfo {
        version: 1,
        signer: signer.clone(),
        digest_algorithm: Algorithm { id: SHA_256, parameters: None },
        signature_algorithm: Algorithm { id: RSA, parameters: Some(Any::null()) },
        signature: OctetString::new(signature)?,
    };
    let signed_data = SignedData {
        version: 1,
        digest_algorithms: SetOfVec::try_from(vec![Any::encode_from(
            &signer_info.digest_algorithm,
        )?])?,
        content: DetachedContent { content_type: DATA },
        signer_infos: SetOfVec::try_from(vec![Any::encode_from(&signer_info)?])?,
    };
    let message =
        ContentInfo { content_type: SIGNED_DATA, content: Any::encode_from(&signed_data)? };
    let length = u32::from(message.encoded_len()?);
    let mut trailer = message.to_der()?;
    trailer.extend(DESCRIPTION);
    trailer.extend(length.to_be_bytes());
    trailer.extend_from_slice(MARKER);
    Ok(trailer)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A certificate's first fields: the serial number 7, an algorithm, and an issuer.
    const OF_VERSION_1: &[u8] = b"\x30\x0b\x30\x09\x02\x01\x07\x30\x00\x30\x02\x05\x00";
    const OF_VERSION_3: &[u8] =
        b"\x30\x10\x30\x0e\xa0\x03\x02\x01\x02\x02\x01\x07\x30\x00\x30\x02\x05\x00";

    #[test]
    fn a_trailer_names_the_certificates_issuer_and_serial_number_in_the_kernels_format() {
        let message: &[u8] =
            b"\x30\x5f\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02\xa0\x52\x30\x50\x02\x01\x01\
            \x31\x0d\x30\x0b\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x30\x0b\x06\x09\x2a\
            \x86\x48\x86\xf7\x0d\x01\x07\x01\x31\x2f\x30\x2d\x02\x01\x01\x30\x07\x30\x02\x05\
            \x00\x02\x01\x07\x30\x0b\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x30\x0d\x06\
            \x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00\x04\x03\x73\x69\x67";
        let expected = [message, &[0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 97][..], MARKER].concat();
        for certificate in [OF_VERSION_1, OF_VERSION_3] {
            assert_eq!(trailer(&signer_of(certificate).unwrap(), b"sig").unwrap(), expected);
        }
    }

    #[test]
    fn a_certificate_that_is_cut_short_has_no_signer() {
        assert!((0..OF_VERSION_3.len()).all(|end| signer_of(&OF_VERSION_3[..end]).is_none()));
    }
}
