#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/arrow_source.h"

// Tables that come in pieces, whose types may differ. A read lets go of each piece when it is encoded.

namespace shoal {

/// One whose pieces lie elsewhere. A read fetches only those of its stretch.
class ArrowPieces final : public Source {
 public:
  /// Any thread may call it, but one at a time. The piece must count its rows from `first_row`.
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
  std::vector<std::size_t> starts_ = {0};  ///< The first row of each piece, and then the number of rows.
  Fetch fetch_;
};

/// One whose pieces are made as they are asked for, so that their number is not known. The first stretch has all rows.
class ArrowSeries final : public Source {
 public:
  /// As `ArrowPieces::Fetch`, for the next piece. Unset at the end.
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
