//! One test's share of the cluster. The objects that the test applies carry its label. When the
//! test ends, its nodes, pods, NodeRuntimes, RuntimeClasses and disruption budgets are deleted.

use std::cell::RefCell;

use serde_json::{Value, json};
use shimwright_lab::{
    Containerd, Driver, Lab, LabError, NAMESPACE, Node, NodeSpec, Platform, Run, Storage,
};

use crate::Result;
use crate::product::Product;

pub(crate) const LABEL: &str = "scene";

pub(crate) struct Scene<'a> {
    pub(crate) lab: &'a Lab,
    pub(crate) product: &'a Product,
    pub(crate) id: String,
    node_names: RefCell<Vec<String>>,
}

impl<'a> Scene<'a> {
    pub(crate) fn new(lab: &'a Lab, product: &'a Product, id: String) -> Self {
        Self { lab, product, id, node_names: RefCell::default() }
    }

    /// A name that no other test uses.
    pub(crate) fn name(&self, short: &str) -> String {
        format!("{}-{short}", self.id)
    }

    pub(crate) fn kubectl(&self, args: &[&str]) -> Result<String> {
        Ok(self.lab.kubectl(args).read()?)
    }

    /// Applies an object, with this test's label.
    pub(crate) fn apply(&self, mut object: Value) -> Result {
        object["metadata"]["labels"][LABEL] = json!(self.id);
        Ok(self.lab.apply(&object)?)
    }

    /// Fails if the API server would refuse a manifest. Nothing is stored.
    ///
    /// An `AlreadyExists` error is accepted, because another test may own the name just now. The
    /// server validates an object before it looks for a name conflict.
    pub(crate) fn validate(&self, manifest: &str) -> shimwright_lab::Result {
        let mut create = self.lab.kubectl(&["create", "--dry-run=server", "--filename=-"]);
        let is_harmless =
            |line: &str| line.contains("(AlreadyExists)") || line.starts_with("Warning:");
        match create.feed(manifest.as_bytes()) {
            Err(LabError::Command { stderr, .. })
                if stderr.contains("(AlreadyExists)") && stderr.lines().all(is_harmless) =>
            {
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    /// A node that is powered off, with the installer at `/usr/local/bin`.
    pub(crate) fn create_node(&self, containerd: Containerd, driver: Driver) -> Result<Node<'a>> {
        let name = self.name(&format!("n{}", self.node_names.borrow().len() + 1));
        self.create_node_as(NodeSpec::new(&name, containerd, driver))
    }

    pub(crate) fn create_node_as(&self, mut spec: NodeSpec) -> Result<Node<'a>> {
        if spec.platform == Platform::Namespaces {
            spec.storage = Storage::Memory;
        }
        self.node_names.borrow_mut().push(spec.name.clone());
        let node = self.lab.create_node(spec)?;
        std::fs::copy(&self.product.installer, node.path("/usr/local/bin/shimwright-installer"))?;
        Ok(node)
    }

    /// Boots nodes, and has this test's runtimes select them.
    pub(crate) fn boot(&self, nodes: &[Node<'_>]) -> Result {
        nodes.iter().try_for_each(Node::power_on)?;
        for node in nodes {
            node.wait_until_ready()?;
            self.select(node)?;
        }
        Ok(())
    }

    fn select(&self, node: &Node<'_>) -> Result {
        let labelled = json!({"metadata": {"labels": {LABEL: self.id}}});
        Ok(self.lab.patch(&format!("/api/v1/nodes/{}", node.name()), &labelled)?)
    }

    /// A running node that an earlier test has returned, or else a new one.
    pub(crate) fn borrow_node(&self, spec: NodeSpec) -> Result<Node<'a>> {
        let Ok(node) = self.lab.node(&spec.name) else {
            let node = self.create_node_as(spec)?;
            return self.boot(std::slice::from_ref(&node)).map(|()| node);
        };
        self.node_names.borrow_mut().push(spec.name);
        self.select(&node).map(|()| node)
    }

    /// Leaves a node running for the next test. The caller must have left the node as it found it.
    pub(crate) fn return_node(&self, node: &Node<'_>) {
        self.node_names.borrow_mut().retain(|name| name != node.name());
    }

    pub(crate) fn nodes(&self, kinds: &[(Containerd, Driver)]) -> Result<Vec<Node<'a>>> {
        let nodes = kinds.iter().map(|(containerd, driver)| self.create_node(*containerd, *driver));
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        self.boot(&nodes).map(|()| nodes)
    }

