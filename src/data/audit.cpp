#include "data/audit.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/report.h"

namespace shoal {
namespace {

void add(const std::vector<std::uint64_t>& counts, std::vector<std::uint64_t>& totals) {
  totals.resize(counts.size());
  std::transform(counts.begin(), counts.end(), totals.begin(), totals.begin(), std::plus());
}

}  // namespace

void Audit::collect(const Findings& findings, const std::function<std::string(std::size_t)>& place) {
  add(findings.overflows, total_.overflows);
  add(findings.lost_ids, total_.lost_ids);
  total_.bad_rows += findings.bad_rows;
  for (const BadRow& bad : findings.named_rows) {
    if (faults_.size() < Findings::kMostNamed) faults_.push_back(fmt::format("{}: {}", place(bad.row), bad.fault));
  }
  // What an earlier block had counts as this one's first row.
  const auto zero = total_.first_zero ? 0 : findings.first_zero;
  const auto minus_one = total_.first_minus_one ? 0 : findings.first_minus_one;
  if (zero && minus_one) {
    throw InputError(fmt::format("{}: column {} has both 0 and -1 as labels, but labels must be binary.",
                                 place(std::max(*zero, *minus_one)), in_quotes(schema_.names(Role::kLabel)[0])));
  }
  total_.first_zero = zero;
  total_.first_minus_one = minus_one;
}

void Audit::finish(std::string_view origin, const Context& context) const {
  if (total_.overflows.empty() && total_.lost_ids.empty()) return;
  std::size_t dense = 0;
  std::size_t ids = 0;
  for (const Column& column : schema_.columns) {
    const std::string name = in_quotes(column.name);
    if (column.role == Role::kDense && total_.overflows[dense++] > 0) {
      warn(context, fmt::format("{}: column {} has {} infinite or beyond 3.4e38, read as missing.", origin, name,
                                counted(total_.overflows[dense - 1], "value")));
    }
    const bool has_ids = column.role == Role::kSparse || column.role == Role::kMulti || column.role == Role::kTime;
    const std::uint64_t lost = has_ids && column.origin != Column::Origin::kStep ? total_.lost_ids[ids++] : 0;
    if (lost > 0 && column.role == Role::kTime) {
      warn(context, fmt::format("{}: column {} has no time in {}, which is read as missing. A time is a date with the "
                                "year first, such as 2024-01-31 13:45, or seconds since 1970.",
                                origin, name, counted(lost, "row")));
    } else if (lost > 0) {
      warn(context, fmt::format("{}: column {} has over {} ids in {}, and the rest were left out. To keep more, train "
                                "with --multi as {}.",
                                origin, name, column.slots, counted(lost, "row"),
                                in_quotes(fmt::format("{}={}", column.name, 2 * column.slots))));
    }
  }
  if (total_.bad_rows == 0) return;
  warn(context, fmt::format("{}: skipped {}{}:\n  {}", origin, counted(total_.bad_rows, "bad row"),
                            total_.bad_rows > faults_.size() ? ", such as" : "", fmt::join(faults_, "\n  ")));
}

void Remarks::add(Severity severity, const std::string& origin, const std::string& text) {
  ++remarks_.emplace(text, Remark{severity, origin}).first->second.files;
}

void Remarks::note_absent(const std::string& origin, const std::vector<std::string>& columns) {
  if (columns.empty()) return;
  add(Severity::kWarning, origin,
      fmt::format("found no column {}, so that is missing wherever a row lacks it.", listed(columns)));
}

void Remarks::finish(const Context& context) const {
  for (const auto& [text, remark] : remarks_) {
    const std::string others = remark.files > 1 ? " and " + counted(remark.files - 1, "other file") : "";
    const std::string message = fmt::format("{}{}: {}", remark.origin, others, text);
    remark.severity == Severity::kInfo ? inform(context, "note     " + message) : warn(context, message);
  }
}

}  // namespace shoal
