#include "distributed/process_group.h"

#include "base/checksum.h"
#include "base/log.h"
#include "base/requests.h"
#include "telemetry/activity.h"

namespace trainer {

class ProcessGroup::Waiting {
 public:
  Waiting(PeerMonitor& monitor, std::string_view subject)
      : monitor_(monitor), activity_(fmt::format("waiting for the other ranks to exchange {}", subject)) {
    monitor_.set_waiting(true);
  }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() {
    monitor_.set_waiting(false);
    if (std::uncaught_exceptions() > 0) monitor_.blame_peers();
  }

 private:
  PeerMonitor& monitor_;
  const Activity activity_;
};

ProcessGroup& ProcessGroup::alone() {
  static ProcessGroup group{Ranks()};
  return group;
}

void ProcessGroup::join(const GuardConfig& guards, const IdentifyRun& identify, Heartbeat& heartbeat,
                        const std::function<void()>& tick, PeerMonitor::OnEnd on_end) {
  if (size() == 1) return;
  heartbeat.enter("joining", guards.step_deadline);
  const Session session = rendezvous(ranks_, guards.join_deadline, identify, [&] {
    heartbeat.beat();
    tick();
  });
  monitor_ = std::make_unique<PeerMonitor>(ranks_, session, guards.peer_deadline, heartbeat, std::move(on_end));
  const Waiting waiting(*monitor_, "their addresses");
  collectives_ = std::make_unique<Collectives>(ranks_, session, [is_leader = is_leader()] {
    if (is_leader) throw_if_stop_requested();
  });
  log::info("all {} ranks have joined the process group", size());
}

void ProcessGroup::leave(ExitCode code, std::string_view message) {
  if (monitor_) monitor_->leave(code, std::string(message));
}

std::vector<std::string> ProcessGroup::gather(std::string_view subject, std::string own) {
  if (size() == 1) return {std::move(own)};
  const Waiting waiting(*monitor_, subject);
  const std::string tag = checksum(subject);
  std::vector<std::string> texts = collectives_->gather(tag + own);
  for (std::string& text : texts) {
    if (!text.starts_with(tag)) {
      throw Error(ExitCode::io_error, "the ranks are out of sync: not all have reached the exchange of {}.", subject);
    }
    text.erase(0, tag.size());
  }
  return texts;
}

std::string ProcessGroup::broadcast(std::string_view subject, std::string text) {
  if (size() == 1) return text;
  text.resize(std::stoull(gather(subject, std::to_string(text.size()))[0]));
  const Waiting waiting(*monitor_, subject);
  return collectives_->broadcast(std::move(text));
}

void ProcessGroup::sum(const at::Tensor& tensor) {
  if (size() == 1) return;
  const Waiting waiting(*monitor_, "the gradients");
  collectives_->sum(tensor);
}

std::string ProcessGroup::first_non_empty(std::string_view subject, std::string failure) {
  for (std::string& each : gather(subject, std::move(failure))) {
    if (!each.empty()) return std::move(each);
  }
  return "";
}

}  // namespace trainer
