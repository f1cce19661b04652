#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace trainer {

using Bytes = std::span<const std::byte>;

template <class Range>
Bytes bytes_of(const Range& range) {
  return std::as_bytes(std::span(range));
}

inline std::string_view text_of(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

// `bytes` must be aligned for T.
template <class T>
std::span<const T> view_as(Bytes bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

}  // namespace trainer
