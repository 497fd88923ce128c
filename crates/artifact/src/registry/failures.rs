//! Chooses the error to report when every place that might have an image has failed.

use super::source::Source;
use crate::access::location::Location;
use crate::error::Error;

/// One failure for each place that was asked. A place may be tried by several routes.
#[derive(Default)]
pub(super) struct Failures {
    places: Vec<FailedPlace>,
}

struct FailedPlace {
    source: Source,
    error: Error,
}

/// How far a request got before it failed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    WrongProtocol,
    NoConnection,
    TlsRefused,
    Answered,
}

impl Progress {
    fn of(error: &Error) -> Self {
        match error {
            Error::NoTls => Self::WrongProtocol,
            Error::Download(_) => Self::NoConnection,
            _ if error.is_unanswered() => Self::TlsRefused,
            _ => Self::Answered,
        }
    }
}

impl Failures {
    /// Whether the place has answered already, so that another route to it would change nothing.
    pub(super) fn has_answered(&self, source: &Source) -> bool {
        self.places
            .iter()
            .any(|place| place.source.is_same_place(source) && !place.error.is_unanswered())
    }

    /// Adds a failure. A place's first failure stands until a later try gets further.
    pub(super) fn add(&mut self, source: &Source, error: Error) {
        match self.places.iter_mut().find(|place| place.source.is_same_place(source)) {
            Some(place) if Progress::of(&error) > Progress::of(&place.error) => place.error = error,
            Some(_) => {}
            None => self.places.push(FailedPlace { source: source.clone(), error }),
        }
    }

    /// The error to report. An error about the image itself says more than one about reaching a
    /// place. Without such an error every failure is listed, and that of the image's own registry,
    /// `named`, comes last.
    pub(super) fn most_telling(self, named: &Location) -> Error {
        let mut places = self.places;
        places.sort_by_key(|place| place.source.location == *named);
        // A mirror may have an image without its signatures. So finding none says nothing about the
        // image while a place that might have them is busy.
        let is_any_busy = places.iter().any(|place| place.error.is_busy());
        let is_about_the_image = |error: &Error| match error {
            Error::Unsigned { others: 0, .. } => !is_any_busy,
            _ => !error.is_transient(),
        };
        match places.iter().position(|place| places.len() == 1 || is_about_the_image(&place.error))
        {
            Some(index) => places.swap_remove(index).error,
            None => Error::Nowhere(
                places.into_iter().map(|place| (place.source.location.host, place.error)).collect(),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REGISTRY: &str = "registry.example/a";
    const MIRROR: &str = "mirror.example/a";

    fn reported(tries: impl IntoIterator<Item = (&'static str, Error)>) -> Error {
        let mut failures = Failures::default();
        for (place, error) in tries {
            failures.add(&Source::new(Location::of(place)), error);
        }
        failures.most_telling(&Location::of(REGISTRY))
    }

    fn no_connection() -> Error {
        Error::Download("connection refused".into())
    }

    #[test]
    fn of_several_routes_to_one_place_the_one_that_got_furthest_is_reported() {
        let untrusted = Error::Untrusted("unknown issuer".into());
        let tries = [Error::NoTls, untrusted, no_connection()].map(|error| (REGISTRY, error));
        assert!(matches!(reported(tries), Error::Untrusted(_)));
    }

    #[test]
    fn an_error_about_the_image_wins_over_a_place_that_is_down() {
        let tries = [(MIRROR, no_connection()), (REGISTRY, Error::NoPlatform("arm64".to_owned()))];
        assert!(matches!(reported(tries), Error::NoPlatform(_)));
    }

    #[test]
    fn only_the_registry_itself_can_say_that_an_image_does_not_exist() {
        assert!(reported([(REGISTRY, Error::NotFound), (MIRROR, no_connection())]).is_not_found());
        assert!(!reported([(REGISTRY, no_connection()), (MIRROR, Error::NotFound)]).is_not_found());
    }
}
