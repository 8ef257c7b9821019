fn main() -> std::process::ExitCode {
    limiter_user::cli::main()
}
