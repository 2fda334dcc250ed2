#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/arrow_source.h"

// These sources are tables that come in pieces, whose types may differ. A read frees each piece once it is encoded.

namespace shoal {

/// A source whose rows are Arrow tables of known sizes that lie elsewhere, such as Ray's blocks. A read fetches only
/// the pieces that hold its part of the rows.
class ArrowPieces final : public Source {
 public:
  /// Fetches one piece, which must count its rows from `first_row`. Any thread may call it, but one at a time.
  using Fetch = std::function<ArrowSource(std::size_t piece, std::size_t first_row)>;

  /// `sizes` are the pieces' numbers of rows.
  ArrowPieces(std::string name, const std::vector<std::size_t>& sizes, Fetch fetch);

  std::string name() const override { return name_; }
  std::uint64_t extent() const override { return starts_.back(); }
  Sample sample(int revision, const std::vector<std::string>& expected_names) const override;
  std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const override;

 private:
  ArrowSource fetch(std::size_t piece) const;

  std::string name_;
  std::vector<std::size_t> starts_ = {0};  ///< These are the first row of each piece, and then the number of rows.
  Fetch fetch_;
};

/// A source whose rows are Arrow tables that are made one after another on demand, so that their number is not known.
/// When a read is divided into parts, the first part gets all rows.
class ArrowSeries final : public Source {
 public:
  /// Makes the next piece, as `ArrowPieces::Fetch` does, or returns nothing at the end.
  using Next = std::function<std::optional<ArrowSource>(std::size_t first_row)>;

  /// `open` starts at the first piece again.
  ArrowSeries(std::string name, std::function<Next()> open) : name_(std::move(name)), open_(std::move(open)) {}

  std::string name() const override { return name_; }
  std::uint64_t extent() const override { return 0; }
  Sample sample(int revision, const std::vector<std::string>& expected_names) const override;
  std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const override;

 private:
  std::string name_;
  std::function<Next()> open_;
};

}  // namespace shoal
