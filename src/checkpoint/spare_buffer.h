#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

namespace trainer {

// Keeps one checkpoint's memory for the next, since faulting in new pages takes several times as long as the copy.
// Any thread may call it, and it must outlive what it lends.
class SpareBuffer {
 public:
  // A string of `size` bytes, with any contents, which comes back when its last owner lets go.
  std::shared_ptr<std::string> lend(std::int64_t size);

  // How much memory lend() would have to take from the system.
  std::int64_t shortfall(std::int64_t size) const;

  // Frees the memory: at once, or when it comes back.
  void release();

 private:
  mutable std::mutex mutex_;
  std::unique_ptr<std::string> spare_;
  bool keeps_ = true;
};

}  // namespace trainer
