#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace trainer {

// Between the two nearest values, as in NumPy. `values` must not be empty.
template <class T>
double percentile(std::vector<T> values, double share) {
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - std::floor(place));
}

// AUC: the probability that a positive scores above a negative, with ties as half. Neither list may be empty.
inline double area_under_roc(const std::vector<double>& positives, std::vector<double> negatives) {
  std::ranges::sort(negatives);
  double wins = 0;
  for (const double score : positives) {
    const auto ties = std::ranges::equal_range(negatives, score);
    wins += static_cast<double>(ties.begin() - negatives.begin()) + (static_cast<double>(ties.size()) / 2);
  }
  return wins / static_cast<double>(positives.size() * negatives.size());
}

// The mean over the positives of the precision at each one's score, as in scikit-learn. There must be a positive.
inline double average_precision(std::vector<double> positives, std::vector<double> negatives) {
  std::ranges::sort(positives);
  std::ranges::sort(negatives);
  double sum = 0;
  for (const double score : positives) {
    const auto right = static_cast<double>(positives.end() - std::ranges::lower_bound(positives, score));
    sum += right / (right + static_cast<double>(negatives.end() - std::ranges::lower_bound(negatives, score)));
  }
  return sum / static_cast<double>(positives.size());
}

}  // namespace trainer
