#include "data/diagnostics.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/messages.h"
#include "base/report.h"

namespace shoal {
namespace {

void add(const std::vector<std::uint64_t>& counts, std::vector<std::uint64_t>& totals) {
  totals.resize(counts.size());
  std::transform(counts.begin(), counts.end(), totals.begin(), totals.begin(), std::plus());
}

Message describe_lost_times(const Column& column, std::uint64_t rows) {
  const std::string own =
      column.time_format.empty() ? "seconds since 1970" : "one like " + in_quotes(column.time_format);
  return format_message(
      "column {} has no time in {}, which is read as missing. A time there is a date such as 2024-01-31 13:45, or {}. "
      "For another format, train with {--time} as {}.",
      in_quotes(column.name), counted(rows, "row"), own, in_quotes(column.name + "=FORMAT"));
}

Message describe_cut_lists(const Column& column, std::size_t position, std::uint64_t rows, bool keeps_last) {
  // A message would cut a long name short, and the command takes a comma for the end of a name.
  constexpr std::size_t kLongestName = 50;
  const bool can_be_named = column.name.size() <= kLongestName && column.name.find(',') == std::string::npos;
  const std::string name = can_be_named ? column.name : std::to_string(position);
  const std::size_t more = std::min(2 * column.most_ids(), Column::kMostSlots);
  const Message advice =
      more > column.most_ids()
          ? format_message("To keep more, train with {--multi} as ") + in_quotes(fmt::format("{}={}", name, more))
          : Message(fmt::format("No row can have more, so put the ids that matter {}", keeps_last ? "last" : "first"));
  return format_message("column {} has over {} ids in {}, and the rest were left out. {}.{}", in_quotes(column.name),
                        column.most_ids(), counted(rows, "row"), advice,
                        keeps_last ? " A list keeps its last ids." : "");
}

}  // namespace

void ReadDiagnostics::collect(const BlockDiagnostics& diagnostics,
                              const std::function<std::string(std::size_t)>& place) {
  add(diagnostics.overflows, total_.overflows);
  add(diagnostics.lost_ids, total_.lost_ids);
  total_.bad_rows += diagnostics.bad_rows;
  for (const BadRow& bad : diagnostics.named_rows) {
    if (faults_.size() < BlockDiagnostics::kMostNamed)
      faults_.push_back(format_message("{}: {}", place(bad.row), bad.fault));
  }
  for (const auto& [column, bad_cells] : diagnostics.bad_cells)
    total_.bad_cells.try_emplace(column, BadCells{0, bad_cells.first_fault}).first->second.count += bad_cells.count;
  total_.negatives.resize(diagnostics.negatives.size());
  for (std::size_t i = 0; i < diagnostics.negatives.size(); ++i) {
    // What an earlier block had counts as this one's first row.
    auto& [zero, minus_one] = total_.negatives[i];
    zero = zero ? 0 : diagnostics.negatives[i].zero;
    minus_one = minus_one ? 0 : diagnostics.negatives[i].minus_one;
    if (!zero || !minus_one) continue;
    const Column& label = *std::ranges::find(schema_.columns, schema_.labels[i].name, &Column::name);
    const std::string fault =
        fmt::format("column {} has both 0 and -1 as labels, but labels must be binary.", in_quotes(label.name));
    if (!label.bad_cells_are_missing)
      throw InputError(fmt::format("{}: {}", place(std::max(*zero, *minus_one)), fault));
    total_.bad_cells.try_emplace(label.name, BadCells{0, fault});
  }
}

void ReadDiagnostics::finish(std::string_view origin, const Context& context) const {
  for (const auto& [column, bad_cells] : total_.bad_cells) {
    const std::string count =
        bad_cells.count == 0 ? "" : fmt::format(", in {} counted here as missing", counted(bad_cells.count, "row"));
    warn(context, format_message("{}: a guessed role does not fit{}, and training would stop at that: {}", origin,
                                 count, bad_cells.first_fault));
  }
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
    if (lost == 0) continue;
    const auto position = static_cast<std::size_t>(&column - schema_.columns.data()) + 1;
    warn(context, format_message("{}: {}", origin,
                                 column.role == Role::kTime
                                     ? describe_lost_times(column, lost)
                                     : describe_cut_lists(column, position, lost, schema_.keeps_last_ids(column))));
  }
  if (total_.bad_rows == 0) return;
  warn(context, format_message("{}: skipped {}{}:\n  {}", origin, counted(total_.bad_rows, "bad row"),
                               total_.bad_rows > faults_.size() ? ", such as" : "", join_messages(faults_, "\n  ")));
}

void FileNotices::add(Severity severity, const std::string& origin, const Message& text) {
  ++notices_.emplace(text.text(), Notice{severity, origin, text}).first->second.files;
}

void FileNotices::note_absent(const std::string& origin, const std::vector<std::string>& columns) {
  if (columns.empty()) return;
  add(Severity::kWarning, origin,
      fmt::format("found no column {}, so that is missing wherever a row lacks it.", listed(columns)));
}

void FileNotices::finish(const Context& context) const {
  for (const auto& [text, notice] : notices_) {
    const std::string others = notice.files > 1 ? " and " + counted(notice.files - 1, "other file") : "";
    const Message message = format_message("{}{}: {}", notice.origin, others, notice.text);
    notice.severity == Severity::kInfo ? inform(context, "note     " + message.text()) : warn(context, message);
  }
}

}  // namespace shoal
