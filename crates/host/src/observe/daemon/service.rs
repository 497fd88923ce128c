//! Finds the service that runs a daemon, and refuses one that is not safe to restart.

use shimwright_node_plan::distribution;
use shimwright_node_plan::record::{Engine, Manager, Service};

use crate::interface::error::{Error, unsupported};
use crate::node::context::Node;
use crate::sys::manager::manager_of;
use crate::sys::process::Process;
use crate::sys::socket::Socket;
use crate::sys::systemd::client::Systemd;

pub(crate) async fn find_service(
    node: &Node,
    daemon: Process,
    engine: &Engine,
    socket: &Socket,
) -> Result<Service, Error> {
    let generating = distribution::generating(engine);
    let is_supervisor = |process: Process| {
        let name = process.name();
        distribution::all().any(|row| row.supervisor == Some(name.as_str()))
    };
    let embedded = generating.is_some() || daemon.lineage().any(is_supervisor);
    let stated = node.settings.service.clone();
    let seen = daemon.lineage().find_map(|process| process.variable("RC_SVCNAME"));
    let is_its_own = !embedded && daemon.parent().is_some_and(|parent| parent.pid == 1);
    let (manager, name) = if Systemd::is_running(&node.root) {
        (Manager::Systemd, unit_of(node, daemon, engine, embedded).await?)
    } else if manager_of(&node.root) == Manager::OpenRc
        && let Some(name) = stated.or(seen.clone())
    {
        if let Some(seen) = seen
            && seen != name
        {
            return unsupported(format!(
                "{seen} runs {engine}, and not {name}; mend or drop the setting of the service"
            ));
        }
        ensure_openrc_spares_pods(node, &name)?;
        (Manager::OpenRc, name)
    } else if let Some(name) = generating.and_then(|row| row.service_without_manager) {
        (Manager::Person, name.to_owned())
    } else {
        return unsupported(format!(
            "neither systemd nor OpenRC runs {engine}, so it cannot be restarted"
        ));
    };
    Ok(Service {
        manager,
        name,
        socket: socket.0.clone(),
        embedded,
        is_its_own,
        dependents: Vec::new(),
    })
}

/// The name of the systemd service that restarts the daemon.
async fn unit_of(
    node: &Node,
    daemon: Process,
    engine: &Engine,
    embedded: bool,
) -> Result<String, Error> {
    let mut systemd = Systemd::connect(&node.root).await?;
    let unit = match &node.settings.service {
        Some(name) => Some(systemd.service(name).await?),
        None => systemd.service_of(daemon.pid).await?,
    };
    let Some(unit) = unit else {
        return unsupported(format!(
            "no systemd service runs {engine}; set the service that restarts it"
        ));
    };
    let name = &unit.name;
    let is_its_own = systemd.service_of(daemon.pid).await?.is_some_and(|own| own.name == *name);
    if !is_its_own && !daemon.lineage().any(|process| process.pid == unit.main_pid) {
        return unsupported(format!(
            "{name} is not what runs {engine}; mend or drop the setting of the service"
        ));
    }
    if unit.main_pid != daemon.pid && !embedded && node.settings.service.is_none() {
        return unsupported(format!(
            "{engine} is a child of {name}, which may write its config anew at each start; if it does not, set that as the service"
        ));
    }
    // containerd keeps every shim in its own cgroup. With CRI-O, whether a restart kills pods
    // depends on which pods run, so that is checked before each restart.
    if matches!(engine, Engine::Containerd { .. }) && unit.kills_its_cgroup() {
        return unsupported(format!(
            "{name} has KillMode={}, so a restart would kill pods; set KillMode=process",
            unit.kill_mode
        ));
    }
    Ok(unit.name)
}

fn ensure_openrc_spares_pods(node: &Node, service: &str) -> Result<(), Error> {
    let files = ["/etc/rc.conf".to_owned(), format!("/etc/conf.d/{service}")];
    let texts: Vec<_> =
        files.iter().filter_map(|file| node.root.text(file.as_ref()).ok()?).collect();
    let mut lines = texts.iter().flat_map(|text| text.lines()).rev();
    match lines.find_map(|line| line.strip_prefix("rc_cgroup_cleanup=")) {
        Some(value) if value.to_lowercase().contains("yes") => unsupported(format!(
            "{service} has rc_cgroup_cleanup on, so a restart would kill pods; turn it off"
        )),
        _ => Ok(()),
    }
}
