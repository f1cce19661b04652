#include "sampling/placement.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace trainer {
namespace {

Int3 draw_corner(const PreparedCase& prepared, const Int3& patch, bool on_foreground, bool overhang, Random random) {
  const Int3& shape = prepared.image.shape;
  const auto offsets = on_foreground && !prepared.foreground.empty()
                           ? prepared.foreground[random.below(std::ssize(prepared.foreground))]
                           : prepared.annotated;
  std::optional<Int3> centre;
  if (!offsets.empty()) centre = place_of(shape, offsets[random.below(std::ssize(offsets))]);
  const bool may_overhang = overhang && on_foreground && !prepared.foreground.empty();
  Int3 corner{};
  for (int axis = 0; axis < 3; ++axis) {
    // A scan smaller than the patch lies anywhere inside it.
    const std::int64_t low = std::min<std::int64_t>(0, shape[axis] - patch[axis]);
    const std::int64_t high = std::max<std::int64_t>(0, shape[axis] - patch[axis]);
    corner[axis] = centre ? (*centre)[axis] - (patch[axis] / 2) : low + random.below(high - low + 1);
    if (!may_overhang) corner[axis] = std::clamp(corner[axis], low, high);
  }
  return corner;
}

void rotate_about(int axis, double angle, Placement& placement) {
  const int a = (axis + 1) % 3;
  const int b = (axis + 2) % 3;
  for (Real3& v : placement.axes) {
    const Real3 old = v;
    v[a] = (std::cos(angle) * old[a]) - (std::sin(angle) * old[b]);
    v[b] = (std::sin(angle) * old[a]) + (std::cos(angle) * old[b]);
  }
}

struct Scaling {
  Real3 factors{1, 1, 1};
  Real3 shifts{};  // as fractions of the patch
};

Scaling draw_scaling(const Augmentation& augment, int spared_axis, Random random) {
  Scaling scaling;
  if (!random.chance(augment.zoom.value())) return scaling;
  const auto [least, most] = augment.zoom_range.value();
  const double zoom = random.uniform(least, most);
  for (int axis = 0; axis < 3; ++axis) {
    if (axis == spared_axis) continue;
    scaling.factors[axis] = zoom * std::pow(1 + augment.stretch.value(), random.uniform(-1, 1));
    scaling.shifts[axis] = augment.translate.value() * random.uniform(-1, 1);
  }
  return scaling;
}

}  // namespace

Placement draw_placement(const PreparedCase& prepared, const Int3& patch, bool on_foreground,
                         const Augmentation& augment, Key key) {
  // A patch that is rotated about one axis is scaled in that plane alone too.
  const std::vector<int>& rotation_axes = augment.rotate_axes.value();
  const bool flat = rotation_axes.size() == 1;

  Placement placement;
  if (Random random(key.with("rotate")); random.chance(augment.rotate.value())) {
    const double limit = augment.rotate_degrees.value_or(flat ? 180 : 30) * std::numbers::pi / 180;
    for (const int axis : rotation_axes) rotate_about(axis, random.uniform(-limit, limit), placement);
  }
  const auto [scale, shift] = draw_scaling(augment, flat ? rotation_axes[0] : -1, Random(key.with("zoom")));
  Random mirroring(key.with("mirror"));
  for (int axis = 0; axis < 3; ++axis) {
    const bool mirrored = mirroring.chance(augment.mirror) && std::ranges::count(augment.mirror_axes.value(), axis) > 0;
    for (double& value : placement.axes[axis]) value *= mirrored ? -scale[axis] : scale[axis];
  }

  // Rotation and scaling leave the patch's middle where it is.
  const Int3 corner = draw_corner(prepared, patch, on_foreground, augment.overhang.value(), Random(key.with("crop")));
  const auto middle = [&](int axis) { return static_cast<double>(patch[axis] - 1) / 2; };
  for (int i = 0; i < 3; ++i) {
    placement.origin[i] = static_cast<double>(corner[i]) + middle(i) + (2 * middle(i) * shift[i]);
    for (int axis = 0; axis < 3; ++axis) placement.origin[i] -= middle(axis) * placement.axes[axis][i];
  }
  return placement;
}

}  // namespace trainer
