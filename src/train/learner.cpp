#include "train/learner.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cmath>

#include "device/autocast.h"
#include "device/device.h"
#include "model/fine_tuning.h"
#include "task/losses.h"
#include "train/gradient_sum.h"
#include "train/optimizer.h"

namespace trainer {
namespace {

constexpr std::string_view optimizer_prefix = "optimizer.";
constexpr std::int64_t row_size = 3;  // the figures of one sample

// fp16 gradients underflow unless the loss is scaled up. The scale halves on overflow, and doubles after a calm spell.
constexpr double first_loss_scale = 65536;
constexpr double largest_loss_scale = 0x1p24;
constexpr std::int64_t calm_spell = 2000;

struct Counters {
  std::int64_t updates = 0;
  double loss_scale = 1;
  std::int64_t updates_at_this_scale = 0;
};
TRAINER_JSON(Counters, updates, loss_scale, updates_at_this_scale)

template <class T>
at::Tensor stack_volumes(std::span<const Sample> samples, Volume<T> Sample::* member, at::Device device) {
  std::vector<at::Tensor> tensors;
  for (const Sample& sample : samples) {
    const Volume<T>& volume = sample.*member;
    const auto [x, y, z] = volume.shape;
    tensors.push_back(borrow(volume.voxels.data(), {volume.channels, z, y, x}, c10::CppTypeToScalarType<T>::value));
  }
  return stack_on(device, tensors);
}

at::Tensor stack_rows(std::span<const Sample> samples, std::vector<float> Sample::* member, at::Device device) {
  std::vector<at::Tensor> rows;
  for (const Sample& sample : samples) {
    rows.push_back(borrow((sample.*member).data(), {std::ssize(sample.*member)}, at::kFloat));
  }
  return stack_on(device, rows);
}

// Whichever way a try at a step ends, no gradient outlives it. Buffers, such as a batch norm's, are put back unless the
// step is kept.
class Attempt {
 public:
  explicit Attempt(const NamedTensors& weights) : weights_(weights) {
    for (const auto& [name, weight] : weights_) {
      if (!weight.requires_grad()) buffers_[name] = weight.clone();
    }
  }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt() {
    for (const auto& [name, weight] : weights_) weight.mutable_grad().reset();
    for (const auto& [name, before] : buffers_) weights_.at(name).copy_(before);
  }

  void keep() { buffers_.clear(); }

 private:
  const NamedTensors& weights_;
  NamedTensors buffers_;
};

// What one rank met, and all now throw. Its text is the first one's, so that it is recognised as that would be.
class SharedTrouble : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class Work>
void on_all_ranks_or_none(Team& team, const Work& work) {
  if (team.size() == 1) return work();
  std::string trouble;
  try {
    work();
  } catch (const std::bad_alloc&) {
    trouble = "out of memory";
  } catch (const std::exception& error) {
    if (!is_out_of_memory(error) && !is_anomaly(error)) throw;
    trouble = error.what();
  }
  trouble = team.first_of("the outcome of a pass", trouble);
  if (!trouble.empty()) throw SharedTrouble(trouble);
}

}  // namespace

class Learner::Parts {
 public:
  Parts(Config run_config, Plan run_plan, Team& run_team)
      : team(run_team),
        config(std::move(run_config)),
        plan(std::move(run_plan)),
        device(config.device),
        // As in nnU-Net, the coarsest of several outputs has no weight.
        outputs(config.model.deep_supervision ? std::max<std::size_t>(plan.stages.size(), 3) - 2 : 1),
        network(make_network(plan, device, config.model.path.value_or(""))),
        parameters(network->parameters()),
        optimizer(config.train, parameters) {
    if (team.size() > 1) sum.emplace(team, parameters, network->weights(), row_size * config.train.batch_size.value());
  }

  // Adds these samples' gradients, times `factor`, and returns a row for each: its loss, and that loss's two parts.
  at::Tensor accumulate(std::span<const Sample> samples, double factor) const {
    std::vector<Key> keys;
    for (const Sample& sample : samples) keys.emplace_back(sample.draw.seed);
    NetworkOutput output;
    {
      const Autocast autocast(device, config.train.precision.value());
      output = network->forward(stack_volumes(samples, &Sample::image, device), outputs,
                                {.probability = config.model.drop_path.value_or(config.model.dropout), .keys = keys});
    }
    const bool segments = plan.task == Task::segmentation;
    const at::Tensor segmentation =
        segments ? segmentation_loss(std::exchange(output.scores, {}), stack_volumes(samples, &Sample::label, device),
                                     stack_rows(samples, &Sample::annotated, device), plan.labeling)
                 : at::zeros({std::ssize(samples)}, device);
    const at::Tensor classification =
        output.classes.defined()
            ? classification_loss(output.classes, stack_rows(samples, &Sample::answers, device), plan.head.target)
            : at::zeros_like(segmentation);
    const at::Tensor losses = segmentation + ((segments ? config.classification.weight : 1) * classification);
    (losses.sum() * factor).backward();
    return at::stack({losses, segmentation, classification}, 1).detach().flatten();
  }

