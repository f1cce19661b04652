#pragma once

#include <set>
#include <string>

#include "base/json.h"

namespace trainer {

// What some weights, and those that they started from, have seen: salted hashes of the cases' contents and groups. A
// patient's id is easy to guess, so it stays in the run's manifest, and is in no model and no export.
struct Lineage {
  std::string salt;  // a child has its parent's
  std::set<std::string> trained;
  std::set<std::string> held_out;
};
TRAINER_JSON(Lineage, salt, trained, held_out)

}  // namespace trainer
