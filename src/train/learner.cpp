#include "train/learner.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/model_file.h"
#include "device/autocast.h"
#include "device/device.h"
#include "model/network.h"
#include "task/losses.h"
#include "train/collate.h"
#include "train/gradient_sum.h"
#include "train/lockstep.h"
#include "train/optimizer.h"

namespace trainer {
namespace {

constexpr std::string_view optimizer_prefix = "optimizer.";

// Each sample has a row of at least this many losses in the buffer that the ranks sum. The buffer's length decides the
// order of that sum, so a run must keep the length that it started with.
constexpr std::int64_t least_row_size = 3;

// fp16 gradients underflow unless the loss is scaled up. The scale halves on overflow, and doubles after this many
// updates without one.
constexpr std::int64_t growth_interval = 2000;
constexpr double first_loss_scale = 65536;
constexpr double largest_loss_scale = 0x1p24;

// An error that one rank hit, and all now throw. Its text is the first one's, so that it is recognised as that would
// be.
class SharedFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class Work>
void on_all_ranks_or_none(ProcessGroup& group, const Work& work) {
  if (group.size() == 1) return work();
  std::string failure;
  try {
    work();
  } catch (const std::bad_alloc&) {
    failure = "out of memory";
  } catch (const std::exception& error) {
    if (!is_out_of_memory(error) && !is_anomaly(error)) throw;
    failure = error.what();
  }
  failure =
      in_step_with_all_ranks(group, [&] { return group.first_non_empty("the status of the backward pass", failure); });
  if (!failure.empty()) throw SharedFailure(failure);
}

NamedTensors buffers_of(const Network& network) {
  NamedTensors buffers = network.weights();
  std::erase_if(buffers, [](const auto& entry) { return entry.second.requires_grad(); });
  return buffers;
}

// A frozen encoder needs no gradients, which saves its backward pass.
NamedTensors parameters_to_train(const Network& network, const OptimizerConfig& config) {
  for (const auto& [name, parameter] : network.parameters()) {
    if (config.encoder_lr_factor == 0 && network.is_encoder(name)) parameter.set_requires_grad(false);
  }
  return network.parameters();
}

using MicroBatches = std::vector<std::span<const Sample>>;

MicroBatches split_into(std::span<const Sample> samples, std::size_t size) {
  MicroBatches parts;
  for (std::size_t first = 0; first < samples.size(); first += size) {
    parts.push_back(samples.subspan(first, std::min(size, samples.size() - first)));
  }
  return parts;
}

}  // namespace

struct UpdateCounters {
  std::int64_t updates = 0;
  double loss_scale = 1;
  std::int64_t updates_at_this_scale = 0;
};
TRAINER_JSON(UpdateCounters, updates, loss_scale, updates_at_this_scale)

struct Learner::State {
  PendingLoss forward(std::span<const Sample> samples) const {
    std::vector<Key> keys;
    for (const Sample& sample : samples) keys.emplace_back(sample.draw.seed);
    NetworkOutput output;
    {
      const Autocast autocast(device, config.compute.precision);
      output = network->forward(collate_images(samples, device), keys);
    }
    return task.loss(std::move(output), collate_targets(samples, device));
  }

  // Adds a micro-batch's gradients, and returns its rows of losses.
  at::Tensor backward(const PendingLoss& pending, const at::Tensor& totals) const {
    const int batch_size = config.train.batch_size;
    // A sample's statistics affect every sample's loss alike, so its own row carries the gradient of them all.
    const at::Tensor& own = pending.statistics;
    std::vector<at::Tensor> losses = pending.finish(own.defined() ? totals + (batch_size * (own - own.detach())) : own);
    (losses.at(0).sum() * (loss_scale / batch_size)).backward();
    losses.resize(static_cast<std::size_t>(row_size), at::Tensor(losses[0]));
    return at::stack(losses, 1).detach().flatten();
  }

