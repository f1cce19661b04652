#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/json.h"

// What a mean Dice hides, for a class that some cases lack or that has several parts.
namespace trainer {

struct LesionMetric {
  const char* name;   // its key in summaries
  const char* title;  // for people
};

constexpr auto lesion_metrics = std::to_array<LesionMetric>({{"dice_where_present", "Dice where present"},
                                                             {"healthy_marked", "healthy cases marked"},
                                                             {"sensitivity", "lesion sensitivity"},
                                                             {"false_per_scan", "false positives per scan"},
                                                             {"f1", "lesion F1"},
                                                             {"dice", "lesion-wise Dice"}});

// Of one class.
class LesionScores {
 public:
  // Adds the next case's result, in which the class has this `key`.
  void add(const Json& result, const std::string& key);

  // Whether the class is absent from a case or has several lesions in one, and all results count lesions.
  bool apply() const { return has_lesions_ && is_telling_ && is_complete_; }

  // Each of lesion_metrics, as if each case came `counts` times. NaN where no case has a result.
  std::vector<double> evaluate(std::span<const int> counts) const;

  // Those by name, with the numbers of "healthy_cases" and of true "lesions".
  Json summary() const;

 private:
  // One case's share of each sum.
  struct Sums {
    double scans = 0;  // that are annotated
    double healthy = 0;
    double marked = 0;
    double dice = 0;
    double found = 0;
    double missed = 0;
    double false_positives = 0;
    double with_any_lesion = 0;
    double lesion_dice = 0;
  };

  double total(double Sums::* term, std::span<const int> counts) const;

  std::vector<Sums> cases_;
  bool has_lesions_ = false;  // true or false ones
  bool is_telling_ = false;
  bool is_complete_ = true;
};

// The lesion metrics and clDice of a summary's classes as the rows of a table, with its header. Empty if none has any.
std::vector<std::vector<std::string>> lesion_table(const Json& classes);

// The same as text, with a blank line in front.
std::string format_lesion_table(const Json& classes);

}  // namespace trainer
