//! Validated strings. Each rule is written once, and enforced here and by the API server.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::types::backtraces::without_backtraces;
use crate::types::pattern::CachedPattern;

/// A string that breaks the rule of its field.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidText {
    /// The string has more characters than this.
    #[error("must be at most {0} characters long")]
    TooLong(usize),
    /// The string has the wrong form. This holds the string and the rule.
    #[error("{0:?} {1}")]
    Malformed(String, &'static str),
}

impl InvalidText {
    /// Hides the text if it may be a password or a private key, since errors end up in logs.
    fn malformed(text: String, rule: &'static str) -> Self {
        let is_secret =
            text.contains("PRIVATE KEY") || text.contains("://") && text.contains(['@', '?']);
        Self::Malformed(if is_secret { "…".to_owned() } else { text }, rule)
    }
}

/// Defines a string type with a maximum length and, optionally, a pattern and the message for a
/// mismatch. Parsing and the CRD's schema both use them. Clones share their text, and so do most
/// equal strings of a type with a pattern.
macro_rules! validated_string {
    ($(#[$doc:meta])* $name:ident, max $max:expr $(, $pattern:expr, $rule:expr)?) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            /// The text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidText;

            fn try_from(text: String) -> Result<Self, InvalidText> {
                if text.chars().count() > $max {
                    return Err(InvalidText::TooLong($max));
                }
                $(
                    static PATTERN: LazyLock<CachedPattern> = LazyLock::new(|| CachedPattern::new($pattern));
                    let Some(text) = PATTERN.matched(&text) else {
                        return Err(InvalidText::malformed(text, $rule));
                    };
                )?
                Ok(Self(text.into()))
            }
        }

        impl FromStr for $name {
            type Err = InvalidText;

            fn from_str(text: &str) -> Result<Self, InvalidText> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, other: &&str) -> bool {
                self.as_str() == *other
            }
        }

        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            // The schema has a CEL rule in place of `pattern`, so that the API server refuses with
            // a sentence and not with a regular expression.
            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({
                    "type": "string",
                    "maxLength": $max,
                    $("x-kubernetes-validations": [
                        {"rule": format!("self.matches(r'{}')", $pattern), "message": $rule},
                    ],)?
                })
            }
        }
    };
}

/// A pattern for any path segment but `..`, written for regexp engines with no look-ahead.
macro_rules! segment {
    () => {
        r"(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+)"
    };
}

pub(crate) const NAME_PATTERN: &str = "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$";
pub(crate) const NAME_RULE: &str =
    "must be 1 to 63 lower-case letters, digits and '-', with a letter or digit at each end";
pub(crate) const TEMPLATE_RULE: &str = "must be an image such as example.com/modules:$(kernel), with no scheme, and no variable but $(kernel) and $(arch)";
pub(crate) const VARIABLE_RULE: &str =
    "must be the name of an environment variable: letters, digits and '_', with no digit first";

