#include "run/training/fold_summary.h"

#include <algorithm>

#include "base/csv.h"
#include "base/log.h"
#include "checkpoint/run_results.h"
#include "report/scores.h"
#include "system/text.h"
#include "task/task.h"

namespace trainer {
namespace {

constexpr int fold_summary_format = 1;

// Folds that were started on different days could have seen different files, or have been split differently.
void require_same_cases(const Manifest& first, const Manifest& other, const RunFolder& folder) {
  const auto is_same = [](const CaseRecord& a, const CaseRecord& b) {
    return a.name == b.name && (a.checksum == b.checksum || a.role == Role::left_out || b.role == Role::left_out);
  };
  const Json::json_pointer split("/data/split");
  if (std::ranges::equal(first.cases, other.cases, is_same) && first.config.at(split) == other.config.at(split)) return;
  throw Error(ExitCode::bad_data,
              "{}: was trained on other data than fold_0, or with another data.split. Delete the outdated folds, and "
              "run this again.",
              folder.root);
}

std::string cell_of(const Json& value) {
  if (value.is_string()) return to_csv_name(value);
  return value.is_null() ? "" : to_line(value);
}

std::string csv_row(const std::vector<Json>& values) {
  std::vector<std::string> cells;
  std::ranges::transform(values, std::back_inserter(cells), cell_of);
  return join(cells, ",") + "\n";
}

Json end_of(const Json& interval, int index) { return interval.is_null() ? Json() : interval.at(index); }

std::string class_table(const Json& summary, const Scores& scores) {
  const Metric& metric = scores.metric;
  const auto row = [&](std::vector<Json> cells, const std::function<Json(const std::string&)>& cell_in) {
    std::ranges::transform(metric.class_columns, std::back_inserter(cells), cell_in);
    return csv_row(cells);
  };
  std::string table =
      row({"class", metric.of_class, "low", "high", "cases"}, [](const std::string& column) { return column; });
  for (const Json& each : summary.at("classes")) {
    table += row({each.at("name"), each.at(metric.of_class), end_of(each.at("interval"), 0),
                  end_of(each.at("interval"), 1), each.at("cases")},
                 [&](const std::string& column) { return each.value(column, Json()); });
  }
  const Json& interval = summary.at("interval");
  return table +
         row({metric.name, summary.at(metric.name), end_of(interval, 0), end_of(interval, 1), scores.cases.size()},
             [](const std::string&) { return Json(); });
}

// A row for each class that a case has a result for.
std::string case_table(const Scores& scores, const std::map<std::string, Json>& origins) {
  std::vector<std::string> rows(scores.cases.size());
  for (const Scores::Class& each : scores.classes) {
    for (const Scores::Entry& entry : each.entries) {
      const std::string& name = scores.cases[entry.case_index];
      std::vector cells{Json(name), origins.at(name).at("fold"), origins.at(name).value("group", Json()),
                        Json(each.name)};
      std::ranges::copy(entry.cells, std::back_inserter(cells));
      rows[entry.case_index] += csv_row(cells);
    }
  }
  return "case,fold,group,class," + join(scores.metric.case_columns, ",") + "\n" + join(rows, "");
}

}  // namespace

Json summarize_folds(const CrossValidationFolder& folder, int folds) {
  if (auto stored = present_summary(folder); stored && std::ranges::all_of(folder.results(), is_present))
    return *stored;
  const Manifest first = read_manifest(folder.fold(0).manifest()).value();
  const Task& task = task_of(first.plan);
  const std::string metric = task.metric(first.plan).name;
  std::vector<Json> case_results;
  std::map<std::string, Json> origins;
  Json by_fold = Json::array();
  for (int number = 0; number < folds; ++number) {
    const RunFolder fold = folder.fold(number);
    const Manifest manifest = read_manifest(fold.manifest()).value();
    require_same_cases(first, manifest, fold);
    if (!is_present(fold.case_results())) {
      throw BadFile(fold.case_results(),
                    "is missing. Delete that fold's model.safetensors, and run this again "
                    "to validate it anew.");
    }
    case_results.push_back(read_json(fold.case_results()));
    const Json own = read_json(fold.summary());
    by_fold.push_back({{"step", own.at("step")}, {metric, own.at(metric)}, {"left_out", own.at("left_out")}});
    for (const CaseRecord& record : manifest.cases) {
      if (record.role != Role::validation || !origins.try_emplace(record.name, Json{{"fold", number}}).second) continue;
      if (!record.group().empty()) origins[record.name]["group"] = record.group();
    }
  }

  const auto unscored =
      std::ranges::count_if(first.cases, [&](const CaseRecord& record) { return !origins.contains(record.name); });
  if (unscored > 0)
    log::warn("{} of {} cases are validated in no fold, so the summary leaves them out", unscored, first.cases.size());

  Json merged = task.merge_folds(first.plan, case_results);
  const Scores scores = read_scores(merged, folder.root);
  std::vector<std::string> groups;
  for (const std::string& name : scores.cases) groups.push_back(origins.at(name).value("group", ""));
  for (const auto& [name, result] : merged["cases"].items()) result.update(origins.at(name));
  const std::vector<double> values = scores.evaluate();
  const std::vector<Json> intervals =
      bootstrap_intervals(groups, cost_of(scores), [&](auto counts) { return scores.evaluate(counts); });
  for (std::size_t c = 1; const Scores::Class& each : scores.classes) {
    merged["classes"][each.key].update(Json{{"name", each.name},
                                            {scores.metric.of_class, number_or_null(values[c])},
                                            {"interval", intervals[c]},
                                            {"cases", each.entries.size()}});
    ++c;
  }
  Json summary{{"version", fold_summary_format}, {"metric", metric}, {metric, number_or_null(values[0])},
               {"interval", intervals[0]},       {"folds", by_fold}, {"classes", nullptr}};
  summary.update(merged);

  const Ledger ledger = folder.ledger();
  ledger.write(folder.class_table(), to_csv_file(class_table(summary, scores)));
  ledger.write(folder.case_table(), to_csv_file(case_table(scores, origins)));
  ledger.write(folder.summary(), to_pretty(summary));
  return summary;
}

std::string format_fold_summary(const Json& summary) {
  constexpr std::string_view row = "{:<28} {:>7} {:>19} {:>6}{}\n";
  const Scores scores = read_scores(summary, "");
  std::string text;
  for (int number = 0; const Json& fold : summary.at("folds"))
    text += fmt::format("{:<28} {:>7}\n", fmt::format("fold {}", number++), format_score(fold.at(scores.metric.name)));
  if (summary.contains("postprocessing")) text += describe_postprocessing(summary) + "\n";
  text += "\n" + fmt::format(row, "out of fold", scores.metric.of_class, "95% interval", "cases", "");
  for (const Json& each : summary.at("classes")) {
    text += fmt::format(row, each.at("name").get<std::string>(), format_score(each.at(scores.metric.of_class)),
                        format_interval(each.at("interval")), each.at("cases").get<int>(),
                        each.value("misses", 0) > 0 ? fmt::format("  missed in {}", each.value("misses", 0)) : "");
  }
  return text +
         fmt::format(row, scores.metric.name, format_score(summary.at(scores.metric.name)),
                     format_interval(summary.at("interval")), scores.cases.size(),
                     name_unscored_classes(summary.at("classes"), scores.metric.of_class)) +
         format_lesion_table(summary.at("classes"));
}

}  // namespace trainer
