#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/source.h"
#include "shoal/options.h"

namespace shoal {

/// A table of users or items to join to the data, before it is read.
struct JoinSource {
  /// `keys` is the key's column in the data, and after "=" that in the table, if its name differs.
  JoinSource(std::shared_ptr<const Source> source, const std::string& keys);

  /// Returns the table's first rows, and makes sure that they have a header with the key.
  Sample sample(int revision) const;
  /// Returns the places of the columns that the table adds to the data. Its key is not among them.
  std::vector<std::size_t> joined_columns(const Sample& own_sample) const;

  std::shared_ptr<const Source> rows;
  std::string key;
  std::string own_key;
};

/// The data with the columns of its joined tables in its sample, so that they get their roles like any others. It reads
/// only the data, whose joined columns are missing until a `Joiner` fills them in. It borrows the data.
class JoinedSource final : public Source {
 public:
  /// A column that two sources have is an error, unless `options` ignore it.
  JoinedSource(const Source& data, std::vector<JoinSource> tables, ColumnOptions options);

  std::string name() const override { return data_.name(); }
  std::uint64_t extent() const override { return data_.extent(); }
  Sample sample(int revision, const std::vector<std::string>& expected_names) const override;
  std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const override {
    return data_.read(plan, consumers, context);
  }

 private:
  const Source& data_;
  std::vector<JoinSource> tables_;
  ColumnOptions options_;
};

}  // namespace shoal
