#include "task/scan_classification/planning.h"

#include <algorithm>
#include <cmath>

#include "dataset/splitting/split.h"
#include "plan/input_profile.h"
#include "plan/laterality.h"
#include "plan/preprocessing.h"
#include "plan/recipe.h"
#include "task/classification/planning.h"
#include "task/loss_keys.h"
#include "task/segmentation/augmentation_choice.h"

namespace trainer {
namespace {

// In millimetres, along each axis.
Real3 largest_extent(const std::vector<CheckedCase>& cases, Crop crop) {
  Real3 extent{};
  for (const CheckedCase& checked : cases) {
    for (int axis = 0; axis < 3 && checked.informs_plan(); ++axis) {
      extent[axis] = std::max(extent[axis], static_cast<double>(checked.fingerprint.box_for(crop).shape()[axis]) *
                                                checked.fingerprint.spacing[axis]);
    }
  }
  return extent;
}

Int3 shape_to_hold(const Real3& extent, const Real3& spacing) {
  Int3 shape{};
  for (int axis = 0; axis < 3; ++axis)
    shape[axis] = std::llround(std::clamp(extent[axis] / spacing[axis], 8.0, 2048.0));
  return shape;
}

// The finest axes are coarsened first.
Real3 spacing_to_fit(const Real3& extent, Real3 spacing, const std::optional<Int3>& size, bool on_cpu) {
  for (int axis = 0; size && axis < 3; ++axis)
    spacing[axis] = std::max(spacing[axis], extent[axis] / static_cast<double>((*size)[axis]));
  const std::int64_t most_voxels_in_input = on_cpu ? 48 * 48 * 48 : 128 * 128 * 128;
  for (double finest = std::ranges::min(spacing);
       !size && product(shape_to_hold(extent, spacing)) > most_voxels_in_input;) {
    finest *= 1.01;
    for (double& value : spacing) value = std::max(value, finest);
  }
  return spacing;
}

Recipe scan_recipe(const Planning& planning, std::int64_t training_cases) {
  const RequestedTraining& train = planning.requested.train;
  const bool on_cpu = planning.compute.on_cpu();
  const int batch = batch_size_for(train, on_cpu ? 4 : 8);
  const std::int64_t usual = on_cpu ? 1000 : std::max<std::int64_t>(steps_in_epochs(100, batch, training_cases), 2000);
  const std::int64_t steps = requested_steps(train, batch, training_cases).value_or(steps_or_no_limit(train, usual));
  const bool is_adamw = train.optimizer.value_or(OptimizerKind::adamw) == OptimizerKind::adamw;
  return {.batch_size = batch,
          .steps = steps,
          .optimizer = OptimizerKind::adamw,
          .learning_rate = is_adamw ? 1e-3 : 1e-2,
          .weight_decay = train.optimizer == OptimizerKind::sgd ? 1e-4 : 0.05,
          .momentum = 0.9,
          .warmup_steps = std::min<std::int64_t>(expected_steps(train, planning.compute, steps) / 20, 1000)};
}

}  // namespace

Choices plan_scan_classification(const Planning& planning, Manifest& manifest) {
  const RequestedConfig& requested = planning.requested;
  const auto& keys = requested.get<PreprocessingKeys>();
  auto size = requested.get<PatchKeys>().size;
  if (size) size = with_z("train.patch_size", *size, 3);
  Plan& plan = manifest.plan;
  plan.head = merge_classes(planning.collection, requested.data, manifest);
  if (plan.head.names.size() < 2)
    throw BadFile(planning.collection.datasets[0].description, "has fewer than two classes. Check its labels.");
  class_weights(requested.get<LossKeys>(), plan.head.names);
  Preprocessing& data = plan.preprocessing = plan_preprocessing(planning.collection, planning.cases, keys);
  data.file_axes = planning.file_axes;
  plan.input_profile = plan_input_profile(planning.cases, data, std::ranges::any_of(plan.head.names, has_side_of_body));
  const Real3 extent = largest_extent(planning.cases, data.crop);
  if (!keys.spacing) data.spacing = spacing_to_fit(extent, data.spacing, size, planning.compute.on_cpu());

  plan.patch = size.value_or(shape_to_hold(extent, data.spacing));
  const NetworkDesign design = planning.architecture.design(planning.keys_with_pretrained_shape(3),
                                                            classification_io(plan), planning.compute.on_cpu());
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t multiple = design.limits.multiple[axis];
    plan.patch[axis] = (plan.patch[axis] + multiple - 1) / multiple * multiple;
  }
  if (size && plan.patch != *size) {
    throw Error(ExitCode::bad_config, "train.patch_size is {}, but this network needs multiples of {}. Use {}.", *size,
                design.limits.multiple, plan.patch);
  }
  plan.parts = design.plan_parts;
  weigh_datasets(manifest.datasets, manifest.cases, requested.data, std::nullopt);
  check_against_plan(planning.cases, data);

  // The lightest augmentation suits a label that may depend on a side, or on an organ's size.
  Choices choices = plan_augmentation(requested, {plan, {}}, {});
  const auto augment = requested.with(choices).get<Augmentation>();
  if (augment.mirror > 0) plan.mirror_axes = augment.mirror_axes.value();
  choices["train.patch_size"] = plan.patch;
  choices.update(choices_of(data));
  choices.update(design.choices);
  choices.update(choices_of(scan_recipe(planning, manifest.count(Role::training)), requested.train));
  return choices;
}

}  // namespace trainer
