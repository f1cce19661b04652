#pragma once

#include <string>
#include <vector>

namespace trainer {

// A failure that some work is waiting out, such as a full disk. While it is set, `trainer status` shows it, and the
// report of a hang gives it as the cause.
class Obstacle {
 public:
  Obstacle() = default;
  Obstacle(const Obstacle&) = delete;
  Obstacle& operator=(const Obstacle&) = delete;
  ~Obstacle() { clear(); }

  // `cause` is one or more sentences. Both return whether it was set before.
  bool set(std::string cause);
  bool clear();
};

// The causes of all obstacles, oldest first.
std::vector<std::string> list_obstacles();

}  // namespace trainer
