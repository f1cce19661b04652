#pragma once

#include <string>
#include <vector>

#include "cli/process.h"
#include "config/config.h"
#include "predict/segment.h"

// One function for each command. They return on success, and otherwise throw Error.
namespace trainer {

struct ConfigOptions {
  fs::path file;
  std::vector<std::string> assignments;
};

struct InspectOptions {
  fs::path path;
  bool label = false;
  bool json = false;
};

struct PredictOptions {
  std::vector<fs::path> runs;
  fs::path input;
  fs::path output;
  std::string device = "auto";
  std::string precision = "auto";
  bool best = false;
  bool mirror = false;
  double overlap = default_overlap;
  std::vector<std::string> largest_component;
};

struct EvaluateOptions {
  fs::path truth;
  fs::path prediction;
  fs::path run;
  std::string dataset;
  double tolerance = ValidationConfig().tolerance;
  bool json = false;
};

struct ExportOptions {
  fs::path run;
  fs::path output;
  bool best = false;
};

struct DoctorOptions {
  fs::path folder = ".";
  bool json = false;
};

struct StatusOptions {
  fs::path folder;
  bool json = false;
  bool health = false;
};

struct ReportOptions {
  fs::path folder;
  fs::path output;
};

void doctor_command(Process& process, const DoctorOptions& options);
void status_command(Process& process, const StatusOptions& options);
void report_command(const ReportOptions& options);
void inspect_command(Process& process, const InspectOptions& options);
void train_command(Process& process, const ConfigOptions& options);
void check_command(Process& process, const ConfigOptions& options);
void predict_command(Process& process, const PredictOptions& options);
void evaluate_command(Process& process, const EvaluateOptions& options);
void export_command(Process& process, const ExportOptions& options);
void demo_command(Process& process, const fs::path& folder, const std::vector<std::string>& assignments);

}  // namespace trainer
