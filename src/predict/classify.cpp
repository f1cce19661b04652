#include "predict/classify.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/csv.h"
#include "base/statistics.h"
#include "predict/sliding_window.h"

namespace trainer {
namespace {

double log_sum_exp(const std::vector<float>& scores) {
  const double highest = std::ranges::max(scores);
  double sum = 0;
  for (const float score : scores) sum += std::exp(score - highest);
  return highest + std::log(sum);
}

std::vector<double> probabilities_of(const std::vector<float>& scores, HeadTarget target) {
  const double total = log_sum_exp(scores);
  std::vector<double> probabilities;
  probabilities.reserve(scores.size());
  for (const double score : scores) {
    probabilities.push_back(target == HeadTarget::whole_case ? std::exp(score - total) : 1 / (1 + std::exp(-score)));
  }
  return probabilities;
}

// How many wrong classes score at least as high as the best right one, so that a tie is no success.
std::optional<std::int64_t> rank_of(const Classified& picture) {
  std::optional<float> best;
  for (std::size_t i = 0; i < picture.scores.size(); ++i) {
    if (picture.answers[i] == 1 && best < picture.scores[i]) best = picture.scores[i];
  }
  if (!best) return std::nullopt;
  std::int64_t rank = 0;
  for (std::size_t i = 0; i < picture.scores.size(); ++i)
    rank += picture.answers[i] == 0 && picture.scores[i] >= *best ? 1 : 0;
  return rank;
}

Json ratio(double part, std::size_t whole) { return whole == 0 ? Json() : Json(part / static_cast<double>(whole)); }

}  // namespace

std::vector<float> classify(const Image& view, const PatchModel& model) {
  std::vector<float> scores = model(view).classes;
  if (!std::ranges::all_of(scores, [](float score) { return std::isfinite(score); })) throw NotFinite();
  return scores;
}

Json summarize(const std::vector<Classified>& pictures, const Head& head) {
  std::vector<std::int64_t> ranks;
  std::vector<double> totals;  // without them, scores compare as their probabilities do
  for (const Classified& picture : pictures) {
    if (const auto rank = rank_of(picture)) ranks.push_back(*rank);
    totals.push_back(head.target == HeadTarget::whole_case ? log_sum_exp(picture.scores) : 0);
  }
  const auto within = [&](int top) {
    return ratio(static_cast<double>(std::ranges::count_if(ranks, [&](auto rank) { return rank < top; })),
                 ranks.size());
  };
  Json classes = Json::object();
  std::vector<double> precisions;
  for (std::size_t c = 0; c < head.names.size(); ++c) {
    std::vector<double> yes;
    std::vector<double> no;
    for (std::size_t i = 0; i < pictures.size(); ++i) {
      if (pictures[i].answers[c] >= 0)
        (pictures[i].answers[c] == 1 ? yes : no).push_back(pictures[i].scores[c] - totals[i]);
    }
    classes[head.names[c]] = {{"ap", yes.empty() ? Json() : Json(precisions.emplace_back(average_precision(yes, no)))},
                              {"pictures", yes.size()}};
  }
  return {{"top1", within(1)},
          {"top5", within(5)},
          {"map", ratio(std::reduce(precisions.begin(), precisions.end()), precisions.size())},
          {"pictures", pictures.size()},
          {"classes", classes}};
}

std::string format_classification(const Json& summary) {
  std::string text;
  for (const auto& [key, title] : {std::pair("top1", "top-1"), std::pair("top5", "top-5"), std::pair("map", "mAP")}) {
    const Json& figure = summary.at(key);
    text +=
        fmt::format("{:<9} {:>6}\n", title, figure.is_null() ? "none" : fmt::format("{:.4f}", figure.get<double>()));
  }
  return text + fmt::format("{:<9} {:>6}\n", "pictures", summary.at("pictures").get<int>());
}

std::string to_csv(const std::vector<Classified>& pictures, const Head& head) {
  std::string text = "file,class,score";
  for (const std::string& name : head.names) text += "," + to_csv_cell("score:" + name);
  for (const Classified& picture : pictures) {
    const std::vector<double> probabilities = probabilities_of(picture.scores, head.target);
    const auto best = std::ranges::max_element(picture.scores) - picture.scores.begin();
    // After "./", no spreadsheet takes a name for a number, a date or a formula, and it is still the file's path.
    text += fmt::format("\n{},{},{:.9g},{:.9g}", to_csv_cell("./" + picture.name), to_csv_cell(head.names[best]),
                        probabilities[best], fmt::join(probabilities, ","));
  }
  // Without a byte order mark, Excel reads UTF-8 as the local code page.
  const bool plain = std::ranges::all_of(text, [](unsigned char letter) { return letter < 128; });
  return (plain ? "" : "\xef\xbb\xbf") + text + "\n";
}

}  // namespace trainer
