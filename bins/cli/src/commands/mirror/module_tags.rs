//! Tells which tags of a registry are the module images of a mapping. No I/O.

use shimwright_api::{Arch, KernelMapping, KernelModules, KernelRelease};

pub(super) const KERNEL: &str = "$(kernel)";
/// Every value of `$(arch)`.
pub(super) const ARCHITECTURES: [Arch; 5] =
    [Arch::Amd64, Arch::Arm64, Arch::Ppc64le, Arch::Riscv64, Arch::S390x];

/// The kernels that `tags` have an image for, and that may take `mapping`. `image` is the mapping's
/// image with no variable left but `$(kernel)`, in its tag.
pub(super) fn kernels_among<'a>(
    tags: &'a [String],
    image: &str,
    mapping: &KernelMapping,
    modules: &KernelModules,
) -> Vec<&'a str> {
    let name = image.split('@').next().unwrap_or_default();
    let template = name.rsplit(':').next().unwrap_or_default();
    let kernels = tags.iter().filter_map(|tag| kernel_in(tag, template));
    // In a tag, `_` also stands for `+` and `~`. The release is then not sure, so it is kept.
    let may_take =
        |kernel: &&str| kernel.contains('_') || modules.mapping_for(kernel) == Some(mapping);
    kernels.filter(may_take).collect()
}

/// The release for which `template` gives `tag`.
fn kernel_in<'a>(tag: &'a str, template: &str) -> Option<&'a str> {
    let (before, _) = template.split_once(KERNEL)?;
    let rest = tag.strip_prefix(before)?;
    let mut candidates = (1..=rest.len()).filter_map(|end| rest.get(..end));
    let kernel = candidates.find(|kernel| template.replace(KERNEL, kernel) == tag)?;
    kernel.parse::<KernelRelease>().is_ok().then_some(kernel)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tag_counts_if_it_fits_the_name_and_its_kernel_may_take_the_mapping() {
        let mapping = json!({"regexp": "^6\\.", "image": "m", "load": [{"name": "m"}]});
        let modules: KernelModules =
            serde_json::from_value(json!({"mappings": [mapping]})).unwrap();
        let tags = [
            "v1-6.1.0-50-amd64-amd64",
            "v1-6.1.0-50-arm64-arm64",
            "v1-5.10.0-amd64",
            "v1-5.14.0.x86_64-amd64",
            "v1-latest-amd64",
            "v2-6.1.0-amd64",
        ]
        .map(str::to_owned);
        let image = "r.example:5000/m:v1-$(kernel)-amd64";
        let kernels = kernels_among(&tags, image, &modules.mappings[0], &modules);
        assert_eq!(kernels, ["6.1.0-50-amd64", "5.14.0.x86_64"]);
    }
}
