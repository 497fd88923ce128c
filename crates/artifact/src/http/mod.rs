//! HTTP as a download needs it: who is trusted, where a login may go, and when to try again.

mod client;
mod dialer;
mod failure;
mod login;
mod redirects;
mod session;
mod tls;

pub(crate) use self::client::Route;
pub use self::dialer::EnterNamespaces;
pub(crate) use self::session::{Document, MAX_DOCUMENT_BYTES, Session};
pub use self::tls::Tls;
