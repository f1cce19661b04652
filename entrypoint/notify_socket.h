#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "system/notify.h"

namespace trainer::init {

// Where children send their notices, and the descriptors that they left with us. The address is abstract, so it
// needs no writable folder.
class NotifySocket {
 public:
  NotifySocket();

  int fd() const { return socket_.get(); }
  const std::string& address() const { return address_; }
  const std::vector<StoredFd>& stored() const { return stored_; }

  // Where the child wants its exit recorded, if it has said.
  UniqueFd& exit_record() { return exit_record_; }

  struct Received {
    Notice notice;
    pid_t sender;
  };

  // The next datagram, if one waits. One from outside our PID namespace, or from another user than ours, root and
  // `child_user`, comes as an empty notice.
  std::optional<Received> receive(uid_t child_user);

 private:
  UniqueFd socket_;
  std::string address_;
  std::vector<StoredFd> stored_;
  UniqueFd exit_record_;
};

}  // namespace trainer::init