validated_string!(
    /// The name of a runtime, a class or a handler: a DNS label, so it is safe in paths and labels.
    Name, max 63, NAME_PATTERN, NAME_RULE
);
validated_string!(
    /// A sha256 or sha512 digest, as `algorithm:hex`.
    Digest, max 135,
    "^(?i:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$",
    "must be 'sha256:' and 64 hex digits, or 'sha512:' and 128"
);
validated_string!(
    /// An `https`, `http` or `file` URL. Every node can read it, so it may not hold a password.
    ArtifactUrl, max 2048,
    r"^(https?://[^/@?#\s]+([/?]\S*)?|file:///\S+)$",
    "must start with https://, http:// or file:///, and hold no space, user name or password"
);
validated_string!(
    /// A path inside the runtime's directory on the node.
    InnerPath, max 1024,
    concat!("^", segment!(), "(/+", segment!(), ")*/*$"),
    "must be a relative path with no '..' in it"
);
validated_string!(
    /// A path inside the runtime's directory or, if absolute, anywhere on the node.
    NodePath, max 1024,
    concat!("^/*", segment!(), "(/+", segment!(), ")*$"),
    "must be the path of a file, with no '..' in it"
);
validated_string!(
    /// A path anywhere on the node.
    AbsolutePath, max 1024,
    concat!("^(/+", segment!(), ")+$"),
    "must be an absolute path, with no '..' in it and no '/' at its end"
);
validated_string!(
    /// An image in a registry, with a tag, a digest, both or neither.
    ImageName, max 512,
    r"^(([-.a-zA-Z0-9]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?/)?[a-z0-9]+([-._]+[a-z0-9]+)*(/[a-z0-9]+([-._]+[a-z0-9]+)*)*(:\w[-.\w]{0,127})?(@sha256:[0-9a-f]{64})?$",
    "must be an image such as example.com/kata:1.2, with no scheme, and no variable, since it is pinned once for all nodes"
);
validated_string!(
    /// An image whose name may depend on the node.
    ImageTemplate, max 512,
    r"^([-.\w:/@\[\]]|\$\((kernel|arch)\))+$", TEMPLATE_RULE
);
validated_string!(
    /// The name of a kernel module, or of one of its parameters.
    ModuleName, max 55, r"^\w[-\w]*$",
    "must be letters, digits, '_' and '-', with no '.ko' at the end"
);
validated_string!(
    /// A kernel's release, as `uname -r` prints it.
    KernelRelease, max 64, r"^[0-9][-.+~\w]*$",
    "must be a kernel's release as uname -r prints it, such as 6.1.0-50-amd64"
);
validated_string!(
    /// A file's permissions, in octal.
    FileMode, max 4, "^0?[0-7]{3}$", "must be three octal digits in quotes, such as '0644'"
);
pub(crate) const SYSCTL_PATTERN: &str = r"^[a-z]\w*(\.[-\w]+(/[-\w]+)*)+$";
pub(crate) const SYSCTL_RULE: &str = "must be a sysctl's name with dots, such as vm.max_map_count; write a dot in an interface's name as '/'";
validated_string!(
    /// The name of a sysctl, as `sysctl -a` prints it.
    SysctlName, max 253, SYSCTL_PATTERN, SYSCTL_RULE
);
validated_string!(
    /// The value of a sysctl.
    SysctlValue, max 1024, r"^[\t ]*[!-~][\t -~]*$", "must be one line of ASCII that is not blank"
);
validated_string!(
    /// The name of an extended resource.
    ResourceName, max 253,
    r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$",
    "must be a domain and a name, such as amd.com/onload"
);
validated_string!(
    /// The name of a ConfigMap or a ServiceAccount.
    ObjectName, max 253,
    r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$",
    "must be the name of an object in the operator's namespace"
);
validated_string!(
    /// The name of a Secret.
    SecretName, max 253,
    r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$",
    "must be the name of a Secret in the operator's namespace"
);
validated_string!(
    /// A public key in PEM form. Every node can read it, so it may not be a private one.
    PublicKey, max 4096,
    r"^\s*-----BEGIN PUBLIC KEY-----[\sA-Za-z0-9+/=]+-----END PUBLIC KEY-----\s*$",
    "must be the text of cosign.pub, from -----BEGIN PUBLIC KEY----- to -----END PUBLIC KEY-----"
);
validated_string!(
    /// Comparisons that a version must all pass.
    VersionRange, max 64,
    r"^([<>]=?|=) *(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})){0,2}( *, *([<>]=?|=) *(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})){0,2})*$",
    "must be comparisons such as '>=1.7' or '>=1.7.25, <3'"
);
validated_string!(
    /// The name of an environment variable.
    VariableName, max 253, r"^[A-Za-z_]\w*$", VARIABLE_RULE
);
validated_string!(
    /// One argument of a command, or the value of an environment variable.
    Word, max 4096, r"^[^\x00]*$", "may hold no NUL character"
);
validated_string!(
    /// Text that goes into a Pod as it is.
    PodText, max 16384
);
validated_string!(
    /// The text of a file.
    FileContent, max 65536
);
validated_string!(
    /// Text for the config of containerd or CRI-O.
    ConfigText, max 16384
);
validated_string!(
    /// A registry, as images name it, or `_default` for all that have no settings of their own.
    RegistryHost, max 253,
    r"^(_default|[a-z0-9]([-.a-z0-9]*[a-z0-9])?(:[0-9]{1,5})?)$",
    "must be a registry such as docker.io or example.com:5000, with no scheme, or _default"
);
validated_string!(
    /// The address of a registry's mirror. Every node can read it, so it may not hold a password.
    MirrorUrl, max 512,
    r"^https?://[^/@?#\s]+(/[^?#\s]*)?$",
    "must be a mirror such as https://mirror.example.com, with no space, user name or password"
);
validated_string!(
    /// The name by which containerd knows a kind of shim.
    ShimType, max 253,
    r"^[-\w]+(\.[-\w]+)+$",
    "must be a dotted name such as io.containerd.kata.v2"
);
validated_string!(
    /// Names one [`Payload`](crate::Payload): the first 16 hex digits of its SHA-256.
    Revision, max 16, "^[0-9a-f]{16}$", "must be 16 lower-case hex digits"
);
pub(crate) const LABEL_KEY_PATTERN: &str = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$";
validated_string!(
    /// The key of a label or a taint.
    LabelKey, max 317,
    LABEL_KEY_PATTERN,
    "must be a label's key, such as example.com/pool"
);
validated_string!(
    /// The value of a label.
    LabelValue, max 63,
    r"^([A-Za-z0-9]([-\w.]*[A-Za-z0-9])?)?$",
    "must be letters, digits, '-', '_' and '.', with a letter or digit at each end"
);
validated_string!(
    /// A length of time, such as `90s` or `1h30m`.
    Period, max 32,
    "^[1-9][0-9]{0,5}[hms]([0-9]{1,6}[ms]){0,2}$",
    "must be a length of time, such as 90s, 10m or 1h30m"
);
validated_string!(
    /// What a clock shows, from `00:00` to `24:00`.
    TimeOfDay, max 16,
    "^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$",
    "must be a time of day as HH:MM, such as 02:00 or 23:30"
);
validated_string!(
    /// A short free-form string, long enough for any label key.
    Text, max 317
);
validated_string!(
    /// A sentence for people, in a status.
    Message, max Message::MAX_CHARS
);
validated_string!(
    /// The end of a log, in a status.
    LogText, max LogText::MAX_BYTES
);
validated_string!(
    /// The name of a program, as a shell looks it up.
    ProgramName, max 128, r"^[-+.\w]+$",
    "must be a program's name, such as mkfs.erofs; for a path, use requires.devices"
);
validated_string!(
    /// The ID of a maker of PCI devices.
    PciVendor, max 16, "^[0-9a-fA-F]{4}$", "must be four hex digits with no 0x, such as 10de"
);
validated_string!(
    /// A folder of a `PATH`: in the runtime's directory or, if absolute, anywhere on the node.
    SearchFolder, max 256, r"^[^:\x00]+$", "must be one folder, with no ':' in it"
);
validated_string!(
    /// The value of one of a handler's environment variables. It is shorter than a [`Word`], so that
    /// the API server can afford to check it in every class.
    VariableValue, max 1024, r"^[^\x00]*$", "may hold no NUL character"
);

