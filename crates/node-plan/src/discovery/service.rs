//! Chooses the service that restarts the daemon, and refuses one that is not safe to restart.

use camino::Utf8Path;

use crate::distribution;
use crate::files::{NodeFiles, files_under, readable_text};
use crate::record::{Engine, Manager, Service};
use crate::refusal::Refusal;

/// Where a user names the daemon's service: in the chart, or to the installer itself.
const SETTING: &str = "installer.service (--service)";

/// What the host has seen of how a running daemon was started.
#[derive(Debug)]
pub struct ServiceFacts<'a> {
    /// Which daemon it is.
    pub engine: &'a Engine,
    /// The daemon's CRI socket.
    pub socket: &'a Utf8Path,
    /// The daemon's process, its parent, and so on.
    pub lineage: Vec<SeenProcess>,
    /// The node's service manager.
    pub manager: SeenManager,
}

/// The daemon's process, or an ancestor of it.
#[derive(Debug)]
pub struct SeenProcess {
    /// The kernel's number for the process.
    pub pid: u32,
    /// The name of its program.
    pub name: String,
}

/// A node's service manager, with the service that the daemon is seen to be in (`of_daemon`) and the
/// one that the user has named (`stated`).
#[derive(Debug)]
#[allow(missing_docs, reason = "the type says what the fields are")]
pub enum SeenManager {
    /// systemd.
    Systemd { of_daemon: Option<SystemdUnit>, stated: Option<SystemdUnit> },
    /// OpenRC, whose services are known only by their names.
    OpenRc { of_daemon: Option<String>, stated: Option<String> },
    /// The node has no service manager.
    Nothing,
}

/// A service, as systemd shows it.
#[derive(Debug, Clone)]
pub struct SystemdUnit {
    /// Its name, with `.service`.
    pub name: String,
    /// The ID of its main process, or 0 if it has none.
    pub main_pid: u32,
    /// Its `KillMode`.
    pub kill_mode: String,
}

impl SystemdUnit {
    /// Whether stopping the service also kills every process that it has started.
    pub fn kills_its_cgroup(&self) -> bool {
        !["process", "none"].contains(&self.kill_mode.as_str())
    }
}

impl ServiceFacts<'_> {
    /// The service that restarts the daemon.
    ///
    /// # Errors
    ///
    /// If no service does, the user has named the wrong one, or its restart would kill pods.
    pub fn service(&self, files: &dyn NodeFiles) -> Result<Service, Refusal> {
        match &self.manager {
            SeenManager::Systemd { of_daemon, stated } => {
                self.under_systemd(of_daemon.as_ref(), stated.as_ref())
            }
            SeenManager::OpenRc { of_daemon, stated } => {
                self.under_openrc(of_daemon.as_deref(), stated.as_deref(), files)
            }
            SeenManager::Nothing => self.without_manager(),
        }
    }

    fn under_systemd(
        &self,
        of_daemon: Option<&SystemdUnit>,
        stated: Option<&SystemdUnit>,
    ) -> Result<Service, Refusal> {
        let engine = self.engine;
        let Some(unit) = stated.or(of_daemon) else {
            return refuse(format!(
                "no systemd service runs {engine}; set the service that restarts it in {SETTING}"
            ));
        };
        let name = &unit.name;
        let is_main_process = |process: &SeenProcess| process.pid == unit.main_pid;
        let holds_daemon = of_daemon.is_some_and(|own| own.name == *name);
        if !holds_daemon && !self.lineage.iter().any(is_main_process) {
            return refuse(format!("{name} is not what runs {engine}; mend or drop {SETTING}"));
        }
        let is_child = !self.lineage.first().is_some_and(is_main_process);
        if is_child && !self.is_embedded() && stated.is_none() {
            return refuse(format!(
                "{engine} is a child of {name}, which may write its config anew at each start; if it does not, set that as the service, in {SETTING}"
            ));
        }
        // containerd keeps every shim in its own cgroup. With CRI-O, whether a restart kills pods
        // depends on which pods run, so that is checked before each restart.
        if engine.is_containerd() && unit.kills_its_cgroup() {
            return refuse(format!(
                "{name} has KillMode={}, so a restart would kill pods; set KillMode=process",
                unit.kill_mode
            ));
        }
        Ok(self.named(Manager::Systemd, name))
    }

    fn under_openrc(
        &self,
        of_daemon: Option<&str>,
        stated: Option<&str>,
        files: &dyn NodeFiles,
    ) -> Result<Service, Refusal> {
        let Some(name) = stated.or(of_daemon) else { return self.without_manager() };
        if let Some(seen) = of_daemon
            && seen != name
        {
            return refuse(format!(
                "{seen} runs {}, and not {name}; mend or drop {SETTING}",
                self.engine
            ));
        }
        if openrc_kills_cgroup(name, files) {
            return refuse(format!(
                "{name} has rc_cgroup_cleanup on, so a restart would kill pods; turn it off"
            ));
        }
        Ok(self.named(Manager::OpenRc, name))
    }

    /// Leaves the restart to a person, if the distribution is one that runs with no service manager.
    fn without_manager(&self) -> Result<Service, Refusal> {
        let engine = self.engine;
        match distribution::generating(engine).and_then(|row| row.service_without_manager) {
            Some(name) => Ok(self.named(Manager::Person, name)),
            None => refuse(format!(
                "neither systemd nor OpenRC runs {engine}, so it cannot be restarted; install the runtime in the node's image"
            )),
        }
    }

    /// Whether a distribution starts the daemon, as its config or one of its ancestors shows.
    fn is_embedded(&self) -> bool {
        let is_supervisor = |process: &SeenProcess| {
            distribution::all().any(|row| row.supervisor == Some(process.name.as_str()))
        };
        distribution::generating(self.engine).is_some() || self.lineage.iter().any(is_supervisor)
    }

    fn named(&self, manager: Manager, name: &str) -> Service {
        let embedded = self.is_embedded();
        let is_child_of_init = self.lineage.get(1).is_some_and(|parent| parent.pid == 1);
        Service {
            manager,
            name: name.to_owned(),
            socket: self.socket.to_owned(),
            embedded,
            is_its_own: !embedded && is_child_of_init,
            dependents: Vec::new(),
        }
    }
}

