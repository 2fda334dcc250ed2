#include "embedding/frozen_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "shoal/error.h"

namespace shoal {

namespace {

using PartStorage = std::pair<Buffer<std::uint64_t>, Buffer<char>>;

TablePart part_of(const std::shared_ptr<PartStorage>& storage) {
  return {storage->first, {storage->second.data(), storage->second.size()}, storage};
}

/// Returns the rows of `older` with those of `newer` that the `sharding` gives to the part with this `number`.
TablePart merge_parts(const TablePart& older, const TablePart& newer, std::size_t row_bytes, Sharding sharding = {},
                      std::size_t number = 0) {
  const auto storage = std::make_shared<PartStorage>();
  const auto append = [&](const TablePart& from, Range rows) {
    storage->first.append(from.keys.subspan(rows.begin, rows.size()));
    storage->second.append(from.weights.substr(rows.begin * row_bytes, rows.size() * row_bytes));
  };
  Range kept{0, 0};
  for (std::size_t row = 0; row < newer.keys.size(); ++row) {
    const std::uint64_t key = newer.keys[row];
    if (sharding.of(key) != number) continue;
    while (kept.end < older.keys.size() && older.keys[kept.end] < key) ++kept.end;
    append(older, kept);
    append(newer, {row, row + 1});
    kept.begin = kept.end += kept.end < older.keys.size() && older.keys[kept.end] == key ? 1 : 0;
  }
  append(older, {kept.begin, older.keys.size()});
  return part_of(storage);
}

}  // namespace

FrozenTable::Part FrozenTable::collect(std::size_t rows, const TableShape& shape, const std::function<Page()>& next) {
  const std::size_t row_bytes = shape.row_bytes();
  const auto storage = std::make_shared<PartStorage>(rows, rows * row_bytes);
  auto& [keys, weights] = *storage;
  for (std::size_t done = 0; done < rows;) {
    const Page page = next();
    if (page.keys.size() > rows - done) throw Error("a table changed while it was copied.");
    std::ranges::copy(page.keys, keys.data() + done);
    shape.write(page.weights, weights.data() + done * row_bytes);
    done += page.keys.size();
  }
  return part_of(storage);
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

const std::vector<std::unique_ptr<PartDirectory>>& FrozenTable::directories() const {
  std::call_once(directories_->made, [&] {
    directories_->of_parts.clear();
    for (const Part& part : parts_) directories_->of_parts.push_back(std::make_unique<PartDirectory>(part));
  });
  return directories_->of_parts;
}

void FrozenTable::find(std::span<const std::uint64_t> keys, const void** rows) const {
  find_in_parts(keys, rows);
  for (const auto& overlay : overlays_) {
    std::array<const void*, kGroup> newer;
    for (std::size_t first = 0; first < keys.size(); first += kGroup) {
      const std::size_t count = std::min(kGroup, keys.size() - first);
      overlay->find_in_parts(keys.subspan(first, count), newer.data());
      for (std::size_t i = 0; i < count; ++i) rows[first + i] = newer[i] != nullptr ? newer[i] : rows[first + i];
    }
  }
}

void FrozenTable::find_in_parts(std::span<const std::uint64_t> keys, const void** rows) const {
  constexpr std::size_t kNear = 5;
  static_assert(kNear <= PartDirectory::kMostKeysBeyond);
  const auto& of_parts = directories();
  const Sharding sharding{parts_.size(), shape_.mask};
  if (!std::ranges::all_of(of_parts, &PartDirectory::is_all_ready)) {
    for (const std::uint64_t key : keys) of_parts[sharding.of(key)]->prepare(key);
  }
  const auto run_of = [&](std::uint64_t key) {
    const std::size_t part = sharding.of(key);
    return std::pair(&parts_[part], of_parts[part]->run_of(key));
  };
  const std::size_t row_bytes = shape_.row_bytes();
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

FrozenTable FrozenTable::with_rows(FrozenTable newer) const {
  constexpr std::size_t kLeastRatio = 4;
  FrozenTable result = *this;
  for (auto& all = result.overlays_; !all.empty() && all.back()->rows() < kLeastRatio * newer.rows(); all.pop_back())
    newer = {shape_, {merge_parts(all.back()->parts_[0], newer.parts_[0], shape_.row_bytes())}};
  if (newer.rows() > 0) result.overlays_.push_back(std::make_shared<const FrozenTable>(std::move(newer)));
  return result;
}

TablePart FrozenTable::merge_overlays() const {
  Part all;
  for (std::size_t i = overlays_.size(); i-- > 0;) all = merge_parts(overlays_[i]->parts_[0], all, shape_.row_bytes());
  return all;
}

FrozenTable FrozenTable::merged() const {
  check();
  if (overlays_.empty()) return *this;
  const Part newer = merge_overlays();
  std::vector<Part> parts;
  parts.reserve(parts_.size());
  for (const Part& part : parts_)
    parts.push_back(merge_parts(part, newer, shape_.row_bytes(), {parts_.size(), shape_.mask}, parts.size()));
  throw_if_changed();
  return {shape_, std::move(parts)};
}

FrozenTable FrozenTable::quantized() const {
  const FrozenTable whole = merged();
  const TableShape shape{shape_.width, false, shape_.mask, true};
  std::vector<Part> parts;
  for (const Part& part : whole.parts_) {
    const auto storage = std::make_shared<PartStorage>();
    read_part(part, [&](const Page& page) {
      const std::size_t before = storage->second.size();
      storage->first.append(page.keys);
      storage->second.resize(storage->first.size() * shape.row_bytes());
      shape.write(page.weights, &storage->second[before]);
    });
    parts.push_back(part_of(storage));
  }
  return {shape, std::move(parts)};
}

void FrozenTable::check() const {
  if (std::ranges::none_of(parts_, [](const Part& part) { return part.blocks && !part.spooled; })) return;
  for (const auto& directory : directories()) directory->prepare_all();
}

void FrozenTable::read_part(const Part& part, const PageSink& use) const {
  const std::size_t width = shape_.width;
  Buffer<float> weights;
  for (std::size_t first = 0, count = 0; first < part.keys.size(); first += count) {
    count = std::min(kPageValues / width + 1, part.keys.size() - first);
    weights.resize(count * width);
    shape_.read(part.weights.data() + first * shape_.row_bytes(), weights.size(), weights.data());
    use({part.keys.subspan(first, count), weights});
    if (part.file != nullptr) part.file->throw_if_changed();
  }
}

void FrozenTable::read(const PageSink& use) const {
  const FrozenTable whole = merged();
  for (const Part& part : whole.parts_) read_part(part, use);
}

void FrozenTable::copy_rows(std::uint64_t* keys, float* weights) const {
  const FrozenTable whole = merged();
  for (const Part& part : whole.parts_) {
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
  if (overlays_.empty()) return total;
  const Part newer = merge_overlays();
  std::vector<const void*> older(newer.keys.size());
  find_in_parts(newer.keys, older.data());
  total += static_cast<std::uint64_t>(std::ranges::count(older, nullptr));
  return total;
}

}  // namespace shoal
