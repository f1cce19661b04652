#include "task/segmentation/planning.h"

#include <ranges>
#include <set>

#include "dataset/label_map.h"
#include "plan/input_profile.h"
#include "plan/laterality.h"
#include "plan/preprocessing.h"
#include "plan/resolution.h"
#include "plan/symmetry.h"
#include "task/loss_keys.h"
#include "task/segmentation/augmentation_choice.h"
#include "task/segmentation/classes.h"
#include "task/segmentation/head.h"
#include "task/segmentation/recipe.h"

namespace trainer {
namespace {

std::vector<int> mirrored_axes(const Augmentation& augment, const Preprocessing& input) {
  const Int3 in_scan = to_network_axes(Int3{0, 1, 2}, input.slice_axis);
  std::vector<int> axes;
  for (int axis = 0; axis < input.dimensions && augment.mirror > 0; ++axis) {
    if (std::ranges::count(augment.mirror_axes.value(), in_scan[axis]) > 0) axes.push_back(axis);
  }
  return axes;
}

// The plan that the initial weights learnt with, if they are one of our segmentation models.
std::optional<SegmentationPlan> pretraining_of(const Planning& planning) {
  const auto plan = planning.initial_weights.are_given() ? planning.initial_weights.plan() : std::nullopt;
  return plan && plan->task == "segmentation" ? std::optional(segmentation_plan(*plan)) : std::nullopt;
}

// A config that names a class or brings a network was written for the dataset's plain classes, unless its initial
// weights learnt regions.
bool can_use_usual_regions(const Planning& planning, const SegmentationKeys& keys) {
  const auto names_a_class = [](const std::vector<std::string>& names) {
    return !names.empty() && names != std::vector<std::string>{"all"};
  };
  const RequestedConfig& requested = planning.requested;
  const auto& datasets = requested.data.datasets;
  const auto pretraining = pretraining_of(planning);
  const bool suits_weights =
      pretraining ? pretraining->labeling.activation == Activation::regions : !requested.init_from;
  return datasets.size() == 1 && !datasets[0].labels && datasets[0].absent.empty() && suits_weights &&
         !requested.network_file && keys.head != HeadType::multi_label && !names_a_class(keys.within) &&
         !names_a_class(keys.largest_component.value_or(std::vector<std::string>()));
}

// nnU-Net pools Dice over the batch in 2D, and in 3D where a patch is so small a part of the scan that it plans a
// cascade too. Many patches then lack a class, and their own Dice would say nothing about it.
bool suits_batch_dice(const PatchPlan& patch, int dimensions) { return dimensions == 2 || patch.coverage < 0.125; }

// Fine-tuning coarsens the spacing no further than to that which the weights are known to have learnt on.
Real3 limited_by_pretraining(Real3 coarser, const Real3& planned, const Planning& planning) {
  if (!planning.initial_weights.are_given()) return coarser;
  const auto pretraining = pretraining_of(planning);
  if (!pretraining) return planned;
  for (int axis = 0; axis < 3; ++axis) {
    coarser[axis] = std::clamp(pretraining->preprocessing.spacing[axis], planned[axis], coarser[axis]);
  }
  return coarser;
}

// Of each class's connected components, to two digits.
std::vector<double> least_volumes(const std::vector<ClassOccurrences>& classes) {
  std::vector<double> volumes;
  for (const auto& [name, by_case] : classes) {
    const auto all = std::views::values(by_case);
    const double least = by_case.empty() ? 0 : std::ranges::min(all, {}, &Occurrence::least_volume).least_volume;
    volumes.push_back(to_two_digits(least));
  }
  return volumes;
}

// Air surrounds a body. A normalised CT's 0 is the foreground's mean, so padding with that would wall a scan that is
// smaller than the patch in tissue, and a network that has not met such a scan would miss most of its organs.
std::vector<float> air_in(const std::vector<ChannelPlan>& channels) {
  constexpr double air = -1000;  // in Hounsfield units
  std::vector<float> values(channels.size());
  std::ranges::transform(channels, values.begin(), [&](const ChannelPlan& channel) {
    if (channel.normalization != Normalization::ct) return 0.0F;
    return static_cast<float>((std::clamp(air, channel.low, channel.high) - channel.mean) / channel.deviation);
  });
  return values;
}

// The targets that a case lacks although it annotates them.
std::vector<int> sometimes_absent(const std::vector<ClassOccurrences>& classes, const std::vector<CheckedCase>& cases,
                                  const Manifest& manifest) {
  std::set<int> targets;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const CaseRecord& record = manifest.cases[i];
    for (int target = 0; target < std::ssize(classes) && cases[i].informs_plan(); ++target) {
      const bool is_annotated =
          manifest.datasets[record.dataset].annotated[target] && std::ranges::count(record.unknown, target) == 0;
      if (is_annotated && !classes[target].by_case.contains(record.name)) targets.insert(target);
    }
  }
  return {targets.begin(), targets.end()};
}

}  // namespace

