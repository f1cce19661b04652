#include "task/segmentation/planning.h"

#include <set>

#include "base/log.h"
#include "dataset/label_map.h"
#include "image/volume.h"
#include "plan/preprocessing.h"
#include "plan/recipe.h"
#include "sampling/augmentation.h"
#include "task/segmentation/head.h"

namespace trainer {
namespace {

std::vector<int> mirrored_axes(const Augmentation& augment, int dimensions) {
  std::vector<int> axes;
  for (int axis = 0; axis < dimensions && augment.mirror > 0; ++axis) {
    if (std::ranges::count(augment.mirror_axes, axis) > 0) axes.push_back(axis);
  }
  return axes;
}

// nnU-Net's SGD needs a long run; in a short one AdamW gets much further.
Recipe segmentation_recipe(const Planning& planning, int planned_batch, std::int64_t training_cases, bool decay_norms) {
  const RequestedTraining& train = planning.requested.train;
  const int batch = batch_size_for(train, planned_batch);
  const auto steps = requested_steps(train, batch, training_cases).value_or(planning.compute.on_cpu() ? 1000 : 250'000);
  const auto optimizer = train.optimizer.value_or(steps >= 25'000 ? OptimizerKind::sgd : OptimizerKind::adamw);
  const bool sgd = optimizer == OptimizerKind::sgd;
  return {.batch_size = batch,
          .steps = steps,
          .optimizer = optimizer,
          .learning_rate = sgd ? 1e-2 : 3e-3,
          .weight_decay = sgd ? 3e-5 : 1e-2,
          .decay_norms = decay_norms,
          .momentum = sgd ? 0.99 : 0.9,
          .warmup_steps = sgd ? 0 : std::min<std::int64_t>(steps / 50, 1000)};
}

}  // namespace

void SegmentationKeys::bind(KeyBinder& key) {
  using namespace codec;
  key("data.weighting", weighting, or_auto(choice<Weighting>({"size", "equal", "sqrt"})));
  key("data.foreground_share", foreground_fraction, fraction(), OnChange::refuse, "data.foreground_fraction");
  key("classification.target", head, choice<HeadType>());
  key("classification.weight", head_weight, real(0, 1000));
  key("classification.field", class_field, or_none(text<std::string>("the name of a field")));
  key("classification.within", within, names());
  key("validation.largest_component", largest_component, names());
  key("validation.tolerance", tolerance, real(0, 1000));
}

void SegmentationKeys::check(const ConfigValues& values) const {
  if (weighting && values.at("data.datasets").at(0).at("weight") != "auto") {
    values.refuse("data.weighting", "replaces the datasets' weights. Keep one of them.");
  }
  if (head == HeadType::single_label && !class_field) {
    values.refuse("classification.target", "is case, so classification.field must name the label, such as malignant.");
  }
  if (head != HeadType::single_label && class_field) {
    values.refuse("classification.field", "would not be used. Set classification.target to case, or remove it.");
  }
}

NetworkIo segmentation_io(const SegmentationPlan& plan) {
  return {.input = plan.preprocessing,
          .patch = plan.patch,
          .voxel_outputs = plan.labeling.outputs(),
          .voxel_softmax = plan.labeling.activation == Activation::softmax,
          .head = plan.head};
}

Choices plan_segmentation(const Planning& planning, Manifest& manifest) {
  const auto& [requested, compute, architecture, collection, cases, initial_weights] = planning;
  const ConfigValues& values = requested.values;
  const auto keys = read_keys<SegmentationKeys>(values);

  RunLabels labels = merge_labels(collection, cases, requested.data);
  manifest.datasets = std::move(labels.datasets);
  SegmentationPlan plan{manifest.plan, labels.labeling};
  plan.preprocessing = plan_preprocessing(collection, cases, read_keys<PreprocessingKeys>(values));
  plan.head = plan_head(keys, plan.labeling, cases, manifest.cases);
  plan.mirror_axes = mirrored_axes(read_keys<Augmentation>(values), plan.preprocessing.dimensions);
  find_targets(plan.labeling, keys.largest_component, "validation.largest_component");

  const auto design_for = [&](const Int3& wanted) {
    NetworkIo io = segmentation_io(plan);
    io.patch = wanted;
    return planning.architecture.design(values, io, planning.compute.on_cpu());
  };
  const PatchPlan patch = plan_patch(read_keys<PatchKeys>(values), compute, plan.preprocessing, cases,
                                     [&](const Int3& wanted) { return design_for(wanted).limits; });
  const NetworkDesign design = design_for(patch.wanted);
  plan.patch = patch.size;
  plan.parts = design.plan_parts;
  plan.parts["labeling"] = plan.labeling;
  manifest.plan = static_cast<const Plan&>(plan);

  weigh_datasets(manifest.datasets, manifest.cases, requested.data, keys.weighting);
  check_against_plan(cases, plan.preprocessing);

  const auto training_cases = manifest.count(Role::training);
  Choices choices{{"train.patch_size", patch.size}, {"train.memory_budget", patch.memory_budget}};
  choices.update(choices_of(plan.preprocessing));
  choices.update(design.choices);
  choices.update(
      choices_of(segmentation_recipe(planning, patch.batch_size, training_cases, design.decay_norms), requested.train));
  return choices;
}

void check_classes(const std::vector<CheckedCase>& cases, const Manifest& manifest) {
  const Labeling labeling = segmentation_plan(manifest.plan).labeling;
  std::set<int> seen;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (manifest.cases[i].role != Role::training) continue;
    const LabelCoding& coding = manifest.datasets[manifest.cases[i].dataset].coding;
    for (const auto& [value, count] : cases[i].fingerprint.values) seen.insert(coding.classes.at(value));
  }
  seen.erase(0);
  seen.erase(ignored_class);
  if (seen.empty()) {
    throw Error(ExitCode::bad_data, "the masks of all training cases are empty, such as {}. Check how they were saved.",
                cases.front().files.label);
  }
  for (const Target& target : labeling.targets) {
    if (std::ranges::any_of(target.classes, [&](int index) { return seen.contains(index); })) continue;
    log::warn("no training case has the class {}, so it cannot be learnt", target.name);
  }
}

}  // namespace trainer
