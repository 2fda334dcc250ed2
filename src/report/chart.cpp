#include "report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "report/html.h"

namespace shoal::html {
namespace {

constexpr double kWidth = 350;
constexpr double kHeight = 220;
constexpr double kLeft = 46;
constexpr double kRight = kWidth - 14;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 36;

std::string short_number(double value) {
  const double size = std::abs(value);
  if (size >= 1e6 && size < 1e10) return fmt::format("{:.5g}M", value / 1e6);
  return size >= 1e4 && size < 1e6 ? fmt::format("{:.5g}k", value / 1e3) : fmt::format("{:.5g}", value);
}

/// Maps data values to coordinates along one axis of a chart.
struct Axis {
  /// The axis reaches to round numbers on both sides.
  static Axis round(std::vector<double> values, double from, double to) {
    const bool are_whole = std::ranges::all_of(values, [](double each) { return each == std::floor(each); });
    auto [low, high] = std::ranges::minmax(values);
    if (const double margin = are_whole ? 1 : std::abs(high) / 20 + 1e-9; high - low <= std::abs(high) * 1e-6)
      std::tie(low, high) = std::pair(low >= 0 ? std::max(low - margin, 0.0) : low - margin, high + margin);
    const double unit = std::pow(10, std::floor(std::log10((high - low) / 5)));
    const double fit = (high - low) / 5 / unit;
    const double step = std::max(unit * (fit <= 1 ? 1 : fit <= 2 ? 2 : fit <= 5 ? 5 : 10), are_whole ? 1.0 : 0.0);
    const double first = std::floor(low / step + 1e-9);
    const auto steps = static_cast<int>(std::clamp(std::ceil(high / step - 1e-9) - first, 1.0, 12.0));
    Axis axis{first * step, (first + steps) * step, from, to};
    for (int i = 0; i <= steps; ++i)
      axis.ticks.emplace_back((first + i) * step, short_number((first + i) * step + 0.0));
    return axis;
  }

  double place_of(double value) const { return from + (to - from) * (value - low) / (high - low); }

  double low;
  double high;
  double from;
  double to;
  std::vector<std::pair<double, std::string>> ticks;
};

Axis across(const Chart& chart, std::vector<double> values) {
  if (chart.is_logarithmic) {
    const auto [low, high] = std::ranges::minmax(values);
    Axis axis = Axis::round({std::floor(low), std::ceil(high)}, kLeft, kRight);
    for (auto& [power, label] : axis.ticks) label = short_number(std::pow(10, power));
    return axis;
  }
  if (chart.categories.empty()) return Axis::round(std::move(values), kLeft, kRight);
  Axis axis{-0.5, static_cast<double>(chart.categories.size()) - 0.5, kLeft, kRight};
  const std::size_t room = std::max<std::size_t>(48 / chart.categories.size(), 2);
  for (const std::string& name : chart.categories)
    axis.ticks.emplace_back(axis.ticks.size(), name.size() > room ? fmt::format("{:.{}}…", name, room - 1) : name);
  return axis;
}

std::string draw_frame(const Chart& chart, const Axis& x, const Axis& y) {
  std::string svg;
  const auto label = [&](double left, double top, std::string_view anchor, std::string_view text) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", left, top, anchor, escaped(text));
  };
  for (const auto& [value, text] : y.ticks) {
    svg += fmt::format(R"(<path class="rule" d="M{} {:.1f}H{}"/>)", kLeft, y.place_of(value), kRight);
    label(kLeft - 6, y.place_of(value) + 4, "end", text);
  }
  for (const auto& [value, text] : x.ticks) label(x.place_of(value), kBottom + 16, "middle", text);
  label((kLeft + kRight) / 2, kHeight - 3, "middle", chart.x_label);
  for (const double event : chart.events)
    svg += fmt::format(R"(<path class="event" d="M{:.1f} {}V{}"/>)", x.place_of(event), kTop, kBottom);
  return svg;
}

std::string draw_series(const Series& series, const Axis& x, const Axis& y) {
  using Style = Series::Style;
  constexpr std::size_t kMostDots = 24;
  std::string points;
  std::string dots;
  for (const auto& [across, up] : series.data_points) {
    points += fmt::format("{:.1f},{:.1f} ", x.place_of(across), y.place_of(up));
    const bool is_alone = series.data_points.size() == 1;
    if (series.style == Style::kDots || is_alone ||
        (series.style == Style::kLine && series.data_points.size() <= kMostDots)) {
      dots +=
          fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}"><title>{} {}</title></circle>)", x.place_of(across),
                      y.place_of(up), series.style == Style::kDots ? 4 : 2.8, escaped(series.name), short_number(up));
    }
  }
  const std::string line = fmt::format(
      R"(<polyline points="{}" fill="none" stroke-linejoin="round" stroke-width="{}"{}><title>{}</title></polyline>)",
      points, series.style == Style::kLine ? 2 : 1.2, series.style == Style::kGuide ? R"( stroke-dasharray="4 4")" : "",
      escaped(series.name));
  return fmt::format(R"svg(<g style="stroke:var(--c{0});fill:var(--c{0})">{1}{2}</g>)svg", series.colour,
                     series.style == Style::kDots ? "" : line, dots);
}

