#include "task/segmentation/head.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "system/text.h"

namespace trainer {
namespace {

constexpr std::size_t most_case_classes = 100;

std::vector<std::string> case_classes(const std::vector<CheckedCase>& cases, const std::string& field) {
  std::set<std::pair<double, std::string>> ordered;  // so that 2 comes before 10
  for (const CheckedCase& checked : cases) {
    const std::string& name = checked.files.case_class;
    if (!name.empty()) ordered.emplace(parse_number<int>(name).value_or(0), name);
  }
  std::vector<std::string> names;
  for (const auto& [number, name] : ordered) names.push_back(name);
  if (names.size() < 2 || names.size() > most_case_classes) {
    throw Error(ExitCode::bad_config,
                "classification.field is {}, which has {} different values among the cases; expected 2 to {}. Name a "
                "key of the datalist or of kits23.json, or a column of a dataset's table.",
                field, names.size(), most_case_classes);
  }
  return names;
}

}  // namespace

Head plan_head(const SegmentationKeys& keys, const Labeling& labeling, const std::vector<CheckedCase>& cases,
               std::vector<CaseRecord>& records) {
  Head head;
  head.target = keys.head;
  if (keys.head == HeadType::multi_label) {
    for (const Target& target : labeling.targets) head.names.push_back(target.name);
  }
  if (keys.head != HeadType::single_label) return head;

  for (const int target : find_targets(labeling, keys.within, "classification.within")) {
    std::ranges::copy(labeling.targets[target].classes, std::back_inserter(head.within));
  }
  head.names = case_classes(cases, keys.class_field.value());
  std::map<std::string, int> counts;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const std::string& name = cases[i].files.case_class;
    if (records[i].role == Role::training) ++counts[name.empty() ? "unknown" : name];
    if (!name.empty())
      records[i].case_class = static_cast<int>(std::ranges::find(head.names, name) - head.names.begin());
  }
  std::vector<std::string> shown;
  shown.reserve(counts.size());
  for (const auto& [name, count] : counts) shown.push_back(fmt::format("{} {}", count, name));
  log::info("{} among the training cases: {}", keys.class_field.value(), join(shown, ", "));
  return head;
}

}  // namespace trainer
