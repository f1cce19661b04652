#pragma once

#include "checkpoint/journal.h"
#include "cli/new_run.h"
#include "team/team.h"

// Rank 0 checks, plans and prepares a run. The others are told of it, and read none of its files: on a network file
// system, what one node has just written may not be what another sees.
namespace trainer {

struct Briefing {
  CheckedRun run;
  Json decisions;                     // the journal's
  std::vector<std::string> repaired;  // as in Run
};

// Returns the hardware for the manifest, which has that of the others where it, or their build, differs from rank 0's.
Json brief_followers(Team& team, const Manifest& manifest, const Journal& journal,
                     const std::vector<std::string>& repaired);

// The run as a follower sees it: with its own paths, device and deadlines. Throws Error if its config differs from rank
// 0's in anything else.
Briefing await_briefing(Team& team, const Config& requested);

}  // namespace trainer
