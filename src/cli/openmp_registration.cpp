#include <dlfcn.h>
#include <sys/mman.h>

#include <string_view>

// LLVM's OpenMP runtime, which LibTorch loads, maps a file of its own in /dev/shm as it starts. That is a SIGBUS when
// /dev/shm is full, and a file left behind by every kill. The file only detects a second copy of the runtime, and no
// setting turns it off, so the runtime gets a memfd instead.
extern "C" int shm_open(const char* name, int flags, mode_t mode) {
  if (std::string_view(name).starts_with("/__KMP_REGISTERED_LIB_")) return ::memfd_create("openmp", MFD_CLOEXEC);
  return reinterpret_cast<decltype(&shm_open)>(::dlsym(RTLD_NEXT, "shm_open"))(name, flags, mode);
}
