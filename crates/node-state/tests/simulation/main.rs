//! The planner and the installers' ledgers, in seeded histories full of faults.
//!
//! `SEED=7 cargo test --test simulation -- --nocapture` tells one history.
#![cfg(test)]

mod api;
mod machine;
mod operator;
mod rules;
mod specs;
mod world;

use world::World;

const HISTORIES: u64 = 10_000;
const THREADS: u64 = 2;

#[test]
fn every_history_keeps_the_rules_and_converges() {
    if let Ok(seed) = std::env::var("SEED") {
        World::new(seed.parse().unwrap(), true).run();
        return;
    }
    let share = |first: u64| {
        let seeds = (first..HISTORIES).step_by(THREADS as usize);
        let run = |seed| {
            std::panic::catch_unwind(|| World::new(seed, false).run())
                .unwrap_or_else(|_| panic!("SEED={seed}"))
        };
        seeds.map(run).sum::<usize>()
    };
    let changes: usize = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|first| scope.spawn(move || share(first))).collect();
        threads.into_iter().map(|it| it.join().unwrap()).sum()
    });
    println!("{changes} changes began while there were faults");
    assert!(changes as u64 > HISTORIES);
}
