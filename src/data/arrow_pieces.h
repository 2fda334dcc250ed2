#pragma once

#include <memory>

#include "data/arrow_source.h"

namespace shoal {

/// A table that lies elsewhere in pieces, whose types may differ. A read fetches only those of its stretch, one after
/// the other, and lets go of each when it is encoded.
class ArrowPieces final : public Source {
 public:
  /// Any thread may call it, but one at a time. The piece must count its rows from `first_row`.
  using Fetch = std::function<std::shared_ptr<const ArrowSource>(std::size_t piece, std::size_t first_row)>;

  /// `sizes` are the pieces' numbers of rows.
  ArrowPieces(std::string name, const std::vector<std::size_t>& sizes, Fetch fetch);

  std::string name() const override { return name_; }
  std::uint64_t extent() const override { return starts_.back(); }
  Sample sample(const std::vector<std::string>& expected_names) const override;
  std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const override;

 private:
  std::shared_ptr<const ArrowSource> fetch(std::size_t piece) const;

  std::string name_;
  std::vector<std::size_t> starts_ = {0};  ///< The first row of each piece, and then the number of rows.
  Fetch fetch_;
};

}  // namespace shoal
