#pragma once

#include <functional>
#include <future>
#include <optional>
#include <string>
#include <thread>

#include "system/awake_clock.h"

namespace trainer {

// The waiting of one rendezvous. It calls `tick` many times a second, logs the obstacle now and then, and throws
// Stopped, or Error once the deadline has passed.
class RendezvousWait {
 public:
  // `place` is for messages: "at HOST:PORT".
  RendezvousWait(std::string place, Duration deadline, bool has_other_nodes, std::function<void()> tick)
      : place_(std::move(place)), deadline_(deadline), has_other_nodes_(has_other_nodes), tick_(std::move(tick)) {}

  void set_obstacle(std::string obstacle) { obstacle_ = std::move(obstacle); }
  void renew_deadline() { deadline_from_ = now_; }
  Duration now() const { return now_; }

  void pause(Duration duration);

  // A call to the store can block for good, so it runs on a thread that is left behind if it does, and the result is
  // then none. `work` must own all that it uses.
  template <class Work>
  auto call(Work work) -> std::optional<decltype(work())> {
    std::packaged_task task(std::move(work));
    auto result = task.get_future();
    std::thread(std::move(task)).detach();
    for (const Duration began = now_; result.wait_for(pace) != std::future_status::ready; advance()) {
      if (now_ - began > call_patience) return std::nullopt;
    }
    return result.get();
  }

 private:
  static constexpr Duration pace = std::chrono::milliseconds(20);
  static constexpr Duration call_patience = std::chrono::seconds(15);

  void advance();

  const std::string place_;
  const Duration deadline_;
  const bool has_other_nodes_;
  const std::function<void()> tick_;
  std::string obstacle_;
  AwakeClock clock_;
  Duration now_{};
  Duration deadline_from_{};
  Duration next_remark_ = std::chrono::seconds(3);
};

}  // namespace trainer
