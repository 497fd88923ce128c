//! HTTP as downloads and uploads need it: which servers are trusted, where credentials may go, and
//! when to retry.

mod auth;
mod dialer;
mod failure;
mod file_body;
pub(crate) mod ping;
mod redirects;
pub(crate) mod response;
pub(crate) mod route;
pub(crate) mod session;
pub(crate) mod tls;
pub(crate) mod transfer;
