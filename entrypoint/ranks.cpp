#include "entrypoint/ranks.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <random>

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

using Variables = std::map<std::string, std::string>;

// The program finds the other nodes itself, and only then knows the ranks.
Variables elastic_variables(const Options& options) {
  std::random_device random;
  return {{"TRAINER_MIN_NODES", std::to_string(options.nodes)},
          {"TRAINER_MAX_NODES", std::to_string(options.most_nodes.value())},
          {"TRAINER_NODE_ID", std::to_string(random()) + "-" + std::to_string(random())}};
}

Variables fixed_variables(const Options& options, int node, int procs, const Environment& environment) {
  const auto step = options.nodes > 1 ? slurm_step(environment) : std::nullopt;
  const int default_port = options.nodes == 1 ? free_port() : usual_port;
  return {{"GROUP_RANK", std::to_string(node)},
          {"WORLD_SIZE", std::to_string(options.nodes * procs)},
          {"MASTER_ADDR", environment("MASTER_ADDR").value_or(step ? step->first_host : "127.0.0.1")},
          {"MASTER_PORT", environment("MASTER_PORT").value_or(std::to_string(step ? step->port : default_port))}};
}

}  // namespace

std::vector<RankSetup> plan_ranks(const Options& options, const std::vector<Gpu>& gpus,
                                  const Environment& environment) {
  const bool is_elastic = options.most_nodes.has_value();
  if (!options.procs.is_set() && options.nodes == 1 && !is_elastic) return {RankSetup()};
  const int procs = options.ranks_here(gpus.size());
  const int node = is_elastic ? 0 : node_of(options, environment);
  const Variables shared = is_elastic ? elastic_variables(options) : fixed_variables(options, node, procs, environment);
  const std::vector<Placement> placements = share_out(options, procs, allowed_cpus(), gpus);

  std::vector<RankSetup> ranks;
  for (int local = 0; local < procs; ++local) {
    ranks.push_back({.rank = (node * procs) + local, .variables = shared, .placement = placements[local]});
    auto& variables = ranks.back().variables;
    variables["LOCAL_RANK"] = std::to_string(local);
    variables["LOCAL_WORLD_SIZE"] = std::to_string(procs);
    if (!is_elastic) variables["RANK"] = std::to_string(ranks.back().rank);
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
