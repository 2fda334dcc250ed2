#pragma once

#include <string>
#include <string_view>

#include "base/key_index.h"

namespace shoal {

/// Maps 64-bit keys back to the text of their ids, and keeps the ids in the order first seen.
class Dictionary {
 public:
  void add(std::uint64_t key, std::string_view id) {
    if (index_.insert(key) == ends_.size()) ends_.push_back((bytes_ += id).size());
  }
  void add(const Dictionary& other) {
    for (std::size_t i = 0; i < other.size(); ++i) add(other.keys()[i], other.text(i));
  }

  /// Returns the number of a key's id, or `KeyIndex::kAbsent`.
  std::uint32_t find(std::uint64_t key) const { return index_.find(key); }
  std::size_t size() const { return ends_.size(); }
  std::span<const std::uint64_t> keys() const { return index_.keys(); }
  std::string_view text(std::size_t number) const {
    return bytes().substr(0, ends_[number]).substr(number > 0 ? ends_[number - 1] : 0);
  }
  /// `bytes` returns all texts one after the other, and `ends` says where each ends.
  std::string_view bytes() const { return bytes_; }
  std::span<const std::uint64_t> ends() const { return ends_; }

 private:
  KeyIndex index_;
  std::vector<std::uint64_t> ends_;
  std::string bytes_;
};

}  // namespace shoal
