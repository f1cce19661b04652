#include "report/result_sections.h"

#include <algorithm>
#include <numeric>

#include "checkpoint/run_results.h"
#include "report/chart.h"
#include "report/html.h"
#include "report/results.h"

namespace trainer {
namespace {

std::string dice_over_cases(const Scores& scores) {
  std::vector<Distribution> rows;
  for (const Scores::Class& each : scores.classes) {
    Distribution& row = rows.emplace_back(each.name);
    for (const Scores::Entry& entry : each.entries) row.cases.emplace_back(scores.cases[entry.case_index], entry.value);
  }
  return distribution_chart(rows, "Dice") +
         R"(<p class="note">Each dot is a case. A box spans the middle half, with a line at the median.</p>)";
}

std::string lesion_section(const fs::path& folder) {
  const CrossValidationFolder crossval{folder};
  const auto summary =
      is_present(crossval.description()) ? present_summary(crossval) : present_summary(RunFolder{folder});
  const auto rows = lesion_table(summary ? summary->at("classes") : Json::object());
  return rows.empty() ? "" : section("Lesions and thin structures", html_table(rows));
}

std::string confusion_matrix(const Scores& scores) {
  constexpr std::size_t most_classes_shown = 25;
  const auto& classes = scores.classes;
  std::map<std::pair<std::size_t, std::size_t>, int> counts;
  std::vector<int> errors(classes.size());
  for (std::size_t truth = 0; truth < classes.size(); ++truth) {
    for (const Scores::Entry& entry : classes[truth].entries) {
      ++counts[{truth, entry.predicted}];
      for (const std::size_t involved : {truth, entry.predicted})
        errors.at(involved) += truth != entry.predicted ? 1 : 0;
    }
  }
  std::vector<std::size_t> shown(classes.size());
  std::iota(shown.begin(), shown.end(), 0);
  std::ranges::stable_sort(shown, std::greater(), [&](std::size_t index) { return errors[index]; });
  shown.resize(std::min(shown.size(), most_classes_shown));
  std::ranges::sort(shown);

  std::string html = fmt::format(
      R"(<p class="note">Rows are the true classes, and columns the predicted ones.{}</p><div class="wide"><table class="matrix"><tr><th>)",
      shown.size() < classes.size() ? " These are the classes with the most errors." : "");
  for (const std::size_t predicted : shown) html += "<th>" + escape_html(classes[predicted].name);
  for (const std::size_t truth : shown) {
    html += "<tr><th>" + escape_html(classes[truth].name);
    for (const std::size_t predicted : shown) {
      const int count = counts[{truth, predicted}];
      const double fraction = count / std::max(static_cast<double>(classes[truth].entries.size()), 1.0);
      html += fmt::format(R"(<td style="background: rgb({} / {:.2f}) ">{})",
                          truth == predicted ? "0 158 115" : "213 94 0", 0.6 * fraction, count);
    }
  }
  return html + "</table></div>";
}

}  // namespace

std::string result_sections(const fs::path& folder) {
  try {
    const Scores scores = read_results(folder).scores;
    if (scores.metric.reducer == Reducer::mean_over_classes)
      return section("Dice over the validation cases", dice_over_cases(scores)) + lesion_section(folder);
    return scores.metric.reducer == Reducer::mean_over_cases ? section("Confusion matrix", confusion_matrix(scores))
                                                             : "";
  } catch (const BadFile&) {
    return "";  // it has not finished
  }
}

}  // namespace trainer
