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
  std::vector<std::string> reversed_cases = {};  // in which the pair lies the other way round from most
};

// The side that a word of the name gives, as in "parotid_left", "Kidney R" or "LeftLung".
std::optional<Side> side_named_in(const std::string& name);

// Whether that is a side of the body. The heart's left and right parts are no mirror images, and lie any way round.
bool has_side_of_body(const std::string& name);

// Whether two names differ only in their side of the body.
bool are_mirror_names(const std::string& first, const std::string& second);

// Two classes are a pair if they have a similar volume, and lie side by side along one axis, in the same order in
// nearly every case. Mirror names need neither the same volume nor the same order. Any other class whose name has a
// side rules out x, which runs from left to right.
std::vector<Laterality> find_laterality(const std::vector<ClassOccurrences>& classes, bool is_ras = false);

}  // namespace trainer
