#pragma once

#include <functional>
#include <map>

#include "checkpoint/manifest.h"
#include "report/page.h"
#include "telemetry/heartbeat.h"

namespace trainer {

struct CheckedRun;

// A case that can be used, but that is worth a look.
struct UnusualCase {
  std::size_t index = 0;  // in the manifest
  std::string signs;
};

// A run in a few words for the log.
struct RunDescription {
  std::string data;
  std::string samples;  // what they are called
  std::string details = {};
};

// How a task shows its data and its results to people. Only the first two are required. Calls throw Error.
struct Presenter {
  std::function<RunDescription(const Manifest&)> describe;
  std::function<std::string(const Json& summary)> format_summary;

  // Warns of what looks wrong in the summary of the run's last validation.
  std::function<void(const CheckedRun&, const Json& summary)> diagnose = [](const CheckedRun&, const Json&) {};
  // What `check` says of single cases, in whole lines.
  std::function<std::string(const CheckedRun&)> describe_cases = [](const CheckedRun&) { return ""; };
  std::function<std::vector<UnusualCase>(const CheckedRun&)> find_unusual_cases = [](const CheckedRun&) {
    return std::vector<UnusualCase>();
  };
  // PNG files, by name, of these cases and of augmented samples from them.
  std::function<std::map<std::string, std::string>(CheckedRun&, const std::vector<std::size_t>& cases, Heartbeat&)>
      draw_previews = {};
  std::function<std::vector<Gallery>(const RunFolder&, const Manifest&)> galleries = {};
};

}  // namespace trainer
