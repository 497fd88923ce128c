//! Finds the service that runs a daemon, and refuses one that is not safe to restart.

use shimwright_containerd_config::Generator;

use super::systemd::Systemd;
use super::{Manager, Service};
use crate::daemon::{Engine, unsupported};
use crate::process::Process;
use crate::socket::Socket;
use crate::{Error, Host};

impl Host {
    pub(crate) async fn service_of(
        &self,
        daemon: Process,
        engine: &Engine,
        socket: &Socket,
    ) -> Result<Service, Error> {
        let generator = match engine {
            Engine::Containerd { generator, .. } => generator.as_ref(),
            Engine::Crio { .. } => None,
        };
        let is_copied = matches!(generator, Some(Generator::Image(_)));
        // k0s leaves a config alone once its marker is taken out.
        let embedded = generator.is_some() && !is_copied
            || daemon.lineage().any(|process| process.name() == "k0s");
        let (stated, seen) = (
            self.settings.service.clone(),
            daemon.lineage().find_map(|process| process.variable("RC_SVCNAME")),
        );
        let is_its_own = !embedded && daemon.parent().is_some_and(|it| it.pid == 1);
        let (manager, name) = if Systemd::is_running(&self.root) {
            (Manager::Systemd, self.unit_of(daemon, engine, embedded).await?)
        } else if let Some(name) =
            stated.or(seen.clone()).filter(|_| Manager::of(&self.root) == Manager::OpenRc)
        {
            if let Some(seen) = seen.filter(|it| *it != name) {
                return unsupported(format!(
                    "{seen} runs {engine}, and not {name}; mend or drop the setting of the service"
                ));
            }
            self.ensure_openrc_spares_pods(&name).map(|()| (Manager::OpenRc, name))?
        } else if generator == Some(&Generator::K3s) {
            (Manager::Person, "k3s".to_owned())
        } else {
            return unsupported(format!(
                "neither systemd nor OpenRC runs {engine}, so it cannot be restarted"
            ));
        };
        Ok(Service {
            manager,
            name,
            socket: socket.clone(),
            embedded,
            is_its_own,
            dependents: Vec::new(),
        })
    }

    async fn unit_of(
        &self,
        daemon: Process,
        engine: &Engine,
        embedded: bool,
    ) -> Result<String, Error> {
        let mut systemd = Systemd::connect(&self.root).await?;
        let unit = match &self.settings.service {
            Some(name) => Some(systemd.service(name).await?),
            None => systemd.service_of(daemon.pid).await?,
        };
        let Some(unit) = unit else {
            return unsupported(format!(
                "no systemd service runs {engine}; set the service that restarts it"
            ));
        };
        let name = &unit.name;
        let is_its_own = systemd.service_of(daemon.pid).await?.is_some_and(|it| it.name == *name);
        if !is_its_own && !daemon.lineage().any(|process| process.pid == unit.main_pid) {
            return unsupported(format!(
                "{name} is not what runs {engine}; mend or drop the setting of the service"
            ));
        }
        if unit.main_pid != daemon.pid && !embedded && self.settings.service.is_none() {
            return unsupported(format!(
                "{engine} is a child of {name}, which may write its config anew at each start; if it does not, set that as the service"
            ));
        }
        // containerd keeps every shim in its own cgroup. On CRI-O, it depends on the pods of the day.
        if matches!(engine, Engine::Containerd { .. }) && unit.kills_its_cgroup() {
            return unsupported(format!(
                "{name} has KillMode={}, so a restart would kill pods; set KillMode=process",
                unit.kill_mode
            ));
        }
        Ok(unit.name)
    }

    fn ensure_openrc_spares_pods(&self, service: &str) -> Result<(), Error> {
        let files = ["/etc/rc.conf".to_owned(), format!("/etc/conf.d/{service}")];
        let texts: Vec<_> =
            files.iter().filter_map(|it| self.root.text(it.as_ref()).ok()?).collect();
        let mut lines = texts.iter().flat_map(|it| it.lines()).rev();
        match lines.find_map(|it| it.strip_prefix("rc_cgroup_cleanup=")) {
            Some(value) if value.to_lowercase().contains("yes") => unsupported(format!(
                "{service} has rc_cgroup_cleanup on, so a restart would kill pods; turn it off"
            )),
            _ => Ok(()),
        }
    }
}
