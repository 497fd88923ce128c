//! A RuntimeClass, as the planner sees it.

/// A RuntimeClass that exists.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct PresentClass<'a> {
    /// The RuntimeClass's name.
    pub name: &'a str,
    /// The handler that the RuntimeClass names.
    pub handler: &'a str,
    /// The NodeRuntime that the RuntimeClass belongs to, if any.
    pub owner: Option<&'a str>,
}

impl<'a> PresentClass<'a> {
    /// A RuntimeClass that exists.
    pub fn new(name: &'a str, handler: &'a str, owner: Option<&'a str>) -> Self {
        Self { name, handler, owner }
    }
}
