#include "telemetry/events.h"

#include <fmt/chrono.h>

namespace trainer {

Events::Events(FileSystem& files, const fs::path& path) : log_(files, path, read_whole_lines(path).size()) {}

void Events::record(std::string_view event, const Json& fields) {
  Json line{{"event", event}};
  line.update(fields);
  line["time"] =
      fmt::format("{:%FT%T}Z", std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now()));
  log_.append(to_line(line) + "\n");
}

}  // namespace trainer
