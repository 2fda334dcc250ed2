#pragma once

#include <simdjson.h>

#include <deque>
#include <string>
#include <vector>

namespace shoal {

/// Parses JSON objects that stand for rows, and flattens each into keys and the text of their values. Each fault is a
/// `CellError`.
class ObjectReader {
 public:
  static constexpr int kDeepest = 32;

  /// One key of a flattened JSON object, and its value as text.
  struct Entry {
    std::string_view name;
    std::string_view text;
    bool is_list = false;
    bool is_vector = false;  ///< The value is a list that Spark wrote as a vector.
  };

  /// Messages call a text that is being read the `subject`.
  explicit ObjectReader(int revision, const char* subject = "line") : revision_(revision), subject_(subject) {}

  /// Reads a line of JSON Lines, which is followed by simdjson's padding. The entries last until the next call.
  const std::vector<Entry>& read(std::string_view line);

  /// Begins a text whose one object has rows somewhere inside, and returns that object. The text is padded as for
  /// `read`. Call `end` once all of it has been visited.
  simdjson::ondemand::object begin(std::string_view text);
  void end();
  /// Flattens an object inside that text. The names and values last until the next text is begun.
  const std::vector<Entry>& flatten(simdjson::ondemand::object object);
  /// Returns the text of a value that is neither an object nor an array. Python also writes NaN and Infinity.
  std::string_view scalar(simdjson::ondemand::value& value) const;

  template <typename T>
  T checked(simdjson::simdjson_result<T> result) const {
    T value;
    if (const simdjson::error_code error = std::move(result).get(value); error != simdjson::SUCCESS) fail(error);
    return value;
  }

 private:
  [[noreturn]] void fail(simdjson::error_code error) const;
  void add_object(simdjson::ondemand::object object, std::string_view prefix, int depth);
  void add_items(simdjson::ondemand::array array, std::string& list, int depth) const;
  std::string_view nested_name(std::string_view prefix, std::string_view key);
  /// If the entries from `first` on are the fields of one of Spark's vectors, it makes them one list.
  void join_any_vector(std::string_view name, std::size_t first);

  int revision_;
  const char* subject_;
  simdjson::ondemand::parser parser_;
  simdjson::ondemand::document document_;
  std::size_t made_bytes_ = 0;
  std::vector<Entry> entries_;
  std::deque<std::string> made_;
};

}  // namespace shoal