    pub(crate) fn node(&self, containerd: Containerd) -> Result<Node<'a>> {
        Ok(self.nodes(&[(containerd, Driver::Cgroupfs)])?.remove(0))
    }

    /// Several nodes of one kind.
    pub(crate) fn fleet(&self, count: usize) -> Result<Vec<Node<'a>>> {
        self.nodes(&vec![(Containerd::V1_7, Driver::Cgroupfs); count])
    }

    pub(crate) fn node_object(&self, node: &Node<'_>) -> Result<Value> {
        Ok(self.lab.get(&["node", node.name()])?)
    }

    /// Cuts a node's power, and boots it again.
    pub(crate) fn reboot(&self, node: &Node<'_>) -> Result {
        node.power_off()?;
        self.boot(std::slice::from_ref(node))
    }

    /// Shimwright's own pods on a node, except for probe Pods.
    pub(crate) fn our_pods(&self, node: &str) -> Result<Vec<Value>> {
        let query =
            format!("fieldSelector=spec.nodeName={node}&labelSelector=!shimwright.dev/probe");
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods?{query}");
        let mut list = self.lab.read(&path)?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    /// The log of one of Shimwright's own pods.
    pub(crate) fn log_of(&self, pod: &str) -> Result<String> {
        Ok(self.lab.read_text(&format!("/api/v1/namespaces/{NAMESPACE}/pods/{pod}/log"))?)
    }

    fn selector(&self) -> String {
        format!("{LABEL}={}", self.id)
    }

    /// The statuses and logs that help to understand a failure.
    pub(crate) fn describe(&self) -> String {
        let selector = self.selector();
        let mut parts = vec![
            self.kubectl(&["get", "noderuntimes", "-l", &selector, "-o=jsonpath={..status}"]),
            self.kubectl(&["get", "pods", "-l", &selector, "-o=wide"]),
        ];
        for name in self.node_names.borrow().iter() {
            parts.push(self.kubectl(&["get", "nodeinstallation", name, "-o=jsonpath={.status}"]));
            for pod in self.our_pods(name).unwrap_or_default() {
                let pod = pod["metadata"]["name"].as_str().unwrap_or_default();
                parts.push(self.kubectl(&["logs", "--tail=30", "--namespace", NAMESPACE, pod]));
            }
            let journal = ["journalctl", "--lines=15", "--priority=notice", "--no-pager"];
            let console = self.lab.dir().join(format!("logs/{name}.log"));
            let console = std::fs::read_to_string(console).unwrap_or_default();
            parts.push(Ok(console.lines().rev().take(8).collect::<Vec<_>>().join("\n")));
            parts.push(self.lab.node(name).and_then(|node| node.run(&journal)).map_err(Into::into));
        }
        let parts = parts.into_iter().map(|part| part.unwrap_or_else(|error| error.to_string()));
        parts.collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn clear(self) -> Result {
        for name in self.node_names.take() {
            // The test may have removed the node already.
            self.lab.node(&name).map_or(Ok(()), Node::remove)?;
        }
        let selector = self.selector();
        let query = format!("labelSelector={selector}&gracePeriodSeconds=0");
        self.lab.delete(&format!("/api/v1/namespaces/default/pods?{query}"))?;
        self.kubectl(&[
            "delete",
            "noderuntimes,runtimeclasses,pdb",
            "-l",
            &selector,
            "--timeout=3m",
        ])?;
        Ok(())
    }
}
