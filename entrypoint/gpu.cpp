#include "entrypoint/gpu.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "system/posix.h"
#include "system/text.h"

namespace trainer::init {
namespace {

constexpr int gpu_is_lost = 15;  // nvidia-smi's exit code
constexpr std::int64_t release_slack_mib = 64;

bool is_named(const Gpu& gpu, std::string_view entry) {
  return entry == gpu.index || (entry.starts_with("GPU-") && gpu.uuid.starts_with(entry));
}

}  // namespace

std::vector<Gpu> parse_gpus(std::string_view answer, const std::optional<std::string>& visible) {
  std::vector<Gpu> gpus;
  for (const auto line : split(answer, '\n')) {
    const auto fields = split(line, ',');
    if (fields.size() != 4 || !parse_number<int>(trim(fields[0]))) continue;
    Gpu gpu{.index = std::string(trim(fields[0])),
            .uuid = std::string(trim(fields[1])),
            .bus_id = std::string(trim(fields[2])),
            .used_mib = parse_number<std::int64_t>(trim(fields[3])).value_or(0)};
    gpus.push_back(std::move(gpu));
  }
  if (!visible) return gpus;
  std::vector<Gpu> named;
  for (const auto entry : split(*visible, ',')) {
    std::ranges::copy_if(gpus, std::back_inserter(named), [&](const Gpu& gpu) { return is_named(gpu, trim(entry)); });
  }
  return named;
}

bool may_have_gpu() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (*visible == '\0' || *visible == '-')) return false;
  const std::string path = environment_variable("PATH").value_or("/usr/bin");
  return std::ranges::any_of(split(path, ':'), [](std::string_view folder) {
    return ::access((std::string(folder) + "/nvidia-smi").c_str(), X_OK) == 0;
  });
}

pid_t GpuWatch::ask() {
  answer_.reset(::memfd_create("nvidia-smi", MFD_CLOEXEC));
  const pid_t pid = answer_ ? ::fork() : -1;
  if (pid == 0) {
    ::setpgid(0, 0);
    sigset_t none;
    ::sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    ::dup2(answer_.get(), STDOUT_FILENO);
    ::dup2(answer_.get(), STDERR_FILENO);
    ::execlp("nvidia-smi", "nvidia-smi", "--query-gpu=index,uuid,pci.bus_id,memory.used",
             "--format=csv,noheader,nounits", nullptr);
    ::_exit(127);
  }
  if (pid > 0) ::setpgid(pid, pid);
  return std::max(pid, 0);
}

GpuVerdict GpuWatch::on_answer(int wait_status) {
  std::string text(16384, '\0');
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(::pread(answer_.get(), text.data(), text.size(), 0), 0)));
  const auto visible = environment_variable("CUDA_VISIBLE_DEVICES");
  const std::vector<Gpu> gpus = parse_gpus(text, visible);
  const auto lines = split(text, '\n');
  const std::string quote = "nvidia-smi says \"" + std::string(lines.empty() ? "" : lines[0].substr(0, 300)) + "\"";

  // It also complains of GPUs that are not ours, so its error counts only if none of ours answers.
  if (std::exchange(first_, false)) at_start_ = gpus;
  const bool says_lost = (WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == gpu_is_lost) ||
                         text.find("GPU is lost") != std::string::npos;
  const bool in_mig_slice = visible && visible->starts_with("MIG-");  // whose GPU this answer does not tell
  if (says_lost && (in_mig_slice ? parse_gpus(text, std::nullopt) : gpus).empty()) return {.lost = quote};

  GpuVerdict verdict;
  for (const Gpu& before : at_start_) {
    const auto now = std::ranges::find(gpus, before.uuid, &Gpu::uuid);
    if (now == gpus.end()) return {.lost = "GPU " + before.index + " no longer responds, and " + quote};
    if (now->used_mib > before.used_mib + release_slack_mib) verdict.released = false;
  }
  return verdict;
}

}  // namespace trainer::init
