//! `validate`.

use crate::support::{Folder, shimwright};

const HEAD: &str = "apiVersion: shimwright.dev/v1alpha1\nkind: NodeRuntime\n";

#[test]
fn every_fault_has_its_file_line_and_field() {
    let faulty = format!(
        "apiVersion: v1\nkind: Namespace\n---\n{HEAD}metadata: {{name: a}}
spec:
  artifacts:
    - url: https://example.com/a
  classes:
    - name: a
      existing: {{}}
      handlr: b
  sysctls:
    vm.swappiness: 10
"
    );
    let vm = |name: &str| {
        format!(
            "{HEAD}metadata: {{name: {name}}}\nspec:\n  classes: [{{name: vm, existing: {{}}}}]\n"
        )
    };
    let folder = Folder::with(&[
        ("a.yaml", faulty),
        ("b.yaml", vm("b")),
        ("c.yaml", vm("c")),
        ("d.yaml", vm("b")),
    ]);
    let outcome = folder.run("validate -f a.yaml b.yaml c.yaml d.yaml missing.yaml");
    assert_eq!((outcome.code, outcome.stderr.as_str()), (2, ""));
    insta::assert_snapshot!(outcome.stdout, @r"
    a.yaml:9: a: spec.artifacts[0]: a url needs a digest, which `shimwright pin -f FILE` adds
    a.yaml:13: a: spec.classes[0].handlr: unknown field; check its spelling and indentation
    a.yaml:15: a: spec.sysctls.vm.swappiness: must be a string; put it in quotes
    c.yaml:5: c: spec.classes[0]: the NodeRuntime b has the RuntimeClass vm too; choose another name (see b.yaml:1)
    d.yaml:3: b: metadata.name: b.yaml:1 has that name too; keep one, or rename one
    missing.yaml: it cannot be read: No such file or directory (os error 2)
    6 faults
    ");
}

#[test]
fn a_file_that_is_no_yaml_is_a_fault_at_its_line() {
    let text = format!("{HEAD}metadata:\n  name: a\n\tlabels: {{}}\n");
    let outcome = shimwright(&["validate", "-f", "-", "-o", "json"], &text);
    let fault = &outcome.json()["faults"][0];
    // The parser names the line where the value before the tab begins.
    assert_eq!((outcome.code, fault["line"].as_u64()), (2, Some(4)));
    assert!(fault["message"].to_string().contains("found a tab"), "{fault}");
}

#[test]
fn what_init_prints_is_valid() {
    let text = shimwright(&["init", "kata", "--offline"], "").stdout;
    let outcome = shimwright(&["validate", "-f", "-"], &text);
    assert_eq!((outcome.code, outcome.stdout.as_str()), (0, "1 NodeRuntime is valid\n"));
}