void SegmentationKeys::bind(KeyBinder& key) {
  using namespace codec;
  key("data.weighting", weighting, or_auto(choice<Weighting>({"size", "equal", "sqrt"})));
  key("data.foreground_fraction", foreground_fraction, fraction());
  key("train.batch_dice", batch_dice, or_auto(boolean()));
  key("classification.target", head, choice<HeadType>());
  key("classification.weight", head_weight, real(0, 1000));
  key("classification.field", class_field, or_none(text<std::string>("the name of a field")));
  key("classification.within", within, names());
  key("validation.largest_component", largest_component, or_auto(names()));
  key("validation.tolerance", tolerance, real(0, 1000));
  key("validation.pseudo_dice_every", pseudo_dice_every, or_auto(integer<std::int64_t>(1, most_steps)),
      OnChange::accept);
  key("validation.pseudo_dice_patches", pseudo_dice_patches, or_auto(integer<std::int64_t>(0, 100'000)),
      OnChange::accept);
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

std::vector<float> SegmentationPlan::padding() const {
  std::vector<float> values = parts.value("padding", std::vector<float>());
  if (!values.empty()) values.resize(preprocessing.channels.size());
  return values;
}

std::vector<std::string> output_names(const Labeling& labeling) {
  std::vector<std::string> names;
  if (labeling.activation == Activation::softmax) names.emplace_back(background_name);
  for (const Target& target : labeling.targets) names.push_back(target.name);
  return names;
}

NetworkIo segmentation_io(const SegmentationPlan& plan) {
  return {.input = network_input(plan.preprocessing),
          .patch = plan.patch,
          .voxel_outputs = plan.labeling.outputs(),
          .voxel_softmax = plan.labeling.activation == Activation::softmax,
          .head = plan.head};
}

Choices plan_segmentation(const Planning& planning, Manifest& manifest) {
  const auto& [requested, compute, architecture, collection, cases, initial_weights, file_axes, inherited] = planning;
  const auto& keys = requested.get<SegmentationKeys>();
  const auto& patch_keys = requested.get<PatchKeys>();
  auto preprocessing_keys = requested.get<PreprocessingKeys>();
  if (const auto pretraining = pretraining_of(planning); pretraining && pretraining->preprocessing.crop == Crop::none) {
    preprocessing_keys.crop = preprocessing_keys.crop.value_or(Crop::none);  // a crop can change the normalisation
  }

  RunLabels labels = merge_labels(collection, cases, requested.data, can_use_usual_regions(planning, keys));
  manifest.datasets = std::move(labels.datasets);
  const bool is_partial = note_unknown_targets(manifest, collection, cases, labels.labeling, requested.data);
  if (is_partial && labels.labeling.activation == Activation::softmax) labels.labeling.activation = Activation::sigmoid;
  SegmentationPlan plan{manifest.plan, labels.labeling};
  plan.preprocessing = plan_preprocessing(collection, cases, preprocessing_keys, inherited);
  plan.preprocessing.file_axes = file_axes;
  plan.head = plan_head(keys, plan.labeling, cases, manifest.cases);
  find_targets(plan.labeling, keys.largest_component.value_or(std::vector<std::string>()),
               "validation.largest_component");
  class_weights(requested.get<LossKeys>(), output_names(plan.labeling));
  const std::vector<ClassOccurrences> classes = all_occurrences(cases, manifest, plan.labeling);
  const bool has_sides = check_sides(cases, classes, plan.preprocessing.orientation) ||
                         std::ranges::any_of(plan.head.names, has_side_of_body);
  plan.input_profile = plan_input_profile(cases, plan.preprocessing, has_sides);

  const int dimensions = network_input(plan.preprocessing).dimensions;
  const ComponentKeys network_keys = planning.keys_with_pretrained_shape(dimensions);
  const auto design_for = [&](const Int3& wanted) {
    NetworkIo io = segmentation_io(plan);
    io.patch = wanted;
    return planning.architecture.design(network_keys, io, planning.compute.on_cpu());
  };
  const auto limits_for = [&](const Int3& wanted) { return design_for(wanted).limits; };
  PatchPlan patch = plan_patch(patch_keys, compute, plan.preprocessing, cases, limits_for);
  if (patch.is_for_cpu && !preprocessing_keys.spacing && !patch_keys.size) {
    if (const auto coarser = coarser_spacing(plan.preprocessing, patch.size, cases, classes)) {
      set_spacing(plan.preprocessing, limited_by_pretraining(*coarser, plan.preprocessing.spacing, planning));
      patch = plan_patch(patch_keys, compute, plan.preprocessing, cases, limits_for);
    }
  }
  const NetworkDesign design = design_for(patch.wanted);
  const Recipe recipe =
      segmentation_recipe(planning, patch.batch_size, manifest.count(Role::training), design.decay_norms);

  plan.patch = patch.size;
  plan.parts = design.plan_parts;
  plan.parts["labeling"] = plan.labeling;
  if (plan.preprocessing.crop == Crop::body) plan.parts["padding"] = air_in(plan.preprocessing.channels);
  plan.parts["least_volumes"] = least_volumes(classes);
  if (const auto targets = sometimes_absent(classes, cases, manifest); !targets.empty())
    plan.parts["sometimes_absent"] = targets;

  const std::int64_t steps = expected_steps(requested.train, compute, recipe.steps);
  const double patches_for_a_case = static_cast<double>(steps * recipe.batch_size) /
                                    static_cast<double>(std::max<std::int64_t>(manifest.count(Role::training), 1));
  // A case's label, such as upper or lower, may name the very direction in which the cases as a whole are symmetric.
  const bool has_case_labels = keys.head == HeadType::single_label;
  Choices choices = plan_augmentation(requested, plan,
                                      {.is_long_run = is_long_run(steps),
                                       .exposure = patches_for_a_case * patch.chance_of_voxel,
                                       .symmetric_axes = has_case_labels ? std::vector<int>() : symmetric_axes(cases),
                                       .classes = classes});
  if (!keys.batch_dice) choices["train.batch_dice"] = suits_batch_dice(patch, dimensions);
  choices["train.patch_size"] = patch.size;
  choices["train.memory_budget"] = patch.memory_budget;
  choices.update(choices_of(plan.preprocessing));
  choices.update(design.choices);
  choices.update(choices_of(recipe, requested.train));

  plan.mirror_axes = mirrored_axes(requested.with(choices).get<Augmentation>(), network_input(plan.preprocessing));
  // A false lesion is often absent from the mirror image, and a 2D image costs little to predict up to four times.
  if (!requested.validation.tta)
    choices["validation.tta"] = plan.preprocessing.dimensions == 2 && !plan.mirror_axes.empty();
  manifest.plan = static_cast<const Plan&>(plan);
  weigh_datasets(manifest.datasets, manifest.cases, requested.data, keys.weighting);
  check_against_plan(cases, plan.preprocessing);
  return choices;
}

}  // namespace trainer
