#include "telemetry/events.h"

#include "system/records.h"

namespace trainer {

Events::Events(FileSystem& files, const fs::path& path) : log_(files, path, read_whole_lines(path).size()) {}

void Events::record(std::string_view event, const Json& fields) {
  Json line{{"event", event}};
  line.update(fields);
  line["time"] = format_time();
  log_.append(to_line(line) + "\n");
}

}  // namespace trainer
