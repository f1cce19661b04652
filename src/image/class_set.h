#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace trainer {

// Some of a mask's classes, for asking at each voxel.
class ClassSet {
 public:
  explicit ClassSet(const std::vector<int>& classes) {
    for (const int index : classes) members_[index] = true;
  }

  bool operator()(std::uint8_t index) const { return members_[index]; }

 private:
  std::array<bool, 256> members_{};
};

}  // namespace trainer
