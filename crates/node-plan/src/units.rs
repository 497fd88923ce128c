//! The units and init scripts that Shimwright gives a node's service manager.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{HostService, Name, ServiceType};

use crate::paths::{JOURNAL, RECORD, UNITS};
use crate::program::{Program, shell_word};
use crate::record::{Manager, Service, ServiceId};

const RECOVER: &str = "shimwright-recover.service";
const MODULES: &str = "shimwright-modules.service";
const DESCRIPTION: &str = "Undo a change to the container runtime that Shimwright never confirmed";

/// A service that starts at boot.
pub struct BootService {
    /// Where its file is.
    pub path: Utf8PathBuf,
    /// The file's permissions.
    pub mode: u32,
    /// The file's content.
    pub text: String,
    /// The link that enables the service.
    pub link: Utf8PathBuf,
}

/// The service that runs `program recover` before the daemon starts, if there is a journal.
pub fn at_boot(daemon: &Service, program: &Utf8Path) -> Option<BootService> {
    match daemon.manager {
        // The daemon's unit must not have `Wants=` on this one. Otherwise a change's own restart of
        // the daemon would start the recovery, and undo the change.
        Manager::Systemd => Some(BootService {
            path: path(RECOVER),
            link: enabling_link(RECOVER),
            mode: 0o644,
            text: lines([
                "[Unit]",
                &format!("Description={DESCRIPTION}"),
                &format!("ConditionPathExists={JOURNAL}"),
                &format!("RequiresMountsFor={JOURNAL} {}", unit_word(program.as_str())),
                &format!("Before={}", daemon.name.replace('%', "%%")),
                "[Service]",
                "Type=oneshot",
                // Without this, each later start of multi-user.target would run the unit again.
                "RemainAfterExit=yes",
                "TimeoutStartSec=60",
                &format!("ExecStart={} recover --offline", unit_word(program.as_str())),
            ]),
        }),
        Manager::OpenRc => Some(BootService {
            path: "/etc/init.d/shimwright-recover".into(),
            link: "/etc/runlevels/default/shimwright-recover".into(),
            mode: 0o755,
            text: lines([
                "#!/sbin/openrc-run",
                &format!("description={}", shell_word(DESCRIPTION)),
                &format!("depend() {{ after localmount; before {}; }}", shell_word(&daemon.name)),
                &format!(
                    "start() {{ [ ! -e {JOURNAL} ] || {} recover --offline; }}",
                    shell_word(program.as_str())
                ),
            ]),
        }),
        Manager::Person => None,
    }
}

/// The service that runs `program load-modules`, after udev has loaded the node's own modules and
/// before the network is set up.
pub fn modules_at_boot(manager: Manager, program: &Utf8Path) -> Option<BootService> {
    const DESCRIPTION: &str = "Load the kernel modules that Shimwright installed";
    match manager {
        Manager::Systemd => Some(BootService {
            path: path(MODULES),
            link: enabling_link(MODULES),
            mode: 0o644,
            text: lines([
                "[Unit]",
                &format!("Description={DESCRIPTION}"),
                // The unit must run before the network is set up, and cloud-init does that before
                // the default dependencies would let it start.
                "DefaultDependencies=no",
                &format!("RequiresMountsFor={JOURNAL} {}", unit_word(program.as_str())),
                "After=local-fs.target systemd-modules-load.service systemd-udev-trigger.service",
                "Wants=network-pre.target",
                &format!("Before=network-pre.target kubelet.service {RECOVER}"),
                "[Service]",
                "Type=oneshot",
                "RemainAfterExit=yes",
                "TimeoutStartSec=180",
                "ExecStartPre=-/bin/sh -c 'udevadm settle --timeout=30'",
                &format!("ExecStart={} load-modules", unit_word(program.as_str())),
            ]),
        }),
        Manager::OpenRc => Some(BootService {
            path: "/etc/init.d/shimwright-modules".into(),
            link: "/etc/runlevels/boot/shimwright-modules".into(),
            mode: 0o755,
            text: lines([
                "#!/sbin/openrc-run",
                &format!("description={}", shell_word(DESCRIPTION)),
                "depend() { after localmount modules hwdrivers; before net; }",
                &format!("start() {{ {} load-modules; }}", shell_word(program.as_str())),
            ]),
        }),
        Manager::Person => None,
    }
}

