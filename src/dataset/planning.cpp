#include "dataset/planning.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/statistics.h"
#include "dataset/topology_rules.h"
#include "image/resample.h"
#include "system/text.h"

namespace trainer {
namespace {

struct Recipe {
  std::int64_t base_features;
  std::int64_t memory;
  std::int64_t steps;

  // For one sample of a batch of two. nnU-Net takes 560 million values to fill 8 GB.
  double feature_map_budget() const { return 560e6 * static_cast<double>(memory) / 0x1p33; }
};

constexpr Recipe gpu_recipe{.base_features = 32, .memory = std::int64_t{8} << 30, .steps = 250'000};
constexpr Recipe cpu_recipe{.base_features = 16, .memory = std::int64_t{448} << 20, .steps = 1000};

using Surveys = std::vector<const Survey*>;

template <class Of>
Real3 percentile_by_axis(const Surveys& surveys, double share, Of of) {
  Real3 result{};
  for (int axis = 0; axis < 3; ++axis) {
    std::vector<double> values;
    for (const Survey* survey : surveys) values.push_back(static_cast<double>(of(*survey)[axis]));
    result[axis] = percentile(values, share);
  }
  return result;
}

Real3 plan_spacing(const Surveys& surveys) {
  const auto spacing_of = [](const Survey& survey) { return survey.spacing; };
  Real3 spacing = percentile_by_axis(surveys, 0.5, spacing_of);
  const Real3 shape = percentile_by_axis(surveys, 0.5, [](const Survey& survey) { return survey.shape; });
  // A few thick slices: aim finer on that axis, so that the better scans keep their detail.
  const auto axis = std::ranges::max_element(spacing) - spacing.begin();
  const double others = std::max(spacing[(axis + 1) % 3], spacing[(axis + 2) % 3]);
  if (spacing[axis] > 3 * others && 3 * shape[axis] < std::min(shape[(axis + 1) % 3], shape[(axis + 2) % 3])) {
    spacing[axis] = std::max(percentile_by_axis(surveys, 0.1, spacing_of)[axis], others + 1e-5);
  }
  // Headers hold floats, so digits past the sixth are noise.
  for (double& value : spacing) value = parse_number<double>(fmt::format("{:.6g}", value)).value();
  return spacing;
}

// So that the resolved config shows the plan.
void show_in_config(const Plan& plan, Config& config) {
  const auto& channels = plan.preprocessing.channels;
  config.data.spacing = plan.preprocessing.spacing;
  if (std::ranges::count(channels, channels[0].normalization, &ChannelPlan::normalization) == std::ssize(channels)) {
    config.data.normalization = channels[0].normalization;
  }
  if (channels.size() == 1 && channels[0].normalization == Normalization::ct) {
    config.data.window = {channels[0].low, channels[0].high};
    config.data.mean = channels[0].mean;
    config.data.deviation = channels[0].deviation;
  }
  config.train.patch_size = plan.patch;
  if (plan.stages.empty()) return;
  const auto by_stage = [&](auto member) {
    const auto values = std::views::transform(plan.stages, member);
    return std::vector(values.begin(), values.end());
  };
  config.model.features = by_stage(&StagePlan::features);
  config.model.kernels = by_stage(&StagePlan::kernel);
  config.model.strides = by_stage(&StagePlan::stride);
  if (config.model.encoder == Encoder::residual) config.model.blocks = by_stage(&StagePlan::blocks);
}

// Gives the plan its stages, and the least patch from `wanted` up that they can halve.
void fit_network(Plan& plan, const Int3& wanted, const ModelConfig& model, const Recipe& recipe) {
  plan.stages =
      plan_stages(wanted, plan.preprocessing.spacing, plan.preprocessing.dimensions, model, recipe.base_features);
  const Int3 stride = total_stride(plan.stages);
  for (int axis = 0; axis < 3; ++axis)
    plan.patch[axis] = (wanted[axis] + stride[axis] - 1) / stride[axis] * stride[axis];
}

// Starts from a cube in millimetres, cut to the median scan, and shrinks the axis that covers most of that scan.
void plan_patch(Plan& plan, const Real3& median_shape, const ModelConfig& model, const Recipe& recipe) {
  const Real3& spacing = plan.preprocessing.spacing;
  const double side = plan.preprocessing.dimensions == 2 ? 2048 * std::sqrt(spacing[0] * spacing[1])
                                                         : 256 * std::cbrt(spacing[0] * spacing[1] * spacing[2]);
  Int3 wanted{};
  for (int axis = 0; axis < 3; ++axis) {
    wanted[axis] = std::llround(std::clamp(std::min(side / spacing[axis], median_shape[axis]), 1.0, 2048.0));
  }
  fit_network(plan, wanted, model, recipe);
  while (static_cast<double>(feature_map_size(plan)) > recipe.feature_map_budget() && std::ranges::max(wanted) > 8) {
    const int axis = std::ranges::max(
        {0, 1, 2}, {}, [&](int a) { return wanted[a] > 8 ? static_cast<double>(wanted[a]) / median_shape[a] : 0; });
    --wanted[axis];
    fit_network(plan, wanted, model, recipe);
  }
}

// As many samples as the budget holds, but no more than a twentieth of the dataset.
int plan_batch(const Plan& plan, const Real3& median_shape, std::size_t cases, const Recipe& recipe) {
  const double fitting = 2 * recipe.feature_map_budget() / static_cast<double>(feature_map_size(plan));
  const double voxels = static_cast<double>(cases) * median_shape[0] * median_shape[1] * median_shape[2];
  return static_cast<int>(
      std::lround(std::clamp(std::min(fitting, voxels / 20 / static_cast<double>(product(plan.patch))), 2.0, 1024.0)));
}

// Only volumes have a z.
void complete_axes(Config& config, int dimensions) {
  const auto complete = [&](std::string_view key, auto& values) {
    const bool is_shape = key != "data.spacing";
    if (dimensions == 3 && values[2] == 0) {
      throw Error(ExitCode::bad_config, "{} has no z, but the data are volumes. Give [x, y, z].", key);
    }
    if (dimensions == 2 && is_shape && values[2] > 1) {
      throw Error(ExitCode::bad_config, "{} has a z, but the data are pictures. Give [x, y].", key);
    }
    if (dimensions == 2) values[2] = 1;
  };
  if (config.data.spacing) complete("data.spacing", *config.data.spacing);
  if (config.train.patch_size) complete("train.patch_size", *config.train.patch_size);
  for (auto [key, stages] :
       {std::pair("model.kernels", &config.model.kernels), std::pair("model.strides", &config.model.strides)}) {
    if (*stages) std::ranges::for_each(**stages, [&](Int3& values) { complete(key, values); });
  }
}

// nnU-Net's SGD needs a long run; in a short one AdamW gets much further.
void resolve_optimizer(TrainConfig& train) {
  const std::int64_t steps = train.steps.value();
  train.optimizer = train.optimizer.value_or(steps >= 25'000 ? OptimizerKind::sgd : OptimizerKind::adamw);
  const bool sgd = train.optimizer == OptimizerKind::sgd;
  train.learning_rate = train.learning_rate.value_or(sgd ? 1e-2 : 3e-3);
  train.weight_decay = train.weight_decay.value_or(sgd ? 3e-5 : 1e-2);
  train.momentum = train.momentum.value_or(sgd ? 0.99 : 0.9);
  train.warmup_steps = train.warmup_steps.value_or(sgd ? 0 : std::min<std::int64_t>(steps / 50, 1000));
}

}  // namespace

void resolve_epochs(TrainConfig& train, std::int64_t training_cases) {
  const auto epochs = std::exchange(train.epochs, std::nullopt);
  if (!epochs) return;
  const int batch = train.batch_size.value();
  train.steps = *epochs * ((training_cases + batch - 1) / batch);
  if (train.steps > most_steps) {
    throw Error(ExitCode::bad_config, "train.epochs comes to {} steps; expected at most {}.", *train.steps, most_steps);
  }
}

Plan plan_run(Plan plan, const std::vector<CheckedCase>& cases, std::int64_t training_cases, Config& config) {
  const bool on_cpu = config.device == "cpu";
  TrainConfig& train = config.train;
  Recipe recipe = on_cpu ? cpu_recipe : gpu_recipe;
  recipe.memory = train.memory_budget.value_or(std::min(recipe.memory, config.device_memory_limit.value_or(INT64_MAX)));
  train.memory_budget = recipe.memory;
  Surveys surveys;
  for (const CheckedCase& checked : cases) {
    if (checked.informs_plan()) surveys.push_back(&checked.survey);
  }

  Preprocessing& preprocessing = plan.preprocessing;
  preprocessing.dimensions = surveys[0]->is_picture ? 2 : 3;
  preprocessing.one_file = surveys[0]->is_picture &&
                           std::ranges::none_of(cases, [](const auto& each) { return each.files.images.size() > 1; });
  complete_axes(config, preprocessing.dimensions);
  if (config.model.blocks && config.model.blocks->size() < 2) {
    throw Error(ExitCode::bad_config, "model.blocks has one stage, but a U-Net has two or more. List each stage's.");
  }
  Real3& spacing = preprocessing.spacing = config.data.spacing.value_or(plan_spacing(surveys));
  if (preprocessing.dimensions == 2) spacing[2] = std::max({1.0, spacing[0], spacing[1]});  // so that z stays one slice
  const bool scripted = config.model.name == Architecture::torchscript;
  const Real3 median_shape = percentile_by_axis(surveys, 0.5, [&](const Survey& survey) {
    return shape_at_spacing(survey.shape, survey.spacing, preprocessing.spacing);
  });
  if (train.patch_size) {
    fit_network(plan, *train.patch_size, config.model, recipe);
    if (scripted) plan.patch = *train.patch_size;
    if (plan.patch != *train.patch_size) {
      throw Error(ExitCode::bad_config, "train.patch_size is {}, but this network needs multiples of {}. Use {}.",
                  *train.patch_size, total_stride(plan.stages), plan.patch);
    }
  } else {
    plan_patch(plan, median_shape, config.model, recipe);
  }
  for (int axis = 0; axis < preprocessing.dimensions && config.augment.mirror > 0; ++axis) {
    if (std::ranges::count(config.augment.mirror_axes, axis) > 0) plan.mirror_axes.push_back(axis);
  }
  const int batch = on_cpu ? 2 : plan_batch(plan, median_shape, surveys.size(), recipe);
  if (scripted) plan.stages.clear();  // they served only to size the patch and the batch
  show_in_config(plan, config);

  train.batch_size = train.batch_size.value_or(std::max(batch, train.accumulate));
  resolve_epochs(train, training_cases);
  train.steps = train.steps.value_or(recipe.steps);
  resolve_optimizer(train);
  train.decay_norms = train.decay_norms.value_or(!scripted && preprocessing.dimensions == 3);
  return plan;
}

}  // namespace trainer
