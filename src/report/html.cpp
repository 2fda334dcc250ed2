#include "report/html.h"

#include <fmt/format.h>

#include "base/text.h"
#include "shoal/shoal.h"

namespace shoal::html {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2330; --soft: #5d6879; --line: #e1e5eb;
  --mark: #e9f2fd; --c0: #1f6fd0; --c1: #e07b1f; --c2: #1d9a7a; --c3: #8b5cc7; --c4: #d6485f; --c5: #b89b16; --c6: #98a2b1 }
@media (prefers-color-scheme: dark) { :root { --page: #12161c; --card: #1b212a; --ink: #e6eaf0; --soft: #9aa5b5;
  --line: #2e3744; --mark: #1d3250; --c0: #5aa2f5; --c6: #687485 } }
* { box-sizing: border-box }
body { margin: 0 auto; padding: 28px 24px; max-width: 1180px; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 26px } h2 { margin: 30px 0 10px; font-size: 19px } h3 { margin: 0 0 4px; font-size: 15px }
header p, footer, .note { color: var(--soft) } header p { margin: 4px 0 18px } footer { margin-top: 28px; font-size: 13px }
.note { margin: 4px 0 0; font-size: 13px }
.tiles, .grid { display: grid; gap: 12px; margin-bottom: 12px }
.tiles { grid-template-columns: repeat(auto-fit, minmax(140px, 1fr)) }
.grid { grid-template-columns: repeat(auto-fill, minmax(min(330px, 100%), 1fr)) }
@media (min-width: 720px) { .grid:has(> :nth-child(4):last-child) { grid-template-columns: 1fr 1fr } }
@media (min-width: 1100px) { .grid:has(> :nth-child(4):last-child) { grid-template-columns: repeat(4, 1fr) }
  .grid:has(> :nth-child(4):last-child) svg text { font-size: 13px } }
.tile, .card, pre, details, .rows { background: var(--card); border: 1px solid var(--line); border-radius: 8px;
  padding: 12px 14px; min-width: 0 }
.tile b { display: block; font-size: 23px; font-weight: 600 } .tile span { color: var(--soft); font-size: 13px }
pre { margin: 0 0 12px; white-space: pre-wrap; font-size: 13px } summary { cursor: pointer; font-weight: 600 }
details, .rows { margin-bottom: 12px } .rows { overflow-x: auto } details .rows { border: 0; margin: 0; padding: 8px 0 0 }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: 5px 10px; text-align: left } th { color: var(--soft); font-weight: 500 }
td { border-top: 1px solid var(--line) } tr.marked { background: var(--mark); font-weight: 600 }
svg { display: block; width: 100%; height: auto; overflow: visible } svg text { fill: var(--soft); font-size: 11px }
svg .rule { stroke: var(--line) } svg .event { stroke: var(--c4); stroke-dasharray: 3 3 }
.legend { display: flex; flex-wrap: wrap; gap: 0 14px; color: var(--soft); font-size: 13px }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; border-radius: 2px }
.wide { grid-template-columns: repeat(auto-fit, minmax(min(330px, 100%), 1fr)) } .card .rows { border: 0; margin: 0; padding: 0 }
.lengths { display: grid; grid-template-columns: fit-content(40%) 1fr max-content; gap: 6px 10px; align-items: center;
  margin: 10px 0; font-size: 13px; font-variant-numeric: tabular-nums }
.lengths i { height: 14px; border-radius: 3px; background: var(--c0) } .lengths i + span { text-align: right }
.bar { display: flex; align-items: center; margin: 6px 0; font-size: 13px } .bar > span { flex: 0 0 80px }
.bar div { display: flex; flex: 1; height: 24px; border-radius: 4px; overflow: hidden }
.bar i { color: #fff; font-style: normal; line-height: 24px; text-align: center; white-space: nowrap; overflow: hidden }
)";

}  // namespace

std::string escaped(std::string_view text) {
  std::string markup;
  for (const char c : printable(text)) {
    const bool is_special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    markup += is_special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return markup;
}

std::string page(std::string_view title, std::string_view summary, std::string_view markup) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title><style>{3}</style></head>
<body><header><h1>{0}</h1><p>{1}</p></header>
{2}<footer>Made by Shoal {4}</footer></body></html>
)",
                     escaped(title), escaped(summary), markup, kStyle, version());
}

std::string section(std::string_view title, std::string_view markup) {
  return markup.empty() ? "" : fmt::format("<section><h2>{}</h2>\n{}</section>\n", escaped(title), markup);
}

std::string card(std::string_view title, std::string_view markup, std::string_view remark) {
  return fmt::format("<div class=\"card\"><h3>{}</h3>{}{}</div>\n", escaped(title), markup, note(remark));
}

std::string note(std::string_view text) {
  return text.empty() ? "" : fmt::format("<p class=\"note\">{}</p>", escaped(text));
}

std::string wide_grid(std::string_view markup) { return fmt::format("<div class=\"grid wide\">\n{}</div>\n", markup); }

std::string grid(std::string_view markup) {
  return markup.empty() ? "" : fmt::format("<div class=\"grid\">\n{}</div>\n", markup);
}

std::string folded(std::string_view title, std::string_view markup) {
  return fmt::format("<details><summary>{}</summary>{}</details>\n", escaped(title), markup);
}

std::string code(std::string_view text) {
  std::string markup;
  for (std::size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find('\n', at), text.size());
    markup += escaped(text.substr(at, end - at)) + "\n";
  }
  return markup.empty() ? "" : fmt::format("<pre>{}</pre>\n", markup);
}

std::string tiles(const std::vector<Tile>& all) {
  std::string markup;
  for (const auto& [label, value] : all)
    markup += fmt::format("<div class=\"tile\"><span>{}</span><b>{}</b></div>", escaped(label), escaped(value));
  return fmt::format("<div class=\"tiles\">{}</div>\n", markup);
}

std::string table(const std::vector<std::vector<std::string>>& rows, std::size_t marked) {
  std::string markup;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    markup += row > 0 && row == marked ? "<tr class=\"marked\">" : "<tr>";
    for (const std::string& cell : rows[row])
      markup += fmt::format("<{0}>{1}</{0}>", row == 0 ? "th" : "td", escaped(cell));
    markup += "</tr>\n";
  }
  return fmt::format("<div class=\"rows\"><table>{}</table></div>\n", markup);
}

}  // namespace shoal::html
