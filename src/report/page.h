#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"

namespace trainer {

// Images of validation cases.
struct Gallery {
  struct Figure {
    std::string png;
    std::string failure;               // why there is no image, if `png` is empty
    std::vector<std::string> caption;  // its lines
  };

  std::string title;
  std::string note;
  std::vector<Figure> figures;
  std::vector<std::string> sources;  // the files that the images came from
};

// What a report needs from the run's task.
struct TaskReport {
  std::string metric;  // as the events name it
  std::string metric_title;
  std::vector<Gallery> galleries;
};

// The run as one HTML file, which has no script and fetches nothing. `ask_task` is called if the run has a manifest.
// `status` is from read_status().
std::string render_report(const RunFolder& folder, const Json& status,
                          const std::function<TaskReport(const Manifest&)>& ask_task);

}  // namespace trainer
