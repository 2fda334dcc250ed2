#include "data/lists.h"

#include <algorithm>

#include "data/cells.h"

namespace shoal {
namespace {

bool is_blank(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }

/// Returns the value in "np.int64(7)" or "np.str_('a')", which is how NumPy 2 prints the items of a Python list.
std::string_view without_numpy_type(std::string_view item) {
  const std::size_t open = item.find('(');
  if (open == std::string_view::npos || !item.ends_with(')')) return item;
  item = item.substr(open + 1, item.size() - open - 2);
  return item.size() > 1 && item.starts_with('\'') && item.ends_with('\'') ? item.substr(1, item.size() - 2) : item;
}

}  // namespace

std::optional<std::string_view> unwrapped(std::string_view trimmed) {
  const std::string_view rest(std::ranges::find_if_not(trimmed, is_letter), trimmed.end());
  if (!(rest.starts_with('(') && rest.ends_with(')')) && !(trimmed.starts_with('{') && trimmed.ends_with('}')))
    return std::nullopt;
  const std::string_view inner = rest.substr(1, rest.size() - 2);
  // After an array's own brackets, its type may be named.
  const std::size_t end = inner.starts_with('[') ? inner.rfind(']') : std::string_view::npos;
  return end == std::string_view::npos ? inner : inner.substr(1, end - 1);
}

const std::vector<std::string_view>& ListScanner::split(std::string_view trimmed, char delimiter, bool keeps_last) {
  keeps_last_ = keeps_last;
  dropped_ = 0;
  items_.clear();
  if (is_bracketed(trimmed)) {
    split_bracketed(trimmed, delimiter);
  } else if (delimiter == kWrappedList) {
    bracketed_.assign(1, '[').append(unwrapped(trimmed).value_or(trimmed)) += ']';
    split_bracketed(bracketed_, delimiter);
  } else {
    split_at(trimmed, delimiter);
  }
  return items_;
}

bool ListScanner::make_room() {
  if (items_.size() <= kMostColumns) return true;
  if (!keeps_last_) return false;
  items_.erase(items_.begin(), items_.begin() + kMostColumns / 2);
  dropped_ += kMostColumns / 2;
  return true;
}

void ListScanner::split_at(std::string_view text, char delimiter) {
  for (std::size_t at = 0; at < text.size() && make_room();) {
    const std::size_t end = std::min(text.find(delimiter, at), text.size());
    if (const std::string_view item = trim(text.substr(at, end - at)); delimiter != ' ' || !item.empty())
      items_.push_back(item);
    at = end + 1;
  }
}

void ListScanner::split_bracketed(std::string_view text, char delimiter) {
  unescaped_.clear();
  unescaped_.reserve(text.size());  // Items point into it.
  for (std::size_t at = 0; at < text.size() && make_room();) {
    const char first = text[at];
    if (first == '[' || first == ']' || first == ',' || is_blank(first) ||
        (first == delimiter && delimiter != kWrappedList && revision_ > kFirstRevision)) {
      ++at;
    } else if (first == '"' || first == '\'') {
      const std::size_t start = unescaped_.size();
      for (++at; at + 1 < text.size() && text[at] != first; ++at) unescaped_ += text[text[at] == '\\' ? ++at : at];
      items_.push_back(trim(std::string_view(unescaped_).substr(start)));
      ++at;
    } else {
      const std::size_t end = text.find_first_of(",]", at);
      add_bare(text.substr(at, end - at), delimiter);
      at = end;
    }
  }
}

void ListScanner::add_bare(std::string_view text, char delimiter) {
  const bool is_first_revision = revision_ == kFirstRevision;
  if (!is_first_revision && text.starts_with("np.")) return items_.push_back(without_numpy_type(trim(text)));
  // NumPy puts only spaces between numbers. Between words, they are part of the item.
  const std::size_t before = dropped_ + items_.size();
  for (const char* at = text.begin(); at != text.end() && make_room();
       at = std::find_if_not(at, text.end(), is_blank)) {
    const std::string_view word(at, std::find_if(at, text.end(), is_blank));
    // NumPy shortens a long array with dots.
    const bool is_item = is_first_revision
                             ? word.size() == text.size() || parse_number(word)
                             : (word.size() == text.size() && word.find(delimiter) == std::string_view::npos) ||
                                   parse_number(word) || word == "...";
    if (!is_item) {
      items_.resize(before - std::min(before, dropped_));
      return is_first_revision || delimiter == kWrappedList ? items_.push_back(trim(text)) : split_at(text, delimiter);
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
