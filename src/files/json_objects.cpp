#include "files/json_objects.h"

#include <fmt/format.h>

#include <algorithm>

#include "data/names.h"
#include "data/spark_vectors.h"
#include "files/text_format.h"

namespace shoal {
namespace {

namespace json = simdjson::ondemand;

/// A vector that cannot be expanded is given as Spark prints it, so that it is refused only if its column is used.
std::string expanded(std::string_view name, std::string_view size, std::string_view indices, std::string_view values) {
  try {
    return sparse_vector_as_list(name, size, indices, values);
  } catch (const CellError&) {
    return fmt::format("({},{},{})", size, indices, values);
  }
}

int descend(int depth) {
  if (depth == ObjectReader::kDeepest) throw CellError(fmt::format("the object is nested more than {} deep.", depth));
  return depth + 1;
}

}  // namespace

const std::vector<ObjectReader::Entry>& ObjectReader::read(std::string_view line) {
  if (is_code_fence(line)) throw CellError(std::string(kCodeFenceMessage));
  if (line.starts_with('[')) throw CellError("the line starts a JSON array. Save one object on each line instead.");
  flatten(begin(line));
  end();
  return entries_;
}

json::object ObjectReader::begin(std::string_view text) {
  made_.clear();
  made_bytes_ = 0;
  document_ = checked(parser_.iterate(text.data(), text.size(), text.size() + simdjson::SIMDJSON_PADDING));
  return checked(document_.get_object());
}

void ObjectReader::end() {
  if (const char* rest = nullptr; document_.current_location().get(rest) == simdjson::SUCCESS)
    throw CellError(fmt::format("the {} has more than one JSON object.", subject_));
}

const std::vector<ObjectReader::Entry>& ObjectReader::flatten(json::object object) {
  entries_.clear();
  add_object(object, "", 0);
  return entries_;
}

void ObjectReader::fail(simdjson::error_code error) const {
  throw CellError(fmt::format("the {} is not one JSON object. {}", subject_, simdjson::error_message(error)));
}

// NOLINTBEGIN(misc-no-recursion): `descend` limits the depth
void ObjectReader::add_object(json::object object, std::string_view prefix, int depth) {
  for (auto item : object) {
    auto field = checked(std::move(item));
    std::string_view name = trim(checked(field.unescaped_key()));
    if (depth > 0) name = nested_name(prefix, name);
    if (entries_.size() > kMostColumns)
      throw CellError(fmt::format("there are over {}.", counted(kMostColumns, "column")));
    json::value& value = field.value();
    const char first = value.raw_json_token()[0];
    if (first == '{') {
      const std::size_t before = entries_.size();
      add_object(checked(value.get_object()), name, descend(depth));
      join_any_vector(name, before);
    } else if (first == '[') {
      std::string& list = made_.emplace_back("[");
      add_items(checked(value.get_array()), list, descend(depth));
      entries_.push_back({name, list += ']', true});
    } else {
      entries_.push_back({name, scalar(value), false});
    }
  }
}

void ObjectReader::add_items(json::array array, std::string& list, int depth) const {
  for (auto item : array) {
    // NOLINTNEXTLINE(performance-move-const-arg): simdjson gives its values only to rvalues
    auto value = checked(std::move(item));
    const char first = value.raw_json_token()[0];
    if (first == '[') {
      add_items(checked(value.get_array()), list, descend(depth));
    } else if (first == '{') {
      add_to_list(list, checked(checked(value.get_object()).raw_json()), true);
    } else {
      add_to_list(list, scalar(value), first == '"');
    }
  }
}
// NOLINTEND(misc-no-recursion)

std::string_view ObjectReader::nested_name(std::string_view prefix, std::string_view key) {
  // Each key inside an object repeats the object's name, so a short line could take much memory.
  if ((made_bytes_ += prefix.size() + key.size()) > 2 * TextFile::kLongestRecord)
    throw CellError("the names of the nested keys are too long.");
  return made_.emplace_back(fmt::format("{}.{}", prefix, key));
}

void ObjectReader::join_any_vector(std::string_view name, std::size_t first) {
  const std::span<const Entry> fields = std::span(entries_).subspan(first);
  const auto field = [&](std::string_view key) {
    const auto found =
        std::ranges::find(fields, key, [&](const Entry& entry) { return entry.name.substr(name.size() + 1); });
    return found == fields.end() ? Entry() : *found;
  };
  if (fields.size() > 4 || revision_ == kFirstRevision || !field("values").is_list) return;
  std::vector<std::string_view> keys;
  for (const Entry& entry : fields) keys.push_back(entry.name.substr(name.size() + 1));
  const std::string_view type = field("type").text;
  if (!are_spark_fields(keys) || (type != "0" && type != "1")) return;
  std::string_view list = field("values").text;
  if (type == "0") {
    list = made_.emplace_back(expanded(name, field("size").text, field("indices").text, list));
    if ((made_bytes_ += list.size()) > 2 * TextFile::kLongestRecord)
      throw CellError("the sparse vectors are too long.");
  }
  entries_.resize(first);
  entries_.push_back({name, list, true, true});
}

std::string_view ObjectReader::scalar(json::value& value) const {
  std::string_view token = value.raw_json_token();
  if (token.starts_with('"')) return checked(value.get_string());
  // The token runs up to the next one, and a text that is no single line may have line breaks before that.
  while (!token.empty() && (token.back() == '\n' || trim(token.substr(token.size() - 1)).empty()))
    token.remove_suffix(1);
  if (token == "null") return {};
  if (token == "true" || token == "false" || parse_number(token)) return token;
  throw CellError(fmt::format("the {} has {}, which is no JSON value.", subject_, in_quotes(token)));
}

}  // namespace shoal
