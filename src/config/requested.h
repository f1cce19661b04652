#pragma once

#include "config/config.h"

// The config as the user gives it. An empty optional is `auto` or `none`. Only planning and the start of a run see it.
namespace trainer {

struct RequestedTraining {
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> epochs;
  std::optional<Duration> time_limit;
  std::optional<int> patience;
  std::optional<int> batch_size;
  int accumulate = 1;
  std::optional<int> shards;  // empty is `ranks`, which is also what `auto` means in a run of an earlier release
  std::optional<Precision> precision;
  std::optional<int> threads;
  bool deterministic = true;
  bool fuse = true;
  std::optional<OptimizerKind> optimizer;
  std::optional<double> learning_rate;
  std::optional<double> weight_decay;
  std::optional<bool> decay_norms;
  std::optional<double> momentum;
  DecaySchedule schedule = DecaySchedule::polynomial;
  std::optional<std::int64_t> warmup_steps;
  std::optional<double> clip_norm = 12;
  double encoder_lr_factor = 1;
};

struct RequestedConfig : RunSettings {
  // The keys that every run has, whatever its task and architecture.
  void bind(KeyBinder& key);
  void check(const ConfigValues& given) const;

  std::string device = "auto";
  std::optional<std::int64_t> device_memory_limit;
  std::optional<int> device_clock;
  bool debug = false;
  std::optional<int> workers;
  std::optional<fs::path> cache;
  std::optional<std::string> architecture;  // model.name
  RequestedTraining train;
};

RequestedConfig read_requested(const ConfigValues& values);

// The one place where a requested config becomes a resolved one. `choices` must settle each key under `train` that is
// still `auto` and does not depend on the machine.
Config resolve_config(const RequestedConfig& requested, const MachineConfig& machine, const Choices& choices);

}  // namespace trainer
