#pragma once

#include <functional>
#include <string>

#include "base/json.h"
#include "system/units.h"
#include "telemetry/heartbeat.h"

// One process at a time owns a run, and shows that it is alive by renewing a lease. A lease only decides when another
// may take over. What keeps the former owner from writing after that is the fencing of the folder or the bucket, so
// nothing is lost if a lease is judged wrongly.
namespace trainer {

struct LeaseTerms;

struct Lease {
  // This process's, which it is to renew at `interval`.
  static Lease first(const LeaseTerms& terms, Duration interval);

  void renew();

  // By this machine's clock, which may differ from the holder's.
  bool looks_expired() const;

  std::string holder;      // for people
  std::string token;       // new for each process
  std::int64_t fence = 0;  // rises by one with each owner
  std::int64_t renewals = 0;
  std::string renewed;  // the time
  double seconds = 0;   // without a renewal, after which it has expired
  double interval_seconds = 0;
  bool released = false;
  std::string lock_scope;  // of the FolderLock that the holder has, if any
  Json rendezvous;         // where the other nodes of an elastic job find the holder
};
TRAINER_JSON(Lease, holder, token, fence, renewals, renewed, seconds, interval_seconds, released, lock_scope,
             rendezvous)

struct LeaseTerms {
  Duration duration;
  Duration patience;  // for a holder that is alive to end
  Heartbeat& heartbeat;

  // Is called, on any thread, once another process has taken over. In the program it does not return.
  std::function<void(const Error&)> on_lost;

  Json rendezvous = {};  // for the lease
};

// What a newcomer knows of the holder, besides its lease.
enum class Holder {
  gone,
  unknown,
  present,  // its process exists, though it may be frozen
};

// Returns once `look` finds the holder gone, or its lease has expired. Throws InUse if the
// holder is still alive after `terms.patience`, and Stopped.
void wait_for_lease(const std::string& place, const LeaseTerms& terms, Duration pace,
                    const std::function<std::pair<Lease, Holder>()>& look);

Error lease_lost(std::string_view place);

}  // namespace trainer
