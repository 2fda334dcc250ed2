#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace shoal::html {

using Spot = std::pair<double, double>;

struct Series {
  enum class Style : std::uint8_t { kLine, kDots, kFaint, kGuide };

  std::string name;  ///< Unless it is empty or the series is faint, the legend has it.
  std::vector<Spot> spots;
  int colour = 0;
  Style style = Style::kLine;
};

struct Chart {
  std::string title;
  std::string x_label;
  std::vector<Series> series;
  std::string note;
  bool starts_at_zero = false;
  std::vector<double> events;           ///< Places on the x axis to mark.
  std::vector<std::string> categories;  ///< If there are any, x is a place among them.
  bool is_logarithmic = false;          ///< On the x axis.
};

/// A card with an SVG, or nothing if no series has data.
std::string draw(Chart chart);

struct Bar {
  std::string name;
  std::vector<double> parts;
};

/// Each bar is divided in proportion among the same named parts.
std::string draw_bars(const std::vector<std::string>& parts, const std::vector<Bar>& bars);

}  // namespace shoal::html
