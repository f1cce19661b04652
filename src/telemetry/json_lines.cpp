#include "telemetry/json_lines.h"

#include <fstream>

#include "base/file_system.h"
#include "base/read_file.h"

namespace trainer {
namespace {

void visit_from(const fs::path& path, std::int64_t offset, const std::function<void(const Json&)>& visit) {
  std::ifstream file(path);
  if (!file) throw IoError(path, "open", errno);
  file.seekg(offset);
  for (std::string line; std::getline(file, line);) {
    const Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (record.is_object()) visit(record);
  }
}

}  // namespace

std::optional<double> number_in(const Json& record, const char* key) {
  const auto found = record.find(key);
  return found != record.end() && found->is_number() ? std::optional(found->get<double>()) : std::nullopt;
}

std::string text_in(const Json& record, const char* key) {
  const auto found = record.find(key);
  return found != record.end() && found->is_string() ? found->get<std::string>() : "";
}

void for_each_line(const fs::path& path, const std::function<void(const Json&)>& visit) {
  if (is_present(path)) visit_from(path, 0, visit);
}

std::vector<Json> read_lines(const fs::path& path) {
  std::vector<Json> records;
  for_each_line(path, [&](const Json& record) { records.push_back(record); });
  return records;
}

Json last_line(const fs::path& path) {
  Json last;
  if (!is_present(path)) return last;
  visit_from(path, std::max<std::int64_t>(stamp_of(path).size - 8192, 0), [&](const Json& record) { last = record; });
  return last;
}

}  // namespace trainer
