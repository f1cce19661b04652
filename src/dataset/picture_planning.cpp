#include "dataset/picture_planning.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "checkpoint/model_file.h"
#include "dataset/planning.h"
#include "system/text.h"

namespace trainer {
namespace {

NetworkPlan usual_network(Architecture name) {
  switch (name) {
    case Architecture::vit_tiny: return {.name = name, .width = 192, .heads = 3, .blocks = {12}};
    case Architecture::vit_small: return {.name = name, .width = 384, .heads = 6, .blocks = {12}};
    case Architecture::vit_base: return {.name = name, .width = 768, .heads = 12, .blocks = {12}};
    case Architecture::swin_tiny: return {.name = name, .width = 96, .heads = 3, .blocks = {2, 2, 6, 2}};
    default: return {.name = name};
  }
}

NetworkPlan plan_network(ModelConfig& model, std::int64_t size) {
  NetworkPlan network = usual_network(model.name.value());
  if (network.name == Architecture::torchscript) return network;
  model.width = network.width = model.width.value_or(network.width);
  model.heads = network.heads = model.heads.value_or(network.heads);
  model.blocks = network.blocks = model.blocks.value_or(network.blocks);
  model.drop_path = model.drop_path.value_or(0.1);
  const bool swin = network.name == Architecture::swin_tiny;
  if (!swin && network.blocks.size() > 1) {
    throw Error(ExitCode::bad_config,
                "model.blocks has several stages, but a ViT has one. Give its depth, as in [12].");
  }
  if (network.width % network.heads != 0) {
    throw Error(ExitCode::bad_config, "model.width is {}; expected a multiple of model.heads, {}.", network.width,
                network.heads);
  }
  if (const std::int64_t stride = swin ? swin_patch << (network.blocks.size() - 1) : vit_patch; size % stride != 0) {
    throw Error(ExitCode::bad_config, "pictures.size is {}, but this network needs a multiple of {}. Use {}.", size,
                stride, ((size / stride) + 1) * stride);
  }
  return network;
}

// As timm's own weights expect.
Preprocessing plan_preprocessing(PicturesConfig& pictures, Architecture name, bool one_class) {
  const bool vit = name != Architecture::swin_tiny && name != Architecture::torchscript;
  const Real3 mean = pictures.mean.value_or(vit ? Real3{0.5, 0.5, 0.5} : Real3{0.485, 0.456, 0.406});
  const Real3 deviation = pictures.deviation.value_or(vit ? Real3{0.5, 0.5, 0.5} : Real3{0.229, 0.224, 0.225});
  // With several classes, one may well lie at the edge.
  Preprocessing plan{.dimensions = 2, .centre_crop = pictures.centre_crop.value_or(one_class ? 0.9 : 0)};
  for (std::size_t c = 0; const char* colour : {"red", "green", "blue"}) {
    plan.channels.push_back(
        {.name = colour, .normalization = Normalization::fixed, .mean = mean[c], .deviation = deviation[c]});
    ++c;
  }
  pictures = {.size = pictures.size, .mean = mean, .deviation = deviation, .centre_crop = plan.centre_crop};
  return plan;
}

// One of our own models says how it saw its pictures, and what its head's outputs mean.
void follow_first_weights(Config& config, const Head& head) {
  if (!config.init_from) return;
  const auto metadata = read_weights(*config.init_from).weights.metadata;
  if (!metadata.contains("plan")) return;
  const Plan first = parse_json(metadata.at("plan"), *config.init_from);
  if (first.task != Task::classification) return;
  const auto by_colour = [&](double ChannelPlan::* member) {
    const auto& channels = first.preprocessing.channels;
    return Real3{channels.at(0).*member, channels.at(1).*member, channels.at(2).*member};
  };
  config.pictures.mean = config.pictures.mean.value_or(by_colour(&ChannelPlan::mean));
  config.pictures.deviation = config.pictures.deviation.value_or(by_colour(&ChannelPlan::deviation));
  if (first.head.names.size() == head.names.size() && first.head.names != head.names) {
    log::warn("{}: its head is kept, since it has the right size, but it learnt other classes.", *config.init_from);
  }
}

void resolve_recipe(Config& config, std::int64_t training_cases) {
  TrainConfig& train = config.train;
  const bool on_cpu = config.device == "cpu";
  const bool fine_tuning = config.init_from.has_value();
  const auto batch = static_cast<int>(std::min<std::int64_t>(on_cpu ? 16 : 128, training_cases));
  train.batch_size = train.batch_size.value_or(std::max(batch, train.accumulate));
  if (!train.steps && !train.epochs && !on_cpu) train.epochs = fine_tuning ? 30 : 100;
  resolve_epochs(train, training_cases);
  const std::int64_t steps = train.steps.emplace(train.steps.value_or(1000));
  train.optimizer = train.optimizer.value_or(OptimizerKind::adamw);
  const bool sgd = train.optimizer == OptimizerKind::sgd;
  train.learning_rate = train.learning_rate.value_or((sgd ? 1e-2 : 5e-4) / (fine_tuning ? 5 : 1));
  train.weight_decay = train.weight_decay.value_or(sgd ? 1e-4 : 0.05);
  train.decay_norms = train.decay_norms.value_or(false);
  train.momentum = train.momentum.value_or(0.9);
  train.warmup_steps = train.warmup_steps.value_or(std::min<std::int64_t>(steps / 20, 10'000));
}

}  // namespace

PictureClasses merge_classes(const Collection& collection, std::vector<CaseRecord>& records) {
  PictureClasses merged{.head = {.target = collection.datasets[0].pictures}};
  std::vector<std::string>& names = merged.head.names;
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
    DatasetRecord& record = merged.datasets.emplace_back(dataset.name);
    record.annotated.resize(names.size());
    for (const std::string& name : dataset.classes) record.annotated[places.at(name)] = true;
  }
  std::set<int> taught;
  for (std::size_t i = 0; i < records.size(); ++i) {
    for (const std::string& name : collection.cases[i].shown) records[i].shown.push_back(places.at(name));
    if (records[i].role == Role::training) taught.insert(records[i].shown.begin(), records[i].shown.end());
  }
  if (const std::size_t untaught = names.size() - taught.size(); untaught > 0) {
    const auto first = std::ranges::find_if(names, [&](const auto& name) { return !taught.contains(places.at(name)); });
    log::warn("{} of {} classes, such as {}, are in no training picture, so they cannot be learnt", untaught,
              names.size(), *first);
  }
  return merged;
}

Plan plan_pictures(Head head, std::int64_t training_cases, Config& config) {
  const bool one_class = head.target == HeadTarget::whole_case;
  const std::int64_t size = config.pictures.size.emplace(config.pictures.size.value_or(224));
  follow_first_weights(config, head);
  Plan plan;
  plan.task = Task::classification;
  plan.network = plan_network(config.model, size);
  plan.preprocessing = plan_preprocessing(config.pictures, plan.network.name, one_class);
  plan.head = std::move(head);
  plan.patch = {size, size, 1};
  if (config.augment.mirror > 0) plan.mirror_axes = {0};
  config.augment.crop_range = config.augment.crop_range.value_or(Range{one_class ? 0.08 : 0.5, 1});
  resolve_recipe(config, training_cases);
  return plan;
}

}  // namespace trainer
