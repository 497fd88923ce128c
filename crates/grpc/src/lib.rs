//! gRPC calls over a unix socket, each with a deadline.
//!
//! ```no_run
//! # async fn example() -> Result<(), shimwright_grpc::Error> {
//! use shimwright_grpc::{Call, Connection};
//!
//! let timeout = std::time::Duration::from_secs(10);
//! let daemon = Connection::open("/run/containerd/containerd.sock".as_ref(), timeout).await?;
//! let call = Call { service: "grpc.health.v1.Health", method: "Check", metadata: &[], timeout };
//! let (): () = daemon.call(call, ()).await?;
//! # Ok(()) }
//! ```

mod connection;
mod error;

pub use connection::{Call, Connection};
pub use error::{Cause, Error};
