//! `./dev bench`. `docs/figures.md` gives the method and the figures.
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a wrong answer ends the run"
)]
#![allow(clippy::cast_precision_loss, reason = "counts become ratios")]

mod admission;
mod audit;
mod dataset;
mod drift;
mod floor;
mod footprint;
mod heavy;
mod limits;
mod load;
mod measure;
mod results;
mod scan;
mod sides;
#[path = "../../tests/testbed/mod.rs"]
mod testbed;

/// The floor (a webhook that does nothing) runs in this binary, and must use the same allocator as
/// handsoff.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let arguments: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    let parts: [(&str, fn()); 6] = [
        ("admission", admission::run),
        ("limits", limits::run),
        ("footprint", footprint::run),
        ("audit", audit::run),
        ("scan", scan::run),
        ("drift", drift::run),
    ];
    if let [role, port] = &arguments[..]
        && role == "floor"
    {
        return floor::serve(port.parse().unwrap());
    }
    if arguments
        .iter()
        .any(|argument| parts.iter().all(|(name, _)| name != argument))
    {
        eprintln!("usage: ./dev bench [admission] [limits] [footprint] [audit] [scan] [drift]");
        std::process::exit(2);
    }
    println!("{}", measure::hardware());
    for (name, run) in parts {
        if arguments.is_empty() || arguments.iter().any(|argument| argument == name) {
            run();
        }
    }
}
