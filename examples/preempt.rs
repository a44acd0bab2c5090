//! Preemption: on one P, a ticker keeps ticking beside a task that never yields.
//!
//! With `SWARD_TIME_SLICE=off` the first tick never comes.

use std::time::{Duration, Instant};

fn main() -> std::io::Result<()> {
    let runtime = sward::Runtime::builder().procs(1).build()?;

    #[expect(clippy::empty_loop, reason = "the worst neighbour that a task can have")]
    runtime.spawn(|| loop {});

    runtime.run(|| {
        let start = Instant::now();
        for tick in 1..=5 {
            sward::sleep(Duration::from_millis(50));
            println!("tick {tick} after {:.0?}", start.elapsed());
        }
    });

    // If the signal is slow to come, as it can be on a busy host, the P is handed off instead.
    let stats = runtime.stats();
    println!("preemptions: {}", stats.preemptions);
    println!("hand-offs: {}", stats.handoffs);
    Ok(())
}
