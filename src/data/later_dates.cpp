#include "data/later_dates.h"

#include <algorithm>
#include <set>

#include "base/cpu.h"
#include "data/guesses.h"
#include "data/names.h"
#include "shoal/error.h"

namespace shoal {
namespace {

/// Collects cells of further days for a column whose dates fit several formats, until only one format fits.
class AmbiguousDates {
 public:
  AmbiguousDates(const std::string& name, std::vector<std::string>& cells, const MissingValues& missing)
      : name_(name), cells_(cells), missing_(missing) {
    for (const std::string& cell : cells) days_.emplace(day_of(cell));
  }

  /// Adds the cells of new days. They are every `stride`th of `texts`, from `first` on.
  void add(std::span<const std::string> texts, std::size_t first, std::size_t stride) {
    constexpr std::size_t kMostDays = 400;
    const std::size_t before = cells_.size();
    for (std::size_t i = first; !is_done_ && i < texts.size() && cells_.size() - before < kMostDays; i += stride) {
      if (days_.contains(day_of(texts[i]))) continue;
      days_.emplace(day_of(texts[i]));
      cells_.push_back(texts[i]);
    }
    added_ += cells_.size() - before;
    if (cells_.size() > before)
      is_done_ = added_ >= kMostDays || guess_time_formats({name_, cells_, missing_}, true).size() <= 1;
  }

  bool is_done() const { return is_done_; }

 private:
  static std::string_view day_of(std::string_view cell) {
    constexpr std::size_t kShortestDate = 6;
    return cell.substr(0, cell.find_first_of(" T_:", kShortestDate));
  }

  const std::string& name_;
  std::vector<std::string>& cells_;
  const MissingValues& missing_;
  std::set<std::string, std::less<>> days_;
  std::size_t added_ = 0;
  bool is_done_ = false;
};

/// Ends a read early, once enough dates have been seen.
class StopReading : public std::exception {};

}  // namespace

void add_later_dates(const Source& source, const ColumnOptions& options, Sample& sample) {
  constexpr std::uint64_t kMostRows = 4'000'000;
  if (source.rereading != Rereading::kFree) return;
  const MissingValues missing(options.na);
  const NameIndex times(options.time);
  const NameIndex ignored(options.ignore);
  Schema schema{.na = options.na, .named = sample.named};
  ReadPlan plan{.schema = schema, .with_label = false, .threads = usable_cores()};
  std::vector<AmbiguousDates> columns;
  for (std::size_t i = 0; i < sample.names.size(); ++i) {
    const std::string& name = sample.names[i];
    const bool is_partition = i >= sample.names.size() - sample.partitions;
    schema.columns.push_back({.name = name, .origin = is_partition ? Column::Origin::kFolder : Column::Origin::kFile});
    if (ignored.find(name) || sample.known_time_formats.contains(i) || sample.joined.contains(i)) continue;
    if (guess_time_formats({name, sample.cells[i], missing}, times.find(name).has_value()).size() <= 1) continue;
    const auto has_format = [&](const std::string& entry) { return entry.starts_with(name + "="); };
    if (std::ranges::any_of(options.time, has_format)) continue;
    columns.emplace_back(name, sample.cells[i], missing);
    plan.texts.push_back(name);
  }
  if (columns.empty()) return;
  std::uint64_t rows = 0;
  try {
    read_blocks(source, plan, {}, [&](const Rows& block) {
      for (std::size_t i = 0; i < columns.size(); ++i) columns[i].add(block.texts, i, columns.size());
      rows += block.size();
      if (rows >= kMostRows || std::ranges::all_of(columns, &AmbiguousDates::is_done)) throw StopReading();
    });
  } catch (const StopReading&) {
    return;
  } catch (const InputError&) {
    return;  // Reading the rows for their own sake will name the fault.
  }
}

}  // namespace shoal
