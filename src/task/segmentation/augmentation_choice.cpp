#include "task/segmentation/augmentation_choice.h"

#include <cmath>

#include "plan/laterality.h"

namespace trainer {
namespace {

// From 0 to 1, in even steps for each doubling of the exposure.
double strength_for(double exposure) {
  constexpr double lightest_at = 16;
  constexpr double strongest_at = 128;
  return std::log(std::clamp(exposure, lightest_at, strongest_at) / lightest_at) / std::log(strongest_at / lightest_at);
}

void fill_in(Augmentation& augment, double strength, const ConfigValues& values) {
  const auto between = [&](double lightest, double strongest) {
    return std::round(100 * std::lerp(lightest, strongest, strength)) / 100;
  };
  const auto fill = [&](Auto<double>& key, double lightest, double strongest) {
    key = key.value_or(between(lightest, strongest));
  };
  fill(augment.rotate, 0.2, 0.9);
  augment.rotate_degrees = augment.rotate_degrees.value_or(std::round(between(15, 25)));
  fill(augment.zoom, 0.2, 0.9);
  augment.zoom_range = augment.zoom_range.value_or(Range{between(0.8, 0.6), between(1.2, 1.5)});
  fill(augment.stretch, 0, 0.2);
  fill(augment.translate, 0, 0.15);
  fill(augment.brightness, 0.15, 0.5);
  fill(augment.contrast, 0.15, 0.5);
  fill(augment.gamma, 0.3, 0.5);
  fill(augment.inverted_gamma, 0, 0.2);
  // If the config sets its range, a transform is wanted, and gets nnU-Net's probability.
  if (!augment.blur && !values.is_set("augment.blur_range")) augment.blur = 0;
  if (!augment.low_resolution && !values.is_set("augment.low_resolution_range")) augment.low_resolution = 0;
  augment.overhang = augment.overhang.value_or(false);
}

// A patch is rotated in its plane alone if its slices are thick, or if it has few of them.
std::vector<int> rotation_axes(const SegmentationPlan& plan) {
  const Preprocessing& data = plan.preprocessing;
  if (data.slice_axis || data.dimensions == 2) return {data.slice_axis.value_or(2)};
  const int coarsest = coarsest_axis(data.spacing);
  const bool is_thick = data.spacing[coarsest] > 3 * std::ranges::min(data.spacing);
  if (is_thick || std::ranges::max(plan.patch) > 3 * plan.patch[coarsest]) return {coarsest};
  return {0, 1, 2};
}

// A config that asks for mirroring gets it along every axis, as a long run does.
std::vector<int> mirror_axes(const RequestedConfig& requested, const SegmentationPlan& plan,
                             const AugmentationBasis& basis) {
  const Preprocessing& data = plan.preprocessing;
  std::vector<int> axes{0, 1, 2};
  if (!basis.is_long_run && !requested.values.is_set("augment.mirror") && requested.validation.tta != true) {
    axes = basis.symmetric_axes;
    if (network_input(data).dimensions == 2) std::erase(axes, data.slice_axis.value_or(2));
  }
  std::vector<Laterality> sides = find_laterality(basis.classes);
  for (const std::string& name : plan.head.names) {
    if (side_named_in(name)) sides.push_back({.axis = 0, .classes = {name}});
  }
  for (const Laterality& found : sides) {
    // A name alone says "left to right", which may be any of a file's own axes.
    if (found.classes.size() == 1 && data.orientation == AxisOrder::file) axes.clear();
    std::erase(axes, found.axis);
  }
  return axes;
}

// Whether patches rotate in one plane, and neither of its axes has a direction.
bool has_no_top(const Augmentation& augment, const AugmentationBasis& basis) {
  const auto is_free = [&](int axis) {
    return std::ranges::count(basis.symmetric_axes, axis % 3) > 0 &&
           std::ranges::count(augment.mirror_axes.value(), axis % 3) > 0;
  };
  const std::vector<int>& about = augment.rotate_axes.value();
  return about.size() == 1 && augment.mirror > 0 && is_free(about[0] + 1) && is_free(about[0] + 2);
}

}  // namespace

Choices plan_augmentation(const RequestedConfig& requested, const SegmentationPlan& plan,
                          const AugmentationBasis& basis) {
  auto augment = requested.get<Augmentation>();
  if (!augment.mirror_axes) augment.mirror_axes = mirror_axes(requested, plan, basis);
  const std::vector<int> usual_axes = rotation_axes(plan);
  if (!augment.rotate_axes) augment.rotate_axes = usual_axes;
  if (network_input(plan.preprocessing).dimensions == 2 && augment.rotate_axes != usual_axes) {
    requested.values.refuse(
        "augment.rotate_axes",
        fmt::format("cannot be changed for a 2D network, whose patches rotate about {} alone. Remove it.",
                    axis_name(usual_axes[0])));
  }
  if (!basis.is_long_run) {
    if (!augment.rotate_degrees && has_no_top(augment, basis)) augment.rotate_degrees = 180;
    fill_in(augment, strength_for(basis.exposure), requested.values);
  }
  augment = augment.resolved();
  Choices choices{{"augment.rotate", augment.rotate},
                  {"augment.rotate_axes", axis_list().print(augment.rotate_axes.value())},
                  {"augment.overhang", augment.overhang},
                  {"augment.zoom", augment.zoom},
                  {"augment.zoom_range", augment.zoom_range},
                  {"augment.stretch", augment.stretch},
                  {"augment.translate", augment.translate},
                  {"augment.mirror_axes", axis_list().print(augment.mirror_axes.value())},
                  {"augment.blur", augment.blur},
                  {"augment.brightness", augment.brightness},
                  {"augment.contrast", augment.contrast},
                  {"augment.low_resolution", augment.low_resolution},
                  {"augment.gamma", augment.gamma},
                  {"augment.inverted_gamma", augment.inverted_gamma}};
  if (augment.rotate_degrees) choices["augment.rotate_degrees"] = augment.rotate_degrees;
  return choices;
}

}  // namespace trainer
