#include "image/components.h"

#include <algorithm>
#include <queue>

namespace trainer {
namespace {

// Erases the connected component that holds `seed`, and returns its size.
template <class T>
std::int64_t erase_component(Volume<T>& mask, std::int64_t seed) {
  const Int3& shape = mask.shape;
  const T own = std::exchange(mask.voxels[seed], 0);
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

// `group_of` gives a class's group, which is a key of `least_voxels`, or 0 to leave that class alone.
template <class GroupOf>
void remove_small_of_groups(Mask& mask, const GroupOf& group_of, const std::map<int, double>& least_voxels) {
  std::map<int, std::pair<std::int64_t, std::int64_t>> largest;  // its size, and its seed
  std::vector<std::int64_t> kept_seeds;
  Mask groups(mask.shape, 1);
  std::ranges::transform(mask.voxels, groups.voxels.begin(), group_of);
  for (std::int64_t i = 0; i < std::ssize(groups.voxels); ++i) {
    const int group = groups.voxels[i];
    if (group == 0) continue;
    const std::int64_t size = erase_component(groups, i);
    if (size > largest[group].first) largest[group] = {size, i};
    if (static_cast<double>(size) >= least_voxels.at(group)) kept_seeds.push_back(i);
  }
  for (const auto& [group, component] : largest) kept_seeds.push_back(component.second);

  // What is left once the kept components are erased is to be removed.
  std::ranges::transform(mask.voxels, groups.voxels.begin(), group_of);
  for (const std::int64_t seed : kept_seeds) {
    if (groups.voxels[seed] != 0) erase_component(groups, seed);
  }
  for (std::size_t i = 0; i < groups.voxels.size(); ++i) {
    if (groups.voxels[i] != 0) mask.voxels[i] = 0;
  }
}

}  // namespace

std::map<int, std::int64_t> smallest_components(Labels labels) {
  std::map<int, std::int64_t> smallest;
  for (std::int64_t i = 0; i < std::ssize(labels.voxels); ++i) {
    if (labels.voxels[i] == 0) continue;
    std::int64_t& least = smallest.try_emplace(labels.voxels[i], INT64_MAX).first->second;
    least = std::min(least, erase_component(labels, i));
  }
  return smallest;
}

void remove_small_components(Mask& mask, const ClassSet& classes, double least_voxels) {
  remove_small_of_groups(mask, [&](std::uint8_t index) -> std::uint8_t { return classes(index) ? 1 : 0; },
                         {{1, least_voxels}});
}

void remove_small_components(Mask& mask, const std::map<int, double>& least_voxels_by_class) {
  std::array<std::uint8_t, 256> groups{};
  for (const auto& [index, least] : least_voxels_by_class) groups.at(index) = static_cast<std::uint8_t>(index);
  remove_small_of_groups(mask, [&](std::uint8_t index) { return groups[index]; }, least_voxels_by_class);
}

}  // namespace trainer
