//! Calls to the kubelet.

use std::path::Path;
use std::time::Duration;

use shimwright_grpc::{Call, Connection, Error};

use crate::wire;

const TIMEOUT: Duration = Duration::from_secs(15);

const LIST_PODS: Call<'_> =
    Call { service: "v1.PodResourcesLister", method: "List", metadata: &[], timeout: TIMEOUT };
const REGISTER: Call<'_> =
    Call { service: "v1beta1.Registration", method: "Register", metadata: &[], timeout: TIMEOUT };

/// The pods that hold `resource`, as `namespace/name` and sorted. `socket` is the path of
/// `pod-resources/kubelet.sock` in the kubelet's directory.
///
/// # Errors
///
/// Fails if the kubelet does not answer, or refuses the call.
///
/// # Cancellation
///
/// Dropping the future closes the connection.
pub async fn pods_using(socket: &Path, resource: &str) -> Result<Vec<String>, Error> {
    let kubelet = Connection::open(socket, TIMEOUT).await?;
    let listed: wire::ListPodResourcesResponse = kubelet.call(LIST_PODS, ()).await?;
    Ok(holders_of(resource, &listed.pods))
}

fn holders_of(resource: &str, pods: &[wire::PodResources]) -> Vec<String> {
    let holds_resource = |pod: &&wire::PodResources| {
        let mut devices = pod.containers.iter().flat_map(|container| &container.devices);
        devices.any(|device| device.resource_name == resource)
    };
    let holders = pods.iter().filter(holds_resource);
    let mut names: Vec<_> = holders.map(|pod| format!("{}/{}", pod.namespace, pod.name)).collect();
    names.sort();
    names
}

/// Registers a plugin with the kubelet. `endpoint` is the file name of the plugin's socket in
/// `folder`.
pub(crate) async fn register(folder: &Path, endpoint: &str, resource: &str) -> Result<(), Error> {
    let request = wire::RegisterRequest {
        version: "v1beta1".to_owned(),
        endpoint: endpoint.to_owned(),
        resource_name: resource.to_owned(),
    };
    let kubelet = Connection::open(&folder.join("kubelet.sock"), TIMEOUT).await?;
    kubelet.call(REGISTER, request).await
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pod with one container for each of `resources`.
    fn pod(namespace: &str, name: &str, resources: &[&str]) -> wire::PodResources {
        let container = |resource: &&str| wire::ContainerResources {
            devices: vec![wire::ContainerDevices { resource_name: (*resource).to_owned() }],
        };
        wire::PodResources {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            containers: resources.iter().map(container).collect(),
        }
    }

    #[test]
    fn a_pod_is_named_once_if_any_of_its_containers_holds_the_resource() {
        let pods = [
            pod("web", "twice", &["example.com/a", "example.com/a"]),
            pod("web", "other", &["example.com/ab"]),
            pod("db", "sidecar", &["example.com/b", "example.com/a"]),
        ];
        assert_eq!(holders_of("example.com/a", &pods), ["db/sidecar", "web/twice"]);
    }

    #[tokio::test]
    async fn a_kubelet_that_is_down_is_an_error_and_not_an_empty_list() {
        let folder = tempfile::tempdir().unwrap();
        let answer = pods_using(&folder.path().join("kubelet.sock"), "example.com/a").await;
        assert!(matches!(answer, Err(Error::Connect(..))), "{answer:?}");
    }
}
