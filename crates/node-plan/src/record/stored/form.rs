//! Has serde read and write a value by way of its stored form.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A type that is kept on a node in the form of another.
pub trait Stored {
    /// What is on the node.
    type Form: Serialize + DeserializeOwned;

    /// The form in which to write this value.
    fn to_stored(&self) -> Self::Form;

    /// The value that was written in this form.
    fn from_stored(stored: Self::Form) -> Self;
}

/// Writes a value in its stored form.
///
/// # Errors
///
/// If the serializer fails.
pub fn serialize<T: Stored, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.to_stored().serialize(serializer)
}

/// Reads a value from its stored form.
///
/// # Errors
///
/// If the input is not in that form.
pub fn deserialize<'de, T: Stored, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Form::deserialize(deserializer).map(T::from_stored)
}

impl<T: Stored> Stored for Option<T> {
    type Form = Option<T::Form>;

    fn to_stored(&self) -> Self::Form {
        self.as_ref().map(T::to_stored)
    }

    fn from_stored(stored: Self::Form) -> Self {
        stored.map(T::from_stored)
    }
}

impl<T: Stored> Stored for Vec<T> {
    type Form = Vec<T::Form>;

    fn to_stored(&self) -> Self::Form {
        self.iter().map(T::to_stored).collect()
    }

    fn from_stored(stored: Self::Form) -> Self {
        stored.into_iter().map(T::from_stored).collect()
    }
}

impl<Key: Ord + Clone + Serialize + DeserializeOwned, T: Stored> Stored for BTreeMap<Key, T> {
    type Form = BTreeMap<Key, T::Form>;

    fn to_stored(&self) -> Self::Form {
        self.iter().map(|(key, value)| (key.clone(), value.to_stored())).collect()
    }

    fn from_stored(stored: Self::Form) -> Self {
        stored.into_iter().map(|(key, value)| (key, T::from_stored(value))).collect()
    }
}
