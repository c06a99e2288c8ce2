fn main() -> std::process::ExitCode {
    mcpbox::main()
}
