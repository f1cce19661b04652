#include "telemetry/activity.h"

#include <array>
#include <atomic>

namespace trainer {
namespace {

// No locks and no allocation, since the reader may have interrupted a writer. It may see a text half replaced.
struct Slot {
  std::atomic<bool> taken;
  std::atomic<std::size_t> length;
  std::array<std::atomic<char>, 500> text;
};

constinit std::array<Slot, 160> slots{};

}  // namespace

Activity::Activity(std::string_view text) : slot_(0) {
  while (slot_ < slots.size() && slots[slot_].taken.exchange(true)) ++slot_;
  if (slot_ == slots.size()) return;
  Slot& slot = slots[slot_];
  text = text.substr(0, slot.text.size());
  for (std::size_t i = 0; i < text.size(); ++i) slot.text[i].store(text[i], std::memory_order_relaxed);
  slot.length = text.size();
}

Activity::~Activity() {
  if (slot_ == slots.size()) return;
  slots[slot_].length = 0;
  slots[slot_].taken = false;
}

std::string_view list_activities(std::span<char> buffer) {
  std::size_t used = 0;
  for (const Slot& slot : slots) {
    const std::size_t length = slot.length;
    if (length == 0 || used + length + 2 > buffer.size()) continue;
    if (used > 0) {
      buffer[used++] = ';';
      buffer[used++] = ' ';
    }
    for (std::size_t i = 0; i < length; ++i) buffer[used++] = slot.text[i].load(std::memory_order_relaxed);
  }
  return used > 0 ? std::string_view(buffer.data(), used) : "nothing";
}

std::string list_activities() {
  std::array<char, 8192> buffer{};
  return std::string(list_activities(buffer));
}

}  // namespace trainer
