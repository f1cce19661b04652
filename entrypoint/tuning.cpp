#include "entrypoint/tuning.h"

#include <grp.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "entrypoint/placement.h"
#include "system/posix.h"
#include "system/text.h"

namespace trainer::init {
namespace {

struct Notes {
  std::vector<std::string> applied;
  std::vector<std::string> refused;
};

void place(const Placement& placement, Notes& notes) {
  const Refusals refused = move_to(placement);
  if (placement.cpus)
    (refused.cpus ? notes.refused : notes.applied).push_back("CPUs " + format_cpu_list(*placement.cpus));
  if (!placement.remark.empty()) notes.applied.push_back(placement.remark);
  if (refused.node) {
    notes.refused.emplace_back("memory policy (pinned threads get local memory anyway)");
  } else if (placement.node) {
    notes.applied.push_back("memory from node " + std::to_string(*placement.node));
  }
}

void grow_shm(std::int64_t wanted, bool is_needed, Notes& notes) {
  struct statvfs status{};
  const bool present = ::statvfs("/dev/shm", &status) == 0;
  const auto size = static_cast<std::int64_t>(status.f_blocks * status.f_frsize);
  const unsigned long flags = MS_REMOUNT | (status.f_flag & (MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC));
  const std::string mib = std::to_string((wanted + (1 << 20) - 1) >> 20);
  if (present && (size >= wanted || size == 0)) {
    notes.applied.push_back("/dev/shm is large enough");
  } else if (::mount(nullptr, "/dev/shm", nullptr, flags, ("size=" + mib + "m").c_str()) == 0) {
    notes.applied.push_back("/dev/shm grown to " + format_size(wanted));
  } else if (is_needed) {
    notes.refused.push_back("growing /dev/shm from " + format_size(size) + " (use docker run --shm-size=" + mib +
                            "m, or mount emptyDir: {medium: Memory, sizeLimit: " + mib + "Mi} there)");
  }
}

void set_default(const char* name, const std::string& value, Notes& notes) {
  if (std::getenv(name) != nullptr) return;
  ::setenv(name, value.c_str(), 0);
  notes.applied.push_back(name + ("=" + value));
}

// Libraries count the CPUs that they may run on, but know nothing of a quota.
void limit_threads(const Options& options, const Cgroup& cgroup, Notes& notes) {
  const int usable = usable_cpu_count(cgroup);
  const bool pinned = options.cpus.value || options.numa.value;
  if (std::getenv("OMP_NUM_THREADS") != nullptr || (!pinned && usable == std::ssize(allowed_cpus()))) return;
  for (const char* name : {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"})
    set_default(name, std::to_string(usable), notes);
}

std::optional<std::string> configure_allocator(const Options& options, Notes& notes) {
  const std::string wanted = options.cuda_alloc_conf.value_or("max_split_size_mb:128");
  if (wanted != "off" && std::getenv("PYTORCH_ALLOC_CONF") == nullptr)
    set_default("PYTORCH_CUDA_ALLOC_CONF", wanted, notes);
  for (const std::string name : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
    std::string value = lower_case(environment_variable(name).value_or(""));
    std::erase(value, ' ');
    if (value.find("max_split_size_mb") != std::string::npos &&
        value.find("expandable_segments:true") != std::string::npos) {
      return "warning: " + name +
             " has both max_split_size_mb and expandable_segments, which together can reserve "
             "many times the memory in use. Keep one.";
    }
  }
  return std::nullopt;
}

// Tried in a child, since capabilities, seccomp and user namespaces all have a say. We must be able to signal it too.
bool can_run_as(const User& user) {
  const pid_t pid = ::fork();
  if (pid == 0) ::_exit(become(user) ? 0 : 1);
  siginfo_t info{};
  const bool able =
      pid > 0 && ::waitid(P_PID, pid, &info, WEXITED | WNOWAIT) == 0 && info.si_status == 0 && ::kill(pid, 0) == 0;
  if (pid > 0) ::waitpid(pid, nullptr, 0);
  return able;
}

std::optional<User> choose_user(const Options& options, Notes& notes) {
  std::optional<User> user = options.user.value;
  struct stat folder{};
  if (options.user.automatic && ::geteuid() == 0 && ::stat(".", &folder) == 0 && folder.st_uid != 0) {
    user = {.uid = folder.st_uid, .gid = folder.st_gid};
  }
  if (!user || (user->uid == ::geteuid() && user->gid == ::getegid())) return std::nullopt;
  const std::string ids = std::to_string(user->uid) + ":" + std::to_string(user->gid);
  if (!can_run_as(*user)) {
    const std::string advice = "it needs root with CAP_SETUID, CAP_SETGID and CAP_KILL; use docker run --user " + ids;
    if (!options.user.automatic) throw UsageError("--user " + ids + " is not permitted: " + advice + ".");
    notes.refused.push_back("user " + ids + " (" + advice + ")");
    return std::nullopt;
  }
  notes.applied.push_back("user " + ids);
  // Root's home is closed to the user, and Python's getpass fails for a user without a name.
  if (const auto home = environment_variable("HOME"); !home || home == "/root" || home == "/")
    ::setenv("HOME", "/tmp", 1);
  ::setenv("USER", std::to_string(user->uid).c_str(), environment_variable("USER") == "root" ? 1 : 0);
  return user;
}

}  // namespace

Tuning apply_tuning(const Options& options, const std::vector<Gpu>& gpus, const Cgroup& cgroup) {
  Notes notes;
  Tuning tuning{.user = choose_user(options, notes)};
  if (options.cpus.is_set() || options.numa.is_set()) place(choose_placement(options, allowed_cpus(), gpus), notes);
  if (options.shm_size.is_set()) {
    // Without NCCL between this node's GPUs, a small /dev/shm does no harm: the init then holds staged checkpoints.
    const bool is_needed = !options.shm_size.automatic || (!gpus.empty() && options.ranks_here(gpus.size()) > 1);
    grow_shm(options.shm_size.value.value_or(std::int64_t{1} << 30), is_needed, notes);
  }
  if (options.ranks_here(gpus.size()) == 1)
    limit_threads(options, cgroup, notes);  // several ranks each get their part of the CPUs
  if (const auto warning = configure_allocator(options, notes)) tuning.warnings.push_back(*warning);
  set_default("CUBLAS_WORKSPACE_CONFIG", ":4096:8", notes);
  set_default("OPENCV_OPENCL_RUNTIME", "disabled", notes);
  if (options.watch_output) set_default("PYTHONUNBUFFERED", "1", notes);  // or a pipe would look silent
  if (options.memory_guard && !cgroup.memory()) notes.applied.emplace_back("no memory limit to guard");

  tuning.summary = "set up: " + (notes.applied.empty() ? "nothing" : join(notes.applied, ", "));
  if (!notes.refused.empty()) tuning.summary += "; not permitted: " + join(notes.refused, ", ");
  return tuning;
}

bool become(const User& user) {
  // Groups from `docker run --group-add` stay, since they open the GPU or the data. Root's own goes.
  std::vector<gid_t> groups(static_cast<std::size_t>(std::max(::getgroups(0, nullptr), 0)));
  if (::getgroups(static_cast<int>(groups.size()), groups.data()) < 0) return false;
  std::erase(groups, 0);
  return ::setgroups(groups.size(), groups.data()) == 0 && ::setgid(user.gid) == 0 && ::setuid(user.uid) == 0;
}

}  // namespace trainer::init
