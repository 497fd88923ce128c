//! Builds a NodeRuntime with no YAML or JSON, and gets its validated payload.

use std::error::Error;

use shimwright_api::{Arch, Artifact, Budget, Class, Manifest, NodeRuntime, NodeRuntimeSpec, Shim};

const DIGEST: &str = "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

/// A constructor takes what a type must have, and the other fields are set afterwards. Each
/// `parse` checks a string against the rule of its field.
fn sandboxes() -> Result<NodeRuntimeSpec, Box<dyn Error>> {
    let mut download = Artifact::from_url("https://example.com/crun".parse()?, DIGEST.parse()?);
    download.arch = Some(Arch::Amd64);
    download.to = Some("bin/crun".parse()?);
    let mut image = Artifact::from_image("example.com/kata:4.4.0".parse()?);
    image.from = Some("opt/kata".parse()?);

    let mut kata =
        Class::with_shim("kata".parse()?, Shim::new("bin/containerd-shim-kata-v2".parse()?));
    kata.requires.devices.push("/dev/kvm".parse()?);
    kata.overhead.insert("memory".parse()?, "320Mi".parse()?);
    let crun = Class::with_oci_runtime("crun".parse()?, "bin/crun".parse()?);
    let runc = Class::with_existing_handler("runc".parse()?);

    let mut spec = NodeRuntimeSpec::default();
    spec.node_selector.match_labels.insert("pool".parse()?, "sandboxes".parse()?);
    spec.artifacts = vec![download, image];
    spec.requires.containerd = Some(">=1.7".parse()?);
    spec.classes = vec![kata, crun, runc];
    spec.rollout.max_unavailable = Budget::percent(25)?;
    Ok(spec)
}

fn main() -> Result<(), Box<dyn Error>> {
    // This checks the rules that span several fields. The payload is what a host installs.
    let manifest = Manifest::new("sandboxes".parse()?, sandboxes()?)?;
    println!("revision {}", manifest.payload.revision());
    for handler in &manifest.payload.handlers {
        println!("handler {}", handler.name);
    }

    // In a cluster, create this object with a kube client, and the operator does the rest.
    let object = NodeRuntime::new(manifest.name.as_str(), manifest.spec);
    println!("{}", serde_json::to_string_pretty(&object)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_has_the_revision_of_its_yaml_form() {
        let yaml = format!(
            "
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {{name: sandboxes}}
spec:
  nodeSelector: {{matchLabels: {{pool: sandboxes}}}}
  artifacts:
    - {{url: 'https://example.com/crun', digest: '{DIGEST}', arch: amd64, to: bin/crun}}
    - {{image: 'example.com/kata:4.4.0', from: opt/kata}}
  requires: {{containerd: '>=1.7'}}
  classes:
    - name: kata
      shim: {{path: bin/containerd-shim-kata-v2}}
      requires: {{devices: [/dev/kvm]}}
      overhead: {{memory: 320Mi}}
    - {{name: crun, ociRuntime: {{path: bin/crun}}}}
    - {{name: runc, existing: {{}}}}
  rollout: {{maxUnavailable: 25%}}
"
        );
        let parsed = shimwright_api::parse_manifests(&yaml).unwrap().remove(0);
        let built = sandboxes().unwrap();
        assert_eq!(built.payload().unwrap().revision(), parsed.payload.revision());
        assert_eq!(built, parsed.spec);
    }
}
