#include "entrypoint/ranks.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include "system/slurm.h"
#include "system/text.h"

namespace trainer::init {
namespace {

constexpr int usual_port = 29500;

int free_port() {
  const UniqueFd probe(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const bool found = ::bind(probe.get(), generic, length) == 0 && ::getsockname(probe.get(), generic, &length) == 0;
  return found ? ntohs(address.sin_port) : usual_port;
}

int node_of(const Options& options, const Environment& environment) {
  if (options.nodes == 1) return 0;
  const std::string need = "--nodes " + std::to_string(options.nodes) + " needs ";
  const auto step = slurm_step(environment);
  if (!environment("MASTER_ADDR") && !step) throw UsageError(need + "MASTER_ADDR, the host of node 0.");
  auto text = environment("NODE_RANK") ? environment("NODE_RANK") : environment("JOB_COMPLETION_INDEX");
  if (!text && step) text = std::to_string(step->task);
  const int node = parse_number<int>(text.value_or("")).value_or(-1);
  if (node >= 0 && node < options.nodes) return node;
  throw UsageError(need + "NODE_RANK, or a Job's JOB_COMPLETION_INDEX, from 0 to " + std::to_string(options.nodes - 1) +
                   (text ? ", not \"" + *text + "\"." : "."));
}

}  // namespace

std::vector<RankSetup> plan_ranks(const Options& options, const std::vector<Gpu>& gpus,
                                  const Environment& environment) {
  if (!options.procs.is_set() && options.nodes == 1) return {RankSetup()};
  const int procs = options.ranks_here(gpus.size());
  const int node = node_of(options, environment);
  const auto step = options.nodes > 1 ? slurm_step(environment) : std::nullopt;
  const int default_port = options.nodes == 1 ? free_port() : usual_port;
  const std::string port = environment("MASTER_PORT").value_or(std::to_string(step ? step->port : default_port));
  const std::string host = environment("MASTER_ADDR").value_or(step ? step->first_host : "127.0.0.1");
  const std::vector<Placement> placements = share_out(options, procs, allowed_cpus(), gpus);

  std::vector<RankSetup> ranks;
  for (int local = 0; local < procs; ++local) {
    const int rank = (node * procs) + local;
    ranks.push_back({.rank = rank,
                     .variables = {{"RANK", std::to_string(rank)},
                                   {"LOCAL_RANK", std::to_string(local)},
                                   {"GROUP_RANK", std::to_string(node)},
                                   {"WORLD_SIZE", std::to_string(options.nodes * procs)},
                                   {"LOCAL_WORLD_SIZE", std::to_string(procs)},
                                   {"MASTER_ADDR", host},
                                   {"MASTER_PORT", port}},
                     .placement = placements[local]});
    auto& variables = ranks.back().variables;
    // CUDA would put the fastest GPU first. We count them as nvidia-smi does.
    if (!environment("CUDA_DEVICE_ORDER")) variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
    if (procs == 1 || environment("OMP_NUM_THREADS")) continue;
    const auto& cpus = placements[local].cpus;
    const int share = std::max(usable_cpu_count(Cgroup()) / procs, 1);
    variables["OMP_NUM_THREADS"] = std::to_string(cpus ? std::min(share, static_cast<int>(cpus->size())) : share);
  }
  return ranks;
}

}  // namespace trainer::init
