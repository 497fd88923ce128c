//! Makes connections from other namespaces, such as those of the node that a pod runs on.
//!
//! A namespace belongs to a thread and a socket stays in the one that it was made in, so each
//! connection is made by a thread of its own and then used from anywhere.

use std::net::ToSocketAddrs;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tower::{BoxError, Service};

use crate::access::network::EnterNamespaces;

/// Wraps a connector, so that each connection is made after [`EnterNamespaces`].
#[derive(Clone)]
pub(super) struct DialFrom<Connector> {
    enter: EnterNamespaces,
    connector: Connector,
}

impl<Connector> DialFrom<Connector> {
    pub(super) fn new(enter: &EnterNamespaces, connector: Connector) -> Self {
        Self { enter: Arc::clone(enter), connector }
    }
}

impl<Connector, Target> Service<Target> for DialFrom<Connector>
where
    Connector: Service<Target, Error = BoxError, Response: Send, Future: Send> + 'static,
    Target: 'static,
{
    type Response = Connector::Response;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.connector.poll_ready(context)
    }

    fn call(&mut self, target: Target) -> Self::Future {
        let enter = Arc::clone(&self.enter);
        let connecting = self.connector.call(target);
        let runtime = Handle::current();
        let (mut sender, connected) = oneshot::channel();
        let dial = async move {
            let connect = async {
                enter()?;
                connecting.await
            };
            tokio::select! {
                result = connect => drop(sender.send(result)),
                () = sender.closed() => {}
            }
        };
        let started = std::thread::Builder::new().spawn(move || runtime.block_on(dial));
        Box::pin(async move {
            started?;
            connected.await?
        })
    }
}

/// Looks a name up on the thread that dials. The default resolver would use Tokio's pool of
/// threads, which are in this process's own namespaces.
pub(super) struct ResolveInPlace;

impl Resolve for ResolveInPlace {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move { Ok(Box::new((name.as_str(), 0).to_socket_addrs()?) as Addrs) })
    }
}