  // Returns the sums of the loss's statistics over the global batch. Each micro-batch but the first goes through the
  // network once more for that; the first one's graph is kept in `first`.
  at::Tensor pool_statistics(const MicroBatches& parts, const std::function<void()>& between,
                             std::optional<PendingLoss>& first) {
    at::Tensor by_slot;
    on_all_ranks_or_none(group, [&] {
      save_buffers();
      std::vector<at::Tensor> statistics(parts.size());
      for (std::size_t i = 1; i < parts.size(); ++i) {
        between();
        statistics[i] = forward(parts[i]).statistics.detach();
      }
      restore_buffers();
      between();
      statistics[0] = first.emplace(forward(parts[0])).statistics.detach();
      // A sample that is not finite spoils only its own loss, so that it can be named.
      const at::Tensor own = at::cat(statistics).nan_to_num(0, 0, 0);
      by_slot = own.new_zeros({config.train.batch_size, own.size(1)});
      by_slot.narrow(0, group.ranks().first_slot(config.train.batch_size), own.size(0)).copy_(own);
    });
    return in_step_with_all_ranks(group, [&] {
      group.sum(by_slot);  // exact, since only one rank has a value for each slot
      return by_slot.sum(0);
    });
  }

  void save_buffers() {
    for (const auto& [name, buffer] : buffers) {
      if (!buffers_before.contains(name)) buffers_before.emplace(name, buffer.clone());
    }
  }

  void restore_buffers() const {
    for (const auto& [name, before] : buffers_before) network->weights().at(name).copy_(before);
  }

  void adjust_loss_scale(double used) {
    if (std::exchange(counters.loss_scale, used) != used) counters.updates_at_this_scale = 0;
    if (++counters.updates_at_this_scale < growth_interval) return;
    counters.loss_scale = std::min(2 * counters.loss_scale, largest_loss_scale);
    counters.updates_at_this_scale = 0;
  }

  const std::shared_ptr<Network> network;
  const TrainingTask& task;
  const Config& config;
  ProcessGroup& group;
  const at::Device device{config.compute.device};
  const std::int64_t loss_count = 1 + std::ssize(task.loss_parts());
  const std::int64_t row_size = std::max(loss_count, least_row_size);
  const NamedTensors buffers = buffers_of(*network);
  const NamedTensors parameters = parameters_to_train(*network, config.optimizer);
  Optimizer optimizer{config.optimizer, parameters, std::bind_front(&Network::is_head, network),
                      std::bind_front(&Network::is_encoder, network)};
  std::optional<GradientSum> sum = {};  // with several ranks
  UpdateCounters counters = {};
  bool update_failed = false;
  std::vector<at::Tensor> host_copies = {};

