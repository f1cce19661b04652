#pragma once

#include <string>
#include <vector>

#include "config/plan.h"
#include "predict/patch_model.h"

namespace trainer {

constexpr const char* predictions_name = "predictions.csv";

struct Classified {
  std::string name;
  std::vector<float> scores;   // of each class, before any softmax or sigmoid
  std::vector<float> answers;  // 0, 1 or unknown_answer; none outside validation
};

// `view` is from view_to_classify. Throws NotFinite.
std::vector<float> classify(const Image& view, const PatchModel& model);

// {"top1", "top5", "map", "pictures", "classes"}. A picture counts for the first two if it has a class, and is right
// if one of its classes is among the highest. A class counts for the mean average precision if a picture has it.
Json summarize(const std::vector<Classified>& pictures, const Head& head);
std::string format_classification(const Json& summary);

// A row for each picture: its name, its likeliest class with that probability, and every class's.
std::string to_csv(const std::vector<Classified>& pictures, const Head& head);

}  // namespace trainer
