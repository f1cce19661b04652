#pragma once

#include <array>
#include <string>
#include <vector>

// Charts as inline SVG, styled by the page's classes.
namespace trainer {

// As text, wherever in HTML or SVG it is put.
std::string escape_html(std::string_view text);

using Point = std::array<double, 2>;

struct Series {
  std::string name;
  std::vector<Point> points;  // by rising x
};

// A long series is drawn as the means of a few hundred stretches, within a band of their extremes.
std::string line_chart(const std::vector<Series>& series, std::string_view x_label);

// Values above the 99th percentile go in the last bar.
std::string histogram(const std::vector<double>& values, std::string_view x_label);

// A row for each series, with a box plot of its values from 0 to 1, and a dot for each. Dots show their case's name.
struct Distribution {
  std::string name;
  std::vector<std::pair<std::string, double>> cases;  // by falling value
};
std::string distribution_chart(const std::vector<Distribution>& rows, std::string_view x_label);

struct Span {
  double from = 0;
  double to = 0;
  std::string kind;  // a class of the page's style
  std::string title;
};

// One strip from 0 to `end`, with later spans over earlier ones.
std::string timeline_chart(const std::vector<Span>& spans, double end, std::string_view x_label);

}  // namespace trainer
