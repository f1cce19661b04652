#include "image/skeleton.h"

#include <algorithm>
#include <bit>

namespace trainer {
namespace {

// A bit for each voxel of a cube of 3x3x3, with x varying fastest. The centre's is never set.
using Neighbours = std::uint32_t;

constexpr int cube_size = 27;
constexpr int cube_centre = 13;

constexpr Int3 direction_of(int bit) { return {(bit % 3) - 1, (bit / 3 % 3) - 1, (bit / 9) - 1}; }

// For each direction, the neighbours for which `holds(its step, their step)` along all axes.
template <class Holds>
constexpr std::array<Neighbours, cube_size> tabulate(const Holds& holds) {
  std::array<Neighbours, cube_size> table{};
  for (int bit = 0; bit < cube_size; ++bit) {
    for (int other = 0; other < cube_size; ++other) {
      if (std::ranges::equal(direction_of(bit), direction_of(other), holds)) table[bit] |= 1U << other;
    }
  }
  return table;
}

bool are_in_one_piece(Neighbours neighbours) {
  static constexpr auto adjacent = tabulate([](auto a, auto b) { return a - b <= 1 && b - a <= 1; });
  Neighbours front = std::bit_floor(neighbours);
  for (neighbours &= ~front; front != 0;) {
    const int bit = std::countr_zero(front);
    front = (front & (front - 1)) | (neighbours & adjacent[bit]);
    neighbours &= ~adjacent[bit];
  }
  return neighbours == 0;
}

// Removing a voxel keeps the Euler characteristic if the corners, edges and faces that it shares have one of 1.
bool keeps_euler_characteristic(Neighbours neighbours) {
  static constexpr auto sharing =
      tabulate([](auto cell, auto neighbour) { return neighbour == 0 || neighbour == cell; });
  int characteristic = 0;
  for (int cell = 0; cell < cube_size; ++cell) {
    const bool is_edge = cell % 2 == 1;  // as is the centre, which no neighbour shares
    if ((neighbours & sharing[cell]) != 0) characteristic += is_edge ? -1 : 1;
  }
  return characteristic == 1;
}

// A mask inside a frame of background. Only the voxels on its surface are visited.
class Thinning {
 public:
  Thinning(const Mask& mask, bool is_2d) : states_({mask.shape[0] + 2, mask.shape[1] + 2, mask.shape[2] + 2}, 1) {
    const std::int64_t row = states_.shape[0];
    const std::int64_t slice = row * states_.shape[1];
    sides_ = {-row, row, 1, -1, slice, -slice};
    sides_.resize(is_2d ? 4 : 6);
    for (int bit = 0; bit < cube_size; ++bit) {
      const auto [x, y, z] = direction_of(bit);
      steps_[bit] = offset_of(states_.shape, x, y, z);
    }
    for (std::int64_t first = 0; first < std::ssize(mask.voxels); first += mask.shape[0]) {
      const auto [x, y, z] = place_of(mask.shape, first);
      std::ranges::transform(std::span(mask.voxels).subspan(first, mask.shape[0]),
                             &states_.voxels[offset_of(states_.shape, 1, y + 1, z + 1)],
                             [](std::uint8_t value) { return value != 0 ? inside : background; });
    }
    for (std::int64_t i = 0; i < std::ssize(states_.voxels); ++i) {
      const auto is_open = [&](std::int64_t side) { return states_.voxels[i + side] == background; };
      if (states_.voxels[i] == inside && std::ranges::any_of(sides_, is_open)) expose(i);
    }
  }

  // Takes one layer off each side. Returns whether any voxel went.
  bool peel() {
    bool has_changed = false;
    for (const std::int64_t side : sides_) has_changed = peel(side) || has_changed;
    return has_changed;
  }

  std::vector<std::int64_t> offsets_in(const Int3& shape) const {
    std::vector<std::int64_t> offsets;
    for (std::int64_t i = 0; i < std::ssize(states_.voxels); ++i) {
      if (states_.voxels[i] == background) continue;
      const auto [x, y, z] = place_of(states_.shape, i);
      offsets.push_back(offset_of(shape, x - 1, y - 1, z - 1));
    }
    return offsets;
  }

 private:
  enum State : std::uint8_t { background, inside, on_surface };

  void expose(std::int64_t offset) {
    states_.voxels[offset] = on_surface;
    surface_.push_back(offset);
  }

  Neighbours neighbours_of(std::int64_t offset) const {
    Neighbours neighbours = 0;
    for (int bit = 0; bit < cube_size; ++bit)
      neighbours |= static_cast<Neighbours>(states_.voxels[offset + steps_[bit]] != background) << bit;
    return neighbours & ~(1U << cube_centre);
  }

  bool peel(std::int64_t side) {
    std::vector<std::int64_t> candidates;
    std::ranges::copy_if(surface_, std::back_inserter(candidates), [&](std::int64_t offset) {
      if (states_.voxels[offset + side] != background) return false;
      const Neighbours neighbours = neighbours_of(offset);
      const bool is_line_end = std::has_single_bit(neighbours);
      return !is_line_end && keeps_euler_characteristic(neighbours) && are_in_one_piece(neighbours);
    });
    std::ranges::sort(candidates);
    for (const std::int64_t offset : candidates) {
      if (!are_in_one_piece(neighbours_of(offset))) continue;  // since an earlier one went
      states_.voxels[offset] = background;
      for (const std::int64_t step : sides_) {
        if (states_.voxels[offset + step] == inside) expose(offset + step);
      }
    }
    return std::erase_if(surface_, [&](std::int64_t offset) { return states_.voxels[offset] == background; }) > 0;
  }

  Volume<State> states_;
  std::vector<std::int64_t> sides_;  // steps to the neighbours that share a face, in the order in which they are peeled
  std::array<std::int64_t, cube_size> steps_{};
  std::vector<std::int64_t> surface_;
};

}  // namespace

std::vector<std::int64_t> skeleton_of(const Mask& mask, bool is_2d, const std::function<void()>& tick) {
  Thinning thinning(mask, is_2d);
  while (thinning.peel()) tick();
  return thinning.offsets_in(mask.shape);
}

}  // namespace trainer
