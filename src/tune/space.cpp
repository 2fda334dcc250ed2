#include "tune/space.h"

#include <cmath>
#include <set>

#include "base/checks.h"
#include "base/hash.h"
#include "base/random.h"

namespace shoal {
namespace {

constexpr std::size_t kMostTrials = 10'000;

void check_dimension(const Dimension& dimension) {
  const std::string name = printable(dimension.name);
  if (dimension.values.empty()) throw InputError(fmt::format("{} has no values to try.", name));
  if (dimension.is_listed()) return;
  const auto [low, high] = std::pair<double, double>(dimension.values.at(0), dimension.values.at(1));
  const std::string given = fmt::format("from {} to {}", low, high);
  require(std::isfinite(high - low) && low < high, "the range of " + name, "from a number to a greater one", given);
  require(dimension.kind == Dimension::Kind::kUniform || low > 0, "the logarithmic range of " + name, "above 0", given);
}

double draw_between(const Dimension& dimension, double share) {
  const auto [low, high] = std::pair<double, double>(dimension.values[0], dimension.values[1]);
  const double value = dimension.kind == Dimension::Kind::kUniform
                           ? std::lerp(low, high, share)
                           : std::exp(std::lerp(std::log(low), std::log(high), share));
  // The value gets so few digits that what a table shows is what the trial had.
  const double rounded = std::strtod(fmt::format("{:.4g}", value).c_str(), nullptr);
  return rounded >= low && rounded <= high && std::abs(rounded - value) < (high - low) / 1000 ? rounded : value;
}

}  // namespace

std::vector<Point> points_of(const std::vector<Dimension>& space, int samples, std::uint64_t seed) {
  require(samples >= 1, "--samples", "at least 1", samples);
  auto count = static_cast<std::size_t>(samples);
  std::set<std::string> names;
  for (const Dimension& dimension : space) {
    check_dimension(dimension);
    if (!names.insert(dimension.name).second)
      throw InputError(fmt::format("{} is in the search twice.", printable(dimension.name)));
    if (count <= kMostTrials && dimension.kind == Dimension::Kind::kGrid) count *= dimension.values.size();
  }
  if (count > kMostTrials)
    throw InputError(fmt::format("a search can have at most {}.", counted(kMostTrials, "trial")));

  std::vector<Point> points(count);
  for (std::size_t number = 0; number < count; ++number) {
    std::size_t stride = count / static_cast<std::size_t>(samples);
    for (const Dimension& dimension : space) {
      const double share = Random(seed, Stream::kSearch).at(hash_bytes(dimension.name)).uniform(number);
      const std::size_t size = dimension.values.size();
      const std::size_t pick = dimension.kind == Dimension::Kind::kGrid
                                   ? number / (stride /= size) % size
                                   : static_cast<std::size_t>(share * static_cast<double>(size));
      points[number].picks.push_back(pick);
      points[number].params[dimension.name] =
          dimension.is_listed() ? dimension.values[pick] : Json(draw_between(dimension, share));
    }
  }
  return points;
}

Json to_json(const std::vector<Dimension>& space) {
  constexpr std::array kNames = {"grid", "choice", "uniform", "loguniform"};
  Json all = Json::array();
  for (const auto& [name, kind, values] : space)
    all.push_back({{"name", name}, {"kind", kNames.at(static_cast<std::size_t>(kind))}, {"values", values}});
  return all;
}

}  // namespace shoal
