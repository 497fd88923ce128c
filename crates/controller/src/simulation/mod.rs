//! The real operator and the real installers, in seeded histories full of faults.
//!
//! The API server, the scheduler, the kubelets and what is on each node are simulated. A history is
//! one run from one seed. `HISTORIES=100` runs fewer, and `SEED=7` with `--nocapture` prints one.

mod api;
mod faults;
mod installer;
mod installer_pod;
mod machine;
mod operator;
mod rules;
mod specs;
mod steering;
mod versions;
mod world;

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use world::{Tally, World};

/// How many histories to run: as many as two cores run in under a minute.
const HISTORIES: u64 = 200;
const THREADS: u64 = 2;
/// What must happen at least once in 20 histories, on average. Otherwise the rules would pass
/// without having been tested.
const MUST_HAPPEN: [&str; 11] = [
    "a change began",
    "a repair restarted within the budget",
    "a repair restarted for a waiting pod",
    "a revision killed its node",
    "a download was cancelled",
    "a kubelet admitted a pod again",
    "a class label was removed",
    "a rollout waited for a window",
    "a rollout waited for an approval",
    "pods held a node",
    "an approved revision went past the canaries",
];

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

#[test]
fn every_history_keeps_the_rules_and_converges() {
    if let Some(seed) = setting("SEED") {
        World::new(seed).told().run();
        return;
    }
    let histories = setting("HISTORIES").unwrap_or(HISTORIES);
    let share = |first: u64| {
        let seeds = (first..histories).step_by(THREADS as usize);
        Vec::from_iter(seeds.map(|seed| (seed, catch_unwind(|| World::new(seed).run()))))
    };
    let results = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|first| scope.spawn(move || share(first))));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
    });
    let mut total = Tally::new();
    let mut failures = BTreeMap::new();
    for (seed, result) in results {
        match result {
            Ok(tally) => {
                tally.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count)
            }
            Err(panic) => drop(failures.insert(seed, panic.downcast::<String>().ok())),
        }
    }
    println!("{total:#?}");
    for (seed, message) in &failures {
        let first_line = message.as_ref().and_then(|message| message.lines().next());
        println!("SEED={seed}: {}", first_line.unwrap_or_default());
    }
    assert!(failures.is_empty(), "{} of {histories} histories broke a rule", failures.len());
    for what in MUST_HAPPEN {
        assert!(total.get(what).is_some_and(|count| count * 20 >= histories), "too rarely: {what}");
    }
}
