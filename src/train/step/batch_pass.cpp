#include "train/step/batch_pass.h"

#include <ATen/TensorOperators.h>
#include <ATen/ceil_div.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/nan_to_num.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "base/checksum.h"
#include "device/autocast.h"
#include "device/device.h"
#include "model/packed_weights.h"
#include "train/step/collate.h"
#include "train/step/lockstep.h"

namespace trainer {
namespace {

std::vector<at::Tensor> tensors_in(const NamedTensors& named) {
  std::vector<at::Tensor> tensors;
  for (const auto& [name, tensor] : named) tensors.push_back(tensor);
  return tensors;
}

// Two right computations may give a NaN different bits.
std::string digest_of_values(const at::Tensor& tensor) {
  const at::Tensor values = tensor.detach().nan_to_num().cpu().contiguous();
  return checksum(std::string_view(static_cast<const char*>(values.const_data_ptr()), values.nbytes()));
}

}  // namespace

BatchPass::BatchPass(const Network& network, const NamedTensors& buffers, const TrainingTask& task,
                     const Config& config, ProcessGroup& group)
    : network_(network),
      task_(task),
      config_(config),
      group_(group),
      buffers_(tensors_in(buffers)),
      parameters_(tensors_in(network.parameters())),
      sum_({.group = group,
            .parameters = parameters_,
            .buffers = buffers_,
            .losses = loss_count_ * config.train.batch_size},
           ShardPlan(config.train, group.size())) {}

StepStatistics BatchPass::compute(std::span<const Sample> samples, const StepAttempt& attempt) {
  PackedWeights packed_weights;
  const PackedWeights::Use use(packed_weights);
  const ShardPlan plan(config_.train, group_.size(), attempt.rotation);
  std::vector<MicroBatch> parts = divide(samples, plan, attempt.micro_batch);
  const at::Tensor totals = task_.pools_over_batch() ? pool_statistics(parts, attempt) : at::Tensor();
  sum_.begin(plan);
  on_all_ranks_or_none(
      group_,
      [&] {
        accumulate(parts, totals, attempt);
        upload_ahead(parts, attempt);
      },
      [&] { sum_.flush(); });
  return in_step_with_all_ranks(group_, [&] { return collect(attempt); });
}

std::optional<int> BatchPass::smaller_micro_batch(int micro_batch) const {
  const int shards = config_.train.shards.value_or(group_.size());
  if (const int size = at::ceil_div(micro_batch, shards); size > 1) return at::ceil_div(size, 2) * shards;
  const bool may_keep_several = task_.pools_over_batch() && shards > group_.size() && micro_batch > 1;
  return may_keep_several ? std::optional(1) : std::nullopt;
}

std::vector<BatchPass::MicroBatch> BatchPass::divide(std::span<const Sample> samples, const ShardPlan& plan,
                                                     int micro_batch) const {
  const int size = at::ceil_div(micro_batch, plan.shards());
  std::vector<MicroBatch> parts;
  for (const int shard : plan.shards_of(group_.ranks().rank)) {
    const int end = plan.first_slot(shard + 1);
    for (int slot = plan.first_slot(shard); slot < end; slot += size) {
      const auto first =
          std::ranges::lower_bound(samples, slot, {}, [](const Sample& sample) { return sample.draw.slot; });
      parts.push_back(
          {.shard = shard, .samples = std::span(first, std::min(size, end - slot)), .ends_shard = slot + size >= end});
    }
  }
  return parts;
}

// A GPU is still busy with the backward pass, so the next step's first images can travel meanwhile. All that follows
// them is copied beside that step's own work.
void BatchPass::upload_ahead(const std::vector<MicroBatch>& parts, const StepAttempt& attempt) {
  if (uses_cpu_kernels(device_) || parts.empty() || !attempt.next_samples) return;
  const std::size_t index = task_.pools_over_batch() ? graphs_to_keep(parts, attempt.micro_batch) % parts.size() : 0;
  const std::span first = parts[index].samples;
  const auto samples = attempt.next_samples(first[0].draw.slot, static_cast<int>(first.size()));
  if (samples.empty()) return;
  try {
    ahead_ = {.draws = {}, .images = collate_images(samples, device_)};
    for (const Sample* sample : samples) ahead_.draws.push_back(sample->draw);
  } catch (const std::exception& error) {
    if (!is_out_of_memory(error)) throw;  // whether a step fits must not depend on the loader's timing
  }
}

PendingLoss BatchPass::forward(std::span<const Sample> samples) {
  const bool is_uploaded = std::ranges::equal(samples, ahead_.draws, {}, &Sample::draw);
  const at::Tensor images = is_uploaded ? std::exchange(ahead_, {}).images : collate_images(samples, device_);
  std::vector<Key> keys;
  for (const Sample& sample : samples) keys.emplace_back(sample.draw.seed);
  NetworkOutput output;
  {
    const Autocast autocast(device_, config_.compute.precision);
    output = network_.forward(images, keys);
  }
  return task_.loss(std::move(output), collate_targets(samples, device_));
}

// Adds a micro-batch's gradients, and returns its rows of losses.
at::Tensor BatchPass::backward(const PendingLoss& pending, const at::Tensor& totals, double loss_scale) const {
  const int batch_size = config_.train.batch_size;
  // A sample's statistics affect every sample's loss alike, so its own row carries the gradient of them all.
  const at::Tensor& own = pending.statistics;
  const std::vector<at::Tensor> losses =
      pending.finish(own.defined() ? totals.add(own - own.detach(), /*alpha=*/batch_size) : own);
  losses.at(0).backward(at::full_like(losses[0], loss_scale / batch_size));
  return (losses.size() == 1 ? losses[0].unsqueeze(1) : at::stack(losses, 1)).detach();
}

// As many as fit this rank's share of the micro-batch, and at least one. A graph may refer to buffers that the next
// shard must reset, so a network with buffers keeps no more than that.
std::size_t BatchPass::graphs_to_keep(const std::vector<MicroBatch>& parts, int micro_batch) const {
  if (!buffers_.empty()) return 1;
  std::int64_t own_samples = 0;
  for (const MicroBatch& part : parts) own_samples += std::ssize(part.samples);
  std::int64_t room = own_samples * micro_batch / config_.train.batch_size;
  std::size_t count = 0;
  while (count < parts.size() && (room -= std::ssize(parts[count].samples)) >= 0) ++count;
  return std::max<std::size_t>(count, 1);
}

// Returns the sums of the loss's statistics over the global batch. The first micro-batches keep their graphs. The
// others go through the network a second time later, with the same result.
at::Tensor BatchPass::pool_statistics(std::vector<MicroBatch>& parts, const StepAttempt& attempt) {
  const int batch_size = config_.train.batch_size;
  const std::size_t to_keep = graphs_to_keep(parts, attempt.micro_batch);
  at::Tensor by_slot;
  on_all_ranks_or_none(group_, [&] {
    buffers_before_ = copy_buffers();
    for (std::size_t turn = 0; turn < parts.size(); ++turn) {
      const std::size_t index = (turn + to_keep) % parts.size();  // those that are kept come last
      MicroBatch& part = parts[index];
      attempt.between();
      set_buffers(buffers_before_);
      PendingLoss pending = forward(part.samples);
      const at::Tensor own = pending.statistics.detach();
      if (!by_slot.defined()) by_slot = own.new_zeros({batch_size, own.size(1)});
      // A sample that is not finite spoils only its own loss, so that it can be named.
      at::Tensor rows = by_slot.narrow(0, part.samples[0].draw.slot, own.size(0));
      at::nan_to_num_out(rows, own, 0, 0, 0);
      if (index < to_keep) part.kept = std::make_unique<PendingLoss>(std::move(pending));
    }
    for (const MicroBatch& part : parts) {
      if (attempt.digests == nullptr) break;
      attempt.digests->statistics[part.shard] +=
          digest_of_values(by_slot.narrow(0, part.samples[0].draw.slot, std::ssize(part.samples)));
    }
  });
  return in_step_with_all_ranks(group_, [&] {
    if (ShardPlan(config_.train, group_.size()).idle_ranks() > 0) {  // they have seen no statistics
      const auto width =
          group_.first_non_empty("the statistics' width", parts.empty() ? "" : std::to_string(by_slot.size(1)));
      if (parts.empty()) by_slot = at::zeros({batch_size, std::stoll(width)}, device_);
    }
    group_.sum(by_slot);  // exact, since only one rank has a value for each slot
    return by_slot.sum(0);
  });
}

void BatchPass::accumulate(std::vector<MicroBatch>& parts, const at::Tensor& totals, const StepAttempt& attempt) {
  if (buffers_before_.empty()) buffers_before_ = copy_buffers();
  const at::Tensor losses = at::zeros({config_.train.batch_size, loss_count_}, device_);
  std::vector<at::Tensor> buffers_after;
  for (MicroBatch& part : parts) {
    attempt.between();
    const PendingLoss pending = part.kept ? *std::exchange(part.kept, {}) : forward(part.samples);
    if (part.ends_shard && attempt.digests == nullptr) sum_.take_as_they_come(part.shard);
    const at::Tensor rows = backward(pending, totals, attempt.loss_scale);
    losses.narrow(0, part.samples[0].draw.slot, rows.size(0)).copy_(rows);
    if (attempt.digests != nullptr) attempt.digests->gradients[part.shard] += digest_gradients_and({rows});
    if (!part.ends_shard) continue;
    sum_.take_rest(part.shard);
    if (part.shard == 0) buffers_after = copy_buffers();
    set_buffers(&part == &parts.back() ? buffers_after : buffers_before_);
  }
  sum_.pack(losses.flatten());
}

at::Tensor BatchPass::gradient_norm() const {
  const at::Tensor zero = at::zeros({1}, device_);
  std::vector<at::Tensor> gradients;
  for (const at::Tensor& parameter : parameters_) {
    gradients.push_back(parameter.grad().defined() ? parameter.grad() : zero);
  }
  return at::linalg_vector_norm(at::stack(at::_foreach_norm(gradients)));
}

StepStatistics BatchPass::collect(const StepAttempt& attempt) {
  const std::int64_t batch_size = config_.train.batch_size;
  const at::Tensor losses_and_counts = sum_.exchange();
  const at::Tensor norm = gradient_norm().view({1});
  const at::Tensor fetched = at::cat({losses_and_counts, norm}).cpu();  // the step's one wait for the device
  group_.require_complete();
  const std::span values(fetched.const_data_ptr<float>(), fetched.numel());
  // A parameter that no rank has used must not decay.
  const auto counts = values.first(values.size() - 1).subspan(loss_count_ * batch_size);
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] == 0) parameters_[i].mutable_grad().reset();
  }
  if (attempt.digests != nullptr) {
    std::vector<at::Tensor> results = buffers_;
    results.push_back(fetched);
    attempt.digests->sum = digest_gradients_and(std::move(results));
  }

  StepStatistics statistics{.gradient_norm = values.back() / attempt.loss_scale, .loss_scale = attempt.loss_scale};
  for (std::int64_t part = 0; part < loss_count_; ++part) {
    std::vector<float>& losses = statistics.losses.emplace_back();
    for (std::int64_t slot = 0; slot < batch_size; ++slot) losses.push_back(values[(slot * loss_count_) + part]);
  }
  return statistics;
}

std::string BatchPass::digest_gradients_and(std::vector<at::Tensor> tensors) const {
  for (const at::Tensor& parameter : parameters_) tensors.push_back(parameter.grad());
  std::string digests;
  for (const at::Tensor& tensor : tensors) digests += tensor.defined() ? digest_of_values(tensor) : "";
  return checksum(digests);
}

std::vector<at::Tensor> BatchPass::copy_buffers() const {
  std::vector<at::Tensor> copies;
  for (const at::Tensor& buffer : buffers_) copies.push_back(buffer.clone());
  return copies;
}

void BatchPass::set_buffers(const std::vector<at::Tensor>& values) const {
  for (std::size_t i = 0; i < values.size(); ++i) buffers_[i].copy_(values[i]);
}

void BatchPass::accept() {
  buffers_before_.clear();
  discard();
}

void BatchPass::discard() {
  sum_.discard();
  for (const auto& [name, weight] : network_.weights()) weight.mutable_grad().reset();
  set_buffers(std::exchange(buffers_before_, {}));
}

}  // namespace trainer
