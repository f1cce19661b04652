#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <thread>

#include "base/file_system.h"
#include "base/random.h"

namespace trainer {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class TempFolder {
 public:
  TempFolder() {
    std::string name = fs::temp_directory_path() / "trainer-test-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) throw IoError(name, "create the folder", errno);
    path_ = fs::canonical(name);
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }

  fs::path write(const fs::path& name, std::string_view contents) const {
    fs::create_directories((path_ / name).parent_path());
    real_file_system().write_file(path_ / name, std::array{bytes_of(contents)}, Sync::no);
    return path_ / name;
  }

 private:
  fs::path path_;
};

// "EXIT_CODE: MESSAGE" of the Error that `action` throws.
template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return fmt::format("{}: {}", to_int(error.code()), error.what());
  }
  return "no error";
}

template <class Condition>
bool eventually(const Condition& condition) {
  for (const auto deadline = std::chrono::steady_clock::now() + 60s; !condition(); std::this_thread::sleep_for(1ms)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

// A few bytes flipped, replaced, dropped, repeated or cut off.
inline std::string mutate(std::string text, Random& random) {
  constexpr std::string_view telling = "0123456789-.e[]{},:\"'&*!|>#= \n\t";
  for (auto edits = 1 + random.below(3); edits > 0 && !text.empty(); --edits) {
    const auto at = static_cast<std::size_t>(random.below(std::ssize(text)));
    const auto length = static_cast<std::size_t>(1 + random.below(12));
    switch (random.below(8)) {
      case 0: text.resize(at); break;
      case 1: text.erase(at, length); break;
      case 2: text.insert(at, text.substr(at, length)); break;
      case 3:
      case 4: text[at] = telling[random.below(std::ssize(telling))]; break;
      default: text[at] = static_cast<char>(text[at] ^ (1 << random.below(8)));
    }
  }
  return text;
}

}  // namespace trainer
