#include "entrypoint/placement.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace trainer::init {
namespace {

CpuSet within(CpuSet cpus, const CpuSet& allowed) {
  std::erase_if(cpus, [&](int cpu) { return !allowed.contains(cpu); });
  return cpus;
}

CpuSet require_some(const CpuSet& wanted, const CpuSet& allowed, const std::string& flag) {
  CpuSet cpus = within(wanted, allowed);
  if (cpus.empty()) {
    throw UsageError(flag + " means CPUs " + format_cpu_list(wanted) + ", but only " + format_cpu_list(allowed) +
                     " are allowed here.");
  }
  return cpus;
}

Placement next_to(const std::vector<Gpu>& gpus, const CpuSet& allowed, const std::string& root) {
  if (gpus.empty()) return {.remark = "no GPU to pin to"};
  std::set<int> nodes;
  CpuSet near;
  for (const Gpu& gpu : gpus) {
    const auto node = node_of_pci_device(gpu.bus_id, root);
    if (!node) return {.remark = "not pinned, since the GPU is on no NUMA node"};
    nodes.insert(*node);
    near.merge(cpus_of_node(*node, root).value_or(CpuSet()));
  }
  near = within(near, allowed);
  if (near.empty()) return {.remark = "not pinned, since no allowed CPU is local to the GPU"};
  return {.cpus = near, .node = nodes.size() == 1 ? std::optional(*nodes.begin()) : std::nullopt};
}

}  // namespace

Placement choose_placement(const Options& options, const CpuSet& allowed, const std::vector<Gpu>& gpus,
                           const std::string& root) {
  Placement placement;
  if (const auto node = options.numa.value) {
    const std::string flag = "--numa " + std::to_string(*node);
    const auto cpus = cpus_of_node(*node, root);
    if (!cpus) throw UsageError(flag + " names no NUMA node with CPUs on this machine. See lscpu, or use auto.");
    placement = {.cpus = require_some(*cpus, allowed, flag), .node = node};
  } else if (options.numa.automatic || options.cpus.automatic) {
    placement = next_to(gpus, allowed, root);
  }
  if (const auto& wanted = options.cpus.value) {
    placement.cpus = require_some(*wanted, allowed, "--cpus");
    placement.remark =
        placement.cpus == wanted ? "" : "the rest of " + format_cpu_list(*wanted) + " is outside the cpuset";
  }
  return placement;
}

std::vector<Placement> share_out(const Options& options, int procs, const CpuSet& allowed, const std::vector<Gpu>& gpus,
                                 const std::string& root) {
  std::vector<Placement> homes(static_cast<std::size_t>(procs));
  for (std::size_t rank = 0; procs > 1 && rank < homes.size(); ++rank) {
    if (options.cpus.value || options.numa.value) {
      homes[rank].cpus = allowed;
    } else if ((options.cpus.automatic || options.numa.automatic) && rank < gpus.size()) {
      homes[rank] = next_to({gpus[rank]}, allowed, root);
    }
  }
  std::vector<Placement> shares = homes;
  for (auto home = homes.begin(); home != homes.end(); ++home) {
    if (!home->cpus) continue;
    const std::vector cpus(home->cpus->begin(), home->cpus->end());
    const auto sharers = std::ranges::count(homes, home->cpus, &Placement::cpus);
    const auto place = std::ranges::count(homes.begin(), home, home->cpus, &Placement::cpus);
    if (std::ssize(cpus) < sharers) continue;
    shares[home - homes.begin()].cpus = CpuSet(cpus.begin() + (std::ssize(cpus) * place / sharers),
                                               cpus.begin() + (std::ssize(cpus) * (place + 1) / sharers));
  }
  return shares;
}

Refusals move_to(const Placement& placement) {
  Refusals refused{.cpus = placement.cpus && !pin_to(*placement.cpus)};
  if (!placement.node) return refused;
  // Preferred, not bound: a full node should spill over, not end the job.
  std::array<std::uint64_t, 17> mask{};
  const auto node = static_cast<std::size_t>(*placement.node);
  mask.at(node / 64) = std::uint64_t{1} << (node % 64);
  refused.node = ::syscall(SYS_set_mempolicy, MPOL_PREFERRED, mask.data(), node + 2) != 0;
  return refused;
}

}  // namespace trainer::init
