//! Signs the modules of an image.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use rustls::SignatureScheme;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::Signer;

use crate::error::Error;
use crate::files::module_files;
use crate::pkcs7;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// An RSA key, and the name by which the kernel knows its certificate.
pub struct SigningKey {
    rsa: Box<dyn Signer>,
    signer: pkcs7::IssuerAndSerialNumber,
}

impl SigningKey {
    /// Reads the folder at which a Secret is mounted. It has `tls.key` and `tls.crt` or, as for
    /// the Kernel Module Management operator, `key` and `cert`. Each is in PEM or DER.
    ///
    /// # Errors
    ///
    /// Fails if either file is missing or cannot be used, or the certificate is for another key.
    pub fn read(secret: &Path) -> Result<Self, Error> {
        let key = read_either(secret, "tls.key", "key")?;
        let certificate = read_either(secret, "tls.crt", "cert")?;
        // A parser's error may quote the key, so it is not kept.
        let key = PrivateKeyDer::from_pem_slice(&key)
            .or_else(|_| PrivateKeyDer::try_from(key.clone()))
            .map_err(|_| Error::Key)?;
        let key = rustls::crypto::ring::sign::any_supported_type(&key).map_err(|_| Error::Key)?;
        let rsa = key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256]).ok_or(Error::Key)?;
        let certificate = match CertificateDer::from_pem_slice(&certificate) {
            Ok(decoded) => decoded.to_vec(),
            Err(_) => certificate,
        };
        let signer = pkcs7::signer_of(&certificate).ok_or(Error::Certificate)?;
        let public = key.public_key().ok_or(Error::Key)?.to_vec();
        if !certificate.windows(public.len()).any(|part| part == public.as_slice()) {
            return Err(Error::OtherKey);
        }
        Ok(Self { rsa, signer })
    }

    fn signed(&self, mut content: Vec<u8>) -> Result<Vec<u8>, Error> {
        let signature = self.rsa.sign(&content).map_err(Error::Sign)?;
        content.extend(pkcs7::trailer(&self.signer, &signature).map_err(Error::Encode)?);
        Ok(content)
    }
}

fn read_either(secret: &Path, first: &'static str, second: &'static str) -> Result<Vec<u8>, Error> {
    let mut paths = [first, second].into_iter().map(|name| secret.join(name));
    let path = paths.find(|path| path.exists()).ok_or(Error::NotInSecret(first, second))?;
    let content = fs::read(&path).map_err(|cause| Error::Read(path, cause))?;
    Ok(content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(content.as_slice()).to_vec())
}

/// Signs each module for the kernel `release` in the unpacked `image`. A compressed module is
/// replaced by an uncompressed one.
///
/// # Errors
///
/// Fails if the image has no such module, or one cannot be read or written.
pub fn sign(image: &Path, release: &str, key: &SigningKey) -> Result<(), Error> {
    for file in module_files(image, release)? {
        let content = key.signed(file.content()?)?;
        fs::remove_file(&file.path).map_err(|cause| Error::Write(file.path.clone(), cause))?;
        write_anew(&file.path.with_file_name(format!("{}.ko", file.name)), &content)?;
    }
    Ok(())
}

/// Deletes whatever is at `path`, and writes a new file. Writing in place would follow a link of
/// that name.
fn write_anew(path: &Path, content: &[u8]) -> Result<(), Error> {
    let write = || -> io::Result<()> {
        if path.symlink_metadata().is_ok() {
            fs::remove_file(path)?;
        }
        fs::File::create_new(path)?.write_all(content)
    };
    write().map_err(|cause| Error::Write(path.to_owned(), cause))
}