fn refuse(why: String) -> Result<Service, Refusal> {
    Err(Refusal::Unsupported(why))
}

/// Whether OpenRC kills all of a service's processes when it stops the service. Its files are shell
/// scripts, so the last assignment wins, and a value that is not plainly off counts as on.
fn openrc_kills_cgroup(service: &str, files: &dyn NodeFiles) -> bool {
    let mut paths = files_under(files, Utf8Path::new("/etc/rc.conf.d")).unwrap_or_default();
    paths.retain(|path| path.extension() == Some("conf"));
    paths.insert(0, "/etc/rc.conf".into());
    paths.push(Utf8Path::new("/etc/conf.d").join(service));
    paths.push(Utf8Path::new("/etc/init.d").join(service));

    let texts = Vec::from_iter(paths.iter().filter_map(|path| readable_text(files, path)));
    let mut lines = texts.iter().flat_map(|text| text.lines()).rev();
    let assigned = lines.find_map(|line| {
        line.trim_start().trim_start_matches("export ").strip_prefix("rc_cgroup_cleanup=")
    });
    let word = assigned.unwrap_or_default().split([' ', '\t', ';']).next().unwrap_or_default();
    let value = word.trim_matches(['"', '\'']).to_lowercase();
    !["", "no", "false", "off", "0"].contains(&value.as_str())
}

#[cfg(test)]
mod tests {
    use shimwright_containerd_config::{Generator, Release};

    use super::*;
    use crate::files::MemoryFiles;

    const DAEMON: u32 = 20;
    const PARENT: u32 = 10;

    fn containerd(generator: Option<Generator>) -> Engine {
        Engine::Containerd { release: Release::new(2, 1), config: "/config.toml".into(), generator }
    }

    fn unit(name: &str, main_pid: u32, kill_mode: &str) -> SystemdUnit {
        SystemdUnit { name: name.to_owned(), main_pid, kill_mode: kill_mode.to_owned() }
    }

    fn in_unit(unit: SystemdUnit) -> SeenManager {
        SeenManager::Systemd { of_daemon: Some(unit), stated: None }
    }

    /// `parent` names a program between init and the daemon, if there is one.
    fn choose(
        engine: &Engine,
        parent: Option<&str>,
        manager: SeenManager,
        files: &MemoryFiles,
    ) -> Result<Service, String> {
        let process = |pid: u32, name: &str| SeenProcess { pid, name: name.to_owned() };
        let mut lineage = vec![process(DAEMON, "daemon")];
        lineage.extend(parent.map(|name| process(PARENT, name)));
        lineage.push(process(1, "init"));
        let facts =
            ServiceFacts { engine, socket: Utf8Path::new("/run/cri.sock"), lineage, manager };
        facts.service(files).map_err(|refusal| refusal.to_string())
    }

    fn of_containerd(parent: Option<&str>, manager: SeenManager) -> Result<Service, String> {
        choose(&containerd(None), parent, manager, &MemoryFiles::default())
    }

