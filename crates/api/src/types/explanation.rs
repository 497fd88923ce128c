//! Why a node is in its phase, in the parts that a status keeps apart.

use std::fmt;

use crate::types::text::Message;

/// A message and its outlook. It is displayed as the one text that people read.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The cause, which stays the same while the node tries again.
    pub message: String,
    /// After a failure or drift: what the node serves now, and whether it tries again.
    pub outlook: Option<Message>,
}

impl From<String> for Explanation {
    fn from(message: String) -> Self {
        Self { message, outlook: None }
    }
}

impl From<&str> for Explanation {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.outlook {
            Some(outlook) => write!(formatter, "{}. {outlook}", self.message),
            None => formatter.write_str(&self.message),
        }
    }
}
