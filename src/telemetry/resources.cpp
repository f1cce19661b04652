#include "telemetry/resources.h"

#include <algorithm>

#include "system/posix.h"
#include "system/text.h"
#include "system/units.h"
#include "telemetry/nvml.h"

namespace trainer {
namespace {

constexpr std::size_t most_processes = 5;

// The value after "Name:" in a file such as /proc/self/status.
std::string_view field(std::string_view text, std::string_view name) {
  for (const auto line : split(text, '\n')) {
    if (line.starts_with(name) && line.substr(name.size()).starts_with(':')) return trim(line.substr(name.size() + 1));
  }
  return "";
}

std::int64_t size_in(std::string_view text, std::string_view name) { return parse_size(field(text, name)).value_or(0); }

Json largest_processes() {
  std::vector<std::tuple<std::int64_t, int, std::string>> found;
  for (const std::string& name : list_names("/proc")) {
    const auto pid = parse_number<int>(name);
    const std::string status = pid ? read_small_file("/proc/" + name + "/status").value_or("") : "";
    if (const auto rss = size_in(status, "VmRSS"); rss > 0) found.emplace_back(rss, *pid, field(status, "Name"));
  }
  std::ranges::sort(found, std::greater());
  found.resize(std::min(found.size(), most_processes));
  Json list = Json::array();
  for (const auto& [rss, pid, name] : found) list.push_back({{"pid", pid}, {"name", name}, {"rss", rss}});
  return list;
}

Json free_space(fs::path folder) {
  std::error_code error;
  while (!fs::exists(folder, error) && folder.has_relative_path()) folder = folder.parent_path();
  const fs::space_info space = fs::space(folder, error);
  return error ? Json() : Json(space.available);
}

Json ask_driver() {
  Json list = Json::array();
  for (const nvml::Gpu& gpu : nvml::gpus()) {
    list.push_back({{"name", gpu.name},
                    {"lost", gpu.is_lost},
                    {"memory_used", gpu.memory - gpu.free_memory},
                    {"memory", gpu.memory},
                    {"busy_percent", gpu.busy_percent ? Json(*gpu.busy_percent) : Json()}});
  }
  return list;
}

}  // namespace

Json Resources::read() {
  const std::string own = read_small_file("/proc/self/status").value_or("");
  const auto use = cgroup_.memory();
  return {{"memory", size_in(own, "RssAnon")},
          {"rss", size_in(own, "VmRSS")},
          {"threads", parse_number<int>(field(own, "Threads")).value_or(0)},
          {"descriptors", std::ssize(list_names("/proc/self/fd")) - 1},
          {"available_memory", size_in(read_small_file("/proc/meminfo").value_or(""), "MemAvailable")},
          {"cgroup_memory", use ? Json(use->used) : Json()},
          {"cgroup_limit", use ? Json(use->limit) : Json()},
          {"disk_free", free_space(output_)},
          {"tmpfs_free", free_space(staging_)},
          {"processes", largest_processes()},
          {"gpus", read_gpus()}};
}

// A query that is still pending is not repeated, so a driver that hangs costs one thread.
Json Resources::read_gpus() {
  const bool is_new = !gpus_.valid();
  if (is_new) {
    std::packaged_task task(ask_driver);
    gpus_ = task.get_future();
    std::thread(std::move(task)).detach();
  }
  return gpus_.wait_for(std::chrono::seconds(is_new ? 3 : 0)) == std::future_status::ready ? gpus_.get() : Json();
}

}  // namespace trainer
