#include "formats/complaints.h"

#include <unistd.h>

#include <cstdio>

namespace trainer {
namespace {

thread_local std::string* collected = nullptr;

ssize_t collect_or_write(void* /*cookie*/, const char* data, std::size_t size) {
  if (collected == nullptr) return ::write(STDERR_FILENO, data, size);
  collected->append(data, size);
  return static_cast<ssize_t>(size);
}

}  // namespace

void Complaints::install() {
  FILE* stream = ::fopencookie(nullptr, "w", {.write = collect_or_write});
  if (stream != nullptr && std::setvbuf(stream, nullptr, _IONBF, 0) == 0) stderr = stream;
}

Complaints::Complaints() { collected = &text_; }

Complaints::~Complaints() { collected = nullptr; }

}  // namespace trainer
