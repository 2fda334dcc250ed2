#include "data/rare_ids.h"

#include <algorithm>
#include <vector>

#include "base/key_index.h"
#include "base/parallel.h"
#include "base/report.h"
#include "base/wire.h"

namespace shoal {
namespace {

/// How often each key occurs, up to a limit.
class Counts {
 public:
  explicit Counts(std::uint32_t limit) : limit_(limit) {}

  /// Returns the key's number.
  std::uint32_t add(std::uint64_t key, std::uint32_t times) {
    const std::uint32_t number = index_.insert(key);
    if (number == counts_.size()) counts_.push_back(0);
    counts_[number] = std::min(counts_[number] + times, limit_);
    return number;
  }

  bool is_rare(std::uint32_t number) const { return counts_[number] < limit_; }

  /// Makes the counts those of all hosts. Each key is added up by one of them.
  void total_over(const Hosts& hosts) {
    std::vector<Writer> questions(hosts.count());
    for (std::size_t i = 0; i < counts_.size(); ++i)
      questions[index_.keys()[i] % hosts.count()].put(index_.keys()[i]).put(counts_[i]);
    const std::vector<std::string> asked = hosts.all_to_all(views_of(questions));

    Counts totals(limit_);
    std::vector<std::vector<std::uint32_t>> numbers(hosts.count());
    for (std::size_t host = 0; host < hosts.count(); ++host) {
      for (Reader reader(asked[host]); !reader.rest().empty();) {
        const auto key = reader.get<std::uint64_t>();
        numbers[host].push_back(totals.add(key, reader.get<std::uint32_t>()));
      }
    }
    std::vector<Writer> answers(hosts.count());
    for (std::size_t host = 0; host < hosts.count(); ++host) {
      for (const std::uint32_t number : numbers[host]) answers[host].put(totals.counts_[number]);
    }
    const std::vector<std::string> answered = hosts.all_to_all(views_of(answers));
    std::vector<Reader> readers(answered.begin(), answered.end());
    for (std::size_t i = 0; i < counts_.size(); ++i)
      counts_[i] = readers[index_.keys()[i] % hosts.count()].get<std::uint32_t>();
  }

 private:
  static std::vector<std::string_view> views_of(const std::vector<Writer>& writers) {
    std::vector<std::string_view> views(writers.size());
    std::transform(writers.begin(), writers.end(), views.begin(), std::mem_fn(&Writer::bytes));
    return views;
  }

  std::uint32_t limit_;
  KeyIndex index_;
  std::vector<std::uint32_t> counts_;
};

}  // namespace

void merge_rare_ids(Rows& rows, std::span<const std::uint64_t> unknown_keys, std::uint32_t min_count,
                    std::size_t threads, const Context& context, const Hosts& hosts) {
  if (min_count <= 1) return;
  for (std::size_t first = 0; first < rows.key_width; first += threads) {
    throw_if_cancelled(context);
    std::vector<Counts> counts(std::min(threads, rows.key_width - first), Counts(min_count));
    std::vector<Buffer<std::uint32_t>> numbers(counts.size());
    const auto key = [&](std::size_t row, std::size_t i) -> auto& {
      return rows.keys[row * rows.key_width + first + i];
    };
    run_on_threads(counts.size(), [&](std::size_t i) {
      numbers[i].resize(rows.size());
      for (std::size_t row = 0; row < rows.size(); ++row) numbers[i][row] = counts[i].add(key(row, i), 1);
    });
    for (std::size_t i = 0; hosts.count() > 1 && i < counts.size(); ++i) counts[i].total_over(hosts);
    run_on_threads(counts.size(), [&](std::size_t i) {
      for (std::size_t row = 0; row < rows.size(); ++row) {
        if (counts[i].is_rare(numbers[i][row])) key(row, i) = unknown_keys[first + i];
      }
    });
  }
}

}  // namespace shoal
