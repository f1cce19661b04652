#include <stdexcept>

#include "device/gpu.h"

namespace trainer::gpu {
namespace {

[[noreturn]] void no_such_gpu() { throw std::out_of_range("a CPU build has no GPU"); }

}  // namespace

bool is_built_in() { return false; }
int count() { return 0; }
std::string advice() { return "This is the cpu build: use the cuda121 one."; }
std::string name(int /*index*/) { no_such_gpu(); }
bool has_bf16(int /*index*/) { no_such_gpu(); }
void use(int /*index*/, std::optional<std::int64_t> /*memory_limit*/) { no_such_gpu(); }
void empty_cache() {}

}  // namespace trainer::gpu
