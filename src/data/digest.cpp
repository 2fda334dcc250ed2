#include "data/digest.h"

#include <bit>
#include <cmath>

#include "base/parallel.h"
#include "base/random.h"

namespace shoal {
namespace {

std::uint64_t bits_of(float value) { return std::isnan(value) ? UINT32_MAX : std::bit_cast<std::uint32_t>(value); }

}  // namespace

std::vector<std::uint64_t> digest(const Rows& rows, std::uint64_t first, std::size_t threads, const Hosts& hosts) {
  const std::size_t columns = 1 + rows.dense_width + rows.key_width;
  std::vector<std::vector<std::uint64_t>> parts(threads);
  run_on_threads(threads, [&](std::size_t thread) {
    std::vector<std::uint64_t> sums(columns);
    const Range mine = share({0, rows.size()}, thread, threads);
    for (std::size_t row = mine.begin; row < mine.end; ++row) {
      const std::uint64_t place = mix(first + row + 1);
      std::uint64_t* sum = sums.data();
      *sum++ += mix(place ^ bits_of(rows.labels[row]));
      for (std::size_t i = 0; i < rows.dense_width; ++i)
        *sum++ += mix(place ^ bits_of(rows.dense[row * rows.dense_width + i]));
      for (std::size_t i = 0; i < rows.key_width; ++i) *sum++ += mix(place ^ rows.keys[row * rows.key_width + i]);
    }
    parts[thread] = std::move(sums);
  });

  Writer own;
  for (const std::vector<std::uint64_t>& part : parts) own.put_array(part);
  std::vector<std::uint64_t> total(columns);
  for (const std::string& message : hosts.all_gather(own.bytes())) {
    for (Reader reader(message); !reader.rest().empty();)
      std::transform(total.begin(), total.end(), reader.array<std::uint64_t>(columns).begin(), total.begin(),
                     std::plus());
  }
  return total;
}

}  // namespace shoal
