#pragma once

#include <algorithm>

#include "base/json.h"
#include "base/triple.h"

namespace trainer {

// A bounding box, in voxels. It starts empty.
struct Box {
  static Box whole(const Int3& shape) { return {.begin = {0, 0, 0}, .end = shape}; }

  bool empty() const { return end[0] <= begin[0]; }
  Int3 shape() const { return {end[0] - begin[0], end[1] - begin[1], end[2] - begin[2]}; }

  // The smallest box that holds both.
  Box joined(Box other) const {
    for (int axis = 0; axis < 3; ++axis) {
      other.begin[axis] = std::min(begin[axis], other.begin[axis]);
      other.end[axis] = std::max(end[axis], other.end[axis]);
    }
    return other;
  }

  bool holds(const Box& other) const { return joined(other) == *this; }
  bool operator==(const Box&) const = default;

  Int3 begin{INT32_MAX, INT32_MAX, INT32_MAX};
  Int3 end{};  // one past the last voxel
};
TRAINER_JSON(Box, begin, end)

}  // namespace trainer
