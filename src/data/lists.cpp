#include "data/lists.h"

#include <algorithm>

#include "data/cells.h"

namespace shoal {
namespace {

bool is_blank(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }

}  // namespace

const std::vector<std::string_view>& ListScanner::split(std::string_view trimmed, char delimiter) {
  items_.clear();
  if (is_bracketed(trimmed)) {
    split_bracketed(trimmed);
    return items_;
  }
  for (std::size_t at = 0; at < trimmed.size();) {
    const std::size_t end = std::min(trimmed.find(delimiter, at), trimmed.size());
    if (const std::string_view item = trim(trimmed.substr(at, end - at)); delimiter != ' ' || !item.empty())
      items_.push_back(item);
    at = end + 1;
  }
  return items_;
}

void ListScanner::split_bracketed(std::string_view text) {
  unescaped_.clear();
  unescaped_.reserve(text.size());  // Items point into it.
  for (std::size_t at = 0; at < text.size();) {
    const char first = text[at];
    if (first == '[' || first == ']' || first == ',' || is_blank(first)) {
      ++at;
    } else if (first == '"' || first == '\'') {
      const std::size_t start = unescaped_.size();
      for (++at; at + 1 < text.size() && text[at] != first; ++at) unescaped_ += text[text[at] == '\\' ? ++at : at];
      items_.push_back(trim(std::string_view(unescaped_).substr(start)));
      ++at;
    } else {
      const std::size_t end = text.find_first_of(",]", at);
      add_bare(text.substr(at, end - at));
      at = end;
    }
  }
}

void ListScanner::add_bare(std::string_view text) {
  // NumPy puts only spaces between numbers. Between words, they are part of the item.
  const std::size_t before = items_.size();
  for (const char* at = text.begin(); at != text.end(); at = std::find_if_not(at, text.end(), is_blank)) {
    const std::string_view word(at, std::find_if(at, text.end(), is_blank));
    if (word.size() < text.size() && !parse_number(word)) {
      items_.resize(before);
      return items_.push_back(trim(text));
    }
    items_.push_back(word);
    at = word.end();
  }
}

void add_to_list(std::string& list, std::string_view item, bool is_text) {
  if (list.size() > 1) list += ", ";
  if (!is_text && !item.empty()) {
    list += item;
    return;
  }
  list += '"';
  for (const char c : item) {
    if (c == '"' || c == '\\') list += '\\';
    list += c;
  }
  list += '"';
}

}  // namespace shoal
