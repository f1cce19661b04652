#include "telemetry/metrics.h"

#include "system/text.h"

namespace trainer {
namespace {

std::optional<std::int64_t> step_of(std::string_view line) {
  constexpr std::string_view opening = R"({"step":)";
  if (!line.starts_with(opening) || !line.ends_with('}')) return std::nullopt;
  line.remove_prefix(opening.size());
  return parse_number<std::int64_t>(line.substr(0, line.find_first_of(",}")));
}

}  // namespace

std::int64_t Metrics::rewind(std::int64_t step, std::string_view unsynced) {
  log_.reset();
  const std::string stored = read_whole_lines(path_);
  std::size_t kept_bytes = 0;
  std::int64_t last_kept = 0;
  std::int64_t last_seen = 0;
  for (const auto line : split(stored, '\n')) {
    const auto found = step_of(line);
    last_seen = found.value_or(last_seen);
    if (!found || *found > step) continue;
    last_kept = *found;
    kept_bytes = static_cast<std::size_t>(line.data() - stored.data()) + line.size() + 1;
  }
  AppendLog& log = log_.emplace(files_, path_, kept_bytes);
  for (const auto line : split(unsynced, '\n')) {
    if (const auto found = step_of(line); found > last_kept && found <= step) log.append(std::string(line) + "\n");
  }
  return last_seen;
}

void Metrics::record(std::int64_t step, const Json& fields) {
  Json line{{"step", step}};
  line.update(fields);
  log_.value().append(to_line(line) + "\n");
}

}  // namespace trainer
