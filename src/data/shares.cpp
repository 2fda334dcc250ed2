#include "data/shares.h"

#include <fmt/format.h>

#include "base/hash.h"
#include "base/wire.h"

namespace shoal {
namespace {

std::uint64_t fingerprint(const Source& source, const Schema& schema) {
  Writer facts;
  facts.put(source.extent());
  for (const Column& column : schema.columns) facts.put_array(column.name).put(column.role);
  for (const std::vector<std::string>& cells : source.sample(schema.names()).cells) {
    for (const std::string& cell : cells) facts.put_array(cell);
  }
  return hash_bytes(facts.bytes());
}

void check_same_data(const Source& source, const Schema& schema, const Hosts& hosts) {
  const std::vector<std::string> seen = hosts.all_gather(Writer().put(fingerprint(source, schema)).bytes());
  if (seen[hosts.self()] == seen[0]) return;
  throw InputError(fmt::format(
      "{}: this is not the data that rank 0 has, or its columns have other roles. Give every rank all of the same "
      "data: each host reads only its share.",
      source.name()));
}

Rows read_part(const Source& source, const ReadPlan& plan, const Context& context) {
  Rows rows(plan.schema.count(Role::kDense), plan.schema.count(Role::kSparse));
  read_blocks(source, plan, context, [&](const Rows& block) { rows.append(block); });
  return rows;
}

/// Unset if any host met a fault.
std::optional<Rows> try_seeking(const Source& source, ReadPlan plan, const Hosts& hosts, const Context& context) {
  plan.seeks = true;
  std::optional<Rows> rows;
  try {
    rows = read_part(source, plan, context);
  } catch (const InputError&) {
    // Reading from the start will give the fault its line, if it is one at all.
  }
  const std::vector<std::string> faults = hosts.all_gather(rows ? "" : "fault");
  if (!std::all_of(faults.begin(), faults.end(), std::mem_fn(&std::string::empty))) rows.reset();
  return rows;
}

}  // namespace

Stretch::Stretch(Rows own_rows, const Hosts& hosts) : rows(std::move(own_rows)) {
  const std::vector<std::string> sizes = hosts.all_gather(Writer().put(rows.size()).bytes());
  for (std::size_t host = 0; host < sizes.size(); ++host) {
    if (host == hosts.self()) first = total;
    total += Reader(sizes[host]).get<std::size_t>();
  }
}

Stretch read_stretch(const Source& source, ReadPlan plan, const Hosts& hosts, const Context& context) {
  plan.part = hosts.self();
  plan.parts = hosts.count();
  std::optional<Rows> rows;
  if (plan.parts > 1) {
    check_same_data(source, plan.schema, hosts);
    rows = try_seeking(source, plan, hosts, context);
  }
  Stretch stretch(rows ? std::move(*rows) : read_part(source, plan, context), hosts);
  if (stretch.total == 0) throw_empty(source);
  return stretch;
}

Rows deal(Stretch stretch, const Hosts& hosts, std::uint64_t grain) {
  if (hosts.count() == 1) return std::move(stretch.rows);
  Rows rows(stretch.rows.dense_width, stretch.rows.key_width);
  std::vector<std::vector<std::uint64_t>> picks(hosts.count());
  for (std::uint64_t i = 0; i < stretch.rows.size(); ++i)
    picks[hosts.host_of((stretch.first + i) / grain % hosts.workers())].push_back(i);

  std::vector<std::string> messages;
  for (const std::vector<std::uint64_t>& pick : picks) {
    Rows picked;
    picked.gather(stretch.rows, pick);
    Writer message;
    picked.write(message);
    messages.push_back(message.take());
  }
  stretch.rows = Rows();
  messages = hosts.all_to_all({messages.begin(), messages.end()});
  for (const std::string& message : messages) {
    Reader reader(message);
    rows.append(reader);
  }
  return rows;
}

KeyIndex distinct_keys(const Rows& rows, std::size_t column, const RowShare& share, const Hosts& hosts) {
  struct Sighting {
    std::uint64_t row;
    std::uint64_t key;
  };
  KeyIndex keys;
  std::vector<Sighting> firsts;
  for (std::size_t place = 0; place < rows.size(); ++place) {
    const std::uint64_t key = rows.keys[place * rows.key_width + column];
    if (keys.insert(key) == firsts.size()) firsts.push_back({share.row_at(place), key});
  }
  if (hosts.count() == 1) return keys;

  const std::vector<std::string> messages = hosts.all_gather(Writer().put_array(firsts).bytes());
  firsts.clear();
  for (const std::string& message : messages) {
    const std::span<const Sighting> theirs = Reader(message).array<Sighting>();
    firsts.insert(firsts.end(), theirs.begin(), theirs.end());
  }
  std::sort(firsts.begin(), firsts.end(), [](const Sighting& a, const Sighting& b) { return a.row < b.row; });
  keys.reset(firsts.size());
  for (const Sighting& first : firsts) keys.insert(first.key);
  return keys;
}

}  // namespace shoal
