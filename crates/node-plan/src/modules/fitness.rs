//! Tells beforehand that the kernel will refuse a module.

/// What a module's file says of how it was built.
#[derive(Debug, Default)]
pub struct Build {
    /// The kernel release, and then its options. Empty if it is not known.
    pub vermagic: String,
    /// The checksum of `module_layout`, which every module with symbol versions has.
    pub layout: Option<String>,
    /// Whether the file has a signature, by any key.
    pub is_signed: bool,
}

/// What the running kernel asks of a module.
#[derive(Debug)]
pub struct KernelRequirements<'a> {
    /// The kernel's release.
    pub release: &'a str,
    /// A module of the node's own, as a sample of what the kernel accepts.
    pub sample: Option<&'a Build>,
    /// Whether the kernel takes only signed modules.
    pub needs_signature: bool,
}

/// Why the kernel refuses a module.
#[derive(Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Misfit {
    #[error("it was built for {built_for}, and the node runs {running}; build it for that")]
    OtherKernel { built_for: String, running: String },
    #[error(
        "it is not signed, and the kernel takes only signed modules; sign it with a key that the node trusts"
    )]
    Unsigned,
    #[error(
        "the kernel does not accept its signature ({0}); sign it with a key that the node trusts"
    )]
    Untrusted(&'static str),
    #[error("the kernel finds its format invalid; see `dmesg`, and build it for the node's kernel")]
    Invalid,
}

impl KernelRequirements<'_> {
    /// Holds a module's `build` against these requirements.
    ///
    /// # Errors
    ///
    /// If the module is for another kernel, or lacks a signature that it needs.
    pub fn check(&self, build: &Build) -> Result<(), Misfit> {
        if let Some((release, options)) = build.vermagic.trim().split_once(' ') {
            if let Some(sample) = self.sample
                && let Some((_, running)) = sample.vermagic.trim().split_once(' ')
                && running != options
            {
                let running = format!("{} {running}", self.release);
                return Err(Misfit::OtherKernel {
                    built_for: build.vermagic.trim().to_owned(),
                    running,
                });
            }
            if release != self.release && !self.takes_other_release(build, release) {
                let running = self.release.to_owned();
                return Err(Misfit::OtherKernel { built_for: release.to_owned(), running });
            }
        }
        if self.needs_signature && !build.is_signed {
            return Err(Misfit::Unsigned);
        }
        Ok(())
    }

    /// Whether the kernel accepts a module that was built for another release. If the module has
    /// symbol versions, the kernel compares those in place of the release, and some distributions
    /// keep them stable within a series.
    fn takes_other_release(&self, build: &Build, release: &str) -> bool {
        let sample_layout = self.sample.and_then(|sample| sample.layout.as_ref());
        let is_alike = match sample_layout.zip(build.layout.as_ref()) {
            Some((sample, layout)) => sample == layout,
            None => release.split('.').take(2).eq(self.release.split('.').take(2)),
        };
        is_alike && build.vermagic.split_whitespace().any(|option| option == "modversions")
    }
}

/// Whether the kernel takes only signed modules, by the texts of
/// `/sys/module/module/parameters/sig_enforce` and `/sys/kernel/security/lockdown`.
pub fn enforces_signatures(sig_enforce: &str, lockdown: &str) -> bool {
    sig_enforce.trim() == "Y"
        || ["[integrity]", "[confidentiality]"].iter().any(|mode| lockdown.contains(mode))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(vermagic: &str, layout: &str) -> Build {
        let layout = if layout.is_empty() { None } else { Some(layout.to_owned()) };
        Build { vermagic: vermagic.to_owned(), layout, is_signed: false }
    }

    fn fits(module: &Build, sample: Option<&Build>) -> bool {
        KernelRequirements { release: "5.14.0-2", sample, needs_signature: false }
            .check(module)
            .is_ok()
    }

    #[test]
    fn without_symbol_versions_the_release_and_the_options_must_match() {
        let own = build("5.14.0-2 SMP ", "");
        assert!(fits(&own, Some(&own)));
        assert!(!fits(&build("5.14.0-1 SMP ", ""), None));
        assert!(!fits(&build("5.14.0-2 SMP preempt_rt ", ""), Some(&own)));
    }

    #[test]
    fn with_symbol_versions_another_release_fits_if_they_match() {
        let own = build("5.14.0-2 SMP modversions ", "0x1");
        assert!(fits(&build("5.14.0-1 SMP modversions ", "0x1"), Some(&own)));
        assert!(!fits(&build("5.14.0-1 SMP modversions ", "0x2"), Some(&own)));
        assert!(fits(&build("5.14.0-1 SMP modversions ", "0x2"), None));
        assert!(!fits(&build("6.1.0-1 SMP modversions ", "0x2"), None));
    }

    #[test]
    fn a_locked_down_kernel_takes_no_unsigned_module() {
        assert!(!enforces_signatures("N\n", "[none] integrity confidentiality\n"));
        assert!(enforces_signatures("Y\n", ""));
        let needs_signature = enforces_signatures("N\n", "none [integrity] confidentiality\n");
        let requirements = KernelRequirements { release: "6.1", sample: None, needs_signature };
        assert_eq!(requirements.check(&Build::default()), Err(Misfit::Unsigned));
        assert_eq!(requirements.check(&Build { is_signed: true, ..Build::default() }), Ok(()));
    }
}
