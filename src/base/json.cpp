#include "base/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

namespace shoal {

namespace {

/// Builds a JSON value from the events of nlohmann's SAX parser, without searching an object for each new key.
template <typename Json>
class JsonBuilder {
 public:
  JsonBuilder(Json& root, std::initializer_list<std::string_view> counts) : root_(root), counts_(counts) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(typename Json::number_integer_t value) { return add(value); }
  bool number_unsigned(typename Json::number_unsigned_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) {
    return std::ranges::count(counts_, key_) > 0 ? add(nullptr) : add(value);
  }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(typename Json::binary_t& value) { return add(std::move(value)); }
  bool key(std::string& name) {
    key_ = std::move(name);
    return true;
  }
  bool start_object(std::size_t /*size*/) { return open(Json::object()); }
  bool start_array(std::size_t /*size*/) { return open(Json::array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  template <typename Exception>
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Exception& error) {
    throw Exception(error);
  }

 private:
  Json& next_place() {
    if (open_.empty()) return root_;
    return open_.back()->is_array() ? open_.back()->emplace_back() : add_key(*open_.back(), key_);
  }
  bool add(Json value) {
    next_place() = std::move(value);
    return true;
  }
  bool open(Json container) {
    open_.push_back(&(next_place() = std::move(container)));
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  Json& root_;
  std::vector<std::string_view> counts_;
  std::vector<Json*> open_;  ///< These containers have yet to end. Only the last one grows, so none of them moves.
  std::string key_;
};

}  // namespace

template <typename Json>
Json parse_json(std::string_view text, std::initializer_list<std::string_view> count_keys) {
  Json root;
  JsonBuilder<Json> builder(root, count_keys);
  Json::sax_parse(text, &builder);
  return root;
}

template nlohmann::json parse_json(std::string_view, std::initializer_list<std::string_view>);
template nlohmann::ordered_json parse_json(std::string_view, std::initializer_list<std::string_view>);

}  // namespace shoal
