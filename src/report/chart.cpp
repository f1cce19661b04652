#include "report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "base/statistics.h"

namespace trainer {
namespace {

constexpr std::size_t most_points = 300;
constexpr std::size_t colour_count = 8;
constexpr std::string_view nothing_yet = R"(<p class="note">Nothing yet.</p>)";

struct Axis {
  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  double span() const { return high > low ? high - low : std::max(std::abs(high), 1.0); }
  double place(double value) const { return std::lerp(from, to, (value - low) / span()); }

  // At multiples of 1, 2 or 5 times a power of ten.
  std::vector<double> ticks() const {
    const double power = std::pow(10, std::floor(std::log10(span() / 5)));
    const double ratio = span() / 5 / power;
    const double step = power * (ratio > 5 ? 10 : ratio > 2 ? 5 : ratio > 1 ? 2 : 1);
    std::vector<double> values;
    for (int i = 0; i < 8; ++i) {
      const double value = (std::ceil(low / step) + i) * step;
      if (value <= low + (span() * 1.0001)) values.push_back(value);
    }
    return values;
  }

  double from;  // in pixels, like the next
  double to;
  double low = INFINITY;
  double high = -INFINITY;
};

struct Frame {
  Frame(double frame_width, double frame_height)
      : width(frame_width), height(frame_height), x{.from = 52, .to = width - 20}, y{.from = height - 40, .to = 10} {}

  std::string around(const std::string& content, std::string_view x_label) const {
    std::string svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img">)", width, height);
    for (const double tick : y.low <= y.high ? y.ticks() : std::vector<double>()) {
      svg += fmt::format(
          R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{4:.1f}" text-anchor="end">{5:g}</text>)",
          x.from, y.place(tick), x.to, x.from - 6, y.place(tick) + 4, tick);
    }
    for (const double tick : x.ticks()) {
      svg += fmt::format(
          R"(<path class="grid" d="M{0:.1f} {1}v4"/><text x="{0:.1f}" y="{2}" text-anchor="middle">{3:g}</text>)",
          x.place(tick), y.from, y.from + 17, tick);
    }
    return svg + content +
           fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">{}</text></svg>)", (x.from + x.to) / 2, height - 5,
                       escape_html(x_label));
  }

  double width;
  double height;
  Axis x;
  Axis y;
};

std::string draw(const Series& series, std::size_t colour, const Frame& frame) {
  const std::span<const Point> points = series.points;
  const std::size_t count = std::min(points.size(), most_points);
  const auto at = [&](double x, double y) { return fmt::format("{:.1f},{:.1f} ", frame.x.place(x), frame.y.place(y)); };
  std::string line;
  std::string upper;
  std::string lower;
  std::string dots;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t first = i * points.size() / count;
    const auto stretch = points.subspan(first, ((i + 1) * points.size() / count) - first);
    Point mean{};
    Axis range{};
    for (const auto& [x, y] : stretch) {
      mean = {mean[0] + (x / static_cast<double>(stretch.size())), mean[1] + (y / static_cast<double>(stretch.size()))};
      range.include(y);
    }
    line += at(mean[0], mean[1]);
    upper += at(mean[0], range.high);
    lower.insert(0, at(mean[0], range.low));
    if (count <= 30)
      dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"/>)", frame.x.place(mean[0]), frame.y.place(mean[1]));
  }
  return fmt::format(R"(<g class="c{}"><polygon points="{}{}"/><polyline points="{}"/>{}</g>)", colour % colour_count,
                     upper, lower, line, dots);
}

}  // namespace

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool is_markup = c == '<' || c == '>' || c == '&' || c == '"' || c == '\'';
    escaped += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return escaped;
}

