#include "train/held_out.h"

#include "predict/sliding_window.h"
#include "train/decisions.h"

namespace trainer {

Json outcome_of(const std::function<Json()>& score) {
  try {
    return {{"scores", score()}};
  } catch (const BadCase& fault) {
    return {{"fault", fault.what()}};
  } catch (const NotFinite&) {
    return {};
  }
}

std::optional<Json> accept_outcome(const Run& run, const Json& outcome, std::size_t index, std::int64_t step) {
  if (outcome.is_null()) throw NotFinite();
  if (outcome.contains("scores")) return std::optional(outcome["scores"]);
  quarantine(run, index, step + 1, outcome["fault"]);
  return std::nullopt;
}

}  // namespace trainer
