#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/json.h"

// Reading JSON Lines files that a run may still be writing.
namespace trainer {

// A field that is a number, or text; none, or empty, if it is anything else.
std::optional<double> number_in(const Json& record, const char* key);
std::string text_in(const Json& record, const char* key);

// Each line that is a whole JSON object; none if there is no file.
void for_each_line(const fs::path& path, const std::function<void(const Json&)>& visit);
std::vector<Json> read_lines(const fs::path& path);

// The last of them, or null, without reading all.
Json last_line(const fs::path& path);

}  // namespace trainer