std::string line_chart(const std::vector<Series>& series, std::string_view x_label) {
  Frame frame(520, 240);
  for (const Series& each : series) {
    for (const auto& [x, y] : each.points) {
      frame.x.include(x);
      frame.y.include(y);
    }
  }
  if (frame.x.low > frame.x.high) return std::string(nothing_yet);
  frame.x.include(0);
  frame.y.include(0);
  std::string lines;
  std::string legend;
  for (std::size_t i = 0; i < series.size(); ++i) {
    if (series[i].points.empty()) continue;
    lines += draw(series[i], i, frame);
    legend += fmt::format(R"(<span class="c{}">&#9632;</span> {} )", i % colour_count, escape_html(series[i].name));
  }
  return frame.around(lines, x_label) + fmt::format(R"(<p class="note">{}</p>)", legend);
}

std::string histogram(const std::vector<double>& values, std::string_view x_label) {
  if (values.empty()) return std::string(nothing_yet);
  Frame frame(520, 240);
  frame.x.include(0);
  frame.x.include(percentile(values, 0.99) * 1.1);
  std::vector<double> counts(60);
  const double bar = frame.x.span() / static_cast<double>(counts.size());
  for (const double value : values)
    ++counts[static_cast<std::size_t>(std::clamp(value / bar, 0.0, static_cast<double>(counts.size() - 1)))];
  frame.y.include(0);
  frame.y.include(std::ranges::max(counts));
  std::string bars;
  for (double left = 0; const double count : counts) {
    bars +=
        fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"/>)", frame.x.place(left),
                    frame.y.place(count), frame.x.place(bar) - frame.x.from - 1, frame.y.from - frame.y.place(count));
    left += bar;
  }
  return frame.around(R"(<g class="c0">)" + bars + "</g>", x_label) +
         fmt::format(R"(<p class="note">Of {}: median {:.4g}, 99th percentile {:.4g}, maximum {:.4g}</p>)",
                     values.size(), percentile(values, 0.5), percentile(values, 0.99), std::ranges::max(values));
}

std::string distribution_chart(const std::vector<Distribution>& rows, std::string_view x_label) {
  constexpr double row_height = 44;
  Frame frame(1060, 50 + (row_height * static_cast<double>(rows.size())));
  frame.x.include(0);
  frame.x.include(1);
  std::string marks;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const double top = frame.y.to + (row_height * static_cast<double>(i)) + 18;
    marks += fmt::format(R"(<text x="{}" y="{}">{}</text><g class="c{}">)", frame.x.from, top - 5,
                         escape_html(rows[i].name), i % colour_count);
    std::vector<double> values;
    for (const auto& [name, value] : rows[i].cases) values.push_back(value);
    if (!values.empty()) {
      const auto at = [&](double share) { return frame.x.place(percentile(values, share)); };
      marks += fmt::format(
          R"(<rect x="{0:.1f}" y="{1}" width="{2:.1f}" height="20" opacity=".25"/><rect x="{3:.1f}" y="{1}" width="2" height="20"/>)",
          at(0.25), top, at(0.75) - at(0.25), at(0.5) - 1);
    }
    // Of very many cases, the last ones are drawn, which are the worst.
    for (std::size_t k = values.size() - std::min(values.size(), most_points); k < values.size(); ++k) {
      marks += fmt::format(R"(<circle cx="{:.1f}" cy="{}" r="2.5"><title>{:.3f} {}</title></circle>)",
                           frame.x.place(values[k]), top + 3 + static_cast<double>(k * 5 % 14), values[k],
                           escape_html(rows[i].cases[k].first));
    }
    marks += "</g>";
  }
  return frame.around(marks, x_label);
}

std::string timeline_chart(const std::vector<Span>& spans, double end, std::string_view x_label) {
  Frame frame(1060, 80);
  frame.x.include(0);
  frame.x.include(end);
  std::string strip;
  for (const Span& span : spans) {
    strip += fmt::format(R"(<rect class="{}" x="{:.1f}" y="{}" width="{:.1f}" height="{}"><title>{}</title></rect>)",
                         span.kind, frame.x.place(span.from), frame.y.to,
                         std::max(frame.x.place(span.to) - frame.x.place(span.from), 2.0), frame.y.from - frame.y.to,
                         escape_html(span.title));
  }
  return frame.around(strip, x_label);
}

}  // namespace trainer
