/// A gRPC call makes some twenty small allocations, and a thousand calls can be in flight. The C
/// library's allocator then takes a quarter of the gRPC thread's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ringmq::runtime::buffers::confine_huge_pages();
    ringmq::cli::main()
}
