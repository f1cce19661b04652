#include "report/fold_status.h"

#include "checkpoint/run_results.h"
#include "report/status.h"
#include "storage/folder_lock.h"
#include "telemetry/json_lines.h"

namespace trainer {
namespace {

// A fold that needs attention speaks for all, and otherwise one that runs.
int urgency(const Json& status) {
  constexpr std::array order{"finished", "waiting", "stopped", "preparing", "training",
                             "paused",   "stalled", "dead",    "failed"};
  return static_cast<int>(std::ranges::find(order, text_in(status, "state")) - order.begin());
}

}  // namespace

Json read_fold_status(const CrossValidationFolder& folder) {
  std::vector<Json> started;
  Json folds = Json::array();
  for (int number = 0, count = count_stored_folds(folder); number < count; ++number) {
    Json own{{"state", "waiting"}, {"step", 0}, {"steps", nullptr}};
    if (is_present(folder.fold(number).events())) {
      Json& status = started.emplace_back(read_status(folder.fold(number)));
      status["detail"] = fmt::format("fold {}: {}", number, text_in(status, "detail"));
      for (const char* key : {"state", "step", "steps"}) own[key] = status[key];
    }
    folds.push_back(own);
  }

  Json whole{{"state", "stopped"},     {"detail", ""},          {"loss", nullptr},
             {"pseudo_dice", nullptr}, {"checkpoint", nullptr}, {"last_exit", nullptr}};
  if (!started.empty()) whole = std::ranges::max(started, {}, urgency);
  if (!is_running(whole) && holder_of(folder.root)) {
    whole.update({{"state", "preparing"}, {"detail", "the folds are being prepared or summarised"}});
  } else if (whole["state"] == "finished" || started.empty()) {
    const bool is_done = present_summary(folder).has_value();
    whole.update({{"state", is_done ? "finished" : "stopped"},
                  {"detail", is_done ? "finished" : "no fold is running. Run trainer crossval to continue."}});
  }

  const Json usual_steps = started.empty() ? Json() : started[0]["steps"];
  std::int64_t step = 0;
  std::int64_t steps = 0;
  for (const Json& fold : folds) {
    step += fold["step"].get<std::int64_t>();
    if (usual_steps.is_number()) steps += (fold["steps"].is_number() ? fold["steps"] : usual_steps).get<std::int64_t>();
  }
  whole.update({{"step", step},
                {"steps", usual_steps.is_number() ? Json(steps) : Json()},
                {"seconds_left", nullptr},
                {"restarts", Json::array()},
                {"quarantined", Json::array()},
                {"warnings", Json::object()},
                {"folds", folds}});
  for (const Json& status : started) {
    for (const char* key : {"restarts", "quarantined"})
      whole[key].insert(whole[key].end(), status[key].begin(), status[key].end());
    whole["warnings"].update(status["warnings"]);
  }
  return whole;
}

}  // namespace trainer
