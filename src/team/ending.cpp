#include "team/ending.h"

#include "base/json.h"

namespace trainer {

std::string encode(const Ending& ending) { return to_line(Json::array({ending.rank, ending.code, ending.message})); }

Ending decode_ending(const std::string& text) {
  const Json fields = Json::parse(text);
  return {.rank = fields.at(0), .code = fields.at(1), .message = fields.at(2)};
}

Ending outcome_for(const Ranks& ranks, const Ending& ending, bool signalled) {
  Ending outcome = ending;
  if (ending.code == ExitCode::stopped && !signalled && !ranks.on_one_node()) {
    outcome.code = ExitCode::io_error;
    outcome.message = "another node was asked to stop, and the work is saved. Start this one again to wait for it.";
  } else if (ending.rank != ranks.rank && ending.code != ExitCode::ok && ending.code != ExitCode::stopped) {
    outcome.message = fmt::format("rank {} has ended the run: {}", ending.rank, ending.message);
    if (ending.code == ExitCode::no_gpu) outcome.code = ExitCode::io_error;
  }
  return outcome;
}

}  // namespace trainer
