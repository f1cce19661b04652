#include "distributed/rank_exit.h"

#include "base/json.h"

namespace trainer {

std::string encode(const RankExit& rank_exit) {
  return to_line(Json::array({rank_exit.rank, rank_exit.code, rank_exit.message}));
}

RankExit decode_rank_exit(const std::string& text) {
  const Json fields = from_line(text);
  return {.rank = fields.at(0), .code = fields.at(1), .message = fields.at(2)};
}

RankExit outcome_for(const Ranks& ranks, const RankExit& rank_exit, bool signalled) {
  RankExit outcome = rank_exit;
  if (rank_exit.code == ExitCode::stopped && !signalled && !ranks.on_one_node()) {
    outcome.code = ExitCode::io_error;
    outcome.message = "another node was asked to stop, and the work is saved. Start this one again to wait for it.";
  } else if (rank_exit.rank != ranks.rank && rank_exit.code != ExitCode::ok && rank_exit.code != ExitCode::stopped) {
    outcome.message = fmt::format("rank {} has ended the run: {}", rank_exit.rank, rank_exit.message);
    if (rank_exit.code == ExitCode::no_gpu) outcome.code = ExitCode::io_error;
  }
  return outcome;
}

}  // namespace trainer
