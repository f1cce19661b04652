#include "image/components.h"

#include <algorithm>
#include <queue>

namespace trainer {
namespace {

// Erases the connected component that holds `seed`, and returns its size.
std::int64_t erase_component(Mask& mask, std::int64_t seed) {
  const Int3& shape = mask.shape;
  const std::uint8_t own = std::exchange(mask.voxels[seed], 0);
  std::queue<std::int64_t> front({seed});
  std::int64_t size = 0;
  for (; !front.empty(); front.pop(), ++size) {
    const Int3 at = place_of(shape, front.front());
    const auto low = [&](int axis) { return std::max<std::int64_t>(at[axis] - 1, 0); };
    const auto high = [&](int axis) { return std::min(at[axis] + 2, shape[axis]); };
    for (auto z = low(2); z < high(2); ++z) {
      for (auto y = low(1); y < high(1); ++y) {
        for (auto i = offset_of(shape, low(0), y, z); i < offset_of(shape, high(0), y, z); ++i) {
          if (mask.voxels[i] != own) continue;
          mask.voxels[i] = 0;
          front.push(i);
        }
      }
    }
  }
  return size;
}

// Keeps the largest component of each group. `group_of` gives a class's group, or 0 to leave that class alone.
template <class GroupOf>
void keep_largest_of_groups(Mask& mask, const GroupOf& group_of) {
  struct Component {
    std::int64_t size = 0;
    std::int64_t seed = 0;
  };
  std::array<Component, 256> largest{};
  Mask groups(mask.shape, 1);
  std::ranges::transform(mask.voxels, groups.voxels.begin(), group_of);
  for (std::int64_t i = 0; i < std::ssize(groups.voxels); ++i) {
    if (groups.voxels[i] == 0) continue;
    Component& best = largest[groups.voxels[i]];
    if (const std::int64_t size = erase_component(groups, i); size > best.size) best = {.size = size, .seed = i};
  }
  std::ranges::transform(mask.voxels, groups.voxels.begin(), group_of);
  for (const auto& [size, seed] : largest) {
    if (size > 0) erase_component(groups, seed);
  }
  for (std::size_t i = 0; i < groups.voxels.size(); ++i) {
    if (groups.voxels[i] != 0) mask.voxels[i] = 0;
  }
}

}  // namespace

void keep_largest_component(Mask& mask, const ClassSet& classes) {
  keep_largest_of_groups(mask, [&](std::uint8_t index) -> std::uint8_t { return classes(index) ? 1 : 0; });
}

void keep_largest_component_of_each(Mask& mask, const ClassSet& classes) {
  keep_largest_of_groups(mask, [&](std::uint8_t index) -> std::uint8_t { return classes(index) ? index : 0; });
}

}  // namespace trainer
