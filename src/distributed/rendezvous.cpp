#include "distributed/rendezvous.h"

#include <fmt/ranges.h>

#include <future>
#include <random>

#include "base/json.h"
#include "base/log.h"
#include "base/requests.h"
#include "distributed/addresses.h"
#include "distributed/rank_exit.h"
#include "system/awake_clock.h"
#include "system/notify.h"

// Rank 0 names the session under `session_key`. Every other rank puts a ticket, which is new at each start, under that
// name. Once all have, rank 0 posts the tickets as the member list. A rank that finds another's ticket in its place has
// been restarted, so it ends that session and waits for the next.
namespace trainer {
namespace {

using namespace std::chrono_literals;

constexpr const char* session_key = "trainer/session";
constexpr Duration pace = 20ms;
constexpr Duration call_patience = 15s;
constexpr Duration remark_interval = 30s;

std::string random_name() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}", source(), source());
}

// One poll of the store. It owns all that it uses, since it is left behind if it blocks.
struct Attempt {
  void as_leader() {
    if (prefix.empty()) {
      prefix = "trainer/" + name + "/";
      store->set(prefix + "size", std::to_string(ranks.size));
      store->set(session_key, prefix);
    }
    Json members = Json::array({Json()});  // rank 0 needs no ticket
    std::vector<int> missing;
    for (int rank = 1; rank < ranks.size; ++rank) {
      const auto ticket = store->get(fmt::format("{}ticket/{}", prefix, rank));
      ticket ? members.push_back(Json::parse(*ticket)) : missing.push_back(rank);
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
    const Json members = Json::parse(*posted);
    if (members[ranks.rank]["name"] == name) return take_place(members);
    obstacle = "the others have not restarted yet";
    store->set_if_absent(prefix + exit_request_key, encode({.rank = ranks.rank, .message = "it was restarted"}));
  }

  // On rank 0's node, its own name may resolve to loopback, so the way to the last rank picks the address there.
  void take_place(const Json& members) {
    const bool beside_leader = ranks.rank == ranks.local_rank;
    address = own_address_toward(beside_leader ? members.back()["address"].get<std::string>() : ranks.host);
  }

  Ranks ranks;
  std::string name = random_name();
  std::optional<Store> store = {};
  std::string prefix = {};
  std::string address = {};                                // once all have joined
  std::string obstacle = "that address does not respond";  // until then
};

Attempt try_again(Attempt attempt) {
  try {
    if (!attempt.store) attempt.store.emplace(attempt.ranks);
    attempt.ranks.is_leader() ? attempt.as_leader() : attempt.as_follower();
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    if (ours != nullptr && ours->code() == ExitCode::usage) throw;
    const std::string_view cause = error.what();
    const bool says_much = ours != nullptr || attempt.ranks.is_leader();
    return {.ranks = attempt.ranks,
            .obstacle = std::string(says_much ? cause.substr(0, cause.find('\n')) : "that address does not respond")};
  }
  return attempt;
}

}  // namespace

Session rendezvous(const Ranks& ranks, Duration deadline, const std::function<void()>& tick) {
  Attempt attempt{.ranks = ranks};
  AwakeClock clock;
  Duration now{};
  Duration next_remark = 3s;
  const auto wait = [&](const auto& is_over) {
    const Duration began = now;
    for (; !is_over(now - began); now = clock.advance(pace)) {
      throw_if_stop_requested();
      tick();
      if (now > deadline) {
        if (!ranks.on_one_node()) Notifier().send({.peers = Peers::absent});
        throw Error(ExitCode::io_error,
                    "the {} ranks did not complete the rendezvous at {}:{} within {}: {}. Check that all are running "
                    "and can reach that address, or raise guards.join_deadline.",
                    ranks.size, ranks.host, ranks.port, format_duration(deadline), attempt.obstacle);
      }
      if (now < next_remark) continue;
      next_remark = now + remark_interval;
      log::warn("waiting for the other ranks at {}:{}: {}", ranks.host, ranks.port, attempt.obstacle);
    }
  };
  while (attempt.address.empty()) {
    std::packaged_task task([attempt] { return try_again(attempt); });
    auto next = task.get_future();
    std::thread(std::move(task)).detach();
    bool ready = false;
    wait([&](Duration waited) {
      return (ready = next.wait_for(pace) == std::future_status::ready) || waited > call_patience;
    });
    attempt = ready ? next.get() : Attempt{.ranks = ranks};
    if (!attempt.address.empty()) break;
    wait([&](Duration waited) {
      std::this_thread::sleep_for(pace);
      return waited >= (attempt.store ? 2 * pace : 10 * pace);
    });
  }
  return {.store = attempt.store.value(), .prefix = attempt.prefix, .address = attempt.address};
}

}  // namespace trainer
