//! Finds the value of `$(kubeletRoot)`.

use camino::Utf8PathBuf;
use shimwright_api::{Name, Payload};
use shimwright_node_plan::distribution::USUAL_KUBELET_ROOT;
use shimwright_node_plan::kubelet_root;
use shimwright_node_plan::record::Record;
use shimwright_node_plan::variables::uses_kubelet_root;

use super::disk::kubelet::embedding_process;
use super::facts::Noted;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::process::Process;

/// Notes the kubelet's root in `record` if `payload` uses it, so that every placement has it, also
/// at boot, before the kubelet runs.
pub(crate) fn note_kubelet_root(
    node: &Node,
    record: &mut Record,
    name: &Name,
    payload: &Payload,
) -> Result<Noted, Error> {
    if !uses_kubelet_root(payload) {
        return Ok(Noted::Same);
    }
    let recorded = record.kubelet_roots.get(name).cloned();
    let found = find_root(node, recorded.as_ref())?;
    if recorded.as_ref() == Some(&found) {
        return Ok(Noted::Same);
    }
    record.kubelet_roots.insert(name.clone(), found);
    Ok(Noted::Changed)
}

fn find_root(node: &Node, recorded: Option<&Utf8PathBuf>) -> Result<Utf8PathBuf, Error> {
    if !node.root.is_at_rest() {
        if let Some(root) = Process::kubelet(&node.root).and_then(root_of) {
            return Ok(root);
        }
        // A kubelet that is down for a moment changes nothing. One that is built into another
        // program shows no flags, so only the files tell.
        if let Some(recorded) = recorded
            && embedding_process(&node.root).is_none()
        {
            return Ok(recorded.clone());
        }
    }
    Ok(kubelet_root::in_files(&node.root, node.settings.runtime_config.as_deref())?)
}

/// The root directory of a running kubelet. `None` if the kubelet has ended meanwhile, and so only
/// seems to have no flag.
fn root_of(kubelet: Process) -> Option<Utf8PathBuf> {
    let root = kubelet.path_flag(&["root-dir"]).unwrap_or_else(|| USUAL_KUBELET_ROOT.into());
    if kubelet.command_line().is_empty() { None } else { Some(root.components().collect()) }
}
