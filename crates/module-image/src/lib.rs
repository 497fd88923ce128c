//! Signs and checks the kernel modules of an unpacked image, as a step of a Job.
//!
//! The image is the work of a Dockerfile, which must never get the signing key. So nothing in the
//! image is run, and none of its links is followed.
//!
//! ```no_run
//! use std::path::Path;
//!
//! use shimwright_module_image::{Error, Expected, SigningKey, check, sign};
//!
//! let image = Path::new("/work/image");
//! sign(image, "6.1.0-50-amd64", &SigningKey::read(Path::new("/signing-key"))?)?;
//! check(image, "6.1.0-50-amd64", &Expected::default())?;
//! # Ok::<(), Error>(())
//! ```

mod check;
mod error;
mod files;
mod pkcs7;
mod sign;

pub use check::{Expected, check};
pub use error::Error;
pub use sign::{SigningKey, sign};
