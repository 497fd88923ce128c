//! Prints the CustomResourceDefinitions, as a JSON array. `cargo xtask crds` writes the chart's
//! CRDs from this output.

fn main() -> serde_json::Result<()> {
    serde_json::to_writer(std::io::stdout().lock(), &shimwright_api::crds())
}
