#include "data/rows.h"

#include <algorithm>

namespace shoal {
namespace {

void append_lists(std::span<const KeyRange> lists, std::span<const std::uint64_t> keys, Rows& rows) {
  rows.lists.append(lists);
  for (KeyRange& list : std::span(rows.lists).last(lists.size())) list.first += rows.list_keys.size();
  rows.list_keys.append(keys);
}

}  // namespace

void Rows::resize(std::size_t rows) {
  labels.resize(rows * label_width);
  dense.resize(rows * dense_width);
  keys.resize(rows * key_width);
  weights.resize(weighted ? rows : 0);
  tags.resize(tagged ? rows : 0);
  groups.resize(grouped ? rows : 0);
  texts.resize(rows * text_width);
  if (list_width == 0 && lists.empty()) return;
  const std::size_t kept_lists = std::min(lists.size(), rows * list_width);
  lists.resize(rows * list_width);
  std::fill(lists.begin() + kept_lists, lists.end(), KeyRange{});
  if (kept_lists == 0) list_keys.resize(0);
}

void Rows::reshape(const RowShape& shape, std::size_t rows) {
  static_cast<RowShape&>(*this) = shape;
  lists.resize(0);
  list_keys.resize(0);
  resize(rows);
}

void Rows::append(const Rows& other) {
  labels.append(other.labels);
  dense.append(other.dense);
  keys.append(other.keys);
  append_lists(other.lists, other.list_keys, *this);
  weights.append(other.weights);
  tags.append(other.tags);
  groups.append(other.groups);
  texts.insert(texts.end(), other.texts.begin(), other.texts.end());
}

void Rows::append(Reader& message) {
  const std::span<const float> added = message.array<float>();
  const std::size_t rows = added.size() / label_width;
  if (rows * label_width != added.size()) throw MalformedMessage("an array has the wrong size");
  dense.append(message.array<float>(rows * dense_width));
  keys.append(message.array<std::uint64_t>(rows * key_width));
  weights.append(message.array<float>(weighted ? rows : 0));
  tags.append(message.array<std::uint64_t>(tagged ? rows : 0));
  groups.append(message.array<std::uint64_t>(grouped ? rows : 0));
  labels.append(added);
  if (list_width == 0) return;
  const std::span<const KeyRange> ranges = message.array<KeyRange>(rows * list_width);
  const std::span<const std::uint64_t> values = message.array<std::uint64_t>();
  if (std::ranges::any_of(ranges, [&](KeyRange list) { return std::size_t{list.first} + list.size > values.size(); }))
    throw MalformedMessage("a list lies outside its keys");
  append_lists(ranges, values, *this);
}

void Rows::write(Writer& message) const {
  message.put_array(labels).put_array(dense).put_array(keys).put_array(weights).put_array(tags).put_array(groups);
  if (list_width > 0) message.put_array(lists).put_array(list_keys);
}

void Rows::append(const Rows& source, std::size_t from) {
  resize(size() + 1);
  copy_row(size() - 1, source, from);
}

void Rows::copy_row(std::size_t to, const Rows& source, std::size_t from) {
  if (this == &source && to == from) return;
  for (std::size_t i = 0; i < label_width; ++i) labels_of(to)[i] = source.labels_of(from)[i];
  std::copy_n(source.dense.data() + from * dense_width, dense_width, dense.data() + to * dense_width);
  std::copy_n(source.keys.data() + from * key_width, key_width, keys.data() + to * key_width);
  for (std::size_t i = 0; i < list_width; ++i) {
    lists[to * list_width + i] = source.lists[from * list_width + i];
    if (this != &source) set_list(to, i, source.list(from, i));
  }
  if (weighted) weights[to] = source.weights[from];
  if (tagged) tags[to] = source.tags[from];
  if (grouped) groups[to] = source.groups[from];
  std::copy_n(source.texts.data() + from * text_width, text_width, texts.data() + to * text_width);
}

}  // namespace shoal
