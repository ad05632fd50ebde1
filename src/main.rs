/// A gRPC call makes some twenty small allocations, and a thousand calls can be in flight. The C
/// library's allocator then takes a quarter of the gRPC thread's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // The allocator is built to ask for no huge pages, which would inflate an idle server. It then
    // forbids them to the whole process, but the log's buffers ask for their own.
    _ = rustix::thread::disable_transparent_huge_pages(false);
    ringmq::cli::main()
}
