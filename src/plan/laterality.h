#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/occurrences.h"

// Finds the classes that mirroring would turn into one another, such as the left and the right kidney.
namespace trainer {

enum class Side { left, right };

// Why an axis must not be mirrored.
struct Laterality {
  int axis = 0;
  std::vector<std::string> classes;              // a pair; or one class, if only its name gives it a side
  std::vector<std::string> reversed_cases = {};  // the few in which the pair lies the other way round
};

// The side that a word of the name gives, as in "parotid_left", "Kidney R" or "LeftLung".
std::optional<Side> side_named_in(const std::string& name);

// Two classes are a pair if they have about the same volume, and lie side by side along one axis, in the same order in
// nearly every case. Any other class whose name has a side rules out x, which runs from left to right.
std::vector<Laterality> find_laterality(const std::vector<ClassOccurrences>& classes);

}  // namespace trainer