impl Digest {
    /// The digest in lower case, so that both spellings give one revision.
    pub(crate) fn canonical(&self) -> Self {
        Self(self.0.to_ascii_lowercase().into())
    }
}

impl Period {
    pub(crate) fn duration(&self) -> Duration {
        let seconds = self.0.split_inclusive(['h', 'm', 's']).map(|part| {
            let (number, unit) = part.split_at(part.len() - 1);
            let seconds_per_unit: u64 = match unit {
                "h" => 3600,
                "m" => 60,
                _ => 1,
            };
            number.parse().unwrap_or(0) * seconds_per_unit
        });
        Duration::from_secs(seconds.sum())
    }
}

impl TimeOfDay {
    /// How many seconds the clock is past midnight.
    pub fn seconds(&self) -> i64 {
        let (hours, minutes) = self.0.split_once(':').unwrap_or_default();
        let number = |digits: &str| digits.parse::<i64>().unwrap_or(0);
        number(hours) * 3600 + number(minutes) * 60
    }
}

impl Revision {
    pub(crate) fn from_hash(hash: &[u8; 32]) -> Self {
        Self(hex::encode(&hash[..8]).into())
    }
}

impl Message {
    const MAX_CHARS: usize = 2048;

    /// The text without any backtrace, and cut short if it is still too long for a status.
    pub fn clipped(text: impl fmt::Display) -> Self {
        let text = without_backtraces(&text.to_string());
        if text.chars().count() <= Self::MAX_CHARS {
            return Self(text.into());
        }
        Self(String::from_iter(text.chars().take(Self::MAX_CHARS - 1).chain(['…'])).into())
    }
}

