#include "team/peer_watch.h"

#include <pthread.h>

#include "base/requests.h"
#include "system/awake_clock.h"

namespace trainer {
namespace {

using namespace std::chrono_literals;

constexpr Duration pace = 100ms;
constexpr Duration telling_patience = 1s;
// After a loss, rank 0 may be stuck behind a collective on the GPU, and never get to save.
constexpr Duration saving_patience = 10s;

}  // namespace

PeerWatch::PeerWatch(Ranks ranks, Session session, Duration deadline, Heartbeat& heartbeat, OnEnd on_end)
    : ranks_(std::move(ranks)),
      session_(std::move(session)),
      deadline_(deadline),
      heartbeat_(heartbeat),
      on_end_(std::move(on_end)),
      pulses_(static_cast<std::size_t>(ranks_.size)) {
  std::thread([this] { talk(); }).detach();
  std::thread([this] { keep_time(); }).detach();
}

void PeerWatch::leave(ExitCode code, std::string message) {
  waiting_ = true;
  std::unique_lock lock(mutex_);
  own_ = {.rank = ranks_.rank, .code = code, .message = std::move(message)};
  // Rank 0 passes on whose fault it was.
  if (trouble_ && ranks_.leads() && outcome_for(ranks_, *trouble_, true).message == own_->message) own_ = trouble_;
  changed_.notify_all();
  while (true) changed_.wait(lock);
}

void PeerWatch::talk() {
  ::pthread_setname_np(::pthread_self(), "peers");
  const Board& board = session_.board;
  try {
    for (std::int64_t work = 0;;) {
      board.add(fmt::format("{}pulse/{}", session_.prefix, ranks_.rank), 1);
      const bool waiting = waiting_;
      const std::int64_t before = std::exchange(work, board.add(session_.prefix + "work", waiting ? 0 : 1));
      if (waiting && work != before) heartbeat_.beat();
      ranks_.leads() ? talk_as_leader() : talk_as_follower();
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, own_ ? pace / 10 : pace);
    }
  } catch (const std::exception&) {
    note_trouble({.rank = ranks_.rank,
                  .message = fmt::format("the connection to {}:{} is lost, so rank 0 has ended or cannot be reached.",
                                         ranks_.host, ranks_.port)});
    const std::scoped_lock lock(mutex_);
    told_ = true;  // as far as they can be
    changed_.notify_all();
  }
}

void PeerWatch::talk_as_leader() {
  const Board& board = session_.board;
  for (int rank = 1; rank < ranks_.size; ++rank) {
    pulses_[rank] = board.add(fmt::format("{}pulse/{}", session_.prefix, rank), 0);
  }
  if (const auto saves = board.add(session_.prefix + "saves", 0); std::exchange(saves_, saves) != saves) request_save();
  if (const auto plea = board.get(session_.prefix + plea_key)) note_trouble(decode_ending(*plea));

  std::unique_lock lock(mutex_);
  const auto own = own_;
  lock.unlock();
  if (!own) return;
  board.set(session_.prefix + verdict_key, encode(*own));
  const bool all_know = board.add(session_.prefix + "readers", 0) == ranks_.size - 1;
  lock.lock();
  told_ = all_know;
  if (all_know) changed_.notify_all();
}

void PeerWatch::talk_as_follower() {
  const Board& board = session_.board;
  pulses_[0] = board.add(session_.prefix + "pulse/0", 0);
  if (take_save_request()) board.add(session_.prefix + "saves", 1);
  const auto verdict = board.get(session_.prefix + verdict_key);

  std::unique_lock lock(mutex_);
  auto plea = own_;
  const bool first_reading = verdict && !trouble_;
  if (first_reading) set_trouble(decode_ending(*verdict));
  lock.unlock();
  if (!plea && stop_signalled()) plea = {.rank = ranks_.rank, .code = ExitCode::stopped};
  if (plea && plea->code != ExitCode::ok) board.set_if_absent(session_.prefix + plea_key, encode(*plea));
  if (first_reading) board.add(session_.prefix + "readers", 1);
  lock.lock();
  told_ = told_ || first_reading;
  if (first_reading) changed_.notify_all();
}

void PeerWatch::set_trouble(const Ending& trouble) {
  trouble_ = trouble;
  if (!own_ || own_->code != ExitCode::io_error) blame_peers();
}

void PeerWatch::note_trouble(const Ending& trouble) {
  const std::scoped_lock lock(mutex_);
  if (trouble_) return;
  set_trouble(trouble);
  if (!ranks_.leads()) return;
  const Ending outcome = outcome_for(ranks_, trouble, true);
  request_end(outcome.code, outcome.message);
}

void PeerWatch::keep_time() {
  struct Heard {
    std::int64_t pulse = 0;
    Duration at{};
  };
  std::vector<Heard> heard(pulses_.size());
  AwakeClock clock;
  Duration last_staying{};
  Duration last_calm{};
  while (true) {
    const Duration now = clock.advance(pace);
    for (int rank = ranks_.leads() ? 1 : 0; rank < (ranks_.leads() ? ranks_.size : 1); ++rank) {
      if (const std::int64_t pulse = pulses_[rank]; pulse != heard[rank].pulse) heard[rank] = {pulse, now};
      if (now - heard[rank].at <= deadline_) continue;
      note_trouble({.rank = ranks_.rank,
                    .message = fmt::format("rank {} is lost: it gave no sign for {}. If a node or the network can "
                                           "stall for this long, raise guards.peer_deadline.",
                                           rank, format_duration(deadline_))});
    }
    std::unique_lock lock(mutex_);
    if (!own_) last_staying = now;
    if (!trouble_) last_calm = now;
    if (const auto ending = decide(now - last_staying, now - last_calm)) {
      lock.unlock();
      if (peers_failed_ && !ranks_.on_one_node()) Notifier().send({.peers = Peers::failed});
      on_end_(outcome_for(ranks_, *ending, stop_signalled()));
    }
    if (ranks_.leads() && !own_ && now - last_calm > saving_patience && trouble_->code == ExitCode::io_error) {
      own_ = trouble_;
    }
    changed_.wait_for(lock, pace);
  }
}

std::optional<Ending> PeerWatch::decide(Duration since_leaving, Duration since_trouble) const {
  if (ranks_.leads()) return told_ || since_leaving > telling_patience ? own_ : std::nullopt;

  // Only rank 0 can tell whether a run is finished or saved, so a follower's own 0 or 75 says nothing.
  const bool failed = own_ && own_->code != ExitCode::ok && own_->code != ExitCode::stopped;
  const bool is_final_failure = failed && own_->code != ExitCode::io_error;
  if (trouble_ && (told_ || since_trouble > telling_patience)) return is_final_failure ? own_ : trouble_;
  return failed && !is_final_failure && since_leaving > telling_patience ? own_ : std::nullopt;
}

}  // namespace trainer
