#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

#include "base/buffer.h"
#include "base/file.h"
#include "base/safetensors.h"

namespace shoal {

/// The bytes that each `Sorter` may keep in memory, and the one temporary file to which they all spill the rest.
struct SortBudget {
  explicit SortBudget(std::size_t most_bytes, fs::path own_folder = {})
      : bytes(most_bytes), folder(std::move(own_folder)) {}

  std::size_t bytes;
  fs::path folder;  ///< The file goes here, as `File::temporary` takes it.
  std::optional<File> file;
  std::uint64_t used = 0;
};

/// Sorts any number of values in bounded memory. Those beyond its budget go to a file in sorted runs, which it merges.
template <typename T>
class Sorter {
 public:
  explicit Sorter(std::shared_ptr<SortBudget> budget) : budget_(std::move(budget)), most_(budget_->bytes / sizeof(T)) {}

  void add(const T& value) {
    if (values_.size() == most_) spill();
    values_.resize(values_.size() + 1);
    values_[values_.size() - 1] = value;
  }

  std::uint64_t size() const {
    std::uint64_t bytes = 0;
    for (const Range& run : runs_) bytes += run.size();
    return bytes / sizeof(T) + values_.size();
  }

  /// Returns all values as a sorter of their own, and leaves this one empty.
  Sorter take() { return std::exchange(*this, Sorter(budget_)); }

  /// Calls `use` with each value, in any order.
  template <typename Use>
  void for_each(const Use& use) const {
    std::vector<T> some;
    for (Range run : runs_) {
      for (read_on(run, some); !some.empty(); read_on(run, some)) std::ranges::for_each(some, std::cref(use));
    }
    for (const T& value : values_) use(value);
  }

  /// Calls `use` with each value, in rising order.
  template <typename Use>
  void drain(const Use& use) {
    if (runs_.empty()) {
      sort();
      for (const T& value : values_) use(value);
      return;
    }
    spill();
    std::vector<std::vector<T>> ahead(runs_.size());  // This has each run's next values, in falling order.
    using Next = std::pair<T, std::size_t>;
    std::priority_queue<Next, std::vector<Next>, std::greater<>> heads;
    const auto advance = [&](std::size_t run) {
      if (ahead[run].empty()) read_on(runs_[run], ahead[run]);
      if (ahead[run].empty()) return;
      heads.emplace(ahead[run].back(), run);
      ahead[run].pop_back();
    };
    for (std::size_t run = 0; run < runs_.size(); ++run) advance(run);
    while (!heads.empty()) {
      const auto [value, run] = heads.top();
      heads.pop();
      use(value);
      advance(run);
    }
  }

 private:
  void sort() {
    if constexpr (!std::is_same_v<T, std::uint32_t>) {
      std::sort(values_.begin(), values_.end());
    } else {
      constexpr unsigned kBits = 11;
      constexpr std::uint32_t kMask = (1U << kBits) - 1;
      Buffer<T> scratch(values_.size());
      for (unsigned shift = 0; shift < 32; shift += kBits) {
        std::vector<std::size_t> starts(kMask + 2);
        for (const T value : values_) ++starts[(value >> shift & kMask) + 1];
        std::partial_sum(starts.begin(), starts.end(), starts.begin());
        for (const T value : values_) scratch[starts[value >> shift & kMask]++] = value;
        std::swap(values_, scratch);
      }
    }
  }

  void spill() {
    sort();
    if (!budget_->file) budget_->file.emplace(File::temporary(budget_->folder));
    budget_->file->write(bytes_of<T>(values_));
    runs_.push_back({budget_->used, budget_->used + values_.size() * sizeof(T)});
    budget_->used = runs_.back().end;
    values_.resize(0);
  }

  void read_on(Range& run, std::vector<T>& values) const {
    values.resize(std::min(std::max<std::size_t>(most_ / runs_.size(), 64), run.size() / sizeof(T)));
    run.begin += budget_->file->read_at(run.begin, {reinterpret_cast<char*>(values.data()), values.size() * sizeof(T)});
    std::reverse(values.begin(), values.end());
  }

  std::shared_ptr<SortBudget> budget_;
  std::size_t most_;
  Buffer<T> values_;
  std::vector<Range> runs_;  ///< The byte range of each sorted run in the file.
};

}  // namespace shoal
