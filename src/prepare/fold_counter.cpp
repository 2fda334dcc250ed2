#include "prepare/fold_counter.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "base/random.h"
#include "prepare/integer_array.h"

namespace shoal {
namespace {

static_assert(TargetStatistics::kFolds <= TargetStatistic::kFoldMask);
static_assert(std::endian::native == std::endian::little, "a bin's fold must lie where the first input's low bits do");

/// Calls `use(width)`. The width of one label is passed as a constant, so that the compiler unrolls loops over it.
template <typename Use>
void with_width(std::size_t width, const Use& use) {
  width == 2 ? use(std::integral_constant<std::size_t, 2>()) : use(width);
}

template <typename T>
void grow_with_zeros(Buffer<T>& values, std::size_t size) {
  const std::size_t before = values.size();
  values.resize(size);
  std::fill(values.begin() + before, values.end(), 0);
}

std::size_t most_bins_in(std::uint64_t bytes, std::size_t width) {
  constexpr std::uint64_t kLeastBins = 1024;
  constexpr std::uint64_t kMostBins = 1U << 29U;
  // Both sizes leave room for arrays that grow by doubling.
  constexpr std::uint64_t kBytesOfPlaces = 80;  // A bin has a place in the hash table, the sorted list and the keys.
  constexpr std::uint64_t kBytesOfSum = 32;     // Each of its sums also has an input and a total.
  return std::clamp<std::uint64_t>(bytes / (kBytesOfPlaces + kBytesOfSum * width), kLeastBins, kMostBins);
}

}  // namespace

FoldCounter::FoldCounter(const Setup& setup, std::function<void()> poll)
    : setup_(setup),
      poll_(std::move(poll)),
      width_(setup.rates.width()),
      most_bins_(most_bins_in(setup.most_bytes / setup.passes.hosts.count(), width_)),
      key_sums_(width_),
      seen_(width_) {}

void FoldCounter::count(std::size_t column, const FrozenTable::Part& earlier, TargetStatistic& statistic) {
  constexpr double kLeastDeviation = 0.5;
  constexpr std::size_t kTotalsInWord = sizeof(std::uint64_t) / sizeof(float);
  IntegerArrayWriter keys(setup_.passes.limits);
  IntegerArrayWriter totals(setup_.passes.limits);
  Results results{.earlier = earlier, .moments = std::vector<Moments>(setup_.rates.inputs())};
  Turn turn;
  do {
    while (!sum_bins(column, turn)) turn.low_bits /= 2;
    if (setup_.passes.hosts.count() > 1) add_other_hosts();
    finish_bins(turn, results);
    write_inputs(column, turn);
    keys.add(results.keys);
    totals.add({reinterpret_cast<const std::uint64_t*>(results.totals.data()), results.totals.size() / kTotalsInWord});
    turn.first += turn.low_bits + 1;
  } while (turn.first != 0);

  const IntegerArray all_keys = keys.finish();
  const IntegerArray all_totals = totals.finish();
  const std::shared_ptr<const void> owner =
      std::make_shared<std::vector<std::shared_ptr<const void>>>(std::vector{all_keys.owner(), all_totals.owner()});
  statistic.totals = FrozenTable({width_}, {{all_keys.all(), bytes_of(all_totals.all()), owner}});
  // If no row has seen another, as for the column of a split by group, a model cannot learn what the inputs mean.
  const double most_factor = results.moments[0].sum == 0 ? 0 : 1 / kLeastDeviation;
  for (const Moments& each : results.moments) {
    statistic.scaling.push_back(
        {static_cast<float>(each.mean()), static_cast<float>(std::min(each.factor(), most_factor))});
  }
}

/// Reads a block of a column, finds its unfinished rows that belong to the turn, and numbers their bins.
void FoldCounter::number_rows(std::size_t column, Range rows, Turn turn) {
  poll_();
  setup_.cells.read(column, rows, block_);
  rows_.resize(rows.size());
  mixed_.resize(rows.size());
  std::uint32_t* const places = rows_.data();
  std::uint64_t* const mixed = mixed_.data();
  const float* cell = block_.data();
  std::size_t found = 0;
  for (std::size_t row = 0, width = width_; row < rows.size(); ++row, cell += width) {
    std::uint64_t bin = 0;
    std::memcpy(&bin, cell, sizeof bin);
    places[found] = static_cast<std::uint32_t>(row);
    mixed[found] = mix(bin);
    found += (bin & TargetStatistic::kFoldMask) != 0 && (bin & ~turn.low_bits) == turn.first ? 1 : 0;
  }
  rows_.resize(found);
  numbers_.resize(found);
  bins_.insert({mixed, found}, numbers_.data());
}

/// Returns false if any host has too many bins in this turn.
bool FoldCounter::sum_bins(std::size_t column, Turn turn) {
  bins_.reset(0);
  sums_.resize(0);
  setup_.cells.for_each_block(setup_.cells.all_rows(), [&](Range rows) {
    if (bins_.size() > most_bins_) return;
    number_rows(column, rows, turn);
    setup_.cells.read(setup_.terms_column, rows, terms_);
    grow_with_zeros(sums_, bins_.size() * width_);
    with_width(width_, [&, sums = sums_.data(), terms = terms_.data()](auto width) {
      const std::uint32_t* number = numbers_.data();
      for (const std::uint32_t row : rows_) {
        std::int64_t* own = sums + *number++ * width;
        for (std::size_t i = 0; i < width; ++i) own[i] += in_units(terms[row * width + i]);
      }
    });
  });
  return !setup_.passes.hosts.any(bins_.size() > most_bins_);
}

void FoldCounter::add_other_hosts() {
  const Hosts& hosts = setup_.passes.hosts;
  const std::vector<std::string> messages =
      hosts.all_gather(Writer().put_array(bins_.keys()).put_array(std::span(sums_.data(), sums_.size())).bytes());
  for (std::size_t host = 0; host < hosts.count(); ++host) {
    if (host == hosts.self()) continue;
    Reader items(messages[host]);
    const std::span<const std::uint64_t> bins = items.array<std::uint64_t>();
    const std::int64_t* theirs = items.array<std::int64_t>(bins.size() * width_).data();
    numbers_.resize(bins.size());
    bins_.insert(bins, numbers_.data());
    grow_with_zeros(sums_, bins_.size() * width_);
    for (const std::uint32_t number : numbers_) {
      for (std::size_t i = 0; i < width_; ++i) sums_[number * width_ + i] += *theirs++;
    }
  }
}

/// Keys are evenly spread, so their top bits put all but a few in order.
void FoldCounter::sort_bins(Turn turn) {
  const std::span<const std::uint64_t> mixed = bins_.keys();
  const int shift = std::max(std::popcount(turn.low_bits) - std::popcount(std::bit_ceil(mixed.size() + 2) - 1), 0);
  const auto run_of = [&](std::uint64_t bin) { return (bin & turn.low_bits) >> static_cast<unsigned>(shift); };
  std::vector<std::uint32_t> starts(run_of(turn.low_bits) + 2);
  for (const std::uint64_t bin : mixed) ++starts[run_of(unmix(bin)) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  sorted_.resize(mixed.size());
  for (std::uint32_t number = 0; number < mixed.size(); ++number) {
    const std::uint64_t bin = unmix(mixed[number]);
    sorted_[starts[run_of(bin)]++] = {bin, number};
  }
  for (std::size_t i = 1; i < sorted_.size(); ++i) {
    for (std::size_t at = i; at > 0 && sorted_[at].key_and_fold < sorted_[at - 1].key_and_fold; --at)
      std::swap(sorted_[at], sorted_[at - 1]);
  }
}

/// Copies the earlier totals of the keys up to `last` to the turn's results.
void FoldCounter::take_earlier_keys(std::uint64_t last, Results& results) const {
  const std::span<const std::uint64_t> keys = results.earlier.keys;
  const std::size_t first = results.earlier_taken;
  std::size_t& end = results.earlier_taken;
  while (end < keys.size() && keys[end] <= last) ++end;
  if (end == first) return;
  results.keys.append(keys.subspan(first, end - first));
  results.totals.append(
      {reinterpret_cast<const float*>(results.earlier.weights.data()) + first * width_, (end - first) * width_});
}

/// Adds one key's bins to its totals, and gives each bin the ratios of what it may see.
void FoldCounter::finish_key(std::span<const Bin> bins, Results& results) {
  const std::uint64_t key = bins[0].key_and_fold & ~TargetStatistic::kFoldMask;
  take_earlier_keys(key, results);
  const bool is_new = results.keys.empty() || results.keys[results.keys.size() - 1] != key;
  if (is_new) results.keys.append({&key, 1});
  with_width(width_, [&](auto width) {
    if (is_new) grow_with_zeros(results.totals, results.totals.size() + width);
    float* const totals = results.totals.end() - width;
    std::int64_t* const all = key_sums_.data();
    double* const seen = seen_.data();
    const bool is_in_time = setup_.sees_only_earlier_folds;
    const auto add = [&](const Bin& bin) {
      for (std::size_t i = 0; i < width; ++i) all[i] += sums_[bin.number * width + i];
    };
    std::fill_n(all, std::size_t{width}, 0);
    if (!is_in_time) std::ranges::for_each(bins, add);
    for (const Bin& bin : bins) {
      const std::int64_t* own = &sums_[bin.number * width];
      for (std::size_t i = 0; i < width; ++i)
        seen[i] = totals[i] + static_cast<double>(is_in_time ? all[i] : all[i] - own[i]) / kUnit;
      // The rows of earlier runs count as much as they will in prediction.
      const double count = seen[0] - (1 - TargetStatistics::kShareSeen) * totals[0];
      setup_.rates.write_ratios(count, seen, &inputs_[bin.number * width]);
      if (is_in_time) add(bin);
    }
    for (std::size_t i = 0; i < width; ++i)
      totals[i] = static_cast<float>(totals[i] + static_cast<double>(all[i]) / kUnit);
  });
}

/// Works out the inputs of all bins, and the totals of all keys of the turn.
void FoldCounter::finish_bins(Turn turn, Results& results) {
  sort_bins(turn);
  results.keys.resize(0);
  results.totals.resize(0);
  inputs_.resize(0);
  grow_with_zeros(inputs_, sums_.size());
  for (const Bin *first = sorted_.begin(), *end = first; first != sorted_.end(); first = end) {
    while (end != sorted_.end() && (end->key_and_fold ^ first->key_and_fold) <= TargetStatistic::kFoldMask) ++end;
    finish_key({first, end}, results);
  }
  take_earlier_keys(turn.first | turn.low_bits, results);
  setup_.rates.take_logs(inputs_);

  // The bins are taken in the order of their keys, which is the same in any turns.
  for (const Bin& bin : sorted_) {
    float* inputs = &inputs_[bin.number * width_];
    // A row's cell holds its bin first, and these inputs in its place later. A later turn tells the two apart by the
    // bits of the fold, so the count gives up its lowest ones.
    inputs[0] =
        std::bit_cast<float>(std::bit_cast<std::uint32_t>(inputs[0]) & ~std::uint32_t{TargetStatistic::kFoldMask});
    const double weight = static_cast<double>(sums_[bin.number * width_]) / kUnit;
    for (Moments& each : results.moments) {
      const double input = *inputs++;
      each = {each.count + weight, each.sum + weight * input, each.squares + weight * input * input};
    }
  }
}

void FoldCounter::write_inputs(std::size_t column, Turn turn) {
  setup_.cells.for_each_block(setup_.cells.all_rows(), [&](Range rows) {
    number_rows(column, rows, turn);
    with_width(width_, [&, cells = block_.data(), inputs = inputs_.data()](auto width) {
      const std::uint32_t* number = numbers_.data();
      for (const std::uint32_t row : rows_)
        std::memcpy(cells + row * width, inputs + *number++ * width, width * sizeof(float));
    });
    setup_.cells.write(column, rows, block_);
  });
}

}  // namespace shoal
