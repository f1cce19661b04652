#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "config/settings.h"

// The resolved config, in which nothing is `auto`. An empty optional is a feature that is turned off.
namespace trainer {

enum class Precision { fp32, bf16, fp16 };
TRAINER_ENUM(Precision, "fp32", "bf16", "fp16")

enum class OptimizerKind { sgd, adamw, muon };
TRAINER_ENUM(OptimizerKind, "sgd", "adamw", "muon")

enum class DecaySchedule { polynomial, cosine, constant };
TRAINER_ENUM(DecaySchedule, "polynomial", "cosine", "constant")

struct ComputeConfig {
  bool on_cpu() const { return device == "cpu"; }

  std::string device = "cpu";  // or "cuda:N"
  std::optional<std::int64_t> memory_limit;
  std::optional<int> clock;  // in MHz
  bool debug = false;
  Precision precision = Precision::fp32;
  int threads = 1;
  bool deterministic = true;
  bool fuse = true;
};

// What depends on the machine, and is known before the data is.
struct MachineConfig {
  ComputeConfig compute;
  int workers = 0;
  fs::path cache;
  int most_ranks = 1;  // that this job can have
};

struct TrainConfig {
  // How many samples go through the network at once.
  int micro_batch_size() const { return (batch_size + accumulate - 1) / accumulate; }

  std::int64_t steps = 0;  // at most; the journal can end the run sooner
  int batch_size = 1;      // over all ranks
  int accumulate = 1;
  std::optional<int> shards = {};  // empty is `ranks`: one for each rank, so the weights depend on their number
  std::optional<Duration> time_limit = {};
  std::optional<int> patience = {};
};

struct OptimizerConfig {
  OptimizerKind kind = OptimizerKind::adamw;
  double weight_decay = 0;
  bool decay_norms = true;
  double momentum = 0;
  std::optional<double> clip_norm;
  double encoder_lr_factor = 1;  // 0 freezes it
};

struct ScheduleConfig {
  double learning_rate = 0;  // the peak
  std::int64_t warmup_steps = 0;
  DecaySchedule decay = DecaySchedule::polynomial;
};

struct Config : RunSettings, MachineConfig {
  TrainConfig train;
  OptimizerConfig optimizer;
  ScheduleConfig schedule;
};

}  // namespace trainer
