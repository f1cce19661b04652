#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/plan.h"
#include "image/overlap.h"

// The work that opens users' scans. It runs in decoder processes, so its arguments and results travel as JSON.
// Faults of the scans are BadFile and IoError; any other Error is not theirs.
namespace trainer {

// What planning needs to know about a case.
struct Survey {
  std::string checksum;
  Int3 shape{};  // in the canonical orientation, like the spacing
  Real3 spacing{};
  std::vector<std::vector<float>> quantiles;  // for each channel, evenly spread over the foreground's values
  std::vector<int> classes;                   // that the mask has, bar the background
  std::vector<std::string> warnings;
};
TRAINER_JSON(Survey, checksum, shape, spacing, quantiles, classes, warnings)

struct SurveyJob {
  std::string image;
  std::string label;
  std::int64_t channels = 0;
  std::vector<ClassLabel> classes;
  bool with_quantiles = false;
};
TRAINER_JSON(SurveyJob, image, label, channels, classes, with_quantiles)

Survey survey_case(const SurveyJob& job);

// Throws BadFile, naming `image`, if a scan's spacing is so far from the planned one that one of them must be wrong.
void require_plausible_spacing(const fs::path& image, const Int3& shape, const Real3& spacing,
                               const Preprocessing& plan);

struct PrepareJob {
  std::string image;
  std::string label;     // empty for a scan to predict, like the checksum
  std::string checksum;  // that the case must still have
  Preprocessing preprocessing;
  std::string destination;
};
TRAINER_JSON(PrepareJob, image, label, checksum, preprocessing, destination)

// Writes a prepared case, and returns the warnings.
std::vector<std::string> prepare_case(const PrepareJob& job);

struct CompareJob {
  std::string truth;
  std::string prediction;
};
TRAINER_JSON(CompareJob, truth, prediction)

Overlaps compare_masks(const CompareJob& job);

}  // namespace trainer
