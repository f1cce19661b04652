#pragma once

#include <functional>
#include <optional>
#include <string>

namespace trainer {

// Gives a text's first capture group, or else the whole match. None if there is no match.
using GroupPattern = std::function<std::optional<std::string>(const std::string&)>;

// RE2 matches in linear time. A pattern with look-ahead or back-references, which it lacks, goes to PCRE2 with a limit
// on its work. Both this and the result throw Error, naming `key`.
GroupPattern compile_group_pattern(const std::string& pattern, const std::string& key);

}  // namespace trainer
