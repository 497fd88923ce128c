//! Calls to the kubelet.

use std::path::{Path, PathBuf};
use std::time::Duration;

use prost::Message;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Endpoint;

use crate::wire;

const TIMEOUT: Duration = Duration::from_secs(15);

/// Why a call to the kubelet failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("nothing answers on {0}")]
    Connect(PathBuf),
    #[error("{0}")]
    Refused(String),
}

/// The pods, as `namespace/name`, that hold `resource`. `socket` is `pod-resources/kubelet.sock` in
/// the kubelet's directory.
pub async fn pods_using(socket: &Path, resource: &str) -> Result<Vec<String>, Error> {
    let listed: wire::ListPodResourcesResponse =
        call(socket, "/v1.PodResourcesLister/List", ()).await?;
    let holds = |pod: &&wire::PodResources| {
        pod.containers.iter().flat_map(|it| &it.devices).any(|it| it.resource_name == resource)
    };
    let mut pods: Vec<_> = listed
        .pods
        .iter()
        .filter(holds)
        .map(|it| format!("{}/{}", it.namespace, it.name))
        .collect();
    pods.sort();
    Ok(pods)
}

/// `endpoint` is the name of the plugin's socket in `folder`.
pub(crate) async fn register(folder: &Path, endpoint: &str, resource: &str) -> Result<(), Error> {
    let request = wire::RegisterRequest {
        version: "v1beta1".to_owned(),
        endpoint: endpoint.to_owned(),
        resource_name: resource.to_owned(),
    };
    call(&folder.join("kubelet.sock"), "/v1beta1.Registration/Register", request).await
}

async fn call<Out: Message + Default + 'static>(
    socket: &Path,
    method: &'static str,
    request: impl Message + 'static,
) -> Result<Out, Error> {
    let connect = async {
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?;
        let channel = endpoint.connect_timeout(TIMEOUT).timeout(TIMEOUT).connect().await?;
        let mut grpc = tonic::client::Grpc::new(channel);
        grpc.ready().await.map(|()| grpc)
    };
    let mut grpc = connect.await.map_err(|_| Error::Connect(socket.to_owned()))?;
    let (path, codec) = (PathAndQuery::from_static(method), tonic_prost::ProstCodec::default());
    let answer = grpc.unary(tonic::Request::new(request), path, codec).await;
    answer.map(tonic::Response::into_inner).map_err(|it| Error::Refused(it.message().to_owned()))
}
