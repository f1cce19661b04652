#include "checkpoint/spare_buffer.h"

#include <utility>

namespace trainer {
namespace {

bool has_room(const std::unique_ptr<std::string>& buffer, std::int64_t size) {
  return buffer && std::cmp_greater_equal(buffer->capacity(), size);
}

}  // namespace

std::shared_ptr<std::string> SpareBuffer::lend(std::int64_t size) {
  constexpr std::int64_t slack = 1 << 20;  // headers differ in length
  std::unique_lock lock(mutex_);
  std::unique_ptr<std::string> buffer = std::move(spare_);
  keeps_ = true;
  lock.unlock();
  if (!has_room(buffer, size)) {
    buffer = std::make_unique<std::string>();
    buffer->reserve(static_cast<std::size_t>(size + slack));
  }
  buffer->resize(static_cast<std::size_t>(size));
  return {buffer.release(), [this](std::string* returned) {
            std::unique_ptr<std::string> owned(returned);
            const std::scoped_lock returning(mutex_);
            if (keeps_) spare_.swap(owned);
          }};
}

std::int64_t SpareBuffer::shortfall(std::int64_t size) const {
  const std::scoped_lock lock(mutex_);
  return has_room(spare_, size) ? 0 : size;
}

void SpareBuffer::release() {
  const std::scoped_lock lock(mutex_);
  keeps_ = false;
  spare_.reset();
}

}  // namespace trainer