  // Leaves the batch's gradients, times `loss_scale`, on the parameters.
  StepResult measure(std::span<const Sample> share, std::size_t micro_batch, double loss_scale,
                     const std::function<void()>& between) {
    const int batch_size = sum ? config.train.batch_size.value() : static_cast<int>(share.size());
    std::vector<at::Tensor> figures;
    on_all_ranks_or_none(team, [&] {
      for (std::size_t first = 0; first < share.size(); first += micro_batch) {
        between();
        figures.push_back(
            accumulate(share.subspan(first, std::min(micro_batch, share.size() - first)), loss_scale / batch_size));
      }
      if (sum) sum->pack(at::cat(figures), row_size * team.ranks().first_slot(batch_size));
    });
    if (sum) figures = {sum->exchange()};
    std::vector<at::Tensor> norms;
    for (const auto& [name, parameter] : parameters) {
      if (parameter.grad().defined()) norms.push_back(at::linalg_vector_norm(parameter.grad()));
    }
    figures.push_back(at::linalg_vector_norm(at::stack(norms)).view({1}));
    const at::Tensor fetched = at::cat(figures).cpu();  // the step's one wait for the device
    const auto* values = fetched.const_data_ptr<float>();
    StepResult result;
    for (int i = 0; i < batch_size; ++i) {
      result.losses.push_back(*values++);
      result.segmentation_losses.push_back(*values++);
      result.classification_losses.push_back(*values++);
    }
    if (sum) sum->drop_unused(values);
    result.gradient_norm = fetched.const_data_ptr<float>()[fetched.numel() - 1] / loss_scale;
    result.loss_scale = loss_scale;
    return result;
  }

  void apply(const StepResult& result, double learning_rate) {
    const double clipping = std::max(1.0, result.gradient_norm / config.train.clip_norm.value_or(INFINITY));
    optimizer.update(counters.updates + 1, learning_rate, result.loss_scale * clipping);
    ++counters.updates;
    if (config.train.precision != Precision::fp16) return;
    if (std::exchange(counters.loss_scale, result.loss_scale) != result.loss_scale) counters.updates_at_this_scale = 0;
    if (++counters.updates_at_this_scale < calm_spell) return;
    counters.loss_scale = std::min(2 * counters.loss_scale, largest_loss_scale);
    counters.updates_at_this_scale = 0;
  }

  StepResult step(std::span<const Sample> share, std::size_t micro_batch, double learning_rate,
                  const std::function<void()>& between) {
    // An overflow that the scale caused loses no step: the same batch is tried at half the scale.
    for (double scale = counters.loss_scale;; scale /= 2) {
      Attempt attempt(network->weights());
      StepResult result = measure(share, micro_batch, scale, between);
      if (!std::ranges::all_of(result.losses, [](float loss) { return std::isfinite(loss); })) return result;
      result.applied = std::isfinite(result.gradient_norm);
      if (result.applied) {
        apply(result, learning_rate);
        attempt.keep();
      }
      if (result.applied || scale <= 1) return result;
    }
  }

  Team& team;
  const Config config;
  const Plan plan;
  const at::Device device;
  const std::size_t outputs;
  const std::shared_ptr<Network> network;
  const NamedTensors parameters;
  Optimizer optimizer;
  std::optional<GradientSum> sum;  // with several ranks
  Counters counters;
  std::vector<at::Tensor> host_copies;
};

Learner::Learner(const Config& config, const Plan& plan, Team& team)
    : parts_(std::make_unique<Parts>(config, plan, team)) {}

Learner::~Learner() = default;

std::vector<std::string> Learner::start() {
  const Config& config = parts_->config;
  parts_->network->initialize(Key(static_cast<std::uint64_t>(config.seed)).with("weights"));
  std::vector<std::string> notes;
  if (config.init_from) {
    const ModelFile file = read_weights(*config.init_from);
    notes = take_weights(*parts_->network, as_weights_of(parts_->plan, file.weights), *config.init_from);
  }
  for (const auto& [name, tensor] : parts_->optimizer.state()) tensor.zero_();
  parts_->counters = {.loss_scale = config.train.precision == Precision::fp16 ? first_loss_scale : 1};
  return notes;
}

void Learner::restore(const TensorSet& state) {
  copy_from(state, weights_prefix, parts_->network->weights(), "the checkpoint");
  copy_from(state, optimizer_prefix, parts_->optimizer.state(), "the checkpoint");
  parts_->counters = parse_json(state.metadata.at("counters"), "the checkpoint");
}

StepResult Learner::step(std::span<const Sample> share, int micro_batch, double learning_rate,
                         const std::function<void()>& between) {
  try {
    return parts_->step(share, static_cast<std::size_t>(micro_batch), learning_rate, between);
  } catch (const SharedTrouble&) {
    throw;
  } catch (const std::exception& error) {
    if (parts_->team.size() == 1 || !is_out_of_memory(error)) throw;
    throw Error(ExitCode::io_error, "an allocation failed on this rank alone, after all had agreed to take the step.");
  }
}

TensorSet Learner::state() {
  TensorSet set;
  parts_->host_copies.clear();
  add_views(set, weights_prefix, parts_->network->weights(), parts_->host_copies);
  add_views(set, optimizer_prefix, parts_->optimizer.state(), parts_->host_copies);
  set.metadata["counters"] = to_line(parts_->counters);
  return set;
}

TensorSet Learner::weights() {
  TensorSet set;
  parts_->host_copies.clear();
  add_views(set, "", parts_->network->weights(), parts_->host_copies);
  return set;
}

bool Learner::weights_are_finite() const {
  std::vector<at::Tensor> sums;
  for (const auto& [name, parameter] : parts_->parameters) sums.push_back(parameter.detach().sum());
  return std::isfinite(at::stack(sums).sum().item<float>());
}

PatchModel Learner::patch_model() const {
  return as_patch_model(parts_->network, parts_->config.device, parts_->config.train.precision.value());
}

}  // namespace trainer