    #[test]
    fn the_unit_whose_main_process_the_daemon_is_restarts_it() {
        let service = of_containerd(None, in_unit(unit("a.service", DAEMON, "process"))).unwrap();
        assert_eq!((service.manager, service.name.as_str()), (Manager::Systemd, "a.service"));
        assert!(service.is_its_own && !service.embedded);
        let in_none = SeenManager::Systemd { of_daemon: None, stated: None };
        assert!(of_containerd(None, in_none).unwrap_err().starts_with("no systemd service runs"));
    }

    #[test]
    fn a_unit_that_kills_its_cgroup_is_refused_only_for_containerd() {
        let killing = || in_unit(unit("a.service", DAEMON, "control-group"));
        assert!(of_containerd(None, killing()).unwrap_err().contains("KillMode=control-group"));
        let crio = Engine::Crio {
            release: Release::new(1, 31),
            config: "/a".into(),
            drop_ins: "/b".into(),
        };
        assert!(choose(&crio, None, killing(), &MemoryFiles::default()).is_ok());
    }

    #[test]
    fn a_child_of_another_program_needs_a_known_supervisor_or_a_stated_service() {
        let of_parent = unit("a.service", PARENT, "process");
        let refusal = of_containerd(Some("appliance"), in_unit(of_parent.clone())).unwrap_err();
        assert!(refusal.contains("is a child of a.service"));
        assert!(of_containerd(Some("k0s"), in_unit(of_parent.clone())).unwrap().embedded);
        let stated = SeenManager::Systemd { of_daemon: None, stated: Some(of_parent) };
        assert!(!of_containerd(Some("appliance"), stated).unwrap().is_its_own);
    }

    #[test]
    fn a_stated_service_that_does_not_run_the_daemon_is_refused() {
        let systemd = SeenManager::Systemd {
            of_daemon: Some(unit("a.service", DAEMON, "process")),
            stated: Some(unit("b.service", 99, "process")),
        };
        assert!(
            of_containerd(None, systemd).unwrap_err().starts_with("b.service is not what runs")
        );
        let openrc =
            SeenManager::OpenRc { of_daemon: Some("a".to_owned()), stated: Some("b".to_owned()) };
        assert!(of_containerd(None, openrc).unwrap_err().contains("and not b;"));
    }

    #[test]
    fn openrcs_cleanup_is_refused_unless_the_services_own_file_turns_it_off() {
        let openrc = || SeenManager::OpenRc { of_daemon: Some("a".to_owned()), stated: None };
        let engine = containerd(None);
        let mut files = MemoryFiles::default();
        files.texts.insert("/etc/rc.conf".into(), "rc_cgroup_cleanup=\"YES\"\n".to_owned());
        assert!(
            choose(&engine, None, openrc(), &files).unwrap_err().contains("rc_cgroup_cleanup on")
        );
        files.texts.insert("/etc/conf.d/a".into(), "rc_cgroup_cleanup=NO\n".to_owned());
        assert_eq!(choose(&engine, None, openrc(), &files).unwrap().manager, Manager::OpenRc);
    }

    #[test]
    fn openrcs_cleanup_is_found_in_each_spelling_and_each_file() {
        let is_on = |path: &str, line: &str| {
            let mut files = MemoryFiles::default();
            files.texts.insert(path.into(), format!("{line}\n"));
            openrc_kills_cgroup("a", &files)
        };
        for path in ["/etc/rc.conf", "/etc/rc.conf.d/own.conf", "/etc/conf.d/a", "/etc/init.d/a"] {
            for value in ["yes", "\"TRUE\"", "'on'", "1", "$OTHER"] {
                assert!(is_on(path, &format!("rc_cgroup_cleanup={value}")), "{path}: {value}");
            }
            assert!(is_on(path, "  export rc_cgroup_cleanup=YES"), "{path}");
            assert!(!is_on(path, "rc_cgroup_cleanup=\"NO\" # yes would kill pods"), "{path}");
            assert!(!is_on(path, "# rc_cgroup_cleanup=YES"), "{path}");
        }
        assert!(!is_on("/etc/rc.conf.d/own.conf.old", "rc_cgroup_cleanup=YES"));
    }

    #[test]
    fn with_no_manager_only_a_distribution_that_runs_so_is_left_to_a_person() {
        let k3s = containerd(Some(Generator::K3s));
        let service = choose(&k3s, None, SeenManager::Nothing, &MemoryFiles::default()).unwrap();
        assert_eq!((service.manager, service.name.as_str()), (Manager::Person, "k3s"));
        assert!(
            of_containerd(None, SeenManager::Nothing).unwrap_err().contains("cannot be restarted")
        );
    }
}
