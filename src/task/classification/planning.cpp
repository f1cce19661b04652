#include "task/classification/planning.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "dataset/split.h"
#include "plan/recipe.h"
#include "task/classification/sampling.h"
#include "task/loss_keys.h"

namespace trainer {
namespace {

// One of our own models says how its images were normalised, and what its head's outputs mean.
void follow_initial_weights(InitialWeights& weights, const Plan& plan, NetworkDesign& design) {
  const auto first = weights.are_given() ? weights.plan() : std::nullopt;
  if (!first || first->task != plan.task) return;
  for (std::size_t c = 0; c < 3; ++c) {
    design.rgb_mean[c] = first->preprocessing.channels.at(c).mean;
    design.rgb_std[c] = first->preprocessing.channels.at(c).deviation;
  }
  if (first->head.names.size() == plan.head.names.size() && first->head.names != plan.head.names) {
    log::warn("{}: its head is kept, since it has the right size, but it learnt different classes.", weights.path());
  }
}

Recipe classification_recipe(const Planning& planning, std::int64_t training_cases, bool decay_norms) {
  const RequestedTraining& train = planning.requested.train;
  const bool on_cpu = planning.compute.on_cpu();
  const bool fine_tuning = planning.initial_weights.are_given();
  const int batch = batch_size_for(train, static_cast<int>(std::min<std::int64_t>(on_cpu ? 16 : 128, training_cases)));
  auto steps = requested_steps(train, batch, training_cases);
  if (!steps)
    steps = steps_or_no_limit(train, on_cpu ? 1000 : steps_in_epochs(fine_tuning ? 30 : 100, batch, training_cases));
  const bool sgd = train.optimizer == OptimizerKind::sgd;
  return {.batch_size = batch,
          .steps = *steps,
          .optimizer = OptimizerKind::adamw,
          .learning_rate = (sgd ? 1e-2 : 5e-4) / (fine_tuning ? 5 : 1),
          .weight_decay = sgd ? 1e-4 : 0.05,
          .decay_norms = decay_norms,
          .momentum = 0.9,
          .warmup_steps = std::min<std::int64_t>(expected_steps(train, planning.compute, *steps) / 20, 10'000)};
}

}  // namespace

Head merge_classes(const Collection& collection, Manifest& manifest) {
  Head head{.target = collection.datasets[0].image_labels};
  std::vector<std::string>& names = head.names;
  std::vector<CaseRecord>& records = manifest.cases;
  std::map<std::string, int> places;
  for (const Dataset& dataset : collection.datasets) {
    // Letter case tells classes apart within a dataset, as it must for letters, but not between datasets.
    const std::set own(dataset.classes.begin(), dataset.classes.end());
    std::map<std::string, int> others;
    for (const auto& [name, place] : places) {
      if (!own.contains(name)) others.emplace(lower_case(name), place);
    }
    for (const std::string& name : dataset.classes) {
      if (const auto same = others.extract(lower_case(name))) places.emplace(name, same.mapped());
      if (places.emplace(name, names.size()).second) names.push_back(name);
    }
  }
  for (const Dataset& dataset : collection.datasets) {
    DatasetRecord& record = manifest.datasets.emplace_back(dataset.name);
    record.annotated.resize(names.size());
    for (const std::string& name : dataset.classes) record.annotated[places.at(name)] = true;
  }
  std::set<int> seen;
  for (std::size_t i = 0; i < records.size(); ++i) {
    for (const std::string& name : collection.cases[i].shown) records[i].shown.push_back(places.at(name));
    if (records[i].role == Role::training) seen.insert(records[i].shown.begin(), records[i].shown.end());
  }
  if (const std::size_t unseen = names.size() - seen.size(); unseen > 0) {
    const auto first = std::ranges::find_if(names, [&](const auto& name) { return !seen.contains(places.at(name)); });
    log::warn("{} of {} classes, such as {}, are in no training image, so they cannot be learnt", unseen, names.size(),
              *first);
  }
  return head;
}

void ImageKeys::bind(KeyBinder& key) {
  using namespace codec;
  key("pictures.size", size, or_auto(integer<std::int64_t>(16, 2048)));
  key("pictures.mean", mean, or_auto(triple(fraction())));
  key("pictures.deviation", deviation, or_auto(triple(real(1e-4, 1))), OnChange::refuse, "pictures.std");
  key("pictures.centre_crop", centre_crop, or_auto(fraction()), OnChange::refuse, "pictures.center_crop");
  key("augment.crop_range", crop_range, or_auto(range(0.001, 1)));
}

NetworkIo classification_io(const Plan& plan) {
  return {.input = plan.preprocessing, .patch = plan.patch, .head = plan.head};
}

Choices plan_classification(const Planning& planning, Manifest& manifest) {
  const RequestedConfig& requested = planning.requested;
  const auto keys = read_keys<ImageKeys>(requested.values);
  Plan& plan = manifest.plan;
  plan.head = merge_classes(planning.collection, manifest);
  class_weights(read_keys<LossKeys>(requested.values), plan.head.names);
  const bool single_label = plan.head.target == HeadType::single_label;
  const std::int64_t size = keys.size.value_or(224);
  plan.patch = {size, size, 1};
  // With several classes in an image, one may well lie at its edge.
  plan.preprocessing = {.channels = {{"red"}, {"green"}, {"blue"}},
                        .dimensions = 2,
                        .centre_crop = keys.centre_crop.value_or(single_label ? 0.9 : 0)};
  if (read_keys<ImageAugmentation>(requested.values).mirror > 0) plan.mirror_axes = {0};

  NetworkDesign design =
      planning.architecture.design(requested.values, classification_io(plan), planning.compute.on_cpu());
  if (const std::int64_t multiple = design.limits.multiple[0]; size % multiple != 0) {
    throw Error(ExitCode::bad_config, "pictures.size is {}, but this network needs a multiple of {}. Use {}.", size,
                multiple, ((size / multiple) + 1) * multiple);
  }
  plan.parts = design.plan_parts;
  follow_initial_weights(planning.initial_weights, plan, design);
  const Real3 mean = keys.mean.value_or(design.rgb_mean);
  const Real3 deviation = keys.deviation.value_or(design.rgb_std);
  for (std::size_t c = 0; ChannelPlan& channel : plan.preprocessing.channels) {
    channel.normalization = Normalization::fixed;
    channel.mean = mean[c];
    channel.deviation = deviation[c++];
  }
  weigh_datasets(manifest.datasets, manifest.cases, requested.data, std::nullopt);

  Choices choices{{"pictures.size", size},
                  {"pictures.mean", mean},
                  {"pictures.deviation", deviation},
                  {"pictures.centre_crop", plan.preprocessing.centre_crop},
                  {"augment.crop_range", keys.crop_range.value_or(Range{single_label ? 0.08 : 0.5, 1})}};
  choices.update(design.choices);
  choices.update(
      choices_of(classification_recipe(planning, manifest.count(Role::training), design.decay_norms), requested.train));
  return choices;
}

}  // namespace trainer
