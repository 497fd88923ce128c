//! The commands, each in its file or folder.

pub(crate) mod control;
pub(crate) mod doctor;
pub(crate) mod history;
pub(crate) mod import;
pub(crate) mod init;
pub(crate) mod logs;
pub(crate) mod mirror;
pub(crate) mod nodes;
pub(crate) mod pin;
pub(crate) mod plan;
pub(crate) mod promote;
pub(crate) mod rollback;
pub(crate) mod status;
pub(crate) mod upgrade;
pub(crate) mod validate;