  // Of the step under way:
  NamedTensors buffers_before = {};  // such as a batch norm's, which a forward pass changes
  std::vector<at::Tensor> rows = {};
  double loss_scale = 1;
};

Learner::Learner(std::shared_ptr<Network> network, const TrainingTask& task, const Config& config, ProcessGroup& group)
    : self_(new State{.network = std::move(network), .task = task, .config = config, .group = group}) {
  if (group.size() == 1) return;
  self_->sum.emplace(group, self_->parameters, self_->buffers, self_->row_size * config.train.batch_size);
}

Learner::~Learner() = default;

void Learner::initialize() {
  const Config& config = self_->config;
  self_->network->initialize(Key(static_cast<std::uint64_t>(config.seed)).with("weights"));
  for (const auto& [name, tensor] : self_->optimizer.state()) tensor.zero_();
  self_->counters = {.loss_scale = config.compute.precision == Precision::fp16 ? first_loss_scale : 1};
}

void Learner::restore(const TensorSet& state) {
  copy_from(state, weights_prefix, self_->network->weights(), "the checkpoint");
  copy_from(state, optimizer_prefix, self_->optimizer.state(), "the checkpoint");
  self_->counters = parse_json(state.metadata.at("counters"), "the checkpoint");
}

double Learner::loss_scale() const { return self_->counters.loss_scale; }

void Learner::forward_backward(std::span<const Sample> samples, int micro_batch, double loss_scale,
                               const std::function<void()>& between) {
  State& self = *self_;
  const int batch_size = self.config.train.batch_size;
  self.loss_scale = loss_scale;
  const MicroBatches parts = split_into(samples, micro_batch);
  std::optional<PendingLoss> first;
  const at::Tensor totals = self.task.pools_over_batch() ? self.pool_statistics(parts, between, first) : at::Tensor();
  on_all_ranks_or_none(self.group, [&] {
    self.save_buffers();
    for (const auto& part : parts) {
      between();
      self.rows.push_back(self.backward(first ? *std::exchange(first, {}) : self.forward(part), totals));
    }
    if (self.sum) self.sum->pack(at::cat(self.rows), self.row_size * self.group.ranks().first_slot(batch_size));
  });
}

StepStatistics Learner::sum_gradients() {
  State& self = *self_;
  const std::int64_t batch_size = self.config.train.batch_size;
  return in_step_with_all_ranks(self.group, [&] {
    std::vector<at::Tensor> pieces = self.sum ? std::vector{self.sum->exchange()} : self.rows;
    std::vector<at::Tensor> norms;
    for (const auto& [name, parameter] : self.parameters) {
      if (parameter.grad().defined()) norms.push_back(at::linalg_vector_norm(parameter.grad()));
    }
    pieces.push_back(at::linalg_vector_norm(at::stack(norms)).view({1}));
    const at::Tensor fetched = at::cat(pieces).cpu();  // the step's one wait for the device
    const auto* values = fetched.const_data_ptr<float>();
    if (self.sum) self.sum->drop_unused(values + (self.row_size * batch_size));

    StepStatistics statistics{.gradient_norm = values[fetched.numel() - 1] / self.loss_scale,
                              .loss_scale = self.loss_scale};
    for (std::int64_t part = 0; part < self.loss_count; ++part) {
      std::vector<float>& losses = statistics.losses.emplace_back();
      for (std::int64_t slot = 0; slot < batch_size; ++slot) losses.push_back(values[(slot * self.row_size) + part]);
    }
    return statistics;
  });
}

void Learner::update(const StepStatistics& statistics, double learning_rate) {
  State& self = *self_;
  const double clipping = std::max(1.0, statistics.gradient_norm / self.config.optimizer.clip_norm.value_or(INFINITY));
  try {
    self.optimizer.update(self.counters.updates + 1, learning_rate, statistics.loss_scale * clipping);
  } catch (const std::exception& error) {
    self.update_failed = true;
    throw Error(ExitCode::io_error,
                "the optimiser's update failed: {}. Start again to resume from the last checkpoint.",
                first_line(error));
  }
  ++self.counters.updates;
  if (self.config.compute.precision == Precision::fp16) self.adjust_loss_scale(statistics.loss_scale);
  self.buffers_before.clear();
  discard();
}

void Learner::discard() {
  for (const auto& [name, weight] : self_->network->weights()) weight.mutable_grad().reset();
  self_->restore_buffers();
  self_->buffers_before.clear();
  self_->rows.clear();
}

bool Learner::is_sound() const {
  if (self_->update_failed) return false;
  std::vector<at::Tensor> sums;
  for (const auto& [name, parameter] : self_->parameters) sums.push_back(parameter.detach().sum());
  return std::isfinite(at::stack(sums).sum().item<float>());
}

TensorSet Learner::state() {
  TensorSet set;
  self_->host_copies.clear();
  add_views(set, weights_prefix, self_->network->weights(), self_->host_copies);
  add_views(set, optimizer_prefix, self_->optimizer.state(), self_->host_copies);
  set.metadata["counters"] = to_line(self_->counters);
  return set;
}

TensorSet Learner::weights() {
  TensorSet set;
  self_->host_copies.clear();
  add_views(set, "", self_->network->weights(), self_->host_copies);
  return set;
}

}  // namespace trainer
