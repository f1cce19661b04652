#include "train/stopping.h"

#include <algorithm>
#include <cmath>

#include "base/requests.h"
#include "train/decisions.h"

namespace trainer {
namespace {

constexpr const char* time_limit_key = "train.time_limit";
constexpr std::int64_t warm_up_steps = 2;  // of a process, which are too slow to say anything about the rest

std::string watched_metric(const Run& run) {
  if (run.config.validation.every_steps) return "validation";
  return run.quick_metric ? run.quick_metric->title : "";
}

}  // namespace

void Stopping::decide(std::int64_t step) {
  Proposal proposal = run_.group.is_leader() ? propose(step) : Proposal();
  if (run_.group.size() > 1) {
    const Json shared =
        from_line(run_.group.gather("the run's end", to_line(Json::array({proposal.reason, proposal.steps})))[0]);
    proposal = {.reason = shared[0], .steps = shared[1]};
  }
  if (proposal.steps > 0) reschedule(run_, step, proposal.steps);
  if (!proposal.reason.empty()) end_at(run_, step, proposal.reason);
}

Stopping::Proposal Stopping::propose(std::int64_t step) {
  const auto& limit = run_.config.train.time_limit;
  if (limit) count_time();
  const std::int64_t last_step = run_.last_step();
  if (step == 0) return {};
  if (step < last_step && finish_requested()) return {.reason = "request"};
  if (run_.journal.has_end()) return {};
  if (step < last_step && is_out_of_patience_) return {.reason = "train.patience"};
  if (!limit || step < run_.journal.decided_until()) return {};
  // Even an end at the planned step is journalled, so that no replay can move it.
  if (step >= last_step || seconds_ >= to_seconds(*limit)) return {.reason = time_limit_key};
  const std::int64_t steps = steps_that_fit(step);
  return {.steps = std::abs(steps - last_step) > (last_step - step) / 50 ? steps : 0};
}

void Stopping::count_time() {
  const double now = to_seconds(run_.heartbeat.awake_time());
  const double seconds = now - last_counted_.value_or(now);
  if (!std::exchange(last_counted_, now)) return;
  seconds_ += seconds;
  if (++steps_timed_ <= warm_up_steps) return;
  constexpr double fade = 0.9998;
  recent_seconds_ = (fade * recent_seconds_) + seconds;
  recent_steps_ = (fade * recent_steps_) + 1;
}

// It looks again once the measurement has doubled, or a quarter of the rest is done, so the journal stays short.
std::int64_t Stopping::steps_that_fit(std::int64_t step) {
  if (steps_timed_ < 2 * warm_up_steps || step < next_review_ || recent_seconds_ <= 0) return run_.last_step();
  const double more = (to_seconds(run_.config.train.time_limit.value()) - seconds_) * recent_steps_ / recent_seconds_;
  const std::int64_t left = std::llround(std::clamp(more, 1.0, static_cast<double>(run_.config.train.steps - step)));
  next_review_ = step + std::min(steps_timed_, left / 4);
  return step + left;
}

void Stopping::note_metric(std::int64_t step, double value, std::int64_t interval) {
  const std::optional<int> patience = run_.config.train.patience;
  if (!patience) return;
  if (!best_ || run_.metric.beats(value, *best_)) std::tie(best_, best_step_) = std::pair(value, step);
  is_out_of_patience_ = step - std::max(best_step_, run_.journal.last_extension(step)) >= *patience * interval;
}

void Stopping::add_to(TensorSet& state) const {
  if (run_.config.train.time_limit) state.metadata["seconds"] = to_line(seconds_);
  if (best_)
    state.metadata["patience"] = to_line({{"best", *best_}, {"step", best_step_}, {"watches", watched_metric(run_)}});
}

void Stopping::restore(const TensorSet& state) {
  const auto stored = [&](const char* key, const Json& fallback) {
    return state.metadata.contains(key) ? parse_json(state.metadata.at(key), "the checkpoint") : fallback;
  };
  seconds_ = stored("seconds", 0);
  Json patience = stored("patience", Json());
  // Values of different metrics cannot be compared.
  if (patience.is_object() && patience.at("watches") != watched_metric(run_)) patience = Json();
  best_ = patience.is_null() ? std::nullopt : std::optional<double>(patience.at("best"));
  best_step_ = patience.is_null() ? 0 : patience.at("step").get<std::int64_t>();
  is_out_of_patience_ = false;
  last_counted_.reset();
  next_review_ = 0;
}

}  // namespace trainer
