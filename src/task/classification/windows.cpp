#include "task/classification/windows.h"

#include <re2/re2.h>

#include "base/spelling.h"
#include "inference/predictor.h"

namespace trainer {
namespace {

// The whole name counts, since "clear cell" and "triple negative" are findings.
bool means_no_finding(const std::string& name) {
  static const RE2 names("0|(healthy|normal)( .*)?|negative|neg|controls?|none|absent|false|clear|no|(no|without) .*");
  return RE2::FullMatch(loose_key(name), names);
}

std::ptrdiff_t likeliest(const std::vector<float>& logits) { return std::ranges::max_element(logits) - logits.begin(); }

}  // namespace

Verdict classify_windows(const Image& windows, const Plan& plan, const Predictor& model) {
  const auto channels = std::ssize(plan.preprocessing.channels);
  if (windows.channels == channels) return {.logits = classify(windows, model)};
  std::vector<std::vector<float>> all;
  Image window(windows.shape, channels);
  for (auto first = windows.voxels.begin(); first != windows.voxels.end(); first += std::ssize(window.voxels)) {
    std::copy_n(first, window.voxels.size(), window.voxels.begin());
    all.push_back(classify(window, model));
  }

  const auto is_clear = [&](const std::vector<float>& logits) {
    return means_no_finding(plan.head.names[likeliest(logits)]);
  };
  if (!std::ranges::all_of(all, is_clear)) std::erase_if(all, is_clear);
  Verdict verdict{.logits = std::vector<float>(all[0].size())};
  for (const std::vector<float>& logits : all) {
    verdict.is_ambiguous = verdict.is_ambiguous || likeliest(logits) != likeliest(all[0]);
    for (std::size_t c = 0; c < logits.size(); ++c) verdict.logits[c] += logits[c] / static_cast<float>(all.size());
  }
  return verdict;
}

}  // namespace trainer
