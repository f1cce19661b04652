#include "base/json.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <vector>

#include "base/checksum.h"
#include "base/read_file.h"

namespace trainer {
namespace {

constexpr int deepest_nesting = 64;
constexpr std::int64_t largest_file = std::int64_t{1} << 30;

}  // namespace

void require_utf8(std::string_view text, const fs::path& source) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    throw BadFile(source, "is saved as UTF-16. Save it as UTF-8.");
  }
}

BadFile invalid_json(const fs::path& source, const Json::exception& error) {
  const std::string_view message = error.what();  // it starts with "[json.exception.parse_error.101] "
  return {source, "is not valid JSON: {}.", message.substr(message.find(' ') + 1)};
}

UnknownName::UnknownName(const fs::path& source, Json name, std::vector<std::string> known)
    : Error(ExitCode::bad_data, "{}: has the name {} where this release knows only {}. Use the release that wrote it.",
            source, to_line(name), fmt::join(known, ", ")),
      name_(std::move(name)),
      known_(std::move(known)) {}

std::size_t index_of_name(const Json& name, const std::vector<std::string>& known) {
  const auto found = name.is_string() ? std::ranges::find(known, name.get<std::string>()) : known.end();
  if (found == known.end()) throw UnknownName("a stored file", name, known);
  return static_cast<std::size_t>(found - known.begin());
}

Json parse_json(std::string_view text, const fs::path& source) {
  require_utf8(text, source);
  std::vector<std::set<std::string>> open_objects;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > deepest_nesting) throw BadFile(source, "is nested over {} levels deep.", deepest_nesting);
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key && !open_objects.back().insert(parsed.get<std::string>()).second) {
      throw BadFile(source, "has the key {} twice in one object. Remove one of them.", to_line(parsed));
    }
    return true;
  };
  try {
    return Json::parse(text, check);
  } catch (const Json::exception& error) {
    throw invalid_json(source, error);
  }
}

Json read_json(const fs::path& path) { return parse_json(read_file(path, largest_file), path); }

std::string to_line(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string to_pretty(const Json& value) { return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

std::string to_sealed(Json object) {
  const std::string sum = checksum(to_line(object));
  object["checksum"] = sum;
  return to_pretty(object);
}

Json read_sealed(const fs::path& path) {
  Json object = read_json(path);
  if (!object.is_object() || !object.contains("checksum")) throw BadFile(path, "is damaged: it has no checksum.");
  const Json stated = object["checksum"];
  object.erase("checksum");
  if (stated != checksum(to_line(object))) throw BadFile(path, "was damaged or edited: its checksum does not match.");
  return object;
}

}  // namespace trainer
