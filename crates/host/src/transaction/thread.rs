//! Runs a transaction on a thread of its own.
//!
//! A transaction blocks in `fsync`, and walks and deletes whole trees. On the caller's runtime that
//! would hold up everything else, such as a device plugin's answers to the kubelet.

use std::io;
use std::sync::Arc;

use futures::future::BoxFuture;
use shimwright_api::{Name, ProbeAnswer, ProbeOutcome, ProbeRequest, SecretName};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
use tracing::instrument::WithSubscriber;

use crate::interface::error::Error;
use crate::interface::probe_pods::ProbePods;
use crate::interface::progress::Control;
use crate::interface::secrets::{SecretData, SecretError, Secrets};
use crate::interface::settings::Settings;
use crate::node::context::Node;

/// The size of the thread's stack, which is that of a main thread. Only the part that is used takes
/// memory.
const STACK_BYTES: usize = 8 << 20;

/// Runs `work` to its end, even if this future is dropped. That only cancels `control`.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    job: &'static str,
    node: &Node,
    control: Control,
    work: impl AsyncFnOnce(&Node, &Control) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let _cancels_when_dropped = control.cancel.clone().drop_guard();
    let mut node = node.clone();
    if let Ok(runtime) = Handle::try_current() {
        node.settings.call_back_on(&runtime);
    }
    let span = tracing::info_span!("transaction", job);
    let subscriber = tracing::dispatcher::get_default(Clone::clone);
    let (sender, result) = oneshot::channel();
    let run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let work = work(&node, &control).instrument(span).with_subscriber(subscriber);
        let result = runtime.map_err(Error::Thread).and_then(|runtime| runtime.block_on(work));
        drop(sender.send(result));
    };
    let thread = std::thread::Builder::new().name("transaction".to_owned()).stack_size(STACK_BYTES);
    let thread = thread.spawn(run).map_err(Error::Thread)?;
    result.await.unwrap_or_else(|lost| match thread.join() {
        // A panic is the caller's, as it would be without the thread.
        Err(panic) => std::panic::resume_unwind(panic),
        Ok(()) => Err(Error::Thread(io::Error::other(lost))),
    })
}

impl Settings {
    /// Has the caller's callbacks run on the caller's `runtime`. Their HTTP client keeps its
    /// connections on the runtime that first used them, and a transaction's runtime ends with the
    /// transaction.
    fn call_back_on(&mut self, runtime: &Handle) {
        if let Some(inner) = self.secrets.take() {
            self.secrets = Some(Arc::new(OnRuntime { inner, runtime: runtime.clone() }));
        }
        if let Some(inner) = self.probe_pods.take() {
            self.probe_pods = Some(Arc::new(OnRuntime { inner, runtime: runtime.clone() }));
        }
    }
}

/// One of the caller's objects, whose every call runs on the caller's runtime.
#[derive(Debug)]
struct OnRuntime<T: ?Sized> {
    inner: Arc<T>,
    runtime: Handle,
}

impl<T: ?Sized> OnRuntime<T> {
    fn spawn<R: Send + 'static>(
        &self,
        call: impl Future<Output = R> + Send + 'static,
    ) -> AbortOnDropHandle<R> {
        AbortOnDropHandle::new(self.runtime.spawn(call))
    }
}

impl Secrets for OnRuntime<dyn Secrets> {
    fn get<'a>(&'a self, name: &'a SecretName) -> BoxFuture<'a, Result<SecretData, SecretError>> {
        let secrets = self.inner.clone();
        let name = name.clone();
        let call = self.spawn(async move { secrets.get(&name).await });
        Box::pin(async {
            call.await.map_err(|cause| SecretError::new(cause.to_string()).caused_by(cause))?
        })
    }
}

impl ProbePods for OnRuntime<dyn ProbePods> {
    fn request<'a>(&'a self, requests: &'a [ProbeRequest]) -> BoxFuture<'a, ()> {
        let pods = self.inner.clone();
        let requests = requests.to_vec();
        let call = self.spawn(async move { pods.request(&requests).await });
        // If the caller's runtime is gone, the request is lost, and `answer` reports that failure.
        Box::pin(async { drop(call.await) })
    }

    fn answer<'a>(&'a self, id: &'a Name) -> BoxFuture<'a, ProbeAnswer> {
        let pods = self.inner.clone();
        let asked = id.clone();
        let call = self.spawn(async move { pods.answer(&asked).await });
        Box::pin(async {
            call.await
                .unwrap_or_else(|cause| ProbeAnswer::new(id.clone(), ProbeOutcome::Failed, cause))
        })
    }
}
