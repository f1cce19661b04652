#pragma once

#include <csignal>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "system/unique_fd.h"
#include "system/units.h"

// systemd's sd_notify protocol, with four fields of our own. docs/hangs.md describes it for other programs.
namespace trainer {

// Asks a child that announced the exit codes to checkpoint straight to disk, free its staging and exit 75.
constexpr int memory_pressure_signal = SIGUSR2;

// Why a rank is about to exit with a transient error through no fault of its own node.
enum class Peers { failed, absent };

// One datagram.
struct Notice {
  bool heartbeat = false;               // WATCHDOG=1
  bool hung = false;                    // WATCHDOG=trigger
  std::optional<Duration> deadline;     // WATCHDOG_USEC=
  std::optional<Duration> extension;    // EXTEND_TIMEOUT_USEC=
  std::optional<std::string> status;    // STATUS=
  bool store_fd = false;                // FDSTORE=1
  bool remove_fd = false;               // FDSTOREREMOVE=1
  std::optional<std::string> fd_name;   // FDNAME=
  bool uses_exit_codes = false;         // X_TRAINER_EXIT_CODES=1
  std::optional<std::string> progress;  // X_TRAINER_PROGRESS=
  std::optional<Peers> peers;           // X_TRAINER_PEERS=
  std::optional<int> rank;              // X_TRAINER_RANK=

  bool operator==(const Notice&) const = default;
};

// Never fails: as the protocol asks, unknown and malformed lines are ignored.
// Control characters in text become spaces, in both directions.
Notice parse_notice(std::string_view datagram);
std::string format_notice(const Notice& notice);

// Sends to $NOTIFY_SOCKET; without one it does nothing. Any thread may send.
class Notifier {
 public:
  Notifier();

  bool is_connected() const { return static_cast<bool>(socket_); }

  // Attaches `fd` if it is not negative. False if nobody took the notice within a second.
  bool send(const Notice& notice, int fd = -1) const;

 private:
  UniqueFd socket_;
};

struct StoredFd {
  std::string name;
  UniqueFd fd;
};

// The descriptors that the supervisor kept for us across a restart ($LISTEN_FDS). Only the first call gets them.
std::vector<StoredFd> take_stored_fds();

}  // namespace trainer
