//! Real modules, on a real kernel in a virtual machine, with the standalone installer.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use shimwright_image::Image;
use shimwright_lab::{Boot, Kernel, REGISTRY, Run};

use crate::Result;
use crate::harness::tests;
use crate::runtime::Runtime;
use crate::scene::Scene;

tests![; Slow: modules_are_loaded_upgraded_put_back_and_unloaded, a_driver_makes_way_only_for_a_module_that_the_kernel_trusts];

/// The modules in the image. vhost_net needs the three modules before it, and also tun, which is
/// left to the node.
const MODULES: [&str; 5] = [
    "drivers/net/dummy",
    "drivers/net/tap",
    "drivers/vhost/vhost",
    "drivers/vhost/vhost_iotlb",
    "drivers/vhost/vhost_net",
];

const DUMMIES: &str = "load/2/parameters/numdummies";

/// Pushes an image that claims to be for `kernel`, with the modules of `built_for`.
pub(super) fn push(
    scene: &Scene<'_>,
    repository: &str,
    kernel: Kernel,
    built_for: Kernel,
) -> Result {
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

pub(super) fn apply(boot: &Boot, runtime: &Runtime<'_>) -> shimwright_lab::Result<String> {
    let command = format!("shimwright-installer apply --plain-http-registry={REGISTRY} -f -");
    boot.sh(&format!("{command} <<'END'\n{}\nEND", runtime.manifest()))
}

#[track_caller]
fn assert_refused(result: shimwright_lab::Result<String>, words: &str) {
    let refusal = result.unwrap_err().to_string();
    assert!(refusal.contains(words), "{refusal}");
}

/// The modules that are loaded, and how many interfaces dummy has made.
pub(super) fn state(boot: &Boot) -> Result<String> {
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

    // Going back needs no registry. Without the flag for plain HTTP, the installer cannot reach it.
    boot.sh("rm -rf /var/cache/shimwright")?;
    for count in [3, 2] {
        set(&mut runtime, DUMMIES, json!(count));
        boot.sh(&format!("shimwright-installer apply -f - <<'END'\n{}\nEND", runtime.manifest()))?;
        assert_eq!(state(&boot)?, with_dummies(count));
    }

    a_driver_waits_for_a_pod_on_its_interface(&boot, &mut runtime)?;
    an_interface_must_come_back(&boot, &mut runtime)?;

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

/// A process in a network namespace of its own stands in for a pod with a macvlan on the real card.
fn a_driver_waits_for_a_pod_on_its_interface(boot: &Boot, runtime: &mut Runtime<'_>) -> Result {
    let pod = boot.sh("unshare --net sleep infinity >/dev/null 2>&1 &
         while [ /proc/$!/ns/net -ef /proc/1/ns/net ]; do sleep 0.1; done
         ip link add link eth0 name net1 netns $! type macvlan
         nsenter --target $! --net ip link set net1 up; echo -n $!")?;
    let spec = runtime.spec.clone();
    runtime.spec["kernelModules"]["mappings"][0]["load"][2]["replaces"] = json!(["virtio_net"]);
    assert_refused(apply(boot, runtime), &format!("an interface of the process {pod};"));
    runtime.spec = spec;
    boot.sh(&format!("nsenter --target {pod} --net ip link show net1; kill {pod}"))?;
    Ok(())
}

/// Starts and ends with two dummies. A loop stands in for the network manager of the second.
fn an_interface_must_come_back(boot: &Boot, runtime: &mut Runtime<'_>) -> Result {
    const WORKS: &str = "ip address show dummy1 up | grep -q 192.0.2.1";
    const NOTE: &str = "/run/shimwright-interfaces.json";
    let manager = boot.sh(&format!(
        "while sleep 2; do
           [ -e /sys/class/net/dummy1 ] && ip link set dummy1 up && ip address replace 192.0.2.1/24 dev dummy1 || true
         done >/dev/null 2>&1 &
         until {WORKS}; do sleep 0.1; done; echo -n $!"
    ))?;
    set(runtime, DUMMIES, json!(1));
    let refusal = apply(boot, runtime).unwrap_err().to_string();
    assert!(
        refusal.contains("dummy1 is gone") && !refusal.contains("needs attention"),
        "{refusal}"
    );
    boot.sh(&format!("{WORKS}; [ ! -e {NOTE} ]"))?;
    assert_eq!(state(boot)?, with_dummies(2));

    for count in [3, 2] {
        set(runtime, DUMMIES, json!(count));
        apply(boot, runtime)?;
        boot.sh(&format!("{WORKS}; [ ! -e {NOTE} ]"))?;
    }
    boot.sh(&format!("kill {manager}; ip link set dummy1 down"))?;
    Ok(())
}

/// Makes a key and its certificate as the kernel's documentation does, under the names that the
/// Kernel Module Management operator gives them.
pub(super) fn make_signing_key(folder: &Path) -> Result {
    let arguments =
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=modules -keyout key -outform DER -out cert";
    Ok(Command::new("openssl").args(arguments.split(' ')).current_dir(folder).run()?)
}

/// A signed module, taken apart.
struct Signed<'a> {
    module: &'a [u8],
    /// The PKCS #7 message.
    signature: &'a [u8],
}

fn take_apart(file: &[u8]) -> Signed<'_> {
    let described = file.strip_suffix(b"~Module signature appended~\n").unwrap();
    let (signed, description) = described.split_at(described.len() - 12);
    let length = u32::from_be_bytes(description[8..].try_into().unwrap()) as usize;
    let (module, signature) = signed.split_at(signed.len() - length);
    Signed { module, signature }
}

pub(super) fn without_signature(file: &[u8]) -> Vec<u8> {
    take_apart(file).module.to_vec()
}

/// Signs a module as a build does, with a new key, and has OpenSSL verify the signature.
fn sign_with_new_key(scene: &Scene<'_>, module: &[u8]) -> Result<Vec<u8>> {
    let temporary = tempfile::tempdir()?;
    let top = temporary.path();
    make_signing_key(top)?;
    let folder = top.join("opt/lib/modules/6");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("a.ko"), module)?;
    Command::new(&scene.product.operator)
        .args(["module-image", "sign", "--kernel=6", "--unpacked"])
        .arg(top)
        .arg("--secret")
        .arg(top)
        .run()?;
    let signed = fs::read(folder.join("a.ko"))?;
    fs::write(top.join("module"), module)?;
    fs::write(top.join("signature"), take_apart(&signed).signature)?;
    let verify = "openssl x509 -inform DER -in cert -out cert.pem
        openssl cms -verify -binary -inform DER -in signature -content module -certfile cert.pem -noverify -out verified";
    Command::new("sh").args(["-ec", verify]).current_dir(top).run()?;
    Ok(signed)
}