/// The service that runs `program restore-labels` before anything uses a runtime's files. After a
/// relabel, the installer's own pod may need those files to start. The daemon, the snapshotters and
/// the runtimes' services all wait for the service of [`at_boot`], and so for this one.
pub fn labels_at_boot(manager: Manager, program: &Utf8Path) -> Option<BootService> {
    const UNIT: &str = "shimwright-labels.service";
    if manager != Manager::Systemd {
        return None;
    }
    // `program` has lost its label too, so systemd may not be allowed to run it. The shell may.
    let arguments = ["-c", r#"exec "$0" restore-labels"#, program.as_str()].map(str::to_owned);
    Some(BootService {
        path: path(UNIT),
        link: enabling_link(UNIT),
        mode: 0o644,
        text: lines([
            "[Unit]",
            "Description=Put back the SELinux labels of the files that Shimwright installed",
            "ConditionSecurity=selinux",
            // The modules' unit starts before the default dependencies would let this one.
            "DefaultDependencies=no",
            &format!("RequiresMountsFor={RECORD} {}", unit_word(program.as_str())),
            "After=local-fs.target",
            &format!("Before={MODULES} {RECOVER}"),
            "[Service]",
            "Type=oneshot",
            "RemainAfterExit=yes",
            "TimeoutStartSec=60",
            &format!("ExecStart={}", command_line("/bin/sh".into(), &arguments)),
        ]),
    })
}

/// The file of a systemd unit.
pub fn path(unit: &str) -> Utf8PathBuf {
    Utf8Path::new(UNITS).join(unit)
}

/// The link that has a unit start at boot.
pub fn enabling_link(unit: &str) -> Utf8PathBuf {
    path("multi-user.target.wants").join(unit)
}

/// The drop-in that replaces a unit's command.
pub fn command_override(unit: &str) -> Utf8PathBuf {
    path(&format!("{unit}.d")).join("shimwright.conf")
}

/// The text of the drop-in at [`command_override`].
pub(crate) fn command(program: &Utf8Path, arguments: &[String]) -> String {
    lines([
        "[Unit]",
        &mounts_for(program),
        "[Service]",
        "ExecStart=",
        &format!("ExecStart={}", command_line(program, arguments)),
    ])
}

/// The name of a snapshotter's unit.
pub fn snapshotter_unit(name: &Name) -> String {
    ServiceId::Snapshotter(name.clone()).unit()
}

/// The text of a snapshotter's unit, which counts as started once its socket is there. The units
/// named in `daemons` wait for that, and start whether or not it succeeds.
pub(crate) fn snapshotter(
    name: &Name,
    program: &Program,
    socket: &Utf8Path,
    daemons: &str,
) -> String {
    let on_socket = |script: &str| {
        command_line("/bin/sh".into(), &["-c", script, socket.as_str()].map(str::to_owned))
    };
    ServiceUnit {
        subject: format!("The snapshotter {name}"),
        program,
        after: Vec::new(),
        before: Some(daemons),
        preparation: Some(on_socket(r#"mkdir -p "${0%/*}/"; [ ! -S "$0" ] || rm "$0""#)),
        settings: vec![
            format!(
                "ExecStartPost={}",
                on_socket(r#"until [ -S "$0" ]; do kill -0 "$MAINPID" || exit; sleep 0.05; done"#)
            ),
            "TimeoutStartSec=20".to_owned(),
            "TimeoutStopSec=10".to_owned(),
            "Restart=always".to_owned(),
            "RestartSec=1".to_owned(),
            // The snapshotter's children serve the mounts of running containers.
            "KillMode=process".to_owned(),
        ],
    }
    .text()
}

/// The text of the unit of one of a runtime's `services`. `daemons` are as for [`snapshotter`].
pub(crate) fn service(
    runtime: &Name,
    service: &HostService,
    program: &Program,
    daemons: &str,
) -> String {
    let of_type: &[&str] = match service.kind {
        ServiceType::Simple => &["Type=simple", "Restart=always", "RestartSec=1"],
        // `NotifyAccess=all` is needed, since a script reports that it is ready through a child
        // process, `systemd-notify`.
        ServiceType::Notify => {
            &["Type=notify", "NotifyAccess=all", "Restart=always", "RestartSec=1"]
        }
        // The unit stays up until the next boot, so nothing runs the program a second time.
        ServiceType::Oneshot => &["Type=oneshot", "RemainAfterExit=yes"],
    };
    let mut settings = Vec::from_iter(of_type.iter().copied().map(str::to_owned));
    settings.extend([
        format!("RuntimeDirectory={}", ServiceId::new(runtime, &service.name).stem()),
        format!("TimeoutStartSec={}", service.start_timeout().as_secs()),
        format!("TimeoutStopSec={}", service.stop_timeout().as_secs()),
    ]);
    settings.extend(service.oom_score_adjust.map(|score| format!("OOMScoreAdjust={score}")));
    if service.unlimited {
        let limits = ["LimitNOFILE", "LimitNPROC", "TasksMax"];
        settings.extend(limits.map(|limit| format!("{limit}=infinity")));
    }
    ServiceUnit {
        subject: format!("The service {} of {runtime}", service.name),
        program,
        after: service.after.iter().map(|name| ServiceId::new(runtime, name).unit()).collect(),
        before: service.before_daemon.then_some(daemons),
        preparation: None,
        settings,
    }
    .text()
}

/// The unit of a service or a snapshotter. It is only ordered against other units, so none fails or
/// stops with it.
struct ServiceUnit<'a> {
    subject: String,
    program: &'a Program,
    /// The units that this one waits for.
    after: Vec<String>,
    /// The units that wait for this one, with spaces between them.
    before: Option<&'a str>,
    /// A command line that runs before each start.
    preparation: Option<String>,
    /// The last lines of `[Service]`.
    settings: Vec<String>,
}

impl ServiceUnit<'_> {
    fn text(self) -> String {
        let Self { subject, program, after, before, preparation, settings } = self;
        let environment =
            program.environment.iter().map(|(key, value)| unit_word(&format!("{key}={value}")));
        let mut all = vec![
            "[Unit]".to_owned(),
            format!("Description={subject}, from Shimwright"),
            mounts_for(&program.path),
            format!("After=network.target {RECOVER}"),
        ];
        all.extend(after.iter().map(|unit| format!("After={unit}")));
        all.extend(before.map(|units| format!("Before={}", units.replace('%', "%%"))));
        all.extend([
            "StartLimitIntervalSec=0".to_owned(),
            "[Service]".to_owned(),
            format!("Environment={}", Vec::from_iter(environment).join(" ")),
        ]);
        all.extend(preparation.map(|command| format!("ExecStartPre={command}")));
        all.push(format!("ExecStart={}", command_line(&program.path, &program.arguments)));
        all.extend(settings);
        all.join("\n") + "\n"
    }
}

fn mounts_for(program: &Utf8Path) -> String {
    format!("RequiresMountsFor={}", unit_word(program.as_str()))
}

fn command_line(program: &Utf8Path, arguments: &[String]) -> String {
    let arguments = arguments.iter().map(|argument| unit_word(&argument.replace('$', "$$")));
    Vec::from_iter(std::iter::once(unit_word(program.as_str())).chain(arguments)).join(" ")
}

fn lines<const N: usize>(lines: [&str; N]) -> String {
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

/// Quotes text as one word, by systemd.syntax(7).
fn unit_word(text: &str) -> String {
    let escaped = text.chars().map(|letter| match letter {
        '%' => "%%".to_owned(),
        '"' | '\\' => format!("\\{letter}"),
        _ if letter.is_ascii_control() => format!("\\x{:02x}", u32::from(letter)),
        _ => letter.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_come_back_through_the_shell_before_the_modules_and_the_recovery() {
        let text = labels_at_boot(Manager::Systemd, "/opt/guard".into()).unwrap().text;
        for expected in [
            "Before=shimwright-modules.service shimwright-recover.service",
            r#"ExecStart="/bin/sh" "-c" "exec \"$$0\" restore-labels" "/opt/guard""#,
        ] {
            assert!(text.lines().any(|line| line == expected), "{text}");
        }
    }

    #[test]
    fn a_users_text_stays_one_word() {
        let hostile = "a b\"\\%n$X\n[Service]'";
        insta::assert_snapshot!(command("/opt/my 100%".into(), &[hostile.to_owned()]), @r#"
        [Unit]
        RequiresMountsFor="/opt/my 100%%"
        [Service]
        ExecStart=
        ExecStart="/opt/my 100%%" "a b\"\\%%n$$X\x0a[Service]'"
        "#);
        let script = format!("printf %s {}", shell_word(hostile));
        let printed = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(printed.stdout, hostile.as_bytes());
    }
}
