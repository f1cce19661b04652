#include "distributed/rendezvous.h"

#include <fmt/ranges.h>

#include "base/json.h"
#include "base/random.h"
#include "distributed/addresses.h"
#include "distributed/rank_exit.h"
#include "distributed/rendezvous_wait.h"

// Rank 0 names the session under `session_key`. Every other rank puts a ticket, which is new at each start, under that
// name. Once all have, rank 0 posts the tickets as the member list. A rank that finds another's ticket in its place has
// been restarted if that other has gone silent, and then it ends that session and waits for the next.
namespace trainer {
namespace {

using namespace std::chrono_literals;

constexpr const char* session_key = "trainer/session";
constexpr Duration conflict_patience = 10s;  // for the port's former user to exit
constexpr int polls_of_silence = 25;         // about a second and a half, in which a living rank sends many pulses

// One poll of the store. It owns all that it uses, since it is left behind if it blocks.
struct Attempt {
  void as_leader() {
    if (prefix.empty()) {
      prefix = "trainer/" + name + "/";
      store->set(prefix + "size", std::to_string(ranks.size));
      const auto [place, token] = identify();
      store->set(prefix + "run", to_line(Json::array({place, token})));
      store->set(session_key, prefix);
    }
    Json members = Json::array({Json()});  // rank 0 needs no ticket
    std::vector<int> missing;
    for (int rank = 1; rank < ranks.size; ++rank) {
      const auto ticket = store->get(fmt::format("{}ticket/{}", prefix, rank));
      ticket ? members.push_back(from_line(*ticket)) : missing.push_back(rank);
    }
    obstacle = fmt::format("rank {} has not joined", fmt::join(missing, ", "));
    if (!missing.empty()) return;
    store->set(prefix + "roster", to_line(members));
    take_place(members);
  }

  void as_follower() {
    obstacle = "rank 0 has not joined";
    const auto latest = store->get(session_key);
    if (!latest) return;
    const Json run = from_line(store->get(*latest + "run").value_or(R"(["a run of another release", ""])"));
    if (const RunIdentity own = identify(); !own.is_same_run({.place = run[0], .token = run[1]})) {
      obstacle = "rank 0 there trains " + run[0].get<std::string>();
      // A launcher's store may hold an earlier session, and a file system's cache an earlier token.
      has_conflict = !ranks.launcher_has_store && own.place != run[0].get<std::string>();
      return;
    }
    if (const auto size = store->get(*latest + "size").value(); size != std::to_string(ranks.size)) {
      if (ranks.launcher_has_store) return;  // an elastic launcher's earlier session
      throw Error(ExitCode::usage,
                  "there are {} ranks by this node's count, but {} by rank 0's. Give every node the same WORLD_SIZE, "
                  "or the same --procs and --nodes.",
                  ranks.size, size);
    }
    if (prefix != *latest) {
      const Json ticket{{"name", name}, {"address", own_address_toward(ranks.host)}};
      store->set(fmt::format("{}ticket/{}", *latest, ranks.rank), to_line(ticket));
      prefix = *latest;
    }
    obstacle = "rank 0 is waiting for others";
    const auto posted = store->get(prefix + "roster");
    if (!posted) return;
    const Json members = from_line(*posted);
    if (members[ranks.rank]["name"] == name) return take_place(members);
    const std::int64_t pulse = store->add(fmt::format("{}pulse/{}", prefix, ranks.rank), 0);
    silent_polls = std::exchange(last_pulse, pulse) == pulse ? silent_polls + 1 : 0;
    // One that is alive may be saving before it exits, so it is waited for, and never disturbed.
    obstacle = fmt::format("another process there is already rank {}", ranks.rank);
    if (silent_polls < polls_of_silence) return;
    obstacle = "the others have not restarted yet";
    store->set_if_absent(prefix + exit_request_key, encode({.rank = ranks.rank, .message = "it was restarted"}));
  }

  // On rank 0's node, its own name may resolve to loopback, so the way to the last rank picks the address there.
  void take_place(const Json& members) {
    const bool beside_leader = ranks.rank == ranks.local_rank;
    address = own_address_toward(beside_leader ? members.back()["address"].get<std::string>() : ranks.host);
  }

  Ranks ranks;
  IdentifyRun identify;
  std::string name = unique_name();
  std::optional<Store> store = {};
  std::string prefix = {};
  std::string address = {};                                // once all have joined
  std::string obstacle = "that address does not respond";  // until then
  bool has_conflict = false;                               // whether the obstacle is another job
  std::int64_t last_pulse = -1;                            // of the process that has this rank's place
  int silent_polls = 0;
};

Attempt try_again(Attempt attempt) {
  try {
    attempt.has_conflict = false;
    if (!attempt.store) attempt.store = Store::open(attempt.ranks);
    attempt.ranks.is_leader() ? attempt.as_leader() : attempt.as_follower();
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    if (ours != nullptr && ours->code() == ExitCode::usage) throw;
    const std::string_view cause = error.what();
    const bool says_much = ours != nullptr || attempt.ranks.is_leader();
    const auto* failed_call = dynamic_cast<const IoError*>(&error);
    const bool is_taken = failed_call != nullptr && failed_call->error_number() == EADDRINUSE;
    std::string obstacle(says_much ? cause.substr(0, cause.find('\n')) : "that address does not respond");
    if (is_taken) obstacle = "another process listens there";
    return {.ranks = attempt.ranks, .identify = attempt.identify, .obstacle = obstacle, .has_conflict = is_taken};
  }
  return attempt;
}

}  // namespace

Session rendezvous(const Ranks& ranks, Duration deadline, const IdentifyRun& identify,
                   const std::function<void()>& tick) {
  const auto first_attempt = [&] { return Attempt{.ranks = ranks, .identify = identify}; };
  Attempt attempt = first_attempt();
  Duration last_without_conflict{};
  RendezvousWait wait(fmt::format("at {}:{}", ranks.host, ranks.port), deadline, !ranks.on_one_node(), tick);
  while (true) {
    wait.set_obstacle(attempt.obstacle);
    attempt = wait.call([attempt] { return try_again(attempt); }).value_or(first_attempt());
    if (!attempt.address.empty()) break;
    wait.set_obstacle(attempt.obstacle);
    if (!attempt.has_conflict) last_without_conflict = wait.now();
    if (wait.now() - last_without_conflict > conflict_patience) {
      throw Error(
          ExitCode::usage,
          "MASTER_PORT {} on {} belongs to another job: {}. Give each job a port of its own. Processes that are "
          "to train separate runs each need WORLD_SIZE=1.",
          ranks.port, ranks.host, attempt.obstacle);
    }
    wait.pause(attempt.store ? 60ms : 200ms);
  }
  return {.ranks = ranks, .store = attempt.store.value(), .prefix = attempt.prefix, .address = attempt.address};
}

}  // namespace trainer
