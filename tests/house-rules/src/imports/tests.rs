//! The search for circles, on small crates.

use super::circles;
use crate::repository::Repository;

/// How many circles a crate has, whose modules are all written inline in `code`.
fn count(code: &str) -> usize {
    circles(&Repository::with(&[("src/lib.rs", code)])).len()
}

/// How many circles a crate has in which `b` imports `a`, and `a` has the extra `code`.
fn count_with_in_a(code: &str) -> usize {
    count(&format!(
        "pub use b::{{B, run}};
         mod a {{ pub struct A; {code} }}
         mod b {{ use crate::a::A; pub struct B; pub fn run() {{}} }}"
    ))
}

#[test]
fn a_circle_is_reported_once_with_each_of_its_imports_in_every_file_layout() {
    let repository = Repository::with(&[
        ("x/src/main.rs", "mod a; mod b; #[path = \"../other.rs\"] mod c;"),
        ("x/src/a.rs", "mod inner; pub struct A;"),
        ("x/src/a/inner.rs", "use crate::b::B;"),
        ("x/src/b/mod.rs", "use crate::c::C; pub struct B;"),
        ("x/other.rs", "use crate::a::A; pub struct C;"),
    ]);
    let expected = "x/src/main.rs:
  a::inner uses crate::b::B of b
  b uses crate::c::C of c
  c uses crate::a::A of a";
    assert_eq!(circles(&repository), [expected]);
}

#[test]
fn every_way_to_name_an_item_is_an_import_of_the_module_that_defines_it() {
    for code in [
        "use crate::b::B;",
        "use crate::B;",
        "use super::{b::B as Other};",
        "use crate::b::{self}; fn f(_: b::B) {}",
        "use crate::b::*; fn f(_: B) {}",
        "use crate::*; fn f(_: B) {}",
        "pub use crate::B; fn f(_: B) {}",
        "fn f() { use crate::{B, run}; }",
        "fn f() { assert!(crate::b::B::new()); }",
        "fn f() { 0..crate::run() }",
        "use crate::b::MadeByAMacro;",
    ] {
        assert_eq!(count_with_in_a(code), 1, "{code}");
    }
}

#[test]
fn tests_docs_other_crates_and_namesakes_are_not_imports() {
    for code in [
        "",
        "#[cfg(test)] mod tests { use crate::b::B; }",
        "#[cfg(test)] use crate::b::B;",
        "/// See [`crate::b::B`].\nfn f() {}",
        "use other::b::B;",
        "use glob::glob; fn f() { glob(); }",
        "use crate::*; impl A { fn run(run: u8) { x.run(); Vec::<u8>::run(); } }",
    ] {
        assert_eq!(count_with_in_a(code), 0, "{code}");
    }
}

#[test]
fn a_parent_may_re_export_a_child_that_imports_it_but_may_not_use_that_child() {
    let child = "pub struct Top; mod child { use super::Top; pub fn run() {} }";
    assert_eq!(count(&format!("{child} pub use child::run;")), 0);
    assert_eq!(count(&format!("{child} fn main() {{ child::run() }}")), 1);
}

#[test]
fn two_folders_may_not_import_each_other_even_through_different_files() {
    let code = "mod a { mod high { use crate::b::low::B; } pub mod low { pub struct A; } }
                mod b { mod high { use crate::a::low::A; } pub mod low { pub struct B; } }";
    assert_eq!(count(code), 1);
}

#[test]
fn a_function_that_shares_its_modules_name_is_followed_through_a_glob_re_export() {
    let code = "pub use a::*;
                mod a { pub use plan::plan; mod plan { use crate::b::B; pub fn plan() {} } }
                mod b { use crate::plan; pub struct B; }";
    assert_eq!(count(code), 1);
}
