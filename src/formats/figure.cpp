#include "formats/figure.h"

#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

#include "base/bytes.h"

namespace trainer {

std::string encode_figure(const Figure& figure) {
  constexpr int line_height = 18;
  constexpr int narrowest_legend = 160;
  const int height = static_cast<int>(figure.pixels.size()) / figure.width;
  const int width = std::max(figure.width, figure.legend.empty() ? 0 : narrowest_legend);
  cv::Mat canvas = cv::Mat::zeros(height + (line_height * static_cast<int>(figure.legend.size())), width, CV_8UC3);
  for (int i = 0; const auto& [red, green, blue] : figure.pixels) {
    canvas.at<cv::Vec3b>(i / figure.width, i % figure.width) = {blue, green, red};
    ++i;
  }
  const auto write = [&](const std::string& text, cv::Point at) {
    for (const auto& [grey, thickness] : {std::pair(0, 3), std::pair(255, 1)})
      cv::putText(canvas, text, at, cv::FONT_HERSHEY_SIMPLEX, 0.45, cv::Scalar::all(grey), thickness, cv::LINE_AA);
  };

  const std::array<cv::Point, 4> edges{
      {{4, height / 2}, {figure.width - 13, height / 2}, {figure.width / 2, 14}, {figure.width / 2, height - 5}}};
  for (std::size_t i = 0; i < figure.side_marks.size(); ++i) write(figure.side_marks.substr(i, 1), edges.at(i));
  for (int top = height; const auto& [colour, name] : figure.legend) {
    cv::rectangle(canvas, cv::Rect(4, top + 5, 9, 9), cv::Scalar(colour[2], colour[1], colour[0]), cv::FILLED);
    write(name, {19, top + 14});
    top += line_height;
  }
  std::vector<std::uint8_t> file;
  cv::imencode(".png", canvas, file);
  return std::string(text_of(bytes_of(file)));
}

}  // namespace trainer
