#include "prepare/joins.h"

#include <nlohmann/json.hpp>

#include "base/wire_json.h"
#include "options/option.h"

namespace shoal {

std::set<std::size_t> JoinedTable::columns_in(const Schema& schema) const {
  std::set<std::string> names(dense.begin(), dense.end());
  names.insert(ids.begin(), ids.end());
  names.insert(lists.begin(), lists.end());
  std::set<std::size_t> columns;
  for (std::size_t i = 0; i < schema.columns.size(); ++i) {
    const Column& column = schema.columns[i];
    const std::string field = column.role == Role::kTime ? column.name + ".hour" : column.name;
    if (column.origin == Column::Origin::kJoin && is_feature(column.role) && names.contains(field)) columns.insert(i);
  }
  return columns;
}

nlohmann::ordered_json Joins::to_json(std::vector<TensorView>& tensors) const {
  const auto add = [&](const IntegerArray& integers) {
    tensors.emplace_back(std::to_string(tensors.size()), Shape{integers.size()}, integers.all());
    return Json{{"tensor", tensors.back().name}, {"size", integers.size()}};
  };
  Json json = {{"tables", Json::array()}, {"histories", Json::object()}};
  for (const JoinedTable& table : tables) {
    json["tables"].push_back({{"key", table.key},
                              {"dense", table.dense},
                              {"sparse", table.ids},
                              {"multi", table.lists},
                              {"index", add(table.index.integers)},
                              {"records", add(table.rows)}});
  }
  for (const auto& [name, index] : histories) json["histories"][name] = add(index.integers);
  return json;
}

Joins Joins::from_json(const nlohmann::ordered_json& json,
                       const std::function<IntegerArray(const std::string& name, std::size_t size)>& tensor) {
  const auto integers = [&](const nlohmann::ordered_json& entry) {
    return tensor(entry.at("tensor"), entry.at("size"));
  };
  Joins joins;
  for (const auto& table : json.at("tables")) {
    joins.tables.push_back({table.at("key"), table.at("dense"), table.at("sparse"), table.at("multi"),
                            SortedIndex{integers(table.at("index"))}, integers(table.at("records"))});
  }
  for (const auto& [name, entry] : json.at("histories").items()) joins.histories[name].integers = integers(entry);
  return joins;
}

void Joins::write(Writer& message) const {
  std::vector<TensorView> tensors;
  message.put_array(to_json(tensors).dump());
  message.put(tensors.size());
  for (const TensorView& tensor : tensors) message.put_array(tensor.bytes);
  throw_if_changed();
}

Joins Joins::read(Reader& message) {
  return read_json(message, [&](const auto& json) {
    std::map<std::string, IntegerArray> arrays;
    for (std::size_t i = 0, count = message.count(); i < count; ++i) {
      const std::string_view bytes = message.text();
      IntegerArrayWriter copy{StorageLimits()};
      copy.add({reinterpret_cast<const std::uint64_t*>(bytes.data()), bytes.size() / sizeof(std::uint64_t)});
      arrays[std::to_string(i)] = copy.finish();
    }
    return from_json(json, [&](const std::string& name, std::size_t /*size*/) {
      if (!arrays.contains(name)) throw MalformedMessage("it names an array that it does not have");
      return arrays.at(name);
    });
  });
}

}  // namespace shoal
