//! The rules of `services` and `checks`.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::spec::messages;
use crate::spec::services::{HostCheck, HostService, ServiceType};
use crate::types::text::{Name, Word};
use crate::validation::checks::{BrokenRule, ensure};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// `has_files` says whether the spec has artifacts or files, which a relative program needs.
pub(super) fn validate_services(
    services: &[HostService],
    has_files: bool,
) -> Result<(), BrokenRule> {
    let mut earlier: BTreeSet<&Name> = BTreeSet::new();
    for service in services {
        ensure_program_can_exist(&service.command, has_files)?;
        let follows_earlier = service.after.iter().all(|name| earlier.contains(name));
        ensure(follows_earlier, messages::AFTER_IS_EARLIER)?;
        ensure(earlier.insert(&service.name), messages::SERVICES_DIFFER)?;
        ensure(
            service.start_timeout.is_none() || service.kind != ServiceType::Simple,
            messages::SIMPLE_STARTS_AT_ONCE,
        )?;
        let longest = service.start_timeout().max(service.stop_timeout());
        ensure(longest <= LONGEST_TIMEOUT, messages::SERVICE_TIMEOUT)?;
        let score = service.oom_score_adjust.unwrap_or_default();
        ensure((-1000..=1000).contains(&score), messages::OOM_SCORE_RANGE)?;
    }
    Ok(())
}

/// `has_files` says whether the spec has artifacts or files, which a relative program needs.
pub(super) fn validate_checks(checks: &[HostCheck], has_files: bool) -> Result<(), BrokenRule> {
    for check in checks {
        ensure_program_can_exist(&check.command, has_files)?;
        ensure(check.timeout() <= LONGEST_TIMEOUT, messages::CHECK_TIMEOUT)?;
    }
    Ok(())
}

fn ensure_program_can_exist(command: &[Word], has_files: bool) -> Result<(), BrokenRule> {
    let is_absolute = command.first().is_some_and(|program| program.as_str().starts_with('/'));
    ensure(is_absolute || has_files, messages::PROGRAM_NEEDS_FILES)
}
