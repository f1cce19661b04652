#pragma once

#include <string>
#include <vector>

#include "cli/process.h"

// One function for each command. They return on success, and otherwise throw Error.
namespace trainer {

struct ConfigOptions {
  fs::path file;
  std::vector<std::string> assignments;
};

struct PredictOptions {
  fs::path run;
  fs::path input;
  fs::path output;
  std::string device = "auto";
  bool best = false;
};

struct EvaluateOptions {
  fs::path truth;
  fs::path prediction;
  bool json = false;
};

void train_command(Process& process, const ConfigOptions& options);
void check_command(Process& process, const ConfigOptions& options);
void predict_command(Process& process, const PredictOptions& options);
void evaluate_command(Process& process, const EvaluateOptions& options);
void demo_command(Process& process, const fs::path& folder, const std::vector<std::string>& assignments);

}  // namespace trainer
