//! Real modules, on a real kernel in a virtual machine, with the standalone installer.

use serde_json::{Value, json};
use shimwright_image::Image;
use shimwright_lab::{Boot, Kernel, REGISTRY};

use crate::Result;
use crate::harness::tests;
use crate::runtime::Runtime;
use crate::scene::Scene;

tests![; Slow: modules_are_loaded_upgraded_put_back_and_unloaded];

/// The modules in the image. vhost_net needs the three modules before it, and also tun, which is
/// left to the node.
const MODULES: [&str; 5] = [
    "drivers/net/dummy",
    "drivers/net/tap",
    "drivers/vhost/vhost",
    "drivers/vhost/vhost_iotlb",
    "drivers/vhost/vhost_net",
];

/// Pushes an image that claims to be for `kernel`, with the modules of `built_for`.
fn push(scene: &Scene<'_>, repository: &str, kernel: Kernel, built_for: Kernel) -> Result {
    let release = scene.lab.release_of(kernel)?;
    let folder = format!("opt/lib/modules/{release}");
    let mut image =
        Image::default().link(format!("{folder}/kernel"), format!("/lib/modules/{release}/kernel"));
    for module in MODULES {
        let (name, content) = scene.lab.module_of(built_for, module)?;
        image = image.file(format!("{folder}/extra/{name}"), 0o644, content);
    }
    scene.lab.push_images(&[image], &format!("{repository}:{}", release.replace('+', "_")))?;
    Ok(())
}

fn apply(boot: &Boot, runtime: &Runtime<'_>) -> shimwright_lab::Result<String> {
    let command = format!("shimwright-installer apply --plain-http-registry={REGISTRY} -f -");
    boot.sh(&format!("{command} <<'END'\n{}\nEND", runtime.manifest()))
}

#[track_caller]
fn assert_refused(result: shimwright_lab::Result<String>, words: &str) {
    let refusal = result.unwrap_err().to_string();
    assert!(refusal.contains(words), "{refusal}");
}

/// The modules that are loaded, and how many interfaces dummy has made.
fn state(boot: &Boot) -> Result<String> {
    let modules = r"grep -oE '^(dummy|tap|vhost\w*)' /proc/modules | sort";
    Ok(boot.sh(&format!("echo -n $({modules}) $(ls /sys/class/net | grep -c dummy)"))?)
}

fn with_dummies(count: u32) -> String {
    format!("dummy tap vhost vhost_iotlb vhost_net {count}")
}

fn set(runtime: &mut Runtime<'_>, field: &str, value: Value) {
    *runtime.spec.pointer_mut(&format!("/kernelModules/mappings/0/{field}")).unwrap() = value;
}

fn modules_are_loaded_upgraded_put_back_and_unloaded(scene: &Scene<'_>) -> Result {
    const DUMMIES: &str = "load/2/parameters/numdummies";
    let image = |repository: &str| json!(format!("{REGISTRY}/{repository}:$(kernel)"));
    push(scene, "modules", Kernel::Bookworm, Kernel::Bookworm)?;
    push(scene, "modules", Kernel::Trixie, Kernel::Trixie)?;
    push(scene, "misbuilt", Kernel::Bookworm, Kernel::Trixie)?;
    let dummy =
        json!({"name": "dummy", "parameters": {"numdummies": "x y"}, "replaceInTree": false});
    let mapping = json!({"regexp": r"^6\.", "image": image("modules"), "load": [{"name": "tap"}, {"name": "vhost-net"}, dummy]});
    let plugin =
        json!({"resource": "example.com/vhost", "count": 1, "devices": ["/dev/vhost-net"]});
    let mut runtime = scene.runtime(
        "modules",
        json!({"kernelModules": {"mappings": [mapping]}, "devicePlugin": plugin}),
    );

    let machine = scene.lab.machine(&scene.product.installer)?;
    let boot = machine.boot(Kernel::Bookworm)?;
    // The node's own dummy module makes one interface, and is loaded at boot.
    boot.sh("mkdir -p /etc/mod{probe,ules-load}.d; echo 'options dummy numdummies=1' > /etc/modprobe.d/zz.conf
             echo dummy > /etc/modules-load.d/dummy.conf; modprobe dummy")?;
    let files = "find /etc /opt /var/lib /var/cache /run/shimwright* ! -path '/var/lib/systemd/*' -name '*shimwright*' 2>/dev/null || true";
    assert_refused(apply(&boot, &runtime), "set replaceInTree");
    set(&mut runtime, "load/2/replaceInTree", json!(true));
    assert_refused(apply(&boot, &runtime), "the module dummy did not load");
    assert_eq!((state(&boot)?, boot.sh(files)?), ("dummy 1".to_owned(), String::new()));
    // The kernel received the value in one piece, with its space.
    boot.sh("dmesg | grep \"x y' invalid for parameter\"")?;

    set(&mut runtime, DUMMIES, json!(3));
    boot.sh("mv /lib/modules/$(uname -r)/kernel/drivers/net/dummy.ko /root")?;
    assert_refused(apply(&boot, &runtime), "no copy to put back");
    boot.sh("mv /root/dummy.ko /lib/modules/$(uname -r)/kernel/drivers/net")?;
    apply(&boot, &runtime)?;
    assert_eq!(state(&boot)?, with_dummies(3));
    let instance = "stat -c %i /sys/module/vhost_net";
    let first = boot.sh(instance)?;
    set(&mut runtime, DUMMIES, json!(2));
    apply(&boot, &runtime)?;
    assert_eq!((state(&boot)?, boot.sh(instance)?), (with_dummies(2), first));

    set(&mut runtime, "image", image("misbuilt"));
    let loaded = boot.sh(instance)?;
    assert_refused(apply(&boot, &runtime), "nothing was unloaded for it: it was built for");
    assert_eq!((state(&boot)?, boot.sh(instance)?), (with_dummies(2), loaded));
    set(&mut runtime, "image", image("modules"));

    boot.sh("modprobe macvtap")?;
    assert_refused(
        boot.sh("shimwright-installer remove --all"),
        "tap is in use by the module macvtap",
    );
    assert_eq!(state(&boot)?, with_dummies(2));

    // The next insmod makes the kernel panic.
    boot.sh("printf '#!/bin/sh\nrm $0; sync; echo c > /proc/sysrq-trigger' > /usr/local/sbin/insmod; chmod +x /usr/local/sbin/insmod")?;
    set(&mut runtime, DUMMIES, json!(4));
    assert_refused(apply(&boot, &runtime), "the virtual machine is down");
    drop(boot);
    let boot = machine.boot(Kernel::Bookworm)?;
    assert_eq!(state(&boot)?, with_dummies(2));
    boot.sh("sync")?;
    drop(boot);

    let boot = machine.boot(Kernel::Trixie)?;
    assert_eq!(state(&boot)?, "dummy 1");
    set(&mut runtime, DUMMIES, json!(2));
    assert!(apply(&boot, &runtime)?.contains("already installed"));
    assert_eq!(state(&boot)?, with_dummies(2));

    // The removal waits for a process that has the module's device open.
    boot.sh("(until [ -e /var/lib/shimwright/journal.json ]; do sleep 0.1; done; sleep 2) < /dev/vhost-net &
             shimwright-installer remove --all")?;
    assert_eq!((state(&boot)?, boot.sh(files)?), ("dummy 1".to_owned(), String::new()));
    Ok(())
}
