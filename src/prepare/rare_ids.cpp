#include "prepare/rare_ids.h"

#include <algorithm>
#include <functional>

#include "base/wire.h"
#include "data/column_keys.h"

namespace shoal {
namespace {

/// Counts how often each key occurs, up to a limit, and can add up the counts of all hosts.
class Counts {
 public:
  explicit Counts(std::uint32_t limit) : limit_(limit) {}

  /// Counts a key `times` more, and returns its number.
  std::uint32_t add(std::uint64_t key, std::uint32_t times) {
    const std::uint32_t number = index_.insert(key);
    if (number == counts_.size()) counts_.push_back(0);
    counts_[number] = std::min(counts_[number] + times, limit_);
    return number;
  }

  /// Returns the keys whose count reached the limit.
  std::vector<std::uint64_t> frequent() const {
    std::vector<std::uint64_t> keys;
    for (std::size_t i = 0; i < counts_.size(); ++i) {
      if (counts_[i] >= limit_) keys.push_back(index_.keys()[i]);
    }
    return keys;
  }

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

std::vector<KeyIndex> frequent_keys(const RowStore& rows, const std::vector<Field>& fields, std::uint32_t min_count,
                                    const PassContext& passes, const RowTransform& before) {
  std::vector<Counts> counts(fields.size(), Counts(min_count));
  scan_fields(
      rows, fields, passes,
      [&](std::size_t field, std::size_t /*row*/, std::uint64_t key) { counts[field].add(key, 1); }, before);
  std::vector<KeyIndex> frequent(fields.size());
  for (std::size_t field = 0; field < fields.size(); ++field) {
    Counts own = std::exchange(counts[field], Counts(0));
    if (passes.hosts.count() > 1) own.total_over(passes.hosts);
    std::vector<std::uint64_t> keys = passes.hosts.join(own.frequent());
    std::sort(keys.begin(), keys.end());
    frequent[field] = KeyIndex(keys);
  }
  return frequent;
}

void merge_rare_ids(Rows& rows, const Field& field, const KeyIndex& frequent,
                    const std::function<bool(std::uint64_t key)>& is_known) {
  const std::uint64_t unknown = ColumnKeys(field.table).unknown();
  change_keys(rows, field, [&](std::uint64_t key) {
    return frequent.find(key) != KeyIndex::kAbsent || (is_known && is_known(key)) ? key : unknown;
  });
}

}  // namespace shoal
