//! What a process has used, as the kernel counts it.

use std::time::{Duration, Instant};

use crate::testbed::sandbox::{Sandbox, memory_mib};

pub fn hardware() -> String {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    format!(
        "{} cores of {}",
        std::thread::available_parallelism().unwrap(),
        model.map_or("an unnamed CPU", |(_, name)| name)
    )
}

/// User and system time of every thread, in microseconds. Linux counts it in hundredths of a
/// second.
pub fn cpu(process: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat
        .rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(2);
    fields
        .map(|ticks| ticks.parse::<f64>().unwrap() * 10_000.0)
        .sum()
}

pub fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) * percent / 100]
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

impl Cost {
    /// Returns `None` once the process has ended.
    pub fn so_far(process: u32, began: Instant) -> Option<Self> {
        Some(Self {
            peak_mib: memory_mib(process, "VmHWM")?,
            cpu_seconds: cpu(process) / 1e6,
            seconds: began.elapsed().as_secs_f64(),
        })
    }
}

/// Runs a command to its end, with its output in `command.out`.
pub fn command(sandbox: &Sandbox, line: &str, environment: &[(&str, &str)]) -> Cost {
    sandbox.write("command.out", "");
    let began = Instant::now();
    let mut process = sandbox.start("command", line, environment);
    let mut cost = Cost::default();
    while let Some(so_far) = Cost::so_far(process.id(), began) {
        cost = so_far;
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(process.wait().success(), "{line}");
    Cost {
        seconds: began.elapsed().as_secs_f64(),
        ..cost
    }
}
