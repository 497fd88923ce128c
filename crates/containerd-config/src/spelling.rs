//! Finds the key that a misspelt one was meant to be.

/// The one of `known` that is fewest edits away from `key`.
pub fn nearest(key: &str, known: impl IntoIterator<Item = String>) -> Option<String> {
    known.into_iter().min_by_key(|candidate| distance(key.as_bytes(), candidate.as_bytes()))
}

/// Levenshtein's distance.
fn distance(one: &[u8], other: &[u8]) -> usize {
    let mut row = Vec::from_iter(0..=other.len());
    for letter in one {
        let mut diagonal = row[0];
        row[0] += 1;
        for (index, other_letter) in other.iter().enumerate() {
            let replaced = diagonal + usize::from(letter != other_letter);
            diagonal = row[index + 1];
            row[index + 1] = replaced.min(diagonal + 1).min(row[index] + 1);
        }
    }
    row[other.len()]
}
