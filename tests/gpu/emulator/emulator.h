#pragma once

#include <cstddef>
#include <functional>
#include <string>

// A GPU made of a CPU. It is preloaded under the real CUDA LibTorch, in place of CUDA's runtime and driver, NVML,
// CUPTI, cuBLAS, cuDNN and NCCL. No device code runs. LibTorch's launches are checked and counted, and operators.cpp
// gives their values. Our own kernels run thread by thread, in own_kernels.cpp.
//
//   EMULATED_GPUS=1            how many devices there are
//   EMULATED_CAPABILITY=80     their compute capability
//   EMULATED_MEMORY_MB=40960   the memory of each
//   EMULATED_SHARING=FOLDER    processes that name the same folder take their memory from one another
//   EMULATED_FAIL_AT=N         from that launch on, each call gives an ECC error
//   EMULATED_NO_ENGINE=1       cuDNN has no engine for any convolution
//   EMULATED_WRONG_KERNEL=NAME that kernel of ours leaves out its first block
//   EMULATED_VALUES=0          nothing is computed, so that full-size steps can be counted
//   EMULATED_LOG=FILE          gets a line for each launch and each operator; the rank is appended to its name
//   EMULATED_STALL=FILE        while FILE with the rank appended exists, that rank's NCCL sends nothing
namespace emulator {

long setting(const char* name, long fallback);
bool computes_values();

// For a misuse that a real GPU would punish with a hang or with wrong values.
[[noreturn]] void refuse(const std::string& misuse);

// Device memory cannot be read or written at its own address. This gives the place of its bytes, and leaves a host
// address as it is.
std::byte* bytes_at(const void* address);
bool is_on_device(const void* address);
bool is_allocated(const void* address, std::size_t size);

// A stream does its work in order, on a thread of its own, and the host does not wait for it.
void enqueue(const void* stream, std::function<void()> work);
void wait_for(const void* stream);
void wait_for_all_streams();

// For a profile. The values are CUPTI's numbers of these calls.
enum class Wait : unsigned { stream = 131, event = 137, device = 165 };
void record_wait(Wait call);

// The log's lines are "launch NAME", "bytes COUNT OPERATOR", and from NCCL "interface NAME" and "stalled".
void write_to_log(const std::string& line);
void count_launch(const std::string& name);
void count_bytes(const std::string& name, std::size_t bytes);
bool has_failed();

// Whether this thread has made the device's context current, which the driver's launches need.
inline thread_local bool has_context = false;

// What this thread has done within the operator that it is running.
struct OperatorTrace {
  long launches = 0;
  bool will_be_computed = false;  // by operators.cpp, which then stands in for its copies on the device too
};
OperatorTrace& operator_trace();

}  // namespace emulator
