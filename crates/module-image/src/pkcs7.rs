//! The signature that the kernel looks for at the end of a module. No I/O.
//!
//! It is a detached PKCS #7 message with one signer, no certificate and no signed attribute, as the
//! kernel's `sign-file` makes it.

/// How a signed module ends.
pub(crate) const MARKER: &[u8] = b"~Module signature appended~\n";
/// The kernel's `struct module_signature`, without its last field, which is the signature's length.
/// The one field that is set, `id_type`, says PKCS #7.
const DESCRIPTION: [u8; 8] = [0, 0, 2, 0, 0, 0, 0, 0];

const INTEGER: u8 = 0x02;
const OCTET_STRING: u8 = 0x04;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const FIRST_TAGGED: u8 = 0xa0;

const VERSION_1: &[u8] = b"\x02\x01\x01";
const NULL: &[u8] = b"\x05\x00";
/// The object identifier 1.2.840.113549.1.7.1, in DER.
const DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
/// The object identifier 1.2.840.113549.1.7.2, in DER.
const SIGNED_DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02";
/// The object identifier 1.2.840.113549.1.1.1, in DER.
const RSA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01";
/// The object identifier 2.16.840.1.101.3.4.2.1, in DER.
const SHA_256: &[u8] = b"\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01";

/// One value in DER.
struct Element<'a> {
    whole: &'a [u8],
    content: &'a [u8],
}

/// Takes the next value off `input`, if it has this tag.
fn take<'a>(input: &mut &'a [u8], tag: u8) -> Option<Element<'a>> {
    let all: &'a [u8] = input;
    let (first, mut rest) = all.strip_prefix(&[tag])?.split_first()?;
    let mut length = usize::from(*first);
    if length >= 0x80 {
        let (digits, after) = rest.split_at_checked(length - 0x80)?;
        length = digits.iter().try_fold(0_usize, |sum, digit| {
            sum.checked_mul(256)?.checked_add(usize::from(*digit))
        })?;
        rest = after;
    }
    let (content, after) = rest.split_at_checked(length)?;
    *input = after;
    Some(Element { whole: all.get(..all.len() - after.len())?, content })
}

fn encode(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let mut encoded = vec![tag];
    if content.len() < 0x80 {
        encoded.push(content.len() as u8);
    } else {
        let digits = content.len().to_be_bytes().into_iter().skip_while(|digit| *digit == 0);
        let digits = Vec::from_iter(digits);
        encoded.push(0x80 + digits.len() as u8);
        encoded.extend(digits);
    }
    encoded.extend(content);
    encoded
}

/// The issuer and the serial number of an X.509 certificate, by which the kernel finds its key.
pub(crate) fn signer_of(mut certificate: &[u8]) -> Option<Vec<u8>> {
    let mut outer = take(&mut certificate, SEQUENCE)?.content;
    let mut fields = take(&mut outer, SEQUENCE)?.content;
    // A certificate of version 1 has no field for its version.
    let _version = take(&mut fields, FIRST_TAGGED);
    let serial = take(&mut fields, INTEGER)?;
    let _algorithm = take(&mut fields, SEQUENCE)?;
    let issuer = take(&mut fields, SEQUENCE)?;
    Some(encode(SEQUENCE, &[issuer.whole, serial.whole]))
}

/// What is appended to a module, for its RSA `signature` over SHA-256.
pub(crate) fn trailer(signer: &[u8], signature: &[u8]) -> Vec<u8> {
    let digest = encode(SEQUENCE, &[SHA_256]);
    let algorithm = encode(SEQUENCE, &[RSA, NULL]);
    let signature = encode(OCTET_STRING, &[signature]);
    let signer_info = encode(SEQUENCE, &[VERSION_1, signer, &digest, &algorithm, &signature]);
    let digests = encode(SET, &[&digest]);
    let detached = encode(SEQUENCE, &[DATA]);
    let signers = encode(SET, &[&signer_info]);
    let signed_data = encode(SEQUENCE, &[VERSION_1, &digests, &detached, &signers]);
    let mut trailer = encode(SEQUENCE, &[SIGNED_DATA, &encode(FIRST_TAGGED, &[&signed_data])]);
    let length = trailer.len() as u32;
    trailer.extend(DESCRIPTION);
    trailer.extend(length.to_be_bytes());
    trailer.extend_from_slice(MARKER);
    trailer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_gives_its_issuer_and_serial_unless_it_is_cut_short() {
        let serial = encode(INTEGER, &[&[7]]);
        let issuer = encode(SEQUENCE, &[&[1; 300]]);
        let fields = encode(SEQUENCE, &[&serial, &encode(SEQUENCE, &[RSA]), &issuer]);
        let certificate = encode(SEQUENCE, &[&fields]);
        assert_eq!(issuer[..4], [SEQUENCE, 0x82, 1, 44]);
        assert_eq!(signer_of(&certificate), Some(encode(SEQUENCE, &[&issuer, &serial])));
        assert!((0..certificate.len()).all(|end| signer_of(&certificate[..end]).is_none()));
    }
}
