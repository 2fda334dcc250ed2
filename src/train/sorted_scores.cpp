#include "train/sorted_scores.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "base/safetensors.h"

namespace shoal {

void SortedScores::sort() {
  constexpr unsigned kBits = 11;
  constexpr std::uint32_t kMask = (1U << kBits) - 1;
  scratch_.resize(values_.size());
  for (unsigned shift = 0; shift < 32; shift += kBits) {
    std::vector<std::size_t> starts(kMask + 2);
    for (const std::uint32_t value : values_) ++starts[(value >> shift & kMask) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (const std::uint32_t value : values_) scratch_[starts[value >> shift & kMask]++] = value;
    std::swap(values_, scratch_);
  }
}

void SortedScores::spill() {
  sort();
  if (!file_) file_.emplace(File::temporary({}));
  file_->write(bytes_of<std::uint32_t>(values_));
  const std::size_t first = runs_.empty() ? 0 : runs_.back().end;
  runs_.push_back({first, first + values_.size()});
  values_.resize(0);
}

void SortedScores::drain(const std::function<void(std::span<const std::uint32_t>)>& use) {
  if (!file_) return sort(), use(values_);
  spill();
  const std::size_t piece = std::max<std::size_t>(most_ / runs_.size(), 64);
  std::vector<std::vector<std::uint32_t>> ahead(runs_.size());  // Each run's next values, falling.
  using Head = std::pair<std::uint32_t, std::size_t>;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  const auto advance = [&](std::size_t run) {
    std::vector<std::uint32_t>& own = ahead[run];
    if (own.empty()) {
      own.resize(std::min(piece, runs_[run].size()));
      file_->read_at(runs_[run].begin * sizeof(std::uint32_t),
                     {reinterpret_cast<char*>(own.data()), own.size() * sizeof(std::uint32_t)});
      runs_[run].begin += own.size();
      std::reverse(own.begin(), own.end());
    }
    if (own.empty()) return;
    heads.emplace(own.back(), run);
    own.pop_back();
  };
  for (std::size_t run = 0; run < runs_.size(); ++run) advance(run);
  while (!heads.empty()) {
    const auto [value, run] = heads.top();
    heads.pop();
    use({&value, 1});
    advance(run);
  }
}

}  // namespace shoal
