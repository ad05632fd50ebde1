use mimalloc::sys::mi_option_arena_purge_immediate_size;

/// A gRPC call makes some twenty small allocations, and a thousand calls can be in flight. The C
/// library's allocator then takes a quarter of the gRPC thread's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A freed block of this size goes back to the kernel at once. mimalloc would keep it for seconds,
/// and a burst of large messages would then take the broker past `--memory`.
const RETURN_AT_ONCE_KIB: std::ffi::c_long = 2048;

fn main() -> std::process::ExitCode {
    ringmq::runtime::buffers::confine_huge_pages();
    mimalloc::option_set(mi_option_arena_purge_immediate_size, RETURN_AT_ONCE_KIB);
    ringmq::cli::main()
}
