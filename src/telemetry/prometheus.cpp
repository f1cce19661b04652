#include "telemetry/prometheus.h"

#include <httplib.h>

#include <array>

namespace trainer {
namespace {

struct Metric {
  const char* field;
  std::string_view name;  // a counter's ends in _total
  const char* help;
};

constexpr std::array<Metric, 20> run_metrics{{
    {"step", "step", "Steps behind the run."},
    {"steps", "last_step", "The step at which it ends."},
    {"loss", "loss", "Of the latest step."},
    {"learning_rate", "learning_rate", "Of the latest step."},
    {"score", "validation_score", "Of this start's latest validation."},
    {"seconds_left", "remaining_seconds", "At the recent speed."},
    {"silent_seconds", "heartbeat_age_seconds", "Since the work last moved."},
    {"checkpoint_age_seconds", "checkpoint_age_seconds", "Of the newest durable checkpoint."},
    {"started", "start_time_seconds", "Of this process, since 1970."},
    {"waiting_seconds", "waiting_seconds_total", "Spent waiting for data."},
    {"computing_seconds", "computing_seconds_total", "Spent in steps."},
    {"saving_seconds", "saving_seconds_total", "For which checkpoints held training up."},
    {"memory", "memory_bytes", "This process's anonymous memory."},
    {"threads", "threads", "Of this process."},
    {"descriptors", "open_descriptors", "Of this process."},
    {"available_memory", "available_memory_bytes", "On the machine."},
    {"cgroup_memory", "cgroup_memory_bytes", "Anonymous and shared memory under the limit."},
    {"cgroup_limit", "cgroup_limit_bytes", "The container's memory limit."},
    {"disk_free", "disk_free_bytes", "In the output folder."},
    {"tmpfs_free", "tmpfs_free_bytes", "Where checkpoints are staged."},
}};

constexpr std::array<Metric, 3> gpu_metrics{{
    {"memory_used", "gpu_memory_used_bytes", "By all processes."},
    {"memory", "gpu_memory_bytes", "In all."},
    {"busy_percent", "gpu_busy_percent", "The share of the time in which a kernel ran."},
}};

std::string heading(const Metric& metric) {
  return fmt::format("# HELP trainer_{0} {1}\n# TYPE trainer_{0} {2}\n", metric.name, metric.help,
                     metric.name.ends_with("_total") ? "counter" : "gauge");
}

std::string line(const Metric& metric, const Json& fields, const std::string& labels) {
  const Json value = fields.value(metric.field, Json());
  return value.is_number() ? fmt::format("trainer_{}{} {}\n", metric.name, labels, value.get<double>()) : "";
}

std::string exposition(const Json& figures) {
  std::string text;
  for (const Metric& metric : run_metrics) text += heading(metric) + line(metric, figures, "");
  for (const Metric& metric : gpu_metrics) {
    text += heading(metric);
    for (int index = 0; const Json& gpu : figures.value("gpus", Json())) {
      text += line(metric, gpu, fmt::format("{{gpu=\"{}\"}}", index++));
    }
  }
  return text;
}

}  // namespace

bool serve_prometheus(const std::string& address, std::function<Json()> figures) {
  const auto server = std::make_shared<httplib::Server>();
  server->new_task_queue = [] { return new httplib::ThreadPool(2); };
  server->set_keep_alive_max_count(1);
  server->set_payload_max_length(0);
  // Its default would share the port with another run.
  server->set_socket_options([](socket_t socket) {
    const int on = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  server->Get("/metrics", [figures = std::move(figures)](const httplib::Request&, httplib::Response& response) {
    response.set_content(exposition(figures()), "text/plain; version=0.0.4");
  });
  const std::size_t colon = address.rfind(':');
  std::string host = colon == std::string::npos ? "127.0.0.1" : address.substr(0, colon);
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  if (!server->bind_to_port(host, std::stoi(address.substr(colon + 1)))) return false;
  std::thread([server] { server->listen_after_bind(); }).detach();
  return true;
}

}  // namespace trainer
