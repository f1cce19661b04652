#pragma once

#include "base/json.h"
#include "config/settings.h"
#include "distributed/rendezvous.h"

// The rendezvous of an elastic job. Whichever node holds the run's lease leads: it hosts the store, and its lease says
// where. The other ranks apply there. A change of nodes ends the session, and all begin again.
namespace trainer {

struct Election {
  // The address in the run's lease, or null if there is none. Throws IoError.
  std::function<Json()> leaders_address;

  // Takes the lease, with this address in it. False if a living process has it.
  std::function<bool(const Json& address)> try_to_lead;
};

class ElasticRendezvous {
 public:
  // The first rank of each node starts a store at once, in case it comes to lead. Throws Error.
  ElasticRendezvous(Ranks ranks, GuardConfig guards);

  // Returns a follower's session, or none if this rank leads. A node for which the job has no room waits here, for as
  // long as the job trains. Both calls pass on what `tick` throws, and throw Stopped and Error.
  std::optional<Session> follow_or_lead(const Election& election, const std::function<void()>& tick);

  // For the leader. It waits for the most nodes, or for the least and then guards.last_call after the latest.
  Session gather_nodes(const std::function<void()>& tick);

 private:
  const Ranks ranks_;
  const GuardConfig guards_;
  std::optional<Store> store_;
  std::size_t ranks_seen_ = 0;  // that are restarting to make room for this node
  Json address_;
};

}  // namespace trainer
