//! Links outside a runtime's directory: whose they are, and what is adopted.

use serde_json::json;
use shimwright_node_plan::Change;
use shimwright_node_plan::record::Manager;

use crate::fake_node::{FakeNode, and, install, remove, with_handler};

const LINK: &str = "/usr/local/bin/runtime";
const TARGET: &str = "/opt/shimwright/a/current/program";

fn linking(runtime: &str, path: &str, adopt: bool) -> Change {
    let links = json!({"links": [{"path": path, "target": "program", "adopt": adopt}]});
    install(runtime, and(with_handler(runtime, "1"), links))
}

fn node() -> FakeNode {
    FakeNode::containerd([2, 1, 4])
}

#[test]
fn a_link_leads_through_current_and_goes_with_its_runtime() {
    let mut node = node();
    node.apply(&linking("a", LINK, false));
    assert_eq!(node.link(LINK), Some(TARGET));
    node.apply(&remove("a"));
    assert_eq!(node.link(LINK), None);
}

#[test]
fn a_link_that_a_new_revision_lacks_goes() {
    let mut node = node();
    node.apply(&linking("a", LINK, false));
    node.apply(&linking("a", "/opt/other", false));
    assert_eq!([node.link(LINK), node.link("/opt/other")], [None, Some(TARGET)]);
}

#[test]
fn someone_elses_file_or_link_is_refused() {
    let mut with_file = node();
    with_file.write(LINK, "theirs");
    let mut with_link = node();
    with_link.state.files.links.insert(LINK.into(), "/nowhere".into());
    for mut node in [with_file, with_link] {
        assert!(
            node.refusal(&linking("a", LINK, false))
                .starts_with("/usr/local/bin/runtime is there already")
        );
    }
}

#[test]
fn what_is_adopted_is_kept_beside_the_link() {
    let mut node = node();
    node.write(LINK, "theirs");
    node.apply(&linking("a", LINK, true));
    assert_eq!(node.link(LINK), Some(TARGET));
    assert_eq!(node.text("/usr/local/bin/runtime.before-shimwright"), Some("theirs"));
}

#[test]
fn nothing_is_adopted_where_a_failed_proof_could_not_put_it_back() {
    let mut node = node();
    node.running_daemon().service.manager = Manager::Person;
    assert!(node.plan(&linking("a", LINK, true)).is_ok());
    node.write(LINK, "theirs");
    assert!(node.refusal(&linking("a", LINK, true)).contains("could not put it back"));
}

#[test]
fn an_adoption_never_overwrites_an_earlier_one() {
    let mut node = node();
    node.write(LINK, "theirs");
    node.write("/usr/local/bin/runtime.before-shimwright", "older");
    assert!(
        node.refusal(&linking("a", LINK, true)).contains(".before-shimwright is there already")
    );
}

#[test]
fn another_runtimes_link_is_not_even_adopted() {
    let mut node = node();
    node.apply(&linking("a", LINK, false));
    assert!(node.refusal(&linking("b", LINK, true)).contains("is not this runtime's"));
}

#[test]
fn a_removal_leaves_what_someone_has_put_in_our_links_place() {
    let mut node = node();
    node.apply(&linking("a", LINK, false));
    node.state.files.links.insert(LINK.into(), "/usr/bin/theirs".into());
    node.apply(&remove("a"));
    assert_eq!(node.link(LINK), Some("/usr/bin/theirs"));
}

#[test]
fn a_link_inside_any_runtimes_directory_is_refused_by_whatever_path() {
    let mut node = node();
    node.state.files.links.insert("/srv".into(), "/opt/shimwright".into());
    for path in ["/opt/shimwright/b/link", "/srv/a/link"] {
        assert!(
            node.refusal(&linking("a", path, false)).contains("the link is inside /opt/shimwright")
        );
    }
}

#[test]
fn a_link_is_watched_and_its_loss_is_drift() {
    let mut node = node();
    let change = linking("a", LINK, false);
    node.apply(&change);
    assert!(node.plan(&change).unwrap().watch.contains(&LINK.into()));
    node.state.files.links.retain(|path, _| path != LINK);
    assert_eq!(node.drift(&change).unwrap(), "/usr/local/bin/runtime was removed or changed");
}