std::string key_for(std::string_view name, std::size_t colour) {
  return fmt::format(R"svg(<span><i style="background:var(--c{})"></i>{}</span>)svg", colour, escaped(name));
}

}  // namespace

std::string draw(Chart chart) {
  std::vector<double> xs;
  std::vector<double> ys(chart.starts_at_zero ? 1 : 0);
  std::string legend;
  bool has_data = false;
  for (Series& series : chart.series) {
    std::erase_if(series.data_points, [](const DataPoint& data_point) {
      return !(std::abs(data_point.first) + std::abs(data_point.second) < 1e300);
    });
    for (auto& [x, y] : series.data_points) {
      xs.push_back(x = chart.is_logarithmic ? std::log10(std::max(x, 1e-300)) : x);
      ys.push_back(y);
    }
    const bool is_data = !series.data_points.empty() && series.style != Series::Style::kGuide;
    has_data |= is_data;
    if (is_data && !series.name.empty()) legend += key_for(series.name, static_cast<std::size_t>(series.colour));
  }
  if (!has_data) return {};
  const Axis x = across(chart, std::move(xs));
  const Axis y = Axis::round(std::move(ys), kBottom, kTop);
  std::string svg = draw_frame(chart, x, y);
  for (const Series& series : chart.series) svg += draw_series(series, x, y);
  return card(chart.title,
              fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg><div class="legend">{}</div>)",
                          kWidth, kHeight, escaped(chart.title), svg, legend),
              chart.note);
}

std::string draw_bars(const std::vector<std::string>& parts, const std::vector<Bar>& bars) {
  std::string markup;
  for (const auto& [name, sizes] : bars) {
    markup += fmt::format(R"(<div class="bar"><span>{}</span><div>)", escaped(name));
    for (std::size_t part = 0; part < std::min(sizes.size(), parts.size()); ++part) {
      const double share = 100 * sizes[part] / std::accumulate(sizes.begin(), sizes.end(), 1e-12);
      markup +=
          fmt::format(R"svg(<i style="width:{:.2f}%;background:var(--c{})" title="{}: {:.3g} s">{}</i>)svg", share,
                      part, escaped(parts[part]), sizes[part], share >= 13 ? fmt::format("{:.0f}%", share) : "");
    }
    markup += "</div></div>";
  }
  markup += R"(<div class="legend">)";
  for (std::size_t part = 0; part < parts.size(); ++part) markup += key_for(parts[part], part);
  return markup + "</div>";
}

std::string draw_value_bars(const std::vector<std::pair<std::string, double>>& lengths) {
  double most = 1e-12;
  for (const auto& [name, length] : lengths) most = std::max(most, length);
  std::string markup;
  for (const auto& [name, length] : lengths) {
    markup += fmt::format(R"(<span>{}</span><i style="width:{:.2f}%"></i><span>{:.4f}</span>)", escaped(name),
                          length > 0 ? 100 * length / most : 0, length);
  }
  return fmt::format(R"(<div class="lengths">{}</div>)", markup);
}

}  // namespace shoal::html
