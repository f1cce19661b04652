#pragma once

#include <string>

namespace trainer {

// libjpeg and libpng print what they find wrong to C's stderr, without the file's name, and carry on; OpenCV has no
// hook for it. While one of these lives, what this thread prints there is collected instead.
class Complaints {
 public:
  // Call it once, before there are threads.
  static void install();

  Complaints();
  Complaints(const Complaints&) = delete;
  Complaints& operator=(const Complaints&) = delete;
  ~Complaints();

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

}  // namespace trainer