impl LogText {
    const MAX_BYTES: usize = 4096;
    /// Stands in for the start of a log that was too long.
    const CUT: &'static str = "…\n";

    /// As many of the last lines of `log` as fit, or the end of its last line if not even that does.
    /// `None` if the log is blank.
    pub fn tail(log: &str) -> Option<Self> {
        let log = log.trim_end();
        if log.is_empty() {
            return None;
        }
        if log.len() <= Self::MAX_BYTES {
            return Some(Self(log.into()));
        }
        let room = Self::MAX_BYTES - Self::CUT.len();
        let end = &log[log.ceil_char_boundary(log.len() - room)..];
        let whole_lines = end.split_once('\n').map_or(end, |(_part_of_a_line, rest)| rest);
        Some(Self(format!("{}{whole_lines}", Self::CUT).into()))
    }
}

impl Name {
    /// The name that spells `bits` as 32 hexadecimal digits.
    pub(crate) fn from_bits(bits: u128) -> Self {
        Self(format!("{bits:032x}").into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_cannot_climb() {
        for path in ["..", "../x", "a/../b", "a/..", "a//../b", "", "a\0b"] {
            assert!(path.parse::<InnerPath>().is_err(), "{path:?}");
            assert!(path.parse::<NodePath>().is_err(), "{path:?}");
        }
        for path in [".", "a", "./a", "..a", "a..", ".a/.../b", "$(root)/a b"] {
            assert!(path.parse::<InnerPath>().is_ok(), "{path:?}");
            assert!(path.parse::<NodePath>().is_ok(), "{path:?}");
        }
    }

    #[test]
    fn only_a_node_path_may_be_absolute() {
        assert!("/usr/bin/crun".parse::<NodePath>().is_ok());
        assert!("/usr/bin/crun".parse::<InnerPath>().is_err());
    }

    #[test]
    fn a_period_is_read_as_go_reads_it() {
        assert_eq!("1h30m5s".parse::<Period>().unwrap().duration().as_secs(), 5405);
        assert!(["", "0s", "10", "1d", "-1s"].iter().all(|text| text.parse::<Period>().is_err()));
    }

    #[test]
    fn a_url_holds_no_password() {
        let refusal = "https://me:hunter2@example.com/a".parse::<ArtifactUrl>().unwrap_err();
        assert!(!refusal.to_string().contains("hunter2"), "{refusal}");
        assert!("https://example.com/a@1".parse::<ArtifactUrl>().is_ok());
    }

    #[test]
    fn a_backtrace_does_not_push_the_cause_out_of_a_message() {
        let frames = String::from_iter((0..500).map(|number| format!("\n {number}: <unknown>")));
        let message = Message::clipped(format!("no VM\nStack backtrace:{frames}: no /dev/kvm"));
        assert_eq!(message, "no VM: no /dev/kvm");
    }

    #[test]
    fn a_long_log_keeps_its_last_lines_whole() {
        assert_eq!(LogText::tail(" \n"), None);
        assert_eq!(LogText::tail("one\ntwo\n").unwrap(), "one\ntwo");
        let tail = LogText::tail(&("a line\n".repeat(2000) + "the cause")).unwrap();
        assert!(tail.as_str().starts_with("…\na line\n") && tail.as_str().ends_with("the cause"));
        for log in ["é".repeat(5000), "é".repeat(5000) + "!"] {
            let tail = LogText::tail(&log).unwrap();
            assert!((4090..=4096).contains(&tail.as_str().len()));
            assert_eq!(tail.as_str().parse(), Ok(tail));
        }
    }

    #[test]
    fn a_clipped_message_is_valid() {
        let message = Message::clipped("é".repeat(5000));
        assert_eq!(message.as_str().parse(), Ok(message));
    }
}
