#include "cli/commands.h"
#include "cli/print.h"
#include "device/choice.h"
#include "device/device.h"
#include "run/self_test.h"
#include "storage/folder_checks.h"
#include "system/posix.h"
#include "system/text.h"
#include "system/topology.h"

namespace trainer {
namespace {

constexpr std::int64_t gibibyte = std::int64_t{1} << 30;

struct Finding {
  std::string subject;
  std::string state;
  std::string problem = {};      // with its fix; empty if all is well
  ExitCode code = ExitCode::ok;  // unless a run could start in spite of it
};

using Findings = std::vector<Finding>;

void examine_gpus(const GpuFacts& facts, Findings& findings) {
  const nvml::Driver& driver = facts.driver;
  Finding& first = findings.emplace_back("driver", "none: " + driver.failure);
  if (driver.failure.empty()) {
    first.state = fmt::format("{}, for CUDA up to {}.{}", driver.version, driver.cuda / 1000, driver.cuda % 1000 / 10);
  }
  if (facts.cuda != 0) first.state += fmt::format("; this build is for {} or later", driver_for(facts.cuda));
  if (facts.usable.empty() && (facts.cuda != 0 || !facts.present.empty())) {
    first.problem = "No GPU can be used. " + explain_missing_gpu(facts);
    first.code = facts.cuda != 0 ? ExitCode::no_gpu : ExitCode::ok;
  }
  if (facts.cudnn != 0) {
    findings.push_back({"cuDNN",
                        fmt::format("{}.{}.{}", facts.cudnn / 10000, facts.cudnn / 100 % 100, facts.cudnn % 100),
                        explain_faulty_cudnn(facts).value_or("")});
  }
  for (int index = 0; const nvml::Gpu& gpu : facts.present) {
    Finding& finding = findings.emplace_back(
        fmt::format("GPU {}", index++),
        fmt::format("{}, {} of {} free", gpu.name, format_size(gpu.free_memory), format_size(gpu.memory)));
    if (const auto node = node_of_pci_device(gpu.bus_id)) finding.state += fmt::format(", on NUMA node {}", *node);
    if (gpu.is_lost) {
      finding.problem = "It has fallen off the bus. Run on another node; this one needs a reboot.";
    } else if (const auto misfit = explain_misfit(facts, gpu)) {
      finding.problem = *misfit;
    } else if (gpu.has_display) {
      finding.problem = "It drives a display, which takes memory and may limit a kernel's time. Prefer another.";
    } else if (gpu.memory - gpu.free_memory > std::max(gpu.memory / 10, gibibyte)) {
      finding.problem = "Something holds its memory. nvidia-smi on the host names the process; it may be an orphan.";
    }
  }
}

Finding examine_cpus(const GpuFacts& facts, const Cgroup& cgroup) {
  const int usable = usable_cpu_count(cgroup);
  Finding finding{"CPUs", fmt::format("{} usable, of {}; {}", usable, format_cpu_list(allowed_cpus()),
                                      best_precision("cpu") == Precision::bf16 ? "with bf16" : "no bf16")};
  if (usable < 4 * std::ssize(facts.usable)) {
    finding.problem =
        "With fewer than four CPUs per GPU, the data loader may starve it. Raise --cpus, or the pod's CPU limit.";
  }
  return finding;
}

Finding examine_numa(const GpuFacts& facts) {
  const auto nodes = parse_cpu_list(read_small_file("/sys/devices/system/node/online").value_or("0"));
  Finding finding{"NUMA", !nodes || nodes->size() == 1 ? "one node" : "nodes " + format_cpu_list(*nodes)};
  const CpuSet allowed = allowed_cpus();
  for (const nvml::Gpu& gpu : facts.present) {
    const auto node = node_of_pci_device(gpu.bus_id);
    const auto near = node ? cpus_of_node(*node) : std::nullopt;
    if (!near || std::ranges::any_of(*near, [&](int cpu) { return allowed.contains(cpu); })) continue;
    finding.problem =
        fmt::format("No allowed CPU is local to {}. Use --cpuset-cpus {}.", gpu.name, format_cpu_list(*near));
  }
  return finding;
}

Finding examine_memory(const Cgroup& cgroup) {
  const auto use = cgroup.memory();
  const std::int64_t spare = spare_memory(cgroup);
  Finding finding{"memory", fmt::format("{} available, {}", format_size(spare),
                                        use ? "of a limit of " + format_size(use->limit) : "no limit")};
  if (spare < 4 * gibibyte) {
    finding.problem = use ? "Large scans need 4 GiB or more. Raise --memory, or the pod's memory limit."
                          : "Large scans need 4 GiB or more. End other programs, or use a larger machine.";
  }
  return finding;
}

Finding examine_shm(const GpuFacts& facts) {
  std::error_code error;
  const fs::space_info space = fs::space("/dev/shm", error);
  const auto free = error ? 0 : static_cast<std::int64_t>(space.available);
  Finding finding{"/dev/shm", error ? error.message() : format_size(free) + " free"};
  if (facts.usable.size() > 1 && free < gibibyte / 2) {
    finding.problem = "NCCL needs more to train on several GPUs. Use --shm-size 1g, or mount a Memory emptyDir there.";
  }
  return finding;
}

Finding examine_output(const fs::path& folder) {
  Finding finding{"output", folder.string()};
  const fs::path nearest = nearest_present(folder);
  try {
    check_folder(folder, "output");
    probe_folder(nearest);
  } catch (const Error& error) {
    return {finding.subject, finding.state, error.what(), error.code()};
  }
  const auto free = static_cast<std::int64_t>(fs::space(nearest).available);
  finding.state += fmt::format(", {} free", format_size(free));
  if (is_lost_with_container(nearest)) {
    finding.problem =
        "It is not on a volume, so it is lost with the container. Mount one, as with -v \"$PWD:/workspace\".";
  } else if (free < 10 * gibibyte) {
    finding.problem =
        "Preprocessed cases and checkpoints may not fit. Free some space, or move the cache with data.cache.";
  }
  return finding;
}

void examine_arithmetic(Process& process, Findings& findings) {
  for (const auto& [subject, outcome, passed] : run_self_test(process)) {
    Finding& finding = findings.emplace_back(subject, outcome);
    if (passed) continue;
    finding.problem =
        "The self-test failed, so do not train on this device. If it fails on another machine too, put this output "
        "into a bug report.";
    finding.code = ExitCode::no_gpu;
  }
}

std::string format_findings(const Findings& findings, bool json) {
  Json list = Json::array();
  std::string text;
  for (const auto& [subject, state, problem, code] : findings) {
    list.push_back({{"subject", subject}, {"state", state}, {"problem", problem.empty() ? Json() : Json(problem)}});
    text += fmt::format("{:<8}{:<10}{}\n", problem.empty() ? "ok" : "PROBLEM", subject, state);
    if (!problem.empty()) text += fmt::format("{:<18}{}\n", "", problem);
  }
  return json ? to_pretty({{"findings", list}}) : text;
}

}  // namespace

void doctor_command(Process& process, const DoctorOptions& options) {
  process.heartbeat().enter("asking the GPU driver", std::chrono::minutes(1));
  if (options.self_test) ::setenv("NVIDIA_TF32_OVERRIDE", "0", 1);  // so that fp32 can be compared closely
  GpuFacts facts = find_gpus();
  facts.driver = nvml::driver();  // the cpu build too should tell of a GPU that it cannot use
  facts.present = nvml::gpus();
  const Cgroup cgroup;
  Findings findings;
  examine_gpus(facts, findings);
  findings.insert(findings.end(),
                  {examine_cpus(facts, cgroup), examine_numa(facts), examine_memory(cgroup), examine_shm(facts),
                   examine_output(fs::weakly_canonical(fs::absolute(options.folder)))});
  if (options.self_test) examine_arithmetic(process, findings);
  print(format_findings(findings, options.json));
  for (const Finding& finding : findings) {
    if (finding.code != ExitCode::ok)
      throw Error(finding.code, "a run cannot start on this machine as it is set up: {}", finding.problem);
  }
}

}  // namespace trainer
