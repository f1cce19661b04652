#include "telemetry/prometheus.h"

#include <httplib.h>

#include <algorithm>
#include <array>

namespace trainer {
namespace {

struct Metric {
  const char* field;
  std::string_view name;  // a counter's ends in _total
  const char* help;
};

constexpr std::array<Metric, 20> run_metrics{{
    {"step", "step", "Steps completed."},
    {"steps", "last_step", "Total steps of the run."},
    {"loss", "loss", "Loss of the latest step."},
    {"learning_rate", "learning_rate", "Learning rate of the latest step."},
    {"score", "validation_score", "Metric of this process's latest validation."},
    {"seconds_left", "remaining_seconds", "Estimated time left, at the recent speed."},
    {"silent_seconds", "heartbeat_age_seconds", "Time since the last heartbeat."},
    {"checkpoint_age_seconds", "checkpoint_age_seconds", "Age of the newest durable checkpoint."},
    {"started", "start_time_seconds", "Start time of this process, as Unix time."},
    {"waiting_seconds", "waiting_seconds_total", "Time spent waiting for data."},
    {"computing_seconds", "computing_seconds_total", "Time spent computing steps."},
    {"saving_seconds", "saving_seconds_total", "Time that training waited for checkpoints."},
    {"memory", "memory_bytes", "This process's anonymous memory."},
    {"threads", "threads", "Threads of this process."},
    {"descriptors", "open_descriptors", "Open file descriptors of this process."},
    {"available_memory", "available_memory_bytes", "Memory available on the machine."},
    {"cgroup_memory", "cgroup_memory_bytes", "Anonymous and shared memory under the limit."},
    {"cgroup_limit", "cgroup_limit_bytes", "The container's memory limit."},
    {"disk_free", "disk_free_bytes", "Free space in the output folder."},
    {"tmpfs_free", "tmpfs_free_bytes", "Free space in the checkpoint staging folder."},
}};

constexpr std::array<Metric, 3> gpu_metrics{{
    {"memory_used", "gpu_memory_used_bytes", "GPU memory used by all processes."},
    {"memory", "gpu_memory_bytes", "Total GPU memory."},
    {"busy_percent", "gpu_busy_percent", "GPU utilisation: the percentage of time in which a kernel ran."},
}};

std::string heading(const Metric& metric) {
  return fmt::format("# HELP trainer_{0} {1}\n# TYPE trainer_{0} {2}\n", metric.name, metric.help,
                     metric.name.ends_with("_total") ? "counter" : "gauge");
}

std::string line(const Metric& metric, const Json& fields, const std::string& labels) {
  const Json value = fields.value(metric.field, Json());
  return value.is_number() ? fmt::format("trainer_{}{} {}\n", metric.name, labels, value.get<double>()) : "";
}

// A label's value is quoted as in JSON, but knows no escapes for control characters.
std::string printable(std::string name) {
  std::ranges::replace_if(name, [](unsigned char letter) { return letter < ' '; }, ' ');
  return name;
}

std::string exposition(const Json& statistics) {
  std::string text;
  for (const Metric& metric : run_metrics) text += heading(metric) + line(metric, statistics, "");
  for (const Metric& metric : gpu_metrics) {
    text += heading(metric);
    for (int index = 0; const Json& gpu : statistics.value("gpus", Json())) {
      text += line(metric, gpu, fmt::format("{{gpu=\"{}\"}}", index++));
    }
  }
  constexpr Metric dice{"dice", "pseudo_dice", "Dice of a class on a fixed set of validation patches."};
  text += heading(dice);
  const Json by_class = statistics.value("pseudo_dice", Json::object());
  for (const auto& [name, value] : by_class.items()) {
    text += line(dice, {{"dice", value}}, fmt::format("{{class={}}}", to_lossy_line(printable(name))));
  }
  return text;
}

}  // namespace

bool serve_prometheus(const std::string& address, std::function<Json()> statistics) {
  const auto server = std::make_shared<httplib::Server>();
  server->new_task_queue = [] { return new httplib::ThreadPool(2); };
  server->set_keep_alive_max_count(1);
  server->set_payload_max_length(0);
  // Its default would share the port with another run.
  server->set_socket_options([](socket_t socket) {
    const int on = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  server->Get("/metrics", [statistics = std::move(statistics)](const httplib::Request&, httplib::Response& response) {
    response.set_content(exposition(statistics()), "text/plain; version=0.0.4");
  });
  const std::size_t colon = address.rfind(':');
  std::string host = colon == std::string::npos ? "127.0.0.1" : address.substr(0, colon);
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  if (!server->bind_to_port(host, std::stoi(address.substr(colon + 1)))) return false;
  std::thread([server] { server->listen_after_bind(); }).detach();
  return true;
}

}  // namespace trainer
