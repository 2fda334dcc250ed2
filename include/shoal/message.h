#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shoal {

/// The text of an error or a warning. The options and ranks that it names are kept apart from the other words, so each
/// front end can spell the options in its own way, and a user's text is never taken for one.
class Message {
 public:
  /// One piece of a message: plain words, the flag of an option, or the name of a rank.
  struct Part {
    std::string text;
    bool is_option = false;
    std::optional<int> rank;
  };

  Message() = default;
  explicit Message(Part part) : parts_{std::move(part)} {}
  // NOLINTBEGIN(google-explicit-constructor): any string is a message of plain words.
  Message(std::string text) : Message(Part{std::move(text), false, {}}) {}
  Message(std::string_view text) : Message(std::string(text)) {}
  Message(const char* text) : Message(std::string(text)) {}
  // NOLINTEND(google-explicit-constructor)

  /// Returns a reference to the option with this flag, such as "--batch-size".
  static Message option(std::string_view flag) { return Message(Part{std::string(flag), true, {}}); }
  /// Returns a reference to a rank, which reads as "rank 2".
  static Message rank(int number) { return Message(Part{"rank " + std::to_string(number), false, number}); }

  Message& operator+=(const Message& more) {
    for (const Part& part : more.parts_) {
      if (!part.text.empty()) parts_.push_back(part);
    }
    return *this;
  }
  friend Message operator+(const Message& start, const Message& more) { return (Message() += start) += more; }

  const std::vector<Part>& parts() const { return parts_; }
  bool empty() const { return text().empty(); }

  /// Returns the whole text, with each option spelled as the command's flag.
  std::string text() const {
    std::string text;
    for (const Part& part : parts_) text += part.text;
    return text;
  }

  /// Returns the flag of the first option that the message names, or an empty string if it names none.
  std::string first_option() const {
    const auto found = std::ranges::find(parts_, true, &Part::is_option);
    return found == parts_.end() ? "" : found->text;
  }

  /// Returns the rank whose name begins the message, if one does.
  std::optional<int> leading_rank() const { return parts_.empty() ? std::nullopt : parts_[0].rank; }

 private:
  std::vector<Part> parts_;
};

}  // namespace shoal
