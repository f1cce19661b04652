#include "train/records.h"

#include "base/log.h"
#include "system/text.h"

namespace trainer {
namespace {

double rounded(double seconds) { return std::round(seconds * 1e6) / 1e6; }

// A resumed run validates the step of its checkpoint again, and TensorBoard must not get that twice.
bool was_validated(const RunFolder& folder, std::int64_t step) {
  bool validated = false;
  const std::string events = read_whole_lines(folder.events());
  for (const auto line : split(events, '\n')) {
    const Json event = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!event.is_object() || !event.contains("step")) continue;
    const Json kind = event.value("event", Json());
    if (kind == "validated" && event["step"] == step) validated = true;
    if ((kind == "started" || kind == "resumed") && event["step"] < step) validated = false;
  }
  return validated;
}

// For the records that training does not depend on.
template <class Record, class Open>
void open_or_do_without(std::optional<Record>& record, std::string_view name, Open open) {
  record.reset();
  try {
    open();
  } catch (const Error& error) {
    record.reset();
    log::warn("{} This start writes no {}.", error.what(), name);
  }
}

}  // namespace

Records::Records(const Run& run) : run_(run), metrics_(real_file_system(), run.folder.metrics()) {}

std::int64_t Records::rewind(std::int64_t step, std::string_view unsynced) {
  timing_ = Json();
  open_or_do_without(timings_, "timings",
                     [&] { timings_.emplace(real_file_system(), run_.folder.timings()).rewind(step, ""); });
  open_or_do_without(board_, "TensorBoard files", [&] {
    if (!run_.config().log.tensorboard) return;
    validated_step_ = was_validated(run_.folder, step) ? step : -1;
    board_.emplace(run_.folder.tensorboard(), step + 1);
  });
  return metrics_.rewind(step, unsynced);
}

void Records::add_step(std::int64_t step, const Json& line, const StepTimes& times) {
  write_timing();
  metrics_.record(step, line);
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  timed_step_ = step;
  timing_ = {{"waiting", rounded(times.waiting)}, {"computing", rounded(times.computing)}, {"saving", 0}};
  if (board_) board_->record(step, "train", line);
  timing_["ended"] = rounded(now.count());
}

void Records::add_saving(double seconds) {
  if (timing_.is_null()) return;
  timing_["saving"] = rounded(seconds);
  write_timing();
}

void Records::write_timing() {
  if (timing_.is_null()) return;
  if (timings_) timings_->record(timed_step_, timing_);
  timing_.erase("ended");
  if (board_) board_->record(timed_step_, "seconds", timing_);
  timing_ = Json();
}

void Records::add_validation(std::int64_t step, const Json& summary) {
  if (!board_ || std::exchange(validated_step_, step) == step) return;
  const char* name = run_.manifest.plan.score_name();
  Json scores{{name, summary[name]}};
  const Json classes = summary.value("classes", Json::object());
  for (const auto& [label, figures] : classes.items()) {
    if (figures.contains("dice")) scores["dice/" + figures.value("name", label)] = figures["dice"];
  }
  board_->record(step, "validation", scores);
}

bool Records::flush(Duration patience) {
  write_timing();
  if (timings_) timings_->flush(patience);
  if (board_) board_->flush(patience);
  return metrics_.flush(patience);
}

}  // namespace trainer
