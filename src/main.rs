fn main() -> std::process::ExitCode {
    handsoff::cli::main()
}
