//! NodeRuntimes, and what the cluster says of them.

use serde_json::{Value, json};
use shimwright_lab::{Containerd, Node, Served, eventually};

use crate::scene::{LABEL, Scene};
use crate::{Result, expect};

/// A line of shell for a [`wrapper`] that holds a proof until the test creates /root/go. It creates
/// /root/waiting meanwhile. The gate lets two other callers through: the trial, and containerd 2,
/// which runs each OCI runtime as it starts.
pub(crate) const GATE: &str = r#"case "$*" in *shimwright-trial-*) ;; *create*) until [ -e /root/go ]; do touch /root/waiting; sleep 0.1; done; esac"#;

/// A line of shell for a [`wrapper`] that passes the trial and fails every other call. The change
/// is therefore made, and must be undone.
pub(crate) const FAILS_AFTER_TRIAL: &str =
    r#"case "$*" in *shimwright-trial-*) ;; *) exit 1; esac"#;
/// Like [`GATE`], but holds only a proof's Pod. At that point the change is live and its journal is
/// open.
pub(crate) const POD_GATE: &str = r#"case "$*" in *k8s.io*create*) until [ -e /root/go ]; do touch /root/waiting; sleep 0.1; done; esac"#;

/// A NodeRuntime for the test's nodes. Its first class is named after the runtime.
pub(crate) struct Runtime<'a> {
    scene: &'a Scene<'a>,
    pub(crate) name: String,
    pub(crate) spec: Value,
}

impl Scene<'_> {
    /// A runtime with one executable, named `program`, which its class uses as an OCI runtime.
    pub(crate) fn oci_runtime(&self, short: &str, program: &[u8]) -> Result<Runtime<'_>> {
        let name = self.name(short);
        let mut runtime = self.runtime(
            short,
            json!({"classes": [{"name": name, "ociRuntime": {"path": "program"}}]}),
        );
        runtime.set_program(program).map(|()| runtime)
    }

    /// An entry of the catalog, for the test's nodes. The runtime keeps the entry's name.
    pub(crate) fn catalog_entry(&self, entry: &str) -> Result<Runtime<'_>> {
        let file = self.product.source.join("deploy/catalog").join(entry).with_extension("yaml");
        let text = std::fs::read_to_string(file)?;
        let text = with_stand_in_digests(&text);
        self.validate(&text)?;
        let mut manifest: Value = serde_saphyr::from_str(&text)?;
        manifest["spec"]["nodeSelector"]["matchLabels"][LABEL] = json!(self.id);
        let name = serde_json::from_value(manifest["metadata"]["name"].take())?;
        Ok(Runtime { scene: self, name, spec: manifest["spec"].take() })
    }

    /// A runtime with this spec, for the test's nodes.
    pub(crate) fn runtime(&self, short: &str, mut spec: Value) -> Runtime<'_> {
        spec["nodeSelector"] = json!({"matchLabels": {LABEL: self.id}});
        Runtime { scene: self, name: self.name(short), spec }
    }

    pub(crate) fn crun(&self) -> Result<Runtime<'_>> {
        self.oci_runtime("crun", &self.lab.crun()?)
    }

    /// A runtime whose OCI runtime is a script that runs `first`, a line of shell, and then execs
    /// runc.
    pub(crate) fn wrapper(&self, short: &str, first: &str) -> Result<Runtime<'_>> {
        self.oci_runtime(short, wrapper(first).as_bytes())
    }

    /// A runtime whose shim is a copy of containerd's runc shim. That stands in for the shims that
    /// cannot run in the lab.
    pub(crate) fn shim(&self, version: Containerd) -> Result<Runtime<'_>> {
        let short = format!("shim-{version}").replace('.', "-");
        let mut runtime = self.oci_runtime(&short, &self.lab.runc_shim(version)?)?;
        let path = "containerd-shim-copy-v2";
        runtime.spec["artifacts"][0]["to"] = json!(path);
        runtime.spec["classes"] = json!([{"name": runtime.name, "shim": {"path": path, "type": "io.containerd.runc.v2"}}]);
        Ok(runtime)
    }
}

