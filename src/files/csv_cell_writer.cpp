#include "files/csv_cell_writer.h"

#include <fmt/format.h>

#include "base/messages.h"
#include "base/report.h"
#include "data/cells.h"

namespace shoal {

void CsvCellWriter::append(std::string& line, std::string_view cell) {
  const std::string_view bare = trim(cell);
  const bool is_formula = !verbatim_ && bare.find_first_of("=+-@") == 0 && !parse_number(bare);
  const bool is_quoted = cell.find_first_of(",\"\r\n;\t") != std::string_view::npos;
  changed_ += is_formula ? 1 : 0;
  if (is_quoted) line += '"';
  if (is_formula) line += '\'';
  for (const char c : cell) line.append(c == '"' ? 2 : 1, c);
  if (is_quoted) line += '"';
}

void CsvCellWriter::report(const Context& context) const {
  if (changed_ == 0) return;
  warn(context, format_message("{} got an apostrophe in front, so that a spreadsheet does not run formulas. Pass "
                               "{--verbatim} to keep all as they are.",
                               counted(changed_, "cell")));
}

}  // namespace shoal
