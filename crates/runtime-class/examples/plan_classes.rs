//! Plans the writes that give a cluster the RuntimeClasses of a NodeRuntime.

use k8s_openapi::api::node::v1::RuntimeClass;
use shimwright_runtime_class::{Write, plan, render};

const MANIFEST: &str = "
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: kata}
spec:
  classes:
    - {name: kata-qemu, aliases: [kata], existing: {}, overhead: {memory: 320Mi}}
";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = shimwright_api::parse_manifests(MANIFEST)?.remove(0);
    let classes = runtime.spec.classes.iter();
    let wanted: Vec<_> = classes
        .flat_map(|class| render(&runtime.name, &runtime.spec, class, class.handler()))
        .collect();

    // In an operator, these come from a list or a watch. Here one is missing, and one was edited.
    let present = [RuntimeClass { overhead: None, ..wanted[0].clone() }];
    for write in plan(&runtime.name, &wanted, &present, &[]) {
        let (verb, class) = match write {
            Write::Create(class) => ("create", class),
            Write::Update(class) => ("update", class),
            Write::Delete(class) => ("delete", class),
        };
        println!("{verb} {}", class.metadata.name.unwrap_or_default());
    }
    Ok(())
}
