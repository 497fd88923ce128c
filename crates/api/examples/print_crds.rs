//! Prints the CustomResourceDefinitions, as a JSON array. The chart's are written from this.

fn main() -> serde_json::Result<()> {
    serde_json::to_writer(std::io::stdout().lock(), &shimwright_api::crds())
}
