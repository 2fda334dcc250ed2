#pragma once

#include <algorithm>
#include <cstddef>

namespace shoal {

/// A half-open range of indices, from `begin` up to but not including `end`.
struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;

  std::size_t size() const { return end - begin; }
};

constexpr std::size_t divide_up(std::size_t n, std::size_t by) { return (n + by - 1) / by; }
constexpr std::size_t round_up(std::size_t n, std::size_t to) { return divide_up(n, to) * to; }

/// Divides `whole` into `parts` near-equal parts, and returns part `index`. Parts start at multiples of `grain` from
/// the start of `whole`.
inline Range share(Range whole, std::size_t index, std::size_t parts, std::size_t grain = 1) {
  const std::size_t grains = divide_up(whole.size(), grain);
  const auto edge = [&](std::size_t i) {
    return std::min(whole.end, whole.begin + divide_up(grains * i, parts) * grain);
  };
  return {edge(index), edge(index + 1)};
}

}  // namespace shoal
