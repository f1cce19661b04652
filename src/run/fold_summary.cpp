#include "run/fold_summary.h"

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
  if (std::ranges::equal(first.cases, other.cases, is_same) &&
      first.config.value(split, "ids") == other.config.value(split, "ids"))
    return;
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
  const bool of_masks = scores.metric == "mean_dice";
  const auto row = [&](std::vector<Json> cells, const Json& surface_dice, const Json& hd95) {
    if (of_masks) cells.insert(cells.end(), {surface_dice, hd95});
    return csv_row(cells);
  };
  std::string table = row({"class", scores.class_metric, "low", "high", "cases"}, "surface_dice", "hd95");
  for (const Json& each : summary.at("classes")) {
    table += row({each.at("name"), each.at(scores.class_metric), end_of(each.at("interval"), 0),
                  end_of(each.at("interval"), 1), each.at("cases")},
                 each.value("surface_dice", Json()), each.value("hd95", Json()));
  }
  const Json& interval = summary.at("interval");
  return table +
         row({scores.metric, summary.at(scores.metric), end_of(interval, 0), end_of(interval, 1), scores.cases.size()},
             {}, {});
}

// A row for each case, and for masks or multi-label images, for each of its classes.
std::string case_table(const Json& summary, const Scores& scores) {
  const std::map<std::string, std::string> columns{
      {"mean_dice", "dice,surface_dice,hd95"}, {"top1", "predicted,correct"}, {"map", "present,logit"}};
  std::string table = "case,fold,group,class," + columns.at(scores.metric) + "\n";
  for (const auto& [name, result] : summary.at("cases").items()) {
    const auto add = [&](const std::string& class_name, std::vector<Json> cells) {
      cells.insert(cells.begin(), {Json(name), result.at("fold"), result.value("group", Json()), Json(class_name)});
      table += csv_row(cells);
    };
    if (scores.metric == "top1") {
      add(scores.classes[result.at("class")].name, {scores.classes[result.at("predicted")].name, result.at("correct")});
      continue;
    }
    for (std::size_t c = 0; c < scores.classes.size(); ++c) {
      const Scores::Class& each = scores.classes[c];
      if (scores.metric == "map") {
        if (result.at("targets")[c] >= 0) add(each.name, {result.at("targets")[c] == 1, result.at("logits")[c]});
      } else if (result.at("classes").contains(each.key)) {
        const Json& metrics = result.at("classes")[each.key];
        add(each.name, {metrics.at("dice"), metrics.value("surface_dice", Json()), metrics.value("hd95", Json())});
      }
    }
  }
  return table;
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
                    "is missing, as in runs of release 0.2.0. Delete that fold's model.safetensors, and run this again "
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
                                            {scores.class_metric, number_or_null(values[c])},
                                            {"interval", intervals[c]},
                                            {"cases", each.entries.size()}});
    ++c;
  }
  Json summary{{"version", fold_summary_format}, {"metric", metric}, {metric, number_or_null(values[0])},
               {"interval", intervals[0]},       {"folds", by_fold}, {"classes", nullptr}};
  summary.update(merged);

  const Ledger ledger = folder.ledger();
  ledger.write(folder.class_table(), to_csv_file(class_table(summary, scores)));
  ledger.write(folder.case_table(), to_csv_file(case_table(summary, scores)));
  ledger.write(folder.summary(), to_pretty(summary));
  return summary;
}

std::string format_fold_summary(const Json& summary) {
  constexpr std::string_view row = "{:<28} {:>7} {:>19} {:>6}{}\n";
  const Scores scores = read_scores(summary, "");
  std::string text;
  for (int number = 0; const Json& fold : summary.at("folds"))
    text += fmt::format("{:<28} {:>7}\n", fmt::format("fold {}", number++), format_score(fold.at(scores.metric)));
  if (summary.contains("postprocessing")) text += describe_postprocessing(summary["postprocessing"]) + "\n";
  text += "\n" + fmt::format(row, "out of fold", scores.class_metric, "95% interval", "cases", "");
  for (const Json& each : summary.at("classes")) {
    text += fmt::format(row, each.at("name").get<std::string>(), format_score(each.at(scores.class_metric)),
                        format_interval(each.at("interval")), each.at("cases").get<int>(),
                        each.value("misses", 0) > 0 ? fmt::format("  missed in {}", each.value("misses", 0)) : "");
  }
  return text + fmt::format(row, scores.metric, format_score(summary.at(scores.metric)),
                            format_interval(summary.at("interval")), scores.cases.size(),
                            name_unscored_classes(summary.at("classes"), scores.class_metric));
}

}  // namespace trainer
