#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "config/plan.h"

namespace trainer {

struct CaseFiles {
  int dataset = 0;
  std::string id;    // "hippocampus_001"
  std::string name;  // "Task04_Hippocampus/hippocampus_001"
  fs::path image;
  fs::path label;
};

// The cases of all of a run's datasets, by dataset and then by id.
struct Collection {
  std::vector<std::string> channel_names;
  std::vector<ClassLabel> classes;
  std::vector<CaseFiles> cases;
};

// Reads each dataset.json, in the Decathlon's layout; it opens no scan. Throws Error with ExitCode::bad_data.
Collection list_cases(const std::vector<DatasetConfig>& datasets);

}  // namespace trainer
