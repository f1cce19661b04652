#include "team/team.h"

#include "base/checksum.h"
#include "base/log.h"
#include "base/requests.h"
#include "telemetry/activity.h"

namespace trainer {

class Team::Waiting {
 public:
  Waiting(PeerWatch& watch, std::string_view subject)
      : watch_(watch), activity_(fmt::format("waiting for the other ranks to share {}", subject)) {
    watch_.set_waiting(true);
  }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() {
    watch_.set_waiting(false);
    if (std::uncaught_exceptions() > 0) watch_.blame_peers();
  }

 private:
  PeerWatch& watch_;
  const Activity activity_;
};

Team& Team::alone() {
  static Team team{Ranks()};
  return team;
}

void Team::join(const GuardConfig& guards, Heartbeat& heartbeat, const std::function<void()>& tick,
                PeerWatch::OnEnd on_end) {
  if (size() == 1) return;
  heartbeat.enter("joining", guards.step_deadline);
  const Session session = meet(ranks_, guards.join_deadline, [&] {
    heartbeat.beat();
    tick();
  });
  watch_ = std::make_unique<PeerWatch>(ranks_, session, guards.peer_deadline, heartbeat, std::move(on_end));
  const Waiting waiting(*watch_, "their addresses");
  collectives_ = std::make_unique<Collectives>(ranks_, session, [leads = leads()] {
    if (leads) throw_if_stop_requested();
  });
  log::info("all {} ranks have met", size());
}

void Team::leave(ExitCode code, std::string_view message) {
  if (watch_) watch_->leave(code, std::string(message));
}

std::vector<std::string> Team::gather(std::string_view subject, std::string own) {
  if (size() == 1) return {std::move(own)};
  const Waiting waiting(*watch_, subject);
  const std::string tag = checksum(subject);
  std::vector<std::string> texts = collectives_->gather(tag + own);
  for (std::string& text : texts) {
    if (!text.starts_with(tag)) {
      throw Error(ExitCode::io_error, "the ranks are out of step: not all have come to {}.", subject);
    }
    text.erase(0, tag.size());
  }
  return texts;
}

std::string Team::broadcast(std::string_view subject, std::string text) {
  if (size() == 1) return text;
  text.resize(std::stoull(gather(subject, std::to_string(text.size()))[0]));
  const Waiting waiting(*watch_, subject);
  return collectives_->broadcast(std::move(text));
}

void Team::sum(const at::Tensor& tensor) {
  if (size() == 1) return;
  const Waiting waiting(*watch_, "the gradients");
  collectives_->sum(tensor);
}

std::string Team::first_of(std::string_view subject, std::string trouble) {
  for (std::string& each : gather(subject, std::move(trouble))) {
    if (!each.empty()) return std::move(each);
  }
  return "";
}

}  // namespace trainer
