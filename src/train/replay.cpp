#include "train/replay.h"

#include <ranges>

#include "model/fine_tuning.h"
#include "telemetry/progress.h"
#include "train/training.h"

namespace trainer {
namespace {

std::optional<std::string> compare_step(const Record& record, std::int64_t step, const Json& line, Learner& learner) {
  if (const auto stored = record.metrics.find(step); stored != record.metrics.end()) {
    for (const auto& [key, value] : line.items()) {
      const Json before = stored->second.value(key, Json());
      if (to_line(before) != to_line(value))
        return fmt::format("its {} is {}, but metrics.jsonl has {}", key, to_line(value), to_line(before));
    }
  }
  const auto [first, end] = record.digests.equal_range(step);
  const std::string digest = first == end ? "" : digest_of(learner.weights());
  for (const auto& [source, stored] : std::ranges::subrange(first, end) | std::views::values) {
    if (stored != digest) return fmt::format("the weights' digest is {}, but {} has {}", digest, source, stored);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Difference> replay(const Run& run, const Record& record) {
  Learner learner(run.network, *run.task, run.config);
  if (record.start) {
    learner.restore(record.start->state);
  } else {
    learner.initialize();
    if (InitialWeights& weights = run.initial_weights; weights.are_given()) {
      weights.require_checksum(run.manifest.first_weights);
      load_pretrained(*run.network, weights.tensors(), weights.path());
    }
  }
  Batches batches(run);
  Progress progress("verifying", "step", record.first_step, record.last_step, run.config.log.every);
  for (std::int64_t step = record.first_step + 1; step <= record.last_step; ++step) {
    const Json line = take_step(run, learner, batches, step);
    if (auto what = compare_step(record, step, line, learner))
      return Difference{.step = step, .what = std::move(*what)};
    progress.update(step, "");
  }
  return std::nullopt;
}

}  // namespace trainer
