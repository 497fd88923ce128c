//! Whether CRI-O reads our drop-in as it is meant, going by what `crio config` prints.

use shimwright_containerd_config::spelling;
use shimwright_crio_config as crio;

use crate::node_plan::CrioSettingsChange;

/// What `crio config` has printed.
#[derive(Debug)]
pub struct CrioDump {
    config: crio::Config,
    text: String,
}

impl CrioDump {
    /// Reads the command's output.
    ///
    /// # Errors
    ///
    /// If the output is too large, or is not TOML.
    pub fn parse(printed: &str) -> Result<Self, crio::Error> {
        let text = crio::regrouped(printed);
        let mut config = crio::Config::default();
        config.add("`crio config`".into(), &text)?;
        Ok(Self { config, text })
    }

    /// The output, with each key in its own table.
    pub fn into_text(self) -> String {
        self.text
    }

    /// Checks this dump of the edited config against `old`, the dump before the edit. Before a repair,
    /// our own drop-in may be what breaks the old config. Then `old` is `None`, and this dump need
    /// only show what is wanted.
    ///
    /// # Errors
    ///
    /// If a wanted handler or setting is missing, or anything that is not ours has changed.
    pub fn check(
        &self,
        old: Option<&Self>,
        replaced: &[crio::Handler],
        wanted: &[crio::Handler],
        settings: &CrioSettingsChange,
    ) -> Result<(), crio::Error> {
        self.config.check_settings(&self.text, &settings.wanted, spelling::nearest)?;
        let without_ours =
            |dump: &Self| dump.config.ignoring(&settings.replaced).ignoring(&settings.wanted);
        without_ours(old.unwrap_or(self)).check(&without_ours(self), replaced, wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTING: &str = "[crio.runtime]\npids_limit = 7\n";
    const HANDLER: &str = "[crio.runtime.runtimes.youki]\nruntime_path = '/opt/youki'\n";

    /// Checks an edit that adds `SETTING` and `HANDLER`.
    fn check(old: Option<&str>, new: &str) -> Result<(), crio::Error> {
        let old = old.map(|printed| CrioDump::parse(printed).unwrap());
        let wanted = [crio::Handler::oci_runtime("youki", "/opt/youki")];
        let settings = CrioSettingsChange {
            replaced: Vec::new(),
            wanted: crio::Setting::parse_all(SETTING).unwrap(),
        };
        CrioDump::parse(new).unwrap().check(old.as_ref(), &[], &wanted, &settings)
    }

    #[test]
    fn only_our_handlers_and_settings_may_change() {
        let old = Some("[crio.runtime]\npids_limit = 1\n");
        assert!(check(old, &format!("{SETTING}{HANDLER}")).is_ok());
        let with_more = format!("{SETTING}no_pivot = true\n{HANDLER}");
        assert!(matches!(check(old, &with_more), Err(crio::Error::SideEffect(_))));
    }

    #[test]
    fn with_no_old_dump_the_new_one_must_still_show_what_is_wanted() {
        assert!(check(None, &format!("{SETTING}no_pivot = true\n{HANDLER}")).is_ok());
        assert!(matches!(check(None, SETTING), Err(crio::Error::NotLoaded(_))));
        assert!(matches!(check(None, HANDLER), Err(crio::Error::UnknownKey { .. })));
    }
}
