#include "image/components.h"

#include <algorithm>
#include <queue>

namespace trainer {
namespace {

// Takes the connected component that holds `seed` out of `open`, and returns its size.
std::int64_t take_piece(std::vector<bool>& open, const Int3& shape, std::int64_t seed) {
  std::queue<std::int64_t> front({seed});
  open[seed] = false;
  std::int64_t size = 0;
  for (; !front.empty(); front.pop(), ++size) {
    const Int3 at = place_of(shape, front.front());
    const auto low = [&](int axis) { return std::max<std::int64_t>(at[axis] - 1, 0); };
    const auto high = [&](int axis) { return std::min(at[axis] + 2, shape[axis]); };
    for (auto z = low(2); z < high(2); ++z) {
      for (auto y = low(1); y < high(1); ++y) {
        for (auto i = offset_of(shape, low(0), y, z); i < offset_of(shape, high(0), y, z); ++i) {
          if (open[i]) front.push(i);
          open[i] = false;
        }
      }
    }
  }
  return size;
}

}  // namespace

void keep_largest_component(Mask& mask, const ClassSet& classes) {
  std::vector<bool> members(mask.voxels.size());
  std::transform(mask.voxels.begin(), mask.voxels.end(), members.begin(), classes);
  std::vector<bool> open = members;
  std::int64_t largest = 0;
  std::int64_t seed = 0;
  for (std::int64_t i = 0; i < std::ssize(open); ++i) {
    if (const std::int64_t size = open[i] ? take_piece(open, mask.shape, i) : 0; size > largest) {
      largest = size;
      seed = i;
    }
  }
  if (largest == 0) return;
  take_piece(members, mask.shape, seed);
  for (std::size_t i = 0; i < members.size(); ++i) {
    if (members[i]) mask.voxels[i] = 0;
  }
}

}  // namespace trainer
