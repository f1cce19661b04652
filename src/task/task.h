#pragma once

#include <memory>
#include <string>
#include <vector>

#include "checkpoint/initial_weights.h"
#include "config/requested.h"
#include "dataset/check.h"
#include "dataset/decoding/decoders.h"
#include "distributed/process_group.h"
#include "inference/ensemble.h"
#include "inference/predictor.h"
#include "model/architecture.h"
#include "report/page.h"
#include "task/presenter.h"
#include "task/training_task.h"
#include "telemetry/events.h"

// A task is one subfolder of this one, and one entry in registry.cpp. This header includes no LibTorch.
namespace trainer {

// What a new run is planned from.
struct Planning {
  // The config's keys, in which a network whose shape is left on `auto` has that of the weights that it starts from.
  ComponentKeys keys_with_pretrained_shape(int dimensions) const {
    if (!architecture.shape_of_weights || !initial_weights.are_given()) return requested.components;
    return requested.with(architecture.shape_of_weights(requested.components, initial_weights.tensors(), dimensions))
        .components;
  }

  const RequestedConfig& requested;
  const ComputeConfig& compute;
  const Architecture& architecture;
  const Collection& collection;
  std::vector<CheckedCase>& cases;  // planning notes a fault on one that does not fit the plan
  InitialWeights& initial_weights;
  std::string file_axes = {};          // as in Preprocessing
  std::optional<Plan> inherited = {};  // nnU-Net's, if the run follows one; `requested` then has its keys already
};

// A run with its cases as they are now, in the manifest's order.
struct CheckedRun {
  Config config;
  Manifest manifest;
  std::vector<CheckedCase> cases;
};

constexpr double default_overlap = 0.5;

struct PredictOptions {
  std::vector<fs::path> runs;
  fs::path input;
  fs::path output;
  std::string format = "nifti";
  std::vector<std::string> series;
  std::string version;  // of this program, for the files that name their maker
  std::string device = "auto";
  std::string precision = "auto";
  bool best = false;
  std::optional<bool> tta;  // by default, as the model was validated
  bool force = false;
  bool trusts_network = false;
  bool probabilities = false;
  bool preview = false;
  double overlap = default_overlap;
  bool uses_all_windows = false;
  std::vector<std::string> largest_component;
};

// What a task is about to predict.
struct PredictionJob {
  Json options;                     // the task's, which decide the results
  std::vector<std::string> inputs;  // files and DICOM folders
  // Throws NotOurs if a file is in the way of a result. Rank 0 calls it, before anything is written.
  std::function<void()> check_outputs;
  Vote vote = {};  // if the task wants an ensemble's votes
};

// One call of `trainer predict`. The ranks divide its inputs, and share its output folder.
struct Prediction {
  const PredictOptions& options;
  const Plan& plan;
  bool uses_all_windows = false;  // also for nnU-Net's models, and for an ensemble
  ProcessGroup& group;
  int workers = 1;  // how many scans may be read at once
  Heartbeat& heartbeat;
  Decoders& decoders;
  std::function<void()> tick;  // sends a heartbeat, and throws Stopped if a stop was requested
  // Claims the output folder and loads the models. Call it once the inputs are listed.
  std::function<Predictor(const PredictionJob&)> start;
};

// What a model learns to do. Calls throw Error.
class Task {
 public:
  virtual ~Task() = default;

  // As plans store it.
  virtual std::string name() const = 0;

  // The keys that it has besides RequestedConfig's. A run of another task refuses them.
  virtual std::vector<KeyGroup> keys() const = 0;

  // A run gets the first task in the registry that accepts its datasets.
  virtual bool accepts(const Collection& collection) const = 0;

  virtual std::string default_architecture() const = 0;
  virtual bool can_use(const Architecture& architecture) const = 0;

  // Refuses, or warns of, keys that would have no effect. It comes before any case is decoded.
  virtual void check(const RequestedConfig& requested, const Architecture& architecture) const = 0;

  // Gets a manifest whose cases are split, and fills in its plan, its datasets and its cases' classes. Returns the
  // values for the keys that were `auto`.
  virtual Choices plan(const Planning& planning, Manifest& manifest) const = 0;

  // Called once, on the final plan of a new run. It warns of what the run cannot learn, or refuses it.
  virtual void review(const CheckedRun& /*run*/) const {}

  // Fills the cache, and notes a fault on each case that fails.
  virtual void prepare(CheckedRun& /*run*/, Heartbeat& /*heartbeat*/) const {}

  // The result may keep the references to `heartbeat` and `events`.
  virtual std::shared_ptr<const TrainingTask> open(const CheckedRun& run, Heartbeat& heartbeat,
                                                   Events& events) const = 0;

  virtual std::optional<QuickMetric> quick_metric(const Config& /*config*/) const { return std::nullopt; }
  // In bytes, of what prepare() stores.
  virtual std::int64_t cache_size(const CheckedRun& /*run*/) const { return 0; }

  // For validating a trained model on other cases. Gets the model's manifest with those cases, and gives it the
  // collection's datasets and the cases' classes, in the model's own numbering.
  virtual void adopt_cases(const Collection& collection, const std::vector<CheckedCase>& cases, const DataConfig& data,
                           Manifest& manifest) const = 0;

  // One summary from the folds' RunFolder::case_results(), in the form that read_scores() takes.
  virtual Json merge_folds(const Plan& plan, const std::vector<Json>& case_results) const = 0;

  virtual NetworkIo network_io(const Plan& plan) const = 0;
  virtual Metric metric(const Plan& plan) const = 0;

  virtual void predict(const Prediction& prediction) const = 0;

  // For an export's config.json: how to prepare the input, and what the outputs mean.
  virtual Json export_config(const Plan& plan) const = 0;

  virtual Presenter presenter() const = 0;
};

const std::vector<const Task*>& tasks();

const Task& task_for(const Collection& collection);

// Throws UnknownName.
const Task& task_of(const Plan& plan);

}  // namespace trainer
