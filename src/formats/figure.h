#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace trainer {

using Colour = std::array<std::uint8_t, 3>;  // red, green and blue

// An image for people to look at.
struct Figure {
  int width = 0;
  std::vector<Colour> pixels;  // rows from the top
  std::string side_marks;      // a letter each for the left, right, top and bottom edge, or none
  std::vector<std::pair<Colour, std::string>> legend;  // below the image
};

// The contents of a PNG.
std::string encode_figure(const Figure& figure);

}  // namespace trainer
