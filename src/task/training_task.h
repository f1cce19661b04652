#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "sampling/sample.h"

namespace at {
class Tensor;
}

namespace trainer {

class ProcessGroup;
struct NetworkOutput;
struct PendingLoss;
struct Predictor;
struct Validation;

// The validation result that decides which model is the best.
struct Metric {
  bool beats(double value, double other) const { return higher_is_better ? value > other : value < other; }

  std::string name;   // its key in the summary, the events and the model file
  std::string title;  // for people
  bool higher_is_better = true;
};

// A task on the cases of one run: all that the training loop knows of it. It owns what it uses, since a loader thread
// that is stuck may outlive the run. This header includes no LibTorch.
class TrainingTask {
 public:
  virtual ~TrainingTask() = default;

  // The draws of one step, for all ranks.
  virtual std::vector<Draw> draw(const BatchRequest& request) const = 0;

  // Any thread may call it. Throws BadCase.
  virtual Sample sample(const Draw& draw) const = 0;

  // For augmentation across samples, such as mixup: the slot whose sample `slot` needs, which may be another rank's.
  // mix() gets a rank's samples and their partners, in the order of their slots.
  virtual std::optional<int> partner_of(int /*slot*/, int /*batch_size*/) const { return std::nullopt; }
  virtual void mix(std::span<Sample> /*samples*/) const {}

  // Of one micro-batch. `targets` are its samples' own, stacked.
  virtual PendingLoss loss(NetworkOutput output, const std::map<std::string, at::Tensor>& targets) const = 0;

  // Whether the loss has statistics to sum over the global batch.
  virtual bool pools_over_batch() const { return false; }

  // The names in metrics.jsonl of the loss's parts, which end in "_loss".
  virtual std::vector<std::string> loss_parts() const { return {}; }

  // The summary, which has the metric, "left_out", and perhaps the "postprocessing" for the model's plan. Every rank
  // calls it. Throws Stopped and NotFinite.
  virtual Json validate(const Validation& validation) const = 0;

  // A quick look at how training goes, on a fixed set of patches from `cases`, every so many steps: {"mean",
  // "classes"}, or null if there is nothing to measure. Every rank calls it. Throws Stopped.
  virtual std::optional<std::int64_t> pseudo_dice_interval() const { return std::nullopt; }
  virtual Json pseudo_dice(const Predictor& /*model*/, std::span<const std::size_t> /*cases*/,
                           ProcessGroup& /*group*/) const {
    return {};
  }

  // What TensorBoard shows of a summary besides the metric.
  virtual Json scalars(const Json& /*summary*/) const { return Json::object(); }
};

}  // namespace trainer
