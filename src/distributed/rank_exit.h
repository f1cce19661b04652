#pragma once

#include <string>

#include "base/ranks.h"
#include "system/exit_code.h"

// How ranks exit. A follower that must exit posts an exit request. Rank 0 then saves what it can and posts its own as
// the final exit, and the followers exit when they read it.
namespace trainer {

constexpr const char* exit_request_key = "plea";
constexpr const char* final_exit_key = "verdict";

struct RankExit {
  int rank = 0;  // whose it is
  ExitCode code = ExitCode::io_error;
  std::string message = {};
};

std::string encode(const RankExit& rank_exit);
RankExit decode_rank_exit(const std::string& text);

// What `ending`, its own or another's, means for this rank. Codes that no restart can fix are shared. A lost GPU
// concerns only its own node, and so does a stop, unless this rank was `signalled` too: the other nodes start again and
// wait.
RankExit outcome_for(const Ranks& ranks, const RankExit& rank_exit, bool signalled);

}  // namespace trainer
