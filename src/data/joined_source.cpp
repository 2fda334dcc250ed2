#include "data/joined_source.h"

#include <fmt/format.h>

#include "base/messages.h"
#include "base/text.h"
#include "data/later_dates.h"
#include "data/names.h"
#include "shoal/error.h"

namespace shoal {
namespace {

void move_column(Sample& table, std::size_t column, Sample& sample) {
  const std::size_t place = sample.add_joined(table.names[column]);
  sample.cells[place] = std::move(table.cells[column]);
  if (table.known_roles.contains(column)) sample.known_roles[place] = table.known_roles[column];
  if (table.lists.contains(column)) sample.lists.insert(place);
  if (table.originals.contains(column)) sample.originals[place] = std::move(table.originals[column]);
}

[[noreturn]] void throw_lacks_key(const std::string& origin, const std::vector<std::string>& names,
                                  const std::string& key, const std::string& advice) {
  throw InputError(format_message("{--join}: {} has no column {}.{} Its columns are {}.{}", origin, in_quotes(key),
                                  suggestion(key, names), listed(names), advice));
}

}  // namespace

JoinSource::JoinSource(std::shared_ptr<const Source> source, const std::string& keys)
    : rows(std::move(source)), key(keys.substr(0, keys.find('='))), own_key(keys.substr(keys.find('=') + 1)) {}

Sample JoinSource::sample(int revision) const {
  Sample sample = rows->sample(revision, {own_key});
  if (!sample.named) {
    throw InputError(format_message("{--join}: {} needs a header that names its columns, with the key {}.",
                                    rows->name(), in_quotes(own_key)));
  }
  if (!NameIndex(sample.names).find(own_key)) {
    throw_lacks_key(rows->name(), sample.names, own_key,
                    fmt::format(" If the key has another name there, give it as {}.", in_quotes(key + "=NAME")));
  }
  return sample;
}

std::vector<std::size_t> JoinSource::joined_columns(const Sample& own_sample) const {
  const std::optional<std::size_t> key_column = NameIndex(own_sample.names).find(own_key);
  std::vector<std::size_t> columns;
  for (std::size_t column = 0; column < own_sample.names.size(); ++column) {
    if (column != key_column && !own_sample.is_by_product(column)) columns.push_back(column);
  }
  return columns;
}

JoinedSource::JoinedSource(const Source& data, std::vector<JoinSource> tables, ColumnOptions options)
    : data_(data), tables_(std::move(tables)), options_(std::move(options)) {
  skips_bad_rows = data.skips_bad_rows;
  rereading = data.rereading;
}

Sample JoinedSource::sample(int revision, const std::vector<std::string>& expected_names) const {
  std::vector<std::string> expected = expected_names;
  for (const JoinSource& table : tables_) expected.push_back(table.key);
  Sample sample = data_.sample(revision, expected);
  const std::vector<std::string> own_names = sample.names;
  const NameIndex ignored(options_.ignore);
  std::vector<std::string> owners(own_names.size(), data_.name());
  for (const JoinSource& source : tables_) {
    const std::optional<std::size_t> key = NameIndex(own_names).find(source.key);
    if (!key) throw_lacks_key(data_.name(), own_names, source.key, "");
    sample.known_roles[*key] = Role::kSparse;

    Sample table = source.sample(revision);
    add_later_dates(*source.rows, options_, table);
    const NameIndex taken(sample.names);
    for (const std::size_t column : source.joined_columns(table)) {
      const std::optional<std::size_t> same = taken.find(table.names[column]);
      if (!same) {
        sample.join_keys[table.names[column]] = own_names[*key];
        move_column(table, column, sample);
      }
      if (!same || ignored.find(table.names[column])) continue;
      throw InputError(
          format_message("{--join}: {} and {} both have a column {}. Rename one, or leave both out with {--ignore}.",
                         owners[*same], source.rows->name(), in_quotes(table.names[column])));
    }
    owners.resize(sample.names.size(), source.rows->name());
  }
  return sample;
}

}  // namespace shoal
