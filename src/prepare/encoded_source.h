#pragma once

#include <memory>
#include <string>
#include <utility>

#include "data/names.h"
#include "data/range_reader.h"

namespace shoal {

/// A source whose rows were parsed once and are held in memory, unscaled, for any number of runs to read. It backs
/// Python's `DataLoader`.
class EncodedSource final : public Source {
 public:
  /// Lists are capped at their slots, because a module may read them. Labels may be any numbers. A reader that needs
  /// binary ones is told where the first other one is.
  EncodedSource(std::shared_ptr<const Source> origin, const Schema& schema, std::size_t threads,
                const Context& context);

  /// Reads what `write` wrote.
  explicit EncodedSource(Reader& message);
  void write(Writer& message) const;

  /// Divides the rows at random into two parts, of which the first has `fraction` of them.
  std::pair<std::shared_ptr<EncodedSource>, std::shared_ptr<EncodedSource>> split(double fraction,
                                                                                  std::uint64_t seed) const;

  const Schema& schema() const { return schema_; }
  std::size_t size() const { return rows_.size(); }
  /// Returns, for each field, the size of a vocabulary that holds its ids.
  std::vector<std::size_t> vocabulary_sizes() const;

  std::string name() const override { return name_; }
  std::uint64_t extent() const override;
  Sample sample(int revision, const std::vector<std::string>& expected_names) const override;
  std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const override;

 private:
  EncodedSource(const EncodedSource& whole, Rows rows);
  /// Returns the position of `name` among `ours`, which are the columns of that `kind`, or throws.
  std::size_t position(const NameIndex& ours, const std::string& name, std::string_view kind) const;
  /// Returns whether the plan takes our one label as the number that it is. Otherwise it reads each label as a text.
  bool copies_label(const ReadPlan& plan) const;
  /// Returns the text of our label number `index` in a row: its class if `as_class` and it has one, or else its number.
  std::string label_text(std::size_t row, std::size_t index, bool as_class) const;
  EncodableRows encodable(const ReadPlan& plan) const;

  std::string name_;
  Schema schema_;
  Rows rows_;
  std::shared_ptr<const Source> non_binary_origin_;  ///< This is null if the labels are binary, or came as a message.
  bool has_binary_labels_ = true;
};

}  // namespace shoal
