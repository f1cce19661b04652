#pragma once

#include <string>

#include "base/ranks.h"
#include "system/exit_code.h"

// How ranks end. A follower that must end posts a plea. Rank 0 then saves what it can and posts its own ending as the
// verdict, and the followers end when they read it.
namespace trainer {

constexpr const char* plea_key = "plea";
constexpr const char* verdict_key = "verdict";

struct Ending {
  int rank = 0;  // whose it is
  ExitCode code = ExitCode::io_error;
  std::string message = {};
};

std::string encode(const Ending& ending);
Ending decode_ending(const std::string& text);

// What `ending`, its own or another's, means for this rank. Codes that no restart can mend are shared. A lost GPU is
// its own node's affair, and so is a stop, unless this rank was `signalled` too: the other nodes start again and wait.
Ending outcome_for(const Ranks& ranks, const Ending& ending, bool signalled);

}  // namespace trainer
