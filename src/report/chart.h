#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace shoal::html {

using DataPoint = std::pair<double, double>;

/// One line or set of dots in a chart, with its name and colour.
struct Series {
  enum class Style : std::uint8_t { kLine, kDots, kFaint, kGuide };

  std::string name;  ///< The legend has the name, unless it is empty or the series is faint.
  std::vector<DataPoint> data_points;
  int colour = 0;
  Style style = Style::kLine;
};

/// The series, labels and axis settings of one chart in the HTML report.
struct Chart {
  std::string title;
  std::string x_label;
  std::vector<Series> series;
  std::string note;
  bool starts_at_zero = false;
  std::vector<double> events;           ///< The places on the x axis that get a dashed line.
  std::vector<std::string> categories;  ///< If there are any, x is an index among them.
  bool is_logarithmic = false;          ///< Whether the x axis is logarithmic.
};

/// Returns a card with an SVG, or an empty string if no series has data.
std::string draw(Chart chart);

/// One named bar of a stacked bar chart, with the size of each of its parts.
struct Bar {
  std::string name;
  std::vector<double> parts;
};

/// Draws stacked bars. Each bar is divided in proportion among the same named parts.
std::string draw_bars(const std::vector<std::string>& parts, const std::vector<Bar>& bars);
/// Draws a named bar for each number, with the number after it. The largest fills the width.
std::string draw_value_bars(const std::vector<std::pair<std::string, double>>& lengths);

}  // namespace shoal::html
