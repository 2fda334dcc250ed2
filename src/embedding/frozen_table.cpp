#include "embedding/frozen_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "shoal/error.h"

namespace shoal {

FrozenTable::Directory::Directory(std::span<const std::uint64_t> keys)
    : shift(64 - std::bit_width(std::max<std::size_t>(keys.size() / 4, 1))),
      starts((std::size_t{1} << (64 - shift)) + 1) {
  for (const std::uint64_t key : keys) ++starts[bucket(key) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
}

FrozenTable::Part FrozenTable::collect(std::size_t rows, const TableShape& shape, const std::function<Page()>& next) {
  const std::size_t row_bytes = shape.width * shape.weight_bytes();
  const auto storage = std::make_shared<std::pair<Buffer<std::uint64_t>, Buffer<char>>>(rows, rows * row_bytes);
  auto& [keys, weights] = *storage;
  for (std::size_t done = 0; done < rows;) {
    const Page page = next();
    if (page.keys.size() > rows - done) throw Error("a table changed while it was copied.");
    std::ranges::copy(page.keys, keys.data() + done);
    shape.write(page.weights, weights.data() + done * row_bytes);
    done += page.keys.size();
  }
  return {keys, {weights.data(), weights.size()}, storage};
}

FrozenTable FrozenTable::from_rows(std::span<const std::uint64_t> keys, std::span<const float> weights,
                                   const TableShape& shape) {
  const std::size_t width = shape.width;
  if (weights.size() != keys.size() * width)
    throw InputError(fmt::format("a table needs {} weights for each of its {} ids.", width, keys.size()));
  std::vector<std::pair<std::uint64_t, std::size_t>> order(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) order[i] = {keys[i], i};
  std::sort(order.begin(), order.end());
  PageBuffer page;
  auto next = order.begin();
  Part part = collect(keys.size(), shape, [&] {
    for (page.resize(0, width); next != order.end() && page.weights.size() < kPageValues; ++next)
      std::copy_n(weights.data() + next->second * width, width, page.append(next->first, width));
    return page.view();
  });
  if (!is_valid_part(part.keys, 0, {})) throw InputError("a table cannot hold an id twice.");
  return {shape, {std::move(part)}};
}

bool FrozenTable::is_valid_part(std::span<const std::uint64_t> keys, std::size_t index, Sharding parts) {
  return keys.size() <= UINT32_MAX &&
         std::adjacent_find(keys.begin(), keys.end(), std::greater_equal()) == keys.end() &&
         std::all_of(keys.begin(), keys.end(), [&](std::uint64_t key) { return parts.of(key) == index; });
}

void FrozenTable::find(std::span<const std::uint64_t> keys, const void** rows) const {
  std::vector<Directory>& directories = directories_->of_parts;
  std::call_once(directories_->made, [&] {
    directories.clear();
    for (const Part& part : parts_) directories.emplace_back(part.keys);
  });
  constexpr std::size_t kNear = 5;
  const Sharding sharding{parts_.size(), shape_.mask};
  const auto run_of = [&](std::uint64_t key) {
    const std::size_t part = sharding.of(key);
    return std::pair(&parts_[part], &directories[part].starts[directories[part].bucket(key)]);
  };
  const std::size_t row_bytes = shape_.width * shape_.weight_bytes();
  const auto search = [&](std::uint64_t key) -> const void* {
    const auto [part, run] = run_of(key);
    const std::span<const std::uint64_t> all = part->keys;
    std::size_t at = run[0];
    // Counting has no branch to mispredict, and nearly always gets there.
    if (const std::uint64_t* near = all.data() + at; at + kNear <= all.size()) {
      for (std::size_t i = 0; i < kNear; ++i) at += near[i] < key ? 1 : 0;
    }
    // The end of the run matters only if the keys' file was written over, and they are no longer in order.
    while (at < all.size() && all[at] < key && at < run[1]) ++at;
    const char* row = part->weights.data() + at * row_bytes;
    prefetch(row, row_bytes);
    return at < all.size() && all[at] == key ? row : nullptr;
  };

  // Each key's directory entry is prefetched, a while later its run, and then its row.
  constexpr std::size_t kLag = 24;
  for (std::size_t i = 0; i < keys.size() + 2 * kLag; ++i) {
    if (i < keys.size()) __builtin_prefetch(run_of(keys[i]).second);
    if (i - kLag < keys.size()) {
      const auto [part, run] = run_of(keys[i - kLag]);
      prefetch(part->keys.data() + run[0], kNear * sizeof(std::uint64_t));
    }
    if (i >= 2 * kLag) rows[i - 2 * kLag] = search(keys[i - 2 * kLag]);
  }
}

void FrozenTable::read(const PageSink& use) const {
  const std::size_t width = shape_.width;
  Buffer<float> weights;
  for (const Part& part : parts_) {
    for (std::size_t first = 0, count = 0; first < part.keys.size(); first += count) {
      count = std::min(kPageValues / width + 1, part.keys.size() - first);
      weights.resize(count * width);
      shape_.read(part.weights.data() + first * width * shape_.weight_bytes(), weights.size(), weights.data());
      use({part.keys.subspan(first, count), weights});
      if (part.file != nullptr) part.file->throw_if_changed();
    }
  }
}

void FrozenTable::copy_rows(std::uint64_t* keys, float* weights) const {
  for (const Part& part : parts_) {
    keys = std::copy(part.keys.begin(), part.keys.end(), keys);
    shape_.read(part.weights.data(), part.keys.size() * shape_.width, weights);
    weights += part.keys.size() * shape_.width;
  }
  throw_if_changed();
}

void FrozenTable::throw_if_changed() const {
  for (const Part& part : parts_) {
    if (part.file != nullptr) part.file->throw_if_changed();
  }
}

std::uint64_t FrozenTable::rows() const {
  std::uint64_t total = 0;
  for (const Part& part : parts_) total += part.keys.size();
  return total;
}

}  // namespace shoal