fn a_driver_makes_way_only_for_a_module_that_the_kernel_trusts(scene: &Scene<'_>) -> Result {
    const SEARCH_PATH: &str = "$(cat /sys/module/firmware_class/parameters/path)";
    let release = scene.lab.release_of(Kernel::Bookworm)?;
    let (_, by_debian) = scene.lab.module_of(Kernel::Bookworm, "drivers/net/dummy")?;
    let unsigned = without_signature(&by_debian);
    let by_us = sign_with_new_key(scene, &unsigned)?;
    let with_module = |tag: &str, module: Vec<u8>| -> Result<Runtime<'_>> {
        let image = Image::default()
            .file(format!("opt/lib/modules/{release}/dummy.ko"), 0o644, module)
            .file("firmware/acme/card.bin", 0o644, tag.into());
        let image = scene.lab.push_images(&[image], &format!("{}:{tag}", scene.name("driver")))?;
        let dummy = json!({"name": "dummy", "replaceInTree": true, "replaces": ["tap", "macvtap", "absent"]});
        let mapping =
            json!({"regexp": ".", "image": image, "firmwarePath": "/firmware", "load": [dummy]});
        Ok(scene.runtime("driver", json!({"kernelModules": {"mappings": [mapping]}})))
    };
    let trusted = with_module("trusted", by_debian)?;
    let untrusted = with_module("untrusted", by_us)?;
    let firmware = format!("cat {SEARCH_PATH}/acme/card.bin");
    let others = "echo -n $(grep -oE '^(macvtap|tap) ' /proc/modules | sort)";
    let instances = "stat -c %i /sys/module/{dummy,macvtap,tap}";

    let machine = scene.lab.machine(&scene.product.installer)?;
    let boot = machine.boot(Kernel::Bookworm)?;
    boot.sh("modprobe -a dummy macvtap")?;
    // The kernel refuses a signature that it cannot parse, even while it requires none. So this
    // load shows that our signature is well formed.
    apply(&boot, &untrusted)?;
    assert_eq!(boot.sh(&firmware)?, "untrusted");
    assert_eq!(boot.sh(others)?, "");
    boot.sh("shimwright-installer remove --all")?;
    assert_eq!(boot.sh(others)?, "macvtap tap");
    assert_eq!(boot.sh(&format!("echo -n {SEARCH_PATH}"))?, "");

    boot.sh("echo 1 > /sys/module/module/parameters/sig_enforce")?;
    let before = boot.sh(instances)?;
    assert_refused(apply(&boot, &with_module("unsigned", unsigned)?), "it is not signed");
    assert_refused(apply(&boot, &untrusted), "does not accept its signature (Key was rejected");
    assert_eq!(boot.sh(instances)?, before);
    // The kernel judges the key beforehand also with no module of the same name loaded.
    let replaced = "stat -c %i /sys/module/{macvtap,tap}";
    let before = boot.sh(&format!("rmmod dummy; {replaced}"))?;
    assert_refused(apply(&boot, &untrusted), "does not accept its signature (Key was rejected");
    assert_eq!(boot.sh(replaced)?, before);
    // That check loads nothing, or the real load of a trusted module would find its name taken.
    apply(&boot, &trusted)?;
    boot.sh("shimwright-installer remove --all; modprobe dummy")?;

    apply(&boot, &trusted)?;
    // The test does by hand what the modules' unit does at boot, when the node has its own modules
    // loaded and no firmware path.
    boot.sh(r"rmmod dummy; modprobe -a dummy macvtap; rm /run/shimwright-modules.json
              printf '\0' > /sys/module/firmware_class/parameters/path; shimwright-installer load-modules")?;
    assert_eq!(boot.sh(&firmware)?, "trusted");
    assert_eq!(boot.sh(others)?, "");
    Ok(())
}
