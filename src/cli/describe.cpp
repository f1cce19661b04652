#include "cli/describe.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "config/schema.h"
#include "system/text.h"

namespace trainer {
namespace {

std::string describe(const ChannelPlan& channel) {
  if (channel.normalization == Normalization::none) return channel.name + " as it is";
  if (channel.normalization == Normalization::zscore) return channel.name + " by z-score";
  return fmt::format("{} from {:.4g} to {:.4g}", channel.name, channel.low, channel.high);
}

// One line for each dataset: its share of the samples, and what it teaches.
std::string describe_datasets(const Manifest& manifest) {
  const Labeling& labeling = manifest.plan.labeling;
  std::vector<double> shares(manifest.datasets.size());
  double total = 0;
  for (const CaseRecord& record : manifest.cases) {
    const double weight = record.role == Role::training ? manifest.datasets[record.dataset].case_weight : 0;
    shares[record.dataset] += weight;
    total += weight;
  }
  std::string text;
  for (std::size_t index = 0; const DatasetRecord& dataset : manifest.datasets) {
    std::vector<std::string> taught;
    for (std::size_t i = 0; i < labeling.targets.size(); ++i) {
      const Target& target = labeling.targets[i];
      if (dataset.annotated[i]) taught.push_back(fmt::format("{} ({})", target.name, labeling.values[target.painted]));
    }
    text += fmt::format("\n  {}: {:.0f}% of the samples, teaching {}", dataset.name, 100 * shares[index++] / total,
                        join(taught, ", "));
  }
  return text;
}

std::string describe_data(const Plan& plan) {
  if (plan.task == Task::classification) {
    const auto& names = plan.head.names;
    return fmt::format("each with {} of {} classes ({}{})", plan.head.target == HeadTarget::whole_case ? "one" : "any",
                       names.size(), fmt::join(std::span(names).first(std::min<std::size_t>(names.size(), 4)), ", "),
                       names.size() > 4 ? ", ..." : "");
  }
  const Preprocessing& preprocessing = plan.preprocessing;
  std::vector<std::string> channels;
  for (const ChannelPlan& channel : preprocessing.channels) channels.push_back(describe(channel));
  return fmt::format("at {:.3g} {}, {}",
                     fmt::join(std::span(preprocessing.spacing).first(preprocessing.dimensions), "x"),
                     preprocessing.dimensions == 2 ? "pixels" : "mm", fmt::join(channels, ", "));
}

std::string describe_network(const ModelConfig& model) {
  if (model.features) return fmt::format("U-Net {}", fmt::join(*model.features, "-"));
  return model.path ? model.path->filename().string() : name_of(model.name.value());
}

}  // namespace

std::string describe(const Manifest& manifest) {
  const Config& config = manifest.config;
  const Plan& plan = manifest.plan;
  const bool segments = plan.task == Task::segmentation;
  const Json train = config_to_json(config)["train"];
  const auto count = [&](Role role) { return std::ranges::count(manifest.cases, role, &CaseRecord::role); };
  return fmt::format(
      "{} cases to train on and {} to validate, {}; {}; {} steps of {} {} of {}, with {}; {} on {}, {} threads{}",
      count(Role::training), count(Role::validation), describe_data(plan), describe_network(config.model),
      config.train.steps.value(), config.train.batch_size.value(), segments ? "patches" : "pictures",
      fmt::join(std::span(plan.patch).first(plan.preprocessing.dimensions), "x"), train["optimizer"].get<std::string>(),
      train["precision"].get<std::string>(), config.device, config.train.threads.value(),
      segments ? describe_datasets(manifest) : "");
}

}  // namespace trainer
