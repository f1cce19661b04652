#include "train/trial.h"

#include <algorithm>
#include <cstring>

#include "train/training.h"

namespace trainer {
namespace {

std::vector<float> all_values(const TensorSet& weights) {
  std::vector<float> values;
  for (const auto& [name, tensor] : weights.tensors) {
    const std::size_t first = values.size();
    values.resize(first + (tensor.bytes.size() / sizeof(float)));
    std::memcpy(&values[first], tensor.bytes.data(), tensor.bytes.size());
  }
  return values;
}

}  // namespace

Trial try_steps(const Run& run) {
  Learner learner(run.network, *run.task, run.config);
  learner.initialize();
  Batches batches(run);
  const std::vector<float> initial = all_values(learner.weights());
  Trial trial;
  for (std::int64_t step = 1; step <= run.last_step(); ++step) {
    const Stopwatch stopwatch;
    const Json line = take_step(run, learner, batches, step);
    trial.seconds = std::min(trial.seconds, stopwatch.seconds() - batches.take_waiting_time());
    if (line.contains("skipped"))
      throw Error(ExitCode::cannot_continue, "step {} failed: {}", step, line["skipped"].get<std::string>());
    if (step > 1) continue;
    trial.first_loss = line["loss"];
    trial.first_update = all_values(learner.weights());
    std::ranges::transform(trial.first_update, initial, trial.first_update.begin(), std::minus());
  }
  trial.digest = digest_of(learner.weights());
  return trial;
}

}  // namespace trainer
