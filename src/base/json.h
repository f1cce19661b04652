#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/error.h"

namespace trainer {

// Keys keep their order: it carries meaning in nnU-Net's files, and people read ours.
using Json = nlohmann::ordered_json;

// Throws BadFile for the byte order mark of UTF-16.
void require_utf8(std::string_view text, const fs::path& source);

// Throws BadFile, naming `source`, the line and the column. Takes a byte order mark; refuses repeated keys.
Json parse_json(std::string_view text, const fs::path& source);
Json read_json(const fs::path& path);

// Never throws: bytes that are not UTF-8, as file names can have, become U+FFFD.
std::string to_line(const Json& value);
std::string to_pretty(const Json& value);

// A JSON object with a last key, "checksum", over the rest. Reading checks it, removes it, and throws BadFile.
std::string to_sealed(Json object);
Json read_sealed(const fs::path& path);

}  // namespace trainer

// Gives a struct to_json and from_json. A missing key keeps the member's default, so that a format can gain keys.
#define TRAINER_JSON(Type, ...) NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Type, __VA_ARGS__)