impl Runtime<'_> {
    pub(crate) fn set_program(&mut self, program: &[u8]) -> Result {
        let file = shimwright_image::sha256(program).replace("sha256:", &self.name);
        let Served { url, digest } = self.scene.lab.serve(&file, program)?;
        self.spec["artifacts"] = json!([{"url": url, "digest": digest, "to": "program"}]);
        Ok(())
    }

    pub(crate) fn manifest(&self) -> Value {
        json!({
            "apiVersion": "shimwright.dev/v1alpha1",
            "kind": "NodeRuntime",
            "metadata": {"name": self.name},
            "spec": self.spec,
        })
    }

    pub(crate) fn apply(&self) -> Result {
        self.scene.apply(self.manifest())
    }

    /// Applies the runtime, and waits until it is Ready.
    pub(crate) fn install(&self) -> Result {
        self.apply()?;
        self.wait_for("Ready", "Proven").map(drop)
    }

    /// Waits until a condition of the current spec is true for `reason`, and returns the status.
    pub(crate) fn wait_for(&self, kind: &str, reason: &str) -> Result<Value> {
        self.wait_until(&format!("{kind} for {reason}"), |status| {
            let condition = condition(status, kind);
            condition["status"] == "True" && condition["reason"] == reason
        })
    }

    pub(crate) fn wait_until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        Ok(eventually(&format!("{} to be {what}", self.name), || -> Result<Value> {
            let mut object = self.scene.lab.get(&["noderuntime", &self.name])?;
            let status = object["status"].take();
            let is_current = status["observedGeneration"] == object["metadata"]["generation"];
            expect(is_current && holds(&status), &status).map(|()| status)
        })?)
    }

    /// Waits until a node has failed at the current spec, and returns the node's message.
    pub(crate) fn wait_for_failure(&self, node: &Node<'_>, reason: &str) -> Result<Value> {
        self.wait_until("FailedToInstall", |status| {
            *nodes_in(status, "FailedToInstall") == json!([node.name()])
        })?;
        Ok(self.wait_for_report(node, |report| report["reason"] == reason)?["message"].take())
    }

    /// Waits until the Ready condition's message, which `kubectl get` shows, contains `words`.
    pub(crate) fn wait_until_it_says(&self, words: &str) -> Result<Value> {
        self.wait_until(&format!("saying {words:?}"), |status| {
            condition(status, "Ready")["message"]
                .as_str()
                .is_some_and(|message| message.contains(words))
        })
    }

    /// Waits until `kubectl describe` shows an Event.
    pub(crate) fn wait_for_event(&self, reason: &str) -> Result {
        let fields = format!("involvedObject.name={},reason={reason}", self.name);
        let path = format!("/api/v1/namespaces/default/events?fieldSelector={fields}");
        Ok(eventually(reason, || {
            expect(self.scene.lab.read(&path)?["items"][0].is_object(), "no Event")
        })?)
    }

    /// The content of the runtime's current program on a node. It is empty if the node has none.
    pub(crate) fn program_on(&self, node: &Node<'_>) -> String {
        node.read(&format!("/opt/shimwright/{}/current/program", self.name)).unwrap_or_default()
    }

    /// Deletes the runtime, and does not wait.
    pub(crate) fn start_deleting(&self) -> Result {
        self.scene.kubectl(&["delete", "noderuntime", &self.name, "--wait=false"]).map(drop)
    }

    pub(crate) fn wait_until_gone(&self) -> Result {
        self.scene
            .kubectl(&["wait", "--for=delete", "noderuntime", &self.name, "--timeout=8m"])
            .map(drop)
    }

    /// What a node's installer last reported about the runtime.
    pub(crate) fn report(&self, node: &Node<'_>) -> Result<Value> {
        let object = self.scene.lab.get(&["nodeinstallation", node.name()])?;
        Ok(find(&object["status"]["runtimes"], "name", &self.name).clone())
    }

    /// Waits until a report about the runtime from the node's current boot satisfies `holds`, and
    /// returns that report.
    pub(crate) fn wait_for_report(
        &self,
        node: &Node<'_>,
        holds: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let boot = node.boot_id()?;
        Ok(eventually(&format!("a report from {}", node.name()), || -> Result<Value> {
            let status = self.scene.lab.get(&["nodeinstallation", node.name()])?["status"].take();
            let report = find(&status["runtimes"], "name", &self.name);
            expect(status["bootID"] == boot && holds(report), &status).map(|()| report.clone())
        })?)
    }

    /// Waits until the runtime is proven on a node in its current boot, and the node has the ready
    /// label.
    pub(crate) fn wait_until_ready_on(&self, node: &Node<'_>) -> Result {
        self.wait_for_report(node, |report| report["phase"] == "Installed")?;
        Ok(eventually("the ready label", || expect(self.is_ready_on(node)?, "no label"))?)
    }

    pub(crate) fn is_ready_on(&self, node: &Node<'_>) -> Result<bool> {
        let object = self.scene.lab.get(&["node", node.name()])?;
        Ok(object["metadata"]["labels"][format!("class.shimwright.dev/{}", self.name)] == "ready")
    }

    pub(crate) fn has_class(&self) -> Result<bool> {
        Ok(self.scene.lab.exists(&format!("/apis/node.k8s.io/v1/runtimeclasses/{}", self.name))?)
    }

    /// Deletes the runtime, and waits until it is gone.
    pub(crate) fn delete(&self) -> Result {
        self.scene.kubectl(&["delete", "noderuntime", &self.name, "--timeout=8m"]).map(drop)
    }
}

pub(crate) fn wrapper(first: &str) -> String {
    format!("#!/bin/sh\n{first}\nexec /usr/sbin/runc \"$@\"\n")
}

/// The text of a catalog entry as `shimwright pin` would leave it, but with zeros for each digest
/// that a URL lacks.
fn with_stand_in_digests(entry: &str) -> String {
    let mut text = String::new();
    let mut lines = entry.lines().peekable();
    while let Some(line) = lines.next() {
        text += &format!("{line}\n");
        let key = line.trim_start_matches([' ', '-']);
        let has_digest = lines.peek().is_some_and(|next| next.trim_start().starts_with("digest:"));
        if key.starts_with("url:") && !has_digest {
            let indent = " ".repeat(line.len() - key.len());
            text += &format!("{indent}digest: sha256:{:064}\n", 0);
        }
    }
    text
}

/// The nodes in a phase.
pub(crate) fn nodes_in<'a>(status: &'a Value, phase: &str) -> &'a Value {
    &find(&status["phases"], "phase", phase)["nodes"]
}

pub(crate) fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    find(&status["conditions"], "type", kind)
}

/// The item of a list whose `key` is `value`, or null.
pub(crate) fn find<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|item| item[key] == value).unwrap_or(&Value::Null)
}

#[track_caller]
pub(crate) fn assert_mentions(text: &Value, words: &str) {
    assert!(
        text.as_str().is_some_and(|text| text.contains(words)),
        "{text} does not say {words:?}"
    );
}
